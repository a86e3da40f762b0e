"""The contracts of isolation and sidecars, on real Podman."""

import pytest

from tests.support.sandbox_contract import IsolationContract
from tests.support.sidecar_contract import SidecarContract, SidecarIsolationContract
from windtunnel_runner.sandboxes import open_kind

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("podman")]


@pytest.fixture
async def kind():
    kind = open_kind("docker")
    yield kind
    await kind.close()


class TestIsolation(IsolationContract):
    pass


class TestSidecars(SidecarContract, SidecarIsolationContract):
    pass
