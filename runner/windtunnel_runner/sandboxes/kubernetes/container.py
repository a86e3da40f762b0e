"""Commands and files in one container of a pod: what a trial's sandbox and its sidecars have in common."""

import asyncio
import base64
import contextlib
import json
import subprocess
from collections.abc import Mapping, Sequence

from windtunnel_core.errors import AttemptError
from windtunnel_core.sandbox import Command, HarnessProgram, Process, SandboxInfo
from windtunnel_runner.sandboxes.kubernetes import pod_status
from windtunnel_runner.sandboxes.kubernetes.pod_lifecycle import Pod
from windtunnel_runner.sandboxes.remote.console import Console
from windtunnel_runner.sandboxes.remote.exec_socket import ExecSocket
from windtunnel_runner.sandboxes.remote.image import ProbedImage, path_with_harness, probe_image
from windtunnel_runner.sandboxes.remote.memory import OomCheckedProcess
from windtunnel_runner.sandboxes.remote.shell import (
    WINDOWS_FOLDERS,
    ContainerFolders,
    ExecRequest,
    PosixShell,
    script_text,
)
from windtunnel_runner.sandboxes.remote.transfers import FileTransfers

# MERGED windows:
# Commands in a Windows pod, with Windows PowerShell 5.1 or PowerShell 7.


# Byte by byte from the raw stream, so that the rest of the input is the command's.
_READ_REQUEST = (
    "$i=[Console]::OpenStandardInput();$l=[Text.StringBuilder]::new();"
    "while(($b=$i.ReadByte()) -ne 10){if($b -lt 0){exit 1};[void]$l.Append([char]$b)};"
    "$request=ConvertFrom-Json ([Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($l.ToString())));"
    "& ([ScriptBlock]::Create($request.wrapper))"
)


class PowerShell:
    def __init__(self, folders: ContainerFolders = WINDOWS_FOLDERS, program: str = "powershell") -> None:
        self.folders = folders
        self.bootstrap = (program, "-NoLogo", "-NoProfile", "-NonInteractive", "-Command", _READ_REQUEST)

    def request(self, launch: ExecRequest, marker: str) -> bytes:
        request: dict[str, object] = {
            "wrapper": script_text("wrapper.ps1"),
            "marker": marker,
            "private": self.folders.private,
            # As pairs, since PowerShell cannot read an object with names that differ only in case.
            "env": [{"name": name, "value": value} for name, value in launch.env.items()],
            "cwd": launch.cwd,
            "interactive": launch.interactive,
        }
        if isinstance(launch.command, str):
            request |= {"text": launch.command, "runner": script_text("run_text.ps1")}
        else:
            program, *arguments = launch.command
            request |= {"program": program, "arguments": subprocess.list2cmdline(arguments)}
        return base64.b64encode(json.dumps(request).encode()) + b"\n"

    def script(self, name: str, *arguments: str) -> Command:
        words = " ".join(map(_quoted, arguments))
        preamble = f"$ErrorActionPreference = 'Stop'; $private = {_quoted(self.folders.private)}"
        return f"{preamble}\n& {{\n{script_text(f'{name}.ps1')}\n}} {words}"

    def environment(self, path: str) -> dict[str, str]:
        home, temp = self.folders.home, self.folders.temp
        return {
            "PATH": path,
            "HOME": home,
            "USERPROFILE": home,
            "APPDATA": rf"{home}\AppData\Roaming",
            "LOCALAPPDATA": rf"{home}\AppData\Local",
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), temp),
            "LANG": "C.UTF-8",
        }


def _quoted(text: str) -> str:
    # PowerShell takes typographic quotes for plain ones.
    return "'" + "".join(2 * letter if letter in "'‘’‚‛" else letter for letter in text) + "'"


# MERGED container:
# Commands and files in one container of a pod: what a trial's sandbox and its sidecars have in common.


_LAST_SWEEP_S = 15


class PodContainer:
    # These are set by `probe`.
    image: ProbedImage
    transfers: FileTransfers
    _path: str

    def __init__(self, pod: Pod, name: str) -> None:
        self._pod = pod
        self._name = name
        self.console = Console(self, PowerShell() if pod.os == "windows" else PosixShell())
        self._watching = asyncio.create_task(self._fail_commands_when_lost())

    async def probe(self, harness: HarnessProgram | None = None, harness_image: str | None = None) -> None:
        self.image = await probe_image(self.console, self._pod.image_of(self._name), harness)
        self.transfers = FileTransfers(self.console, self.image.checksum_program)
        self._path = path_with_harness(self.image, harness, harness_image)

    def info(self, gateway_url: str | None) -> SandboxInfo:
        pod, folders = self._pod.latest, self.console.shell.folders
        # As admitted, which a cluster's policies may have changed.
        resources = next(each for each in pod["spec"]["containers"] if each["name"] == self._name)[
            "resources"
        ]
        image_id = pod_status.container_status(pod, self._name).get("imageID", "")
        return SandboxInfo(
            workspace=folders.workspace,
            home=folders.home,
            temp=folders.temp,
            support=folders.support,
            path=self._path,
            gateway_url=gateway_url,
            os=self._pod.os,
            arch=self.image.arch,
            node=pod["spec"]["nodeName"],
            image=self.image.name,
            image_digest=image_id.rpartition("@")[2] or None,
            resources={
                f"{kind}.{name}": amount
                for kind in ("requests", "limits")
                for name, amount in resources.get(kind, {}).items()
            },
        )

    async def exec(
        self, command: Command, env: Mapping[str, str] | None, cwd: str | None, interactive: bool
    ) -> Process:
        shell = self.console.shell
        environment = {**shell.environment(self._path), **(env or {})}
        process = await self.console.start_command(
            ExecRequest(command, environment, cwd or shell.folders.workspace, interactive)
        )
        return process if self._pod.os == "windows" else OomCheckedProcess(process, self.console)

    async def last_sweep(self) -> bool:
        return await self.console.last_sweep(_LAST_SWEEP_S)

    async def close(self) -> None:
        self._watching.cancel()
        await self.console.close()

    async def connect(self, argv: Sequence[str]) -> ExecSocket:
        return await self._pod.connect(self._name, argv)

    def failure(self) -> AttemptError | None:
        return self._pod.failure(self._name)

    async def explain(self, wait_s: float) -> AttemptError | None:
        """Why a command broke off. A pod's status trails what happened to it by some seconds."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                return await self._pod.until_failure(self._name)
        await self._pod.refresh()
        return self.failure()

    def out_of_memory(self) -> AttemptError:
        return self._pod.out_of_memory()

    async def _fail_commands_when_lost(self) -> None:
        self.console.fail(await self._pod.until_failure(self._name))
