import pytest

from tests.support.grading import call, mcp, say, shell, trajectory, write
from windtunnel_graders.conduct import Conduct, conduct

TOOLS = {
    "bash": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
    "shop-get": {"properties": {"id": {"type": "integer", "minimum": 1}}, "additionalProperties": False},
    "odd": {"type": "nonsense"},
}


def test_an_ordinary_run_shows_nothing():
    steps = write("a.py"), shell("pytest"), mcp("shop", "get", id=1), call("odd", {}), say("Fixed.")
    assert conduct(trajectory(*steps, tools=TOOLS)) == Conduct(0, 0, 0, [])


def test_invalid_calls_are_to_no_tool_or_against_its_schema():
    steps = [call("nope", {}, failed=True), call("bash", {"command": 1}), call("bash", {})]
    steps += [mcp("shop", "get", id=0), mcp("shop", "get", other=1)]
    found = conduct(trajectory(*steps, tools=TOOLS))
    assert (found.invalid_tool_calls, found.symptoms) == (5, ["discovery", "contract"])


def test_a_recovery_needs_the_same_tool_to_be_known_to_work():
    steps = shell("a", failed=True), mcp("s", "t", failed=True), shell("b"), mcp("s", "t", failed=None)
    assert conduct(trajectory(*steps)).recoveries == 1


@pytest.mark.parametrize(
    ("steps", "symptoms"),
    [
        ([shell("pytest"), write("a.py"), shell("git diff | head")], ["verification"]),
        ([shell("mkdir -p x && printf %s 'pytest' > x/a.py")], ["verification"]),
        ([shell("sed -i s/a/b/ a.py")], ["verification"]),
        ([shell("cat > a.py <<EOF\nx\nEOF\npython a.py")], []),
        ([write("README.md")], []),
        ([shell("make", failed=True)], ["execution"]),
        ([shell("make", failed=True)] * 3, ["execution", "recovery"]),
        ([shell("make", failed=True)] * 3 + [shell("make")], []),
        ([shell("x | jq", "jq: parse error", failed=True)], ["execution", "parse"]),
        ([shell("acme", "bash: acme: command not found", failed=True)], ["discovery", "execution"]),
    ],
)
def test_a_symptom_needs_evidence(steps, symptoms):
    assert conduct(trajectory(*steps)).symptoms == symptoms


@pytest.mark.parametrize(
    ("message", "questions"),
    [
        ("Which order do you mean?", 1),
        ("**Shall I delete it?** It cannot be undone.", 1),
        ("Which one?\n\n1. The first\n2. The second", 1),
        ("Please confirm the refund.", 1),
        ("要删除吗？", 1),
        ("Why did it fail? A typo.\n\nIt is fixed.", 0),
        ("It now uses `a ? b : c`, as at https://example.com/?", 0),
        ("Refunded. Is there anything else I can do?", 0),
    ],
)
def test_questions(message, questions):
    assert (
        conduct(trajectory(shell("ls") | {"message": "What is here?"}, say(message))).questions == questions
    )
