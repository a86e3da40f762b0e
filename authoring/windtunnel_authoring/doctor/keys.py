"""Check that models' keys and extensions' secrets are set. No value is shown, and no host is contacted."""

from collections.abc import Iterator, Mapping
from urllib.parse import urlsplit

from windtunnel_authoring.doctor.results import DoctorCheck, from_error, not_ok, ok
from windtunnel_authoring.init.providers import VENDORS, providers_in
from windtunnel_core.errors import InputError
from windtunnel_core.plan import Plan
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.suite_file import SuiteFile
from windtunnel_runner.extensions.secrets import secret_problems
from windtunnel_runner.gateway.providers import NO_KEY_ADVICE, check_access, route_to
from windtunnel_runner.prepare_suite import check_models

_ELSEWHERE = "; that is fine if the cluster's workers have it"


def check_default_keys(environ: Mapping[str, str]) -> Iterator[DoctorCheck]:
    """Check the key of each vendor, and of each cloud that the environment points to."""
    providers = list(providers_in(environ))
    instead = "" if any(signal for _, signal in providers) else f". {NO_KEY_ADVICE}"
    for provider, signal in providers:
        name = provider.model.partition("/")[0]
        if signal:
            yield _check_key(
                name, ModelAccess(model=provider.model, **provider.access), environ, needed=False
            )
        elif provider in VENDORS:
            detail, fix = f"{provider.keys[0]} is not set", f"export it to use {name}/ models{instead}"
            instead = ""
            yield not_ok("key", name, detail, fix, needed=False)


def check_suite_keys(
    file: SuiteFile, plan: Plan, environ: Mapping[str, str], *, is_local: bool
) -> Iterator[DoctorCheck]:
    """Check a suite's keys and secrets. On a cluster a missing one only warns, as workers may have it."""
    suite, note = plan.suite, "" if is_local else _ELSEWHERE
    for model in suite.models.values():
        result = _check_key(model.model, model, environ, needed=is_local)
        yield result if result.status == "ok" else result.model_copy(update={"detail": result.detail + note})
    problems = list(secret_problems(suite, environ))
    for name, what, fix in problems:
        yield not_ok("key", name, what + note, fix, needed=is_local)
    for name in sorted({name for names in suite.installations.values() for name in names}):
        if (secrets := suite.extensions[name].secrets) and all(name != other for other, _, _ in problems):
            yield ok("key", name, f"{', '.join(secrets)} {'are' if secrets[1:] else 'is'} set")
    try:
        check_models(file, plan, keys_are_here=False)
    except InputError as error:
        yield from_error("key", "budget", error, "")


def _check_key(name: str, model: ModelAccess, environ: Mapping[str, str], *, needed: bool) -> DoctorCheck:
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
