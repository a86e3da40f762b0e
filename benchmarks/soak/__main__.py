"""Run a suite under injected faults, and check that nothing was lost, doubled or changed.

infra/offline python -m benchmarks.soak --trials 2000 --faults 50 --seed 1
"""

import argparse
import asyncio
import os
import random
import shutil
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler

from benchmarks.soak import checks
from benchmarks.soak.faults import KINDS, Injector, draw
from benchmarks.soak.processes import Drivers
from benchmarks.soak.provider import Provider
from benchmarks.soak.store_proxy import StoreProxy
from benchmarks.soak.workload import Workload, places
from tests.support.s3_server import S3Server, s3_server
from windtunnel_core.store.run import RunStore
from windtunnel_runner.sandboxes.local.limits import LocalLimits

_AT_ONCE = 16
_EXIT_S = 20
_SHOWN = 8


@asynccontextmanager
async def serving(handler: Handler) -> AsyncIterator[str]:
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener, backlog=1024).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        await runner.cleanup()


async def soak(
    workload: Workload, faults: list[tuple[int, str]], outage_s: float, s3: S3Server
) -> list[checks.Finding]:
    struck, temp, location = Counter[str](), workload.folder / "temp", s3.prefix()
    temp.mkdir()
    os.environ.update(s3.environ)
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(aiohttp.ClientSession(auto_decompress=False))
        provider, proxy = (
            Provider(workload, struck),
            StoreProxy(s3.environ["AWS_ENDPOINT_URL"], client, struck),
        )
        env = os.environ | {
            "OPENAI_BASE_URL": await stack.enter_async_context(serving(provider.handle)) + "/v1",
            "OPENAI_API_KEY": "dummy",
            "AWS_ENDPOINT_URL": await stack.enter_async_context(serving(proxy.handle)),
            "RAY_ADDRESS": "local",
            "TMPDIR": str(temp),
        }
        flags = ["--out", location, "--sandbox", "local", "--concurrency", str(_AT_ONCE)]
        drivers = Drivers([str(workload.write()), *flags], env, workload.folder)
        stack.callback(drivers.end_all)
        injector = Injector(drivers, provider, proxy, struck, random.Random(workload.seed), outage_s)
        for mark, kind in faults:
            await injector.inject(kind, mark)
            print(f"{len(provider.charges):>6} trials begun: {kind}", file=sys.stderr)
        code = await asyncio.to_thread(drivers.current.wait)
        counts = drivers.report().get("trials", {})
        if counts.get("infra_error") and not counts["pending"]:  # three faults can meet one long trial
            print(f"Resuming for {counts['infra_error']} trials that used up their attempts.")
            drivers.start()
            code = await asyncio.to_thread(drivers.current.wait)
        deadline = time.monotonic() + _EXIT_S
        while drivers.alive() and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        if code:
            print(drivers.log.read_text(encoding="utf-8", errors="replace")[-3000:], file=sys.stderr)

        run, report = checks.StoredRun(RunStore.open(location)), drivers.report()
        planned = Counter(kind for _, kind in faults) + Counter(workload.rogues.values())
        struck.update(kind for place, kind in workload.rogues.items() if len(provider.charges[place]) > 1)
        results = checks.one_result_each(run, workload, report)
        results.wrong += [f"the last driver exited with {code}"] if code else []
        return [
            checks.faults_struck(planned, struck),
            results,
            checks.all_judged(run, workload, provider.judge_tokens),
            checks.outages_cost_nothing(run, provider.outages, drivers),
            checks.spend_on_record(run, provider.charges, injector.kills, report),
            checks.rogues_contained(run, workload, planned),
            checks.nothing_left(run, drivers, temp),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200, help="rounded up to a multiple of 4")
    parser.add_argument("--faults", type=int, default=len(KINDS), help="by default, one of each kind")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--outage-s", type=float, default=300, help="how long each outage lasts")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    options = parser.parse_args()
    if not 0 <= options.faults <= options.trials // 4 or options.trials < 4:
        parser.error("give at least 4 trials, and 4 for each fault")
    if missing := [name for name in ("weed", "curl", "bwrap") if not shutil.which(name)]:
        parser.error(f"{' and '.join(missing)} must be on PATH")
    if "process_cap" not in LocalLimits().as_enforced():
        parser.error("the kernel cannot cap a trial's processes here: see docs/reference/sandboxes.md")

    began, folder, trials = time.monotonic(), Path(tempfile.mkdtemp(prefix="soak-")), places(options.trials)
    faults, rogues = draw(options.seed, options.faults, options.kinds, trials)
    (folder / "s3").mkdir()
    with s3_server(folder / "s3") as s3:
        findings = asyncio.run(
            soak(Workload(options.seed, trials, rogues, folder), faults, options.outage_s, s3)
        )
    took_s = time.monotonic() - began
    print(f"{len(trials):,} simulated trials, {options.faults} faults, seed {options.seed}: {took_s:.0f} s")
    for finding in findings:
        print(f"{'FAILED' if finding.wrong else 'ok':6} {finding.claim}: {finding.seen}")
        more = [f"and {len(finding.wrong) - _SHOWN} more"] if len(finding.wrong) > _SHOWN else []
        print("".join(f"       - {line}\n" for line in finding.wrong[:_SHOWN] + more), end="")
    if any(finding.wrong for finding in findings):
        raise SystemExit(f"The suite, the store's data and the drivers' log are kept in {folder}.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
