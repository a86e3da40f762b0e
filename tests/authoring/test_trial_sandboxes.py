import asyncio

import pytest

from windtunnel_authoring.trial_sandboxes import TrialSandboxes
from windtunnel_core.errors import InputError


async def test_the_first_error_is_raised_as_itself_once_the_other_work_has_cleaned_up():
    events = []

    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            events.append("cleaned up")

    async def failing():
        raise InputError("the step is wrong", "correct it")

    with pytest.raises(InputError, match="the step is wrong"):
        await TrialSandboxes(None, 2).run_all([endless(), failing()])
    assert events == ["cleaned up"]
