"""Start the sandbox that a run would use, and ask each agent CLI in it for its version."""

import asyncio
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace

from windtunnel_authoring.doctor.results import (
    CheckArea,
    DoctorCheck,
    call_with_timeout,
    from_error,
    not_ok,
    ok,
    timeout_error,
)
from windtunnel_authoring.init.providers import LocalSetup
from windtunnel_core.errors import AttemptError, InputError
from windtunnel_core.inputs.gather import GatheredSuite
from windtunnel_core.sandbox import SandboxKind, SandboxSpec
from windtunnel_core.sandbox_commands import run_command
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.target import Target
from windtunnel_runner.gateway.session import Gateway
from windtunnel_runner.harnesses.registry import HARNESSES, harness_for
from windtunnel_runner.preflight import checked_version
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.sandboxes.docker.engine import DockerSettings
from windtunnel_runner.sandboxes.select import choose_sandbox, engine_and_absent_images, images_of
from windtunnel_runner.trial.context import WorkerContext, run_label

_NAME = "doctor"
_MAX_PARALLEL = 4
_NO_AGENT = Target(harness="builtin", model="scripted/none")
_UNCONFINED_FIX = "install bubblewrap, or start Docker or Podman"


@dataclass(frozen=True)
class _StartCheck:
    """A sandbox to start, either bare or with a target's agent CLI."""

    area: CheckArea
    name: str
    target: Target
    spec: SandboxSpec
    needed: bool


def check_sandboxes(
    requested: str | None, gathered: GatheredSuite | None, timeout_s: float, *, is_local: bool
) -> list[DoctorCheck]:
    """Check the sandbox, and then each agent CLI in it.

    On a Ray cluster every kind but pods starts on the workers, so a failure on this machine only warns.
    """
    suite = gathered.plan.suite if gathered else None
    all_scripted = suite is None or all(target.script_path for target in suite.targets)
    name = requested or os.environ.get("WINDTUNNEL_SANDBOX") or "any"
    try:
        name, notice = call_with_timeout(
            lambda: choose_sandbox(requested, all_scripted=all_scripted, suite=suite), timeout_s
        )
        needed = is_local or name == "kubernetes"
        if name == "docker":
            images = images_of(suite) if suite else {None}
            images |= set(filter(None, [DockerSettings.read(os.environ).harness_image]))
            engine, absent = call_with_timeout(lambda: engine_and_absent_images(images), timeout_s)
            if absent:
                detail = f"{engine} answers, but does not have {absent} yet, so no container was tried"
                fix = f"`{engine} pull` it, or let the first run do so"
                return [not_ok("sandbox", name, detail, fix, needed=False), *_unchecked_agents(gathered)]
        results = asyncio.run(_check_all(name, gathered, timeout_s, needed))
    except InputError as error:
        return [from_error("sandbox", name, error, ""), *_unchecked_agents(gathered)]
    if name == "process" and results[0].status == "ok":
        detail = notice or "it starts, but isolates nothing: an agent runs unconfined on this machine"
        results[0] = not_ok(
            "sandbox", name, detail, _UNCONFINED_FIX if notice else "use another kind", needed=False
        )
    return results


async def _check_all(
    name: str, gathered: GatheredSuite | None, timeout_s: float, needed: bool
) -> list[DoctorCheck]:
    kind = open_kind(name, [*map(str, gathered.private)] if gathered else [])
    slots = asyncio.Semaphore(min(os.cpu_count() or 1, _MAX_PARALLEL))

    async def attempt(item: _StartCheck) -> DoctorCheck:
        try:
            async with slots, asyncio.timeout(timeout_s):
                return ok(item.area, item.name, await _start(kind, item))
        except (InputError, AttemptError, TimeoutError) as error:
            cause = timeout_error(timeout_s) if isinstance(error, TimeoutError) else error
            fix = "check the image and the platform, or choose another --sandbox"
            return from_error(item.area, item.name, cause, fix, needed=item.needed and needed)

    try:
        agents = _suite_agents(kind, gathered) if gathered else _default_agents()
        bare = _StartCheck("sandbox", name, _NO_AGENT, replace(agents[0].spec, harness=None), needed=True)
        if (first := await attempt(bare)).status != "ok":
            return [first, *_unchecked_agents(gathered)]
        return [first, *await asyncio.gather(*map(attempt, agents))]
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(kind.close(), timeout_s)


async def _start(kind: SandboxKind, item: _StartCheck) -> str:
    await kind.check(item.spec)
    sandbox = kind.create(item.spec)
    try:
        info = await sandbox.start()
        if item.area == "sandbox":
            done = await run_command(sandbox, "exit 0", timeout_s=None)
            if done.exit_code != 0:
                raise InputError(
                    f"it starts, but runs no command: {done.output}", "use an image with a shell"
                )
            return f"it starts, and runs commands on {info.os}/{info.arch}"
        version = await checked_version(item.target, sandbox)
        program = item.spec.harness.program if item.spec.harness else "builtin"
        return f"{program} {version or 'of unknown version'}" + (f" in {info.image}" if info.image else "")
    finally:
        with suppress(AttemptError):
            await sandbox.stop()


def _default_agents() -> list[_StartCheck]:
    checks = []
    for target in (Target(harness=name, model=_NO_AGENT.model) for name in HARNESSES if name != "builtin"):
        spec = SandboxSpec(run_label(_NAME), _NAME, harness=harness_for(target).program)
        checks.append(_StartCheck("agent", target.id, target, spec, needed=False))
    return checks


def _suite_agents(kind: SandboxKind, gathered: GatheredSuite) -> list[_StartCheck]:
    """Return a check of each target for each different sandbox that its scenarios ask for."""
    plan, checks = gathered.plan, {}
    with tempfile.TemporaryDirectory(prefix="windtunnel-doctor-") as folder:
        context = WorkerContext(plan, RunStore.open(folder), kind, Gateway())
        for target in plan.suite.targets:
            for scenario in plan.chosen:
                spec = context.spec(_NAME, scenario, target, None)
                checks[target.id, repr(spec)] = _StartCheck("agent", target.id, target, spec, needed=True)
    return list(checks.values())


def _unchecked_agents(gathered: GatheredSuite | None) -> list[DoctorCheck]:
    names = list(gathered.plan.targets) if gathered else LocalSetup.detect(os.environ).agents
    return [
        not_ok(
            "agent", name, "not checked, because no sandbox started", "fix the sandbox first", needed=False
        )
        for name in names
    ]
