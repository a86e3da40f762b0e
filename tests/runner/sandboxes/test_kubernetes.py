"""The sandbox contract, on real pods."""

import pytest

from tests.support.kubernetes_cluster import DEBIAN, InNamespace, require_images
from tests.support.sandbox_contract import IsolationContract, SandboxContract
from tests.support.sidecar_contract import SidecarContract, SidecarIsolationContract

pytestmark = pytest.mark.cluster


class TestOnBusyBox(InNamespace, SandboxContract, IsolationContract):
    pass


@pytest.mark.soak
class TestSidecars(InNamespace, SidecarContract, SidecarIsolationContract):
    pass


@pytest.mark.soak
class TestOnDebian(InNamespace, SandboxContract, IsolationContract):
    """Dash, bash, GNU tar and the Python relay."""

    @pytest.fixture
    def settings(self):
        require_images(DEBIAN)
        return {"image": DEBIAN}
