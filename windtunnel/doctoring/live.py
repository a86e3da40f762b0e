"""`doctor --live`: call each target's models and the judge's for real."""

import asyncio
from collections.abc import Mapping, Sequence

from windtunnel.doctoring.lines import Line, not_ok, ok
from windtunnel.doctoring.live_model import ModelProof
from windtunnel.starting.at_hand import AtHand
from windtunnel_core.errors import InputError
from windtunnel_core.suite.judge import Judge
from windtunnel_core.suite.target import ModelAccess, Target
from windtunnel_runner.gateway import Access, Gateway
from windtunnel_runner.gateway.faults import RetryPolicy
from windtunnel_runner.gateway.providers import WITHOUT_A_KEY, check_access, helper_access, route_to
from windtunnel_runner.harnesses.models import Protocol, spoken_protocol

_IMPATIENT = RetryPolicy(backoff_s=(0.5, 1), outage_backoff_s=(), max_wait_s=10)
"""A run waits out an outage, whereas this check reports it."""


def check_usual_models(environ: Mapping[str, str], timeout_s: float) -> list[Line]:
    """Prove the target and the judge that `init` would write here."""
    at_hand = AtHand.look(environ)
    if not at_hand.is_reachable:
        fix = f"export a provider's key, or give a suite that names your server. {WITHOUT_A_KEY}"
        return [not_ok("model", "any", "no provider's key or address is set", fix)]
    judge = Judge(model=at_hand.provider.judge, **at_hand.provider.access)
    return check_models([Target(**at_hand.target)], judge, environ, timeout_s, are_here=True)


def check_models(
    targets: Sequence[Target],
    judge: Judge | None,
    environ: Mapping[str, str],
    timeout_s: float,
    *,
    are_here: bool,
) -> list[Line]:
    """Prove each model in turn, since a local server may have room for only one call."""

    async def prove(name: str, model: ModelAccess, protocol: Protocol | None, is_helper: bool) -> list[Line]:
        if model.script_path is not None:
            return [ok("model", name, "a scripted model has no provider to call")]
        try:
            check_access(model, environ)
        except InputError as error:
            what, fix = error.problems[0].what, error.problems[0].fix
            fix = fix if are_here else "try it on the cluster's workers with `windtunnel run --smoke`"
            return [not_ok("model", name, f"it was not called: {what}", fix, needed=are_here)]
        gateway = Gateway(None, environ, _IMPATIENT)
        try:
            session = gateway.session(Access(model))
            proof = ModelProof(name, route_to(model, environ), protocol, session, timeout_s)
            return await (proof.reply_lines() if is_helper else proof.lines())
        finally:
            await gateway.close()

    async def prove_all() -> list[Line]:
        lines = []
        for target in targets:
            protocol = spoken_protocol(target)
            lines += await prove(target.id, target, protocol, False)
            for helper in target.helper_models if target.script_path is None else ():
                lines += await prove(f"{target.id} {helper}", helper_access(target, helper), protocol, True)
        return lines + (await prove("judge", judge, None, False) if judge else [])

    return asyncio.run(prove_all())
