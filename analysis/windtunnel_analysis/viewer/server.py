"""The viewer's web server: its URLs, the page at each, and who may connect on loopback."""

import asyncio
import os
import re
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from windtunnel_analysis.report.html.templating import Templates
from windtunnel_analysis.viewer import listing
from windtunnel_analysis.viewer.follower import RunFollower, RunSnapshot
from windtunnel_analysis.viewer.trial_view import check_trace_url, first_difference, trial_view
from windtunnel_core.errors import InputError
from windtunnel_core.outcomes import Outcome
from windtunnel_core.records import TrialResult
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.run import DIFF, LOG, TRAJECTORY, open_store

FILES = (TRAJECTORY, DIFF, LOG)
# Checking the host name stops DNS rebinding. Any port is allowed, since a tunnel may change it.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
HEADERS = {"X-Content-Type-Options": "nosniff", "X-Frame-Options": "DENY", "Cache-Control": "no-store"}

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

HOST = "127.0.0.1"


def viewer_of(run: str, trace_url: str | None = None) -> web.Application:
    """Build the viewer of a run. It reads what the first page needs, so that the page comes at once."""
    if trace_url is not None:
        check_trace_url(trace_url)
    store = open_store(run)
    store.check()
    return ViewerPages(RunFollower(store), trace_url).application()


@asynccontextmanager
async def serving(viewer: web.Application, port: int | None = None) -> AsyncIterator[str]:
    """Serve the viewer and yield its URL. By default it takes any free port."""
    runner = web.AppRunner(viewer, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, HOST, port or 0).start()
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port}: {error.strerror}", "give another --port, or leave it out"
            ) from None
        yield f"http://{HOST}:{runner.addresses[0][1]}/"
    finally:
        await runner.cleanup()


class ViewerPages:
    """The request handlers of the viewer."""

    def __init__(self, follower: RunFollower, trace_url: str | None) -> None:
        self._follower, self._trace_url = follower, trace_url
        self._templates = Templates(["windtunnel_analysis.viewer"], ["viewer.css"], forms=True)

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            response = await self._answer(request, handler)
            response.headers.update(HEADERS)
            return response

        application = web.Application(middlewares=[guard])
        application.add_routes(
            [
                web.get("/", self._trials),
                web.get("/scenarios", self._scenarios),
                web.get("/report", self._report),
                web.get("/compare", self._compare),
                web.get("/trials/{id}", self._trial),
                web.get("/trials/{id}/{attempt:[0-9]{1,9}}/{name}", self._file),
            ]
        )
        return application

    async def _answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not OWN_HOST.fullmatch(request.headers.get("Host", "")):
            return web.Response(status=403, text="This viewer answers only as 127.0.0.1 or localhost.\n")
        if await _is_from_another_user(request):
            return web.Response(status=403, text="This viewer answers only the account that started it.\n")
        try:
            return await handler(request)
        except web.HTTPClientError as error:
            status, problem = error.status, error.reason
        except StoreError as error:
            status, problem = 503, error.detail
        return self._html(self._templates.render("problem.html", problem=problem), status)

    async def _trials(self, request: web.Request) -> web.Response:
        snapshot = await self._follower.latest(first_page_only=not request.query)
        wanted, results = listing.TrialFilter.of(request.query), snapshot.results.trials.values()
        page = listing.page_of(listing.filter_trials(results, wanted), _number(request, "page") or 1)
        return self._list("trials.html", snapshot, wanted, page)

    async def _scenarios(self, request: web.Request) -> web.Response:
        snapshot, wanted = await self._follower.latest(), listing.TrialFilter.of(request.query)
        results = snapshot.results.trials.values()
        page = listing.page_of(listing.filter_scenarios(results, wanted), _number(request, "page") or 1)
        return self._list("scenarios.html", snapshot, wanted, page)

    async def _report(self, request: web.Request) -> web.Response:
        from windtunnel_analysis.report.html import page as render

        results = (await self._follower.latest()).results
        page = await asyncio.to_thread(lambda: results.report_page)
        return self._html(page, policy=render.templates().policy)

    async def _trial(self, request: web.Request) -> web.Response:
        snapshot, attempt = await self._follower.latest(), _number(request, "attempt")
        result = _find(snapshot, request.match_info["id"])
        recorded = [each.number for each in snapshot.results.history.attempts(result.trial.id) if each.record]
        if attempt not in (None, *recorded):
            raise web.HTTPNotFound(reason="This trial has no such attempt on record")
        return await self._sides(snapshot, [result], attempt)

    async def _compare(self, request: web.Request) -> web.Response:
        snapshot, ids = await self._follower.latest(), request.query.getall("trial", [])
        if len(ids) != 2:
            raise web.HTTPBadRequest(reason=f"Choose two trials to compare, not {len(ids)}")
        return await self._sides(snapshot, [_find(snapshot, trial_id) for trial_id in ids], None)

    async def _file(self, request: web.Request) -> web.Response:
        trial = _find(await self._follower.latest(), request.match_info["id"]).trial
        attempt, name = int(request.match_info["attempt"]), request.match_info["name"]
        read = self._follower.run.artifact
        data = await asyncio.to_thread(read, trial.id, attempt, name) if name in FILES else None
        if data is None:
            raise web.HTTPNotFound(reason="This attempt stored no such file")
        return web.Response(body=data, content_type="text/plain", charset="utf-8")

    async def _sides(
        self, snapshot: RunSnapshot, chosen: list[TrialResult], attempt: int | None
    ) -> web.Response:
        run, results = self._follower.run, snapshot.results
        sides = await asyncio.gather(
            *(asyncio.to_thread(trial_view, run, results, each, self._trace_url, attempt) for each in chosen)
        )
        differences = [
            first_difference(own.steps.shown, other.steps.shown) if other.steps.shown else None
            for own, other in zip(sides, reversed(sides), strict=True)
        ]
        others = listing.same_block(results.trials.values(), chosen[0].trial)
        return self._page(
            "sides.html", snapshot, sides=sides, differences=differences, others=others, files=FILES
        )

    def _list(
        self, template: str, snapshot: RunSnapshot, wanted: listing.TrialFilter, page: object
    ) -> web.Response:
        trials = [result.trial for result in snapshot.results.trials.values()]
        choices = {
            name: list(dict.fromkeys(getattr(trial, name) for trial in trials))
            for name in ("target", "scenario", "profile", "stage")
        }
        choices["outcome"] = [outcome.value for outcome in Outcome]
        return self._page(template, snapshot, wanted=wanted, page=page, choices=choices)

    def _page(self, template: str, snapshot: RunSnapshot, **values: object) -> web.Response:
        counts = Counter(result.outcome for result in snapshot.results.trials.values())
        outcomes = {outcome.value: counts[outcome] for outcome in Outcome if counts[outcome]}
        return self._html(
            self._templates.render(
                template, snapshot=snapshot, plan=snapshot.results.plan, outcomes=outcomes, **values
            )
        )

    def _html(self, page: str, status: int = 200, policy: str | None = None) -> web.Response:
        headers = {"Content-Security-Policy": policy or self._templates.policy}
        return web.Response(text=page, status=status, content_type="text/html", headers=headers)


def is_another_users(client_port: int, server_port: int) -> bool:
    """Whether the client belongs to an account other than this one or root. Only Linux says so."""
    if sys.platform != "linux":
        return False
    ports = f"{client_port:04X}", f"{server_port:04X}"
    for table in Path("/proc/net").glob("tcp*"):  # an IPv6 socket can also reach 127.0.0.1
        for line in table.read_text(encoding="ascii").splitlines()[1:]:
            _, local, remote, _, _, _, _, uid, *_ = line.split()
            if (local[-4:], remote[-4:]) == ports and int(uid) not in (0, os.getuid()):
                return True
    return False


def _find(snapshot: RunSnapshot, trial_id: str) -> TrialResult:
    if trial_id not in snapshot.results.trials:
        raise web.HTTPNotFound(reason="The run's current suite has no such trial")
    return snapshot.results.trials[trial_id]


def _number(request: web.Request, name: str) -> int | None:
    text = request.query.get(name)
    if text is not None and not re.fullmatch(r"[0-9]{1,9}", text):
        raise web.HTTPBadRequest(reason=f"The {name} must be a whole number")
    return None if text is None else int(text)


async def _is_from_another_user(request: web.Request) -> bool:
    client, server = request.get_extra_info("peername"), request.get_extra_info("sockname")
    return not (client and server) or await asyncio.to_thread(is_another_users, client[1], server[1])
