"""One harness in a real sandbox, with a gateway and a provider on loopback, and no Ray."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from windtunnel_core.sandbox import Sandbox, SandboxInfo, SandboxSpec
from windtunnel_core.suite.target import Target
from windtunnel_runner.gateway.pipeline import SessionAccess
from windtunnel_runner.gateway.retries import RetryPolicy
from windtunnel_runner.gateway.session import Gateway, Session
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.registry import harness_for
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.trial.agent import AgentClock
from windtunnel_runner.trial.transcript import transcribe

TIMEOUT_S = 300


@dataclass
class Rig:
    target: Target
    sandbox: Sandbox
    info: SandboxInfo
    session: Session

    async def install(self, loadout, workspace, env=None):
        info, self.harness = self.info, harness_for(self.target)
        env = self.session.proxy_env(info.gateway_url) | (env or {}) | self.target.env
        # As in a trial, a server comes with the scenario's variables among its own.
        servers = [replace(s, env=env | dict(s.env)) if s.command else s for s in loadout.mcp_servers]
        loadout = replace(loadout, mcp_servers=tuple(servers))
        self.context = HarnessContext(self.target, loadout, self.sandbox, info, self.session, workspace, env)
        files = self.harness.install(self.context)
        self.before = workspace | files.workspace
        folders = {info.workspace: self.before, info.home: files.home, info.support: files.support}
        for folder, tree in folders.items():
            await self.sandbox.upload(folder, tree)
        self.agent = self.harness.agent(self.context)

    async def ask(self, prompt):
        return await AgentClock(self.session, TIMEOUT_S).run(self.agent, prompt)

    def trajectory(self):
        return transcribe("test", "", self.harness, None, self.context)

    async def workspace(self):
        return await self.sandbox.download(self.info.workspace)


@asynccontextmanager
async def started(target, provider, max_turns=None):
    kind = open_kind("local")
    gateway = Gateway(None, provider.environ, RetryPolicy(backoff_s=(0.001, 0.001), outage_backoff_s=()))
    session = gateway.session(SessionAccess(target, target.helper_models, max_turns=max_turns))
    sandbox = kind.create(SandboxSpec("test", "harness", session.connection, harness_for(target).program))
    try:
        yield Rig(target, sandbox, await sandbox.start(), session)
    finally:
        await gateway.close()
        await sandbox.stop()
        await kind.close()
