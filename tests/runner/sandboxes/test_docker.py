"""The sandbox contract, on real Podman."""

import pytest

from tests.support.sandbox_contract import SandboxContract
from windtunnel_runner.sandboxes import open_kind

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("podman")]


@pytest.fixture
async def kind():
    kind = open_kind("docker")
    yield kind
    await kind.close()


class TestContract(SandboxContract):
    pass
