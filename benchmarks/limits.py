"""Is input past a limit refused within a second, under a 1 GiB cap? Does ten times the work cost ten times?

    infra/offline .venv/bin/python -m benchmarks.limits [--only WORD]

It exits 1 on a miss. Run it on a quiet machine, or give --cpu to judge by CPU seconds.
"""

import argparse
import http.client
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil

from benchmarks.oversize import COMMANDS, REPLIES, REQUESTS, Oversize

CAP_BYTES = 1 << 30
MOST_SECONDS = 1.0
MOST_GROWTH = 12
"""About ten times."""

_GATEWAY = """
import asyncio, sys
from tests.support.gateway_session import serving
from windtunnel_runner.gateway.retries import RetryPolicy

async def serve():
    async with serving(environ={"OPENAI_BASE_URL": sys.argv[1]}, retries=RetryPolicy(backoff_s=())) as rig:
        print(rig.port, rig.session.token, flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(serve())
"""


@dataclass(frozen=True)
class Refusal:
    wall_s: float
    cpu_s: float
    peak_mib: float
    said: str
    """Empty unless it ended as a refusal should."""


def _cap() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))


def by_command(case: Oversize, folder: Path) -> Refusal:
    started = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, *case.arguments], cwd=folder, stderr=subprocess.PIPE, text=True, preexec_fn=_cap
    )
    said = process.stderr.read()
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    wall_s, cpu_s = time.monotonic() - started, used.ru_utime + used.ru_stime
    return Refusal(wall_s, cpu_s, used.ru_maxrss / 1024, said if process.returncode == 2 else "")


def by_gateway(case: Oversize, folder: Path) -> Refusal:
    """The clock starts once the gateway listens. An oversize reply gets one try."""

    class Provider(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response_only(200)
            for header in case.headers.items():
                self.send_header(*header)
            self.end_headers()
            with (folder / "reply").open("rb") as reply, suppress(OSError):
                self.connection.sendfile(reply)

    provider = HTTPServer(("127.0.0.1", 0), Provider)
    threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
    command = [sys.executable, "-c", _GATEWAY, f"http://127.0.0.1:{provider.server_port}/v1"]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=_cap) as gateway:
        port, token = gateway.stdout.readline().decode().split()
        headers = {"authorization": f"Bearer {token}"} | (case.headers if case in REQUESTS else {})
        started, used_s = time.monotonic(), sum(gateway.cpu_times()[:2])
        client = http.client.HTTPConnection("127.0.0.1", int(port), timeout=120, blocksize=1 << 20)
        with (folder / "request").open("rb") as body:
            client.request("POST", "/v1/chat/completions", body, headers)
        response = client.getresponse()
        said = response.read().decode() if response.status in (400, 413) else ""
        wall_s, cpu_s = time.monotonic() - started, sum(gateway.cpu_times()[:2]) - used_s
        peak_kib = Path(f"/proc/{gateway.pid}/status").read_text("ascii").partition("VmHWM:")[2].split()[0]
        client.close()
    provider.shutdown()
    provider.server_close()
    return Refusal(wall_s, cpu_s, int(peak_kib) / 1024, said)


def refusals(only: str, *, by_cpu: bool) -> Iterator[bool]:
    print(f"{'Input':<48}{'Seconds':>8}{'CPU s':>8}{'Peak MiB':>10}")
    ways: list[tuple[Oversize, Callable[[Oversize, Path], Refusal]]]
    ways = [(case, by_command) for case in COMMANDS] + [(case, by_gateway) for case in REQUESTS + REPLIES]
    for case, give in ways:
        if only not in case.name:
            continue
        with tempfile.TemporaryDirectory() as folder:
            # In another process, since a child's peak memory starts from its parent's.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(case.write, Path(folder)).result()
            found = give(case, Path(folder))
        is_slow = (found.cpu_s if by_cpu else found.wall_s) >= MOST_SECONDS
        miss = f"not refused: {found.said[:200]!r}" if case.says not in found.said else "slow" * is_slow
        figures = f"{found.wall_s:8.2f}{found.cpu_s:8.2f}{found.peak_mib:10.0f}"
        print(f"{case.name:<48}{figures}  {miss and f'MISS, {miss}'}".rstrip(), flush=True)
        yield not miss


def growth(only: str) -> Iterator[bool]:
    """A conversation resends its history, so ten times the turns is a hundred times the bytes."""
    print(f"\n{'Work':<40}{'Size':>6}{'CPU ms':>9}{'Growth':>8}{'MB':>9}{'ms/MB':>8}")
    command = [sys.executable, "-m", "benchmarks.growth", only]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        last = None
        for row in map(json.loads, process.stdout):
            ms, mb = row["cpu_s"] * 1000, row["bytes"] / 1e6
            times, met = "", True
            if last and last["name"] == row["name"]:
                ratio = row["cpu_s"] / last["cpu_s"]
                per_byte = ratio * last["bytes"] / row["bytes"]
                times = f"{ratio:.1f}×"
                met = per_byte <= MOST_GROWTH / 10 if row["per_byte"] else ratio <= MOST_GROWTH
            figures = f"{row['scale']:>5}×{ms:9.0f}{times:>8}{mb:9.2f}{ms / mb:8.1f}"
            print(f"{row['name']:<40}{figures}{'' if met else '  MISS'}", flush=True)
            last = row
            yield met
    yield process.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", metavar="WORD", help="Only the rows whose name holds this.")
    parser.add_argument("--cpu", action="store_true", help="Judge refusals by CPU seconds.")
    options = parser.parse_args()
    results = [*refusals(options.only, by_cpu=options.cpu), *growth(options.only)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
