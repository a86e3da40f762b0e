"""Whether models' keys and extensions' secrets are set. No value is shown, and nobody is contacted."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from windtunnel.doctoring.lines import Line, from_error, not_ok, ok
from windtunnel.preparing import check_models
from windtunnel.starting.providers import VENDORS, providers_in
from windtunnel_core.errors import InputError
from windtunnel_core.plan import Plan
from windtunnel_core.suite.load import SuiteFile
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.extensions.secrets import secret_problems
from windtunnel_runner.gateway.providers import WITHOUT_A_KEY, check_access, route_to

_ELSEWHERE = "; that is fine if the cluster's workers have it"


def usual_keys(environ: Mapping[str, str]) -> Iterator[Line]:
    """A line for each vendor, and for each cloud that the environment points to."""
    providers = list(providers_in(environ))
    instead = "" if any(signal for _, signal in providers) else f". {WITHOUT_A_KEY}"
    for provider, signal in providers:
        name = provider.model.partition("/")[0]
        if signal:
            yield _access(name, ModelAccess(model=provider.model, **provider.access), environ, needed=False)
        elif provider in VENDORS:
            detail, fix = f"{provider.keys[0]} is not set", f"export it to use {name}/ models{instead}"
            instead = ""
            yield not_ok("key", name, detail, fix, needed=False)


def suite_keys(file: SuiteFile, plan: Plan, environ: Mapping[str, str], *, are_here: bool) -> Iterator[Line]:
    """On a cluster they may be only on the workers."""
    suite, note = plan.suite, "" if are_here else _ELSEWHERE
    for model in suite.models.values():
        line = _access(model.model, model, environ, needed=are_here)
        yield line if line.status == "ok" else line.model_copy(update={"detail": line.detail + note})
    problems = list(secret_problems(suite, environ))
    for name, what, fix in problems:
        yield not_ok("key", name, what + note, fix, needed=are_here)
    for name in sorted({name for names in suite.installations.values() for name in names}):
        if (secrets := suite.extensions[name].secrets) and all(name != other for other, _, _ in problems):
            yield ok("key", name, f"{', '.join(secrets)} {'are' if secrets[1:] else 'is'} set")
    try:
        check_models(file, plan, keys_are_here=False)
    except InputError as error:
        yield from_error("key", "budget", error, "")


def _access(name: str, model: ModelAccess, environ: Mapping[str, str], *, needed: bool) -> Line:
    try:
        check_access(model, environ)
    except InputError as error:
        return from_error("key", name, error, "", needed=needed)
    route = route_to(model, environ)
    if model.script_path is not None:
        return ok("key", name, "a scripted model needs no key")
    if route.key:
        own = route.base_url and not route.public and urlsplit(route.base_url).hostname
        return ok(
            "key", name, f"{route.key_variable} is set{f', for {own}' if own else ''}; it was not tried"
        )
    if route.base_url:
        return ok("key", name, "no key is set, which a server of your own may allow; it was not tried")
    if route.secrets:
        return ok("key", name, "its provider's variables are set; they were not tried")
    detail = "no key is set, so it depends on a role or a login, which was not tried"
    return not_ok("key", name, detail, "try it with `windtunnel doctor --live`", needed=False)
