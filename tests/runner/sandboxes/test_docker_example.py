"""The example, with the real Claude Code in Podman, on the images that `infra/images/build` keeps."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import attempts
from tests.support.docker_engine import private_store
from tests.support.suites import EXAMPLE
from windtunnel_core.outcomes import Outcome
from windtunnel_runner.sandboxes import open_kind

pytestmark = pytest.mark.slow

BUILT = Path(os.environ.get("WINDTUNNEL_IMAGE_CACHE", "/var/tmp/windtunnel-images"))
TRIAL, HARNESSES = "localhost/windtunnel-trial:dev", "localhost/windtunnel-harnesses:dev"


@pytest.mark.skipif(
    not all((BUILT / "oci" / name).is_dir() for name in ("trial", "harnesses")),
    reason="needs `infra/images/build --testcluster --no-push trial harnesses`",
)
async def test_claude_code_from_the_harness_image_uses_the_skill(tmp_path, monkeypatch):
    suite = shutil.copytree(EXAMPLE, tmp_path / "example") / "windtunnel.yaml"
    text = suite.read_text(encoding="utf-8").partition("  - id: refund")[0]
    text = text.replace("harness: builtin", "harness: claude-code").replace("repeats: 5", "repeats: 1")
    suite.write_text(text, encoding="utf-8")
    monkeypatch.setattr(attempts, "open_kind", lambda *_: open_kind("docker"))
    with private_store(also=BUILT / "storage") as podman:
        images = {"WINDTUNNEL_DOCKER_IMAGE": TRIAL, "WINDTUNNEL_DOCKER_HARNESS_IMAGE": HARNESSES}
        for name, value in (podman.environ | images).items():
            monkeypatch.setenv(name, value)
        ran = await attempts.run_trials(suite.parent, profile="with-skill")
        result = ran.result("with-skill")
        assert result.outcome == Outcome.PASSED, result.record.detail
        assert podman.containers() == []
        assert [name.rpartition("-")[0] for name in podman.volumes()] == ["windtunnel-harness-claude-code"]
    environment = result.record.environment
    assert (environment.harness, environment.sandbox, environment.image) == ("claude-code", "docker", TRIAL)
    assert b"late_fee" in ran.artifact(result, "diff.patch")
