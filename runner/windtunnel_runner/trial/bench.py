"""What the trials of one worker share: the plan, its inputs, the gateway and a kind of sandbox."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from windtunnel_core.conversation import Exchange
from windtunnel_core.errors import AttemptError
from windtunnel_core.plan import Plan, digest_of
from windtunnel_core.redaction import Redactor
from windtunnel_core.sandbox import Sandbox, SandboxInfo, SandboxKind, SandboxSpec, SidecarSpec
from windtunnel_core.store.run import RunStore
from windtunnel_core.suite.platform import Platform
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.service import sidecar_name
from windtunnel_core.suite.target import Target
from windtunnel_runner.extensions.secrets import RedactingStore, provider_keys, secrets_of
from windtunnel_runner.gateway import Access, Gateway, Session
from windtunnel_runner.harnesses import harness_for
from windtunnel_runner.tracing.names import CONTENT_VARIABLE
from windtunnel_runner.trial.once import Once
from windtunnel_runner.trial.supplies import KEPT_INPUTS, Supplies

_SPARE_S = 3600
"""Beyond the agent's time, for the setup, for waiting on a provider, and for the criteria."""


def run_label(location: str) -> str:
    """Marks a run's sandboxes, so that its next driver can remove what a crash left."""
    return digest_of(location)


@dataclass(frozen=True)
class Place:
    """A started sandbox, and its session with the gateway."""

    sandbox: Sandbox
    info: SandboxInfo
    session: Session
    env: dict[str, str]
    """The scenario's variables, and those that lead to the gateway's proxy."""


class Bench(Supplies):
    def __init__(self, plan: Plan, store: RunStore, kind: SandboxKind, gateway: Gateway) -> None:
        self.kind = kind
        self.secrets = secrets_of(plan.suite, os.environ)
        self.redactor = Redactor(provider_keys(plan.suite, os.environ) | self.secrets)
        super().__init__(plan, RedactingStore(store, self.redactor) if self.redactor else store)
        self.rehearsed: Once[Any] = Once(KEPT_INPUTS)
        self.gateway = gateway
        self._label = run_label(store.location)

    def spec(self, name: str, scenario: Scenario, target: Target, session: Session | None) -> SandboxSpec:
        platform = {field: getattr(target, field) for field in Platform.model_fields}
        return SandboxSpec(
            run=self._label,
            name=name,
            gateway=session.connection if session else None,
            harness=harness_for(target).program,
            platform=Platform.model_validate(platform | {"image": scenario.image or target.image}),
            resources=scenario.resources,
            lifetime_s=self.plan.suite.limits.timeout_s + _SPARE_S,
            sidecars=[SidecarSpec(sidecar_name(key), item.image) for key, item in scenario.services.items()],
        )

    @asynccontextmanager
    async def place(
        self,
        name: str,
        scenario: Scenario,
        target: Target,
        on_exchange: Callable[[Exchange], None] | None = None,
    ) -> AsyncIterator[Place]:
        access = Access(
            model=target,
            helper_models=target.helper_models,
            script=await self.script(target),
            max_turns=self.plan.suite.limits.turns,
            on_exchange=on_exchange and (lambda item: on_exchange(self._traceable(item))),
        )
        session = self.gateway.session(access)
        sandbox = self.kind.create(self.spec(name, scenario, target, session))
        try:
            info = await sandbox.start()
            proxy = session.proxy_env(info.gateway_url) if info.gateway_url else {}
            yield Place(sandbox, info, session, proxy | scenario.env)
        finally:
            await session.close()
            # A sandbox that will not go is swept up later, and must not undo a finished attempt.
            with suppress(AttemptError):
                await sandbox.stop()

    def _traceable(self, exchange: Exchange) -> Exchange:
        """Redacting copies the whole conversation, which only spans with content need."""
        return self.redactor.value(exchange) if os.environ.get(CONTENT_VARIABLE) else exchange

    async def close(self) -> None:
        await self.rehearsed.close()
        await super().close()
        await self.gateway.close()
        await self.kind.close()
