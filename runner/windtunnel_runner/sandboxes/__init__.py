"""The kinds of sandbox, by name. A kind's code is imported only when it is opened."""

from collections.abc import Callable, Sequence

from windtunnel_core.errors import InputError
from windtunnel_core.sandbox import SandboxKind


def _local(private: Sequence[str]) -> SandboxKind:
    from windtunnel_runner.sandboxes.local.sandbox import LocalKind

    return LocalKind(private)


def _process(private: Sequence[str]) -> SandboxKind:
    from windtunnel_runner.sandboxes.local.process_sandbox import ProcessKind

    return ProcessKind()


def _docker(private: Sequence[str]) -> SandboxKind:
    from windtunnel_runner.sandboxes.docker.factory import DockerKind

    return DockerKind()


def _kubernetes(private: Sequence[str]) -> SandboxKind:
    from windtunnel_runner.sandboxes.kubernetes.factory import KubernetesKind

    return KubernetesKind()


KINDS: dict[str, Callable[[Sequence[str]], SandboxKind]] = {
    "local": _local,
    "process": _process,
    "docker": _docker,
    "kubernetes": _kubernetes,
}


def open_kind(name: str, private: Sequence[str] = ()) -> SandboxKind:
    """Open a kind of sandbox. `private` lists host paths that an isolated trial must not see."""
    if name not in KINDS:
        raise InputError(f"There is no sandbox called {name!r}.", f"Use one of: {', '.join(KINDS)}.")
    return KINDS[name](private)
