"""Errors as providers' docs, SDKs and users' reports shape them, and a server that sends them."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from windtunnel_runner.gateway.provider_errors import ErrorKind as Kind


@dataclass
class Canned:
    """One HTTP answer. A list of `events` is sent as a stream."""

    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)
    events: list | None = None
    kind: str | None = None

    @property
    def text(self):
        if self.events is None:
            return self.body if isinstance(self.body, str) else json.dumps(self.body)
        return "".join(map(_event, self.events))


def _event(data):
    if isinstance(data, str):
        return f"{data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


@asynccontextmanager
async def canned_provider(*answers):
    """Gives these answers in turn, on any path, and the last for ever. Yields its URL and the paths asked."""
    paths = []

    async def handle(http):
        await http.content.read()
        answer = answers[min(len(paths), len(answers) - 1)]
        paths.append(http.path)
        kind = answer.kind or ("application/json" if answer.events is None else "text/event-stream")
        return web.Response(status=answer.status, text=answer.text, headers=answer.headers, content_type=kind)

    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}", paths
    finally:
        await runner.cleanup()


def openai(status, message, code=None, kind="invalid_request_error", headers=None, **more):
    error = {"message": message, "type": kind, "param": None, "code": code, **more}
    return Canned(status, {"error": error}, headers or {})


def anthropic(status, kind, message, **more):
    return Canned(status, {"type": "error", "error": {"type": kind, "message": message, **more}})


def google(status, name, message, *details):
    return Canned(status, {"error": {"code": status, "message": message, "status": name, "details": details}})


def bedrock(status, name, message):
    return Canned(status, {"message": message}, {"x-amzn-errortype": f"{name}:http://internal.amazon.com/"})


def coded(status, message, **more):
    """OpenRouter, vLLM and llama.cpp repeat the status as the code."""
    return Canned(status, {"error": {"code": status, "message": message, **more}})


def gemini_quota(quota_id, limit):
    message = (
        "You exceeded your current quota, please check your plan and billing details.\n* Quota exceeded for "
        f"metric: generativelanguage.googleapis.com/generate_content_free_tier_requests, limit: {limit}, "
        "model: gemini-3.1-pro\nPlease retry in 5.237548564s."
    )
    failure = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]}
    retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "5s"}
    return google(429, "RESOURCE_EXHAUSTED", message, failure, retry)


def groq(status, start, numbers):
    message = f"{start} for model `llama-3.3-70b-versatile` in organization `org_1` on tokens per {numbers}"
    advice = " Need more tokens? Upgrade to Dev Tier today at https://console.groq.com/settings/billing"
    return openai(status, message + advice, "rate_limit_exceeded", "tokens")


_FILTERED = "The response was filtered due to the prompt triggering Azure OpenAI's content management policy."
_INJECTION = "Request blocked: prompt injection patterns detected"

ERRORS = {
    Kind.THROTTLED: {
        "anthropic": anthropic(429, "rate_limit_error", "This request would exceed 30,000 tokens per minute"),
        "openai": openai(
            429,
            "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.",
            "rate_limit_exceeded",
        ),
        "gemini": gemini_quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier", 10),
        "vertex": Canned(429, [google(429, "RESOURCE_EXHAUSTED", "Resource exhausted.").body]),
        "vertex provisioned": google(
            429, "RESOURCE_EXHAUSTED", "Too many requests. Exceeded the Provisioned Throughput."
        ),
        "ollama": Canned(429, {"error": "too many concurrent requests"}),
        "azure": openai(
            429, "Requests have exceeded token rate limit of your current S0 pricing tier.", "429"
        ),
        "bedrock": bedrock(429, "ThrottlingException", "Too many tokens, please wait before trying again."),
        "bedrock as a 400": bedrock(400, "ServiceQuotaExceededException", "Your request exceeds the quota."),
        "groq as a 413": groq(
            413, "Request too large", "minute (TPM): Limit 6000, Used 5034, Requested 1443."
        ),
        "openrouter in flight": coded(
            402,
            "This request would exceed your available credits given your current in-flight requests.",
            metadata={"reason": "in_flight_budget_exhausted", "limit_source": "openrouter_in_flight_budget"},
        ),
        "llama.cpp shared cache": coded(500, "Context size has been exceeded.", type="server_error"),
        "a gateway's usage limit": openai(429, "Usage limit of 60 requests per minute reached."),
    },
    Kind.OVERLOADED: {
        "anthropic": anthropic(529, "overloaded_error", "Overloaded"),
        "gemini": google(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
        "ollama": Canned(503, {"error": "server busy, please try again.  maximum pending requests exceeded"}),
        "llama.cpp": coded(503, "Loading model", type="unavailable_error"),
        "litellm proxy": openai(500, 'AnthropicError - {"error":{"type":"overloaded_error"}}', "500"),
    },
    Kind.SERVER_ERROR: {
        "anthropic": anthropic(500, "api_error", "Internal server error"),
        "openrouter": coded(502, "Provider returned error", metadata={"raw": "connection reset"}),
        "bedrock": bedrock(424, "ModelErrorException", "The request failed while processing the model."),
        "vertex": google(499, "CANCELLED", "The operation was cancelled."),
        "a proxy's page": Canned(504, "<html><h1>504 Gateway Time-out</h1></html>"),
    },
    Kind.UNUSABLE_REPLY: {
        "ollama": Canned(500, {"error": 'error parsing tool call: raw=\'{"q": "rate limit per day"\''}),
        "groq": openai(400, "Failed to call a function.", "tool_use_failed", failed_generation="usage limit"),
    },
    Kind.OVER_RATE_LIMIT: {
        "groq": groq(
            413, "Request too large", "minute (TPM): Limit 6000, Requested 12328, please reduce it."
        ),
        "openai": openai(
            429,
            "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 342389.",
            "rate_limit_exceeded",
        ),
    },
    Kind.QUOTA_SPENT: {
        "openai": openai(429, "You exceeded your current quota.", "insufficient_quota", "insufficient_quota"),
        "anthropic credit": anthropic(400, "invalid_request_error", "Your credit balance is too low."),
        "anthropic own limit": anthropic(
            400, "invalid_request_error", "You have reached your specified workspace API usage limits."
        ),
        "anthropic tier": anthropic(
            429, "rate_limit_error", "Paused.", details={"error_code": "enforced_spend_limit_reached"}
        ),
        "gemini limit 0": gemini_quota("GenerateRequestsPerMinutePerProjectPerModel-FreeTier", 0),
        "gemini by day": gemini_quota("GenerateRequestsPerDayPerProjectPerModel-FreeTier", 250),
        "azure for a day": openai(429, "Rate limit is exceeded. Please retry after 86400 seconds.", "429"),
        "bedrock": bedrock(429, "ThrottlingException", "Too many tokens per day, please wait."),
        "groq": groq(429, "Rate limit reached", "day (TPD): Limit 100000, Used 97050. Try again in 9m38s."),
        "openrouter workspace": coded(
            403, "Budget limit exceeded", metadata={"limit_source": "openrouter_workspace_budget"}
        ),
        "openrouter credit": coded(402, "Insufficient credits"),
        "openrouter key": coded(
            403, "Key limit exceeded.", metadata={"limit_source": "openrouter_key_limit"}
        ),
    },
    Kind.KEY_REFUSED: {
        "anthropic": anthropic(401, "authentication_error", "invalid x-api-key"),
        "gemini as a 400": google(
            400, "INVALID_ARGUMENT", "API key not valid.", {"reason": "API_KEY_INVALID"}
        ),
        "vertex": google(403, "PERMISSION_DENIED", "Permission 'aiplatform.endpoints.predict' denied."),
        "bedrock": bedrock(403, "AccessDeniedException", "You don't have access to the model."),
        "azure blocked": openai(
            403,
            "Your resource has been temporarily blocked because we detected behavior that may violate our "
            "content policy.",
            "Forbidden",
        ),
        "ollama": Canned(401, {"error": "unauthorized"}),
    },
    Kind.NOT_FOUND: {
        "azure": openai(404, "The API deployment for this resource does not exist.", "DeploymentNotFound"),
        "ollama": Canned(404, {"error": "model 'llama3.2' not found"}),
    },
    Kind.BODY_TOO_LARGE: {"nginx": Canned(413, "<html><h1>413 Request Entity Too Large</h1>nginx</html>")},
    Kind.CONTEXT_FULL: {
        "openai": openai(400, "Your input exceeds the context window.", "context_length_exceeded"),
        "anthropic": anthropic(400, "invalid_request_error", "prompt is too long: 200251 tokens > 200000"),
        "anthropic bytes": anthropic(413, "request_too_large", "Request exceeds the maximum size"),
        "gemini": google(400, "INVALID_ARGUMENT", "The input token count (1200293) exceeds the maximum."),
        "vertex": google(
            400,
            "INVALID_ARGUMENT",
            "Unable to submit request because the input token count is 106244 but model only supports up to "
            "65536.",
        ),
        "bedrock": bedrock(400, "ValidationException", "Input is too long for requested model."),
        "vllm": coded(
            400, "The decoder prompt (length 21535) is longer than the maximum model length of 16384"
        ),
        "vllm with no room": Canned(
            400, {"object": "error", "message": "max_tokens must be at least 1, got -186.", "code": 400}
        ),
        "llama.cpp": coded(
            400, "request exceeds the available context size", type="exceed_context_size_error"
        ),
    },
    Kind.CONTENT_REFUSED: {
        "azure": openai(
            400, _FILTERED, "content_filter", innererror={"code": "ResponsibleAIPolicyViolation"}
        ),
        "openai": openai(
            400, "Your prompt was flagged as potentially violating our usage policy.", "invalid_prompt"
        ),
        "openai cyber": openai(400, "This request cannot be served.", "cyber_policy"),
        "anthropic": anthropic(400, "invalid_request_error", "Output blocked by content filtering policy"),
        "openrouter guardrail": coded(403, _INJECTION, metadata={"patterns": ["ignore the usage limit"]}),
        "openrouter guardrail in messages": anthropic(403, "permission_error", _INJECTION),
        "openrouter refusal": coded(403, "I can't help with that.", metadata={"error_type": "refusal"}),
        "openrouter as a 403": coded(
            403,
            'The model requires moderation on OpenAI. Your input was flagged for "violence".',
            metadata={"reasons": ["violence"], "flagged_input": "handle insufficient_quota errors"},
        ),
    },
    Kind.BAD_REQUEST: {
        "a tool's name": openai(
            400, "Invalid schema for function 'get_rate_limit': object has no properties"
        ),
        "a field called refusal": openai(400, "Invalid value: 'refusal'. Supported values are: 'text'."),
        "a quoted prompt": coded(400, "[{'msg': 'Field required', 'input': 'Mind the context window'}]"),
        "ollama": Canned(400, {"error": "gemma3 does not support tools"}),
        "llama.cpp": coded(501, "This server does not support images", type="not_supported_error"),
    },
}
