import pytest

from tests.support.sweeps import planned, skill, write_sweep
from windtunnel_core.errors import InputError

PROFILES = {"baseline": [], "ours": ["word"]}


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"sweep": {"extension": "wrod"}}, "did you mean `word`"),
        ({"sweep": {"neighbours": ["a", "z"]}}, "no extension 'z'"),
        ({"sweep": {"neighbours": ["a", "a"]}}, "listed twice"),
        ({"sweep": {"neighbours": ["word"]}}, "its own neighbour"),
        ({"sweep": {"neighbours": []}}, "at least 1"),
        ({"sweep": {"trials": 10}}, "at least 15"),
        ({"sweep": {"trials": 10**9}}, "100000"),
        ({"sweep": {"design": "factorial"}, "neighbours": list("abcde")}, "at most 4"),
        ({"scenarios": [{"id": "one", "prompt": "Do it."}]}, "add a scenario with criteria"),
        ({"files": {"b/SKILL.md": skill("a")}}, "a and b both install a skill named 'a'"),
        ({"files": {"b/SKILL.md": skill("secret-word")}, "profiles": PROFILES}, "b and word both install"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_with_its_line(tmp_path, fields, said):
    with pytest.raises(InputError, match=said) as refusal:
        planned(write_sweep(tmp_path, **fields))
    assert refusal.value.problems[0].line


def test_a_neighbour_that_the_harness_cannot_take_is_refused_though_no_profile_has_it(tmp_path):
    folder = write_sweep(
        tmp_path,
        neighbours=["a"],
        extensions={"word": {"files": "skill"}, "a": {"system_prompt": "a/SKILL.md"}},
        profiles=PROFILES,
        targets=[
            {"harness": "command", "command": {"run": ["agent", "{prompt}"]}, "model": "scripted/model.yaml"}
        ],
    )
    with pytest.raises(InputError, match=r"extensions\.a\.system_prompt: on the target command"):
        planned(folder)
