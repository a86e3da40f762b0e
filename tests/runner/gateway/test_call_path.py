"""The files that one model call passes, which the architecture page walks through."""

import sys

import pytest

from tests.provider import MockProvider
from tests.support.gateway_session import APIS, MODELS, SCRIPT, serving

MAX_FILES = 15


@pytest.mark.parametrize("protocol", APIS)
async def test_a_streamed_call_that_passes_through_runs_in_few_files(protocol):
    files = {}

    def note_file(frame, event, _):
        module = frame.f_globals.get("__name__", "")
        is_generated = frame.f_code.co_filename == "<string>"  # as a dataclass's `__init__` is
        if event == "call" and module.startswith("windtunnel") and not is_generated:
            files[module] = None

    # The provider runs on another thread, which the profiler does not see.
    with MockProvider(SCRIPT) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            sys.setprofile(note_file)
            try:
                status, _ = await rig.ask(protocol, stream=True)
            finally:
                sys.setprofile(None)
    assert (status, [exchange.translated for exchange in rig.session.exchanges]) == (200, [False])
    assert {
        f"windtunnel_runner.gateway.{name}" for name in ("server", "upstreams.send", "ledger")
    } <= files.keys()
    assert len(files) <= MAX_FILES, "\n".join(files)
