"""Serve a run on loopback."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from windtunnel_analysis.viewer.following import Follower
from windtunnel_analysis.viewer.pages import Pages
from windtunnel_analysis.viewer.trial import check_trace_url
from windtunnel_core.errors import InputError
from windtunnel_core.store.base import open_store

HOST = "127.0.0.1"


def viewer_of(run: str, trace_url: str | None = None) -> web.Application:
    """It reads what the first page needs, so that this comes at once."""
    if trace_url is not None:
        check_trace_url(trace_url)
    store = open_store(run)
    store.check()
    return Pages(Follower(store), trace_url).application()


@asynccontextmanager
async def serving(viewer: web.Application, port: int | None = None) -> AsyncIterator[str]:
    """Gives the URL. By default it takes any free port."""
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
