import re
import shutil
import subprocess

import pytest

from tests.provider import KEY, MockProvider
from tests.support.attempts import needs_bubblewrap, needs_claude
from tests.support.command_process import WINDTUNNEL, as_json, records
from tests.support.suites import EXAMPLE, write_files

pytestmark = pytest.mark.slow

SKILL = "skills/house-style/SKILL.md"


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "example")


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


@needs_bubblewrap
@needs_claude
def test_claude_code_gets_the_skill_in_one_arm_only_despite_a_namesake_at_home(example, tmp_path):
    edit(
        example / "windtunnel.yaml",
        "builtin, model: scripted/model.yaml",
        "claude-code, model: anthropic/claude-sonnet-4-6",
    )
    edit(example / "windtunnel.yaml", "repeats: 5", "repeats: 1")
    namesake = "---\nname: house-style\ndescription: NAMESAKE\n---\nNAMESAKE"
    write_files(tmp_path / "home", {f".claude/{SKILL}": namesake, ".claude/CLAUDE.md": "NAMESAKE"})
    with MockProvider((example / "model.yaml").read_text(encoding="utf-8")) as provider:
        env = provider.environ | {"HOME": str(tmp_path / "home")}
        report = as_json("run", example, "--out", tmp_path / "out", env=env)
    (comparison,) = report["comparisons"]
    assert (comparison["baseline_rate"], comparison["profile_rate"]) == (pytest.approx(0.2), 1)
    assert (report["extensions"][0]["listing"], report["extensions"][0]["selected_rate"]) == ("full", 1)
    assert report["spend"]["tokens"] == provider.usage.total
    conversations = {}
    for call in provider.calls:
        conversations.setdefault(call.headers["x-claude-code-session-id"], []).append(call.raw)
    shown = [b"Conventions of the billing package" in b"".join(raw) for raw in conversations.values()]
    assert sorted(shown) == [False] * 5 + [True] * 5
    assert not any(b"NAMESAKE" in call.raw for call in provider.calls)
    assert all(
        re.fullmatch(r"[\d.]+", item["environment"]["harness_version"]) for item in records(tmp_path / "out")
    )
    assert not any(KEY.encode() in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_the_embedded_cluster_contacts_and_listens_on_only_loopback(example, tmp_path):
    trace = [
        "strace",
        "--seccomp-bpf",
        "-f",
        "-qq",
        "-e",
        "trace=connect,sendto,bind",
        "-o",
        tmp_path / "calls",
    ]
    subprocess.run(
        [*trace, WINDTUNNEL, "run", ".", "--smoke", "--sandbox", "process"], cwd=example, check=True
    )
    calls = (tmp_path / "calls").read_text(encoding="utf-8", errors="replace")
    for call in ("connect|sendto", "bind"):
        addresses = re.findall(rf'(?:{call})\(.*(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', calls)
        assert addresses, f"the trace shows no {call}"
        assert set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}, call
