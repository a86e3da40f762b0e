"""Time a command, with the CPU and the memory of all its processes."""

import itertools
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

_SAMPLE_S = 2.0
_OWN_SAMPLE_S = 0.1


@dataclass(frozen=True)
class Measured:
    output: Any
    """The JSON that it printed."""
    wall_s: float
    cpu_s: float
    """Of the whole machine, since processes in sandboxes are nobody's children. Keep the machine quiet."""
    peak_mib: float
    """Proportional set size, so that shared pages count once."""
    own_peak_mib: float
    """Resident size of the first process alone, by the kernel's high-water mark."""
    own_cpu_s: float


def busy_s() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def high_water_kib(pid: int) -> int:
    """0 once it has ended."""
    found = re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes())
    return int(found[1]) if found else 0


def _family_bytes(process: psutil.Process) -> int:
    total = 0
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.Error):
            total += member.memory_full_info().pss
    return total


def measure(command: Sequence[str], env: Mapping[str, str]) -> Measured:
    peak = own_peak_kib = own_cpu_s = 0
    with tempfile.TemporaryFile() as output:
        started, busy = time.monotonic(), busy_s()
        process = psutil.Popen(command, env=env, stdout=output, stderr=subprocess.PIPE, text=True)
        for sample in itertools.count(1):
            with suppress(subprocess.TimeoutExpired):
                complaints = process.communicate(timeout=_OWN_SAMPLE_S)[1]
                break
            with suppress(psutil.Error):
                own_peak_kib = max(own_peak_kib, high_water_kib(process.pid))
                own_cpu_s = sum(process.cpu_times()[:2])
                if sample % round(_SAMPLE_S / _OWN_SAMPLE_S) == 0:
                    peak = max(peak, _family_bytes(process))
        wall_s, cpu_s = time.monotonic() - started, busy_s() - busy
        if process.returncode:
            raise SystemExit(f"{command[0]} exited with {process.returncode}:\n{complaints}")
        output.seek(0)
        return Measured(json.load(output), wall_s, cpu_s, peak / 2**20, own_peak_kib / 1024, own_cpu_s)
