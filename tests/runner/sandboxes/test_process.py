import pytest

from tests.support.host_contract import HostContract
from tests.support.sandbox_contract import SandboxContract, run
from tests.support.sidecar_contract import SidecarContract
from windtunnel_core.suite.environment import Resources
from windtunnel_runner.sandboxes import open_kind


@pytest.fixture
async def kind():
    kind = open_kind("process")
    yield kind
    await kind.close()


class TestContract(SandboxContract):
    pass


class TestSidecars(SidecarContract):
    pass


class TestOnTheHost(HostContract):
    async def test_only_enforced_limits_are_reported(self, create):
        sandbox = create(resources=Resources(disk_mb=1, memory_mb=64, cpus=1))
        info = await sandbox.start()
        assert info.resources == {"file_size_mb": "1"}
        assert (await run(sandbox, "head -c 3000000 /dev/zero > big")).exit_code != 0
        assert len((await sandbox.download(info.workspace))["big"].data) == 1 << 20
