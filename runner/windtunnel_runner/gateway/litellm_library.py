"""Import LiteLLM, which takes seconds, so that it contacts nobody and retries nothing."""

import logging
import os
import sys
import warnings
from functools import cache
from typing import Any

_INTERLEAVED_THINKING = "interleaved-thinking-2025-05-14"


@cache
def load_litellm() -> Any:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    # In its default mode it reads a .env file into the worker's variables.
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    # It would fetch an image's URL from the worker, past the scenario's network policy.
    os.environ["MAX_IMAGE_URL_DOWNLOAD_SIZE_MB"] = "0"
    warnings.filterwarnings("ignore", message=".*`ReadOnly` qualifier")
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings")  # for its own log of a stream
    import litellm
    from litellm.anthropic_beta_headers_manager import reload_beta_headers_config

    # It warns on every call of each parameter that it drops.
    logging.getLogger("LiteLLM").setLevel(logging.ERROR)
    # It would end a stream that repeats a token, which is the model's doing and no provider's error.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize
    litellm.drop_params = True
    litellm.suppress_debug_info = True
    litellm.use_chat_completions_url_for_anthropic_messages = True
    # Its table drops this beta for Bedrock, which takes it. Without it, Claude 4.5 thinks only once a turn.
    betas: Any = reload_beta_headers_config()
    betas["bedrock"][_INTERLEAVED_THINKING] = _INTERLEAVED_THINKING
    return litellm
