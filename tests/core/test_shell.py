"""Which programs a command runs. Where it can, a test asks bash itself, with a stand-in for the program."""

import os
import random
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_core.shell.reader import ShellReader, invocations

RUNS = [
    "acme ship",
    "A=1 B='x y' acme ship",
    "env -u HOME -C . A=1 acme ship",
    "env -S 'acme ship'",
    "timeout -s KILL -k 1 5s acme ship",
    "timeout --signal=KILL --foreground 5 nice -n 3 nohup stdbuf -o L acme ship",
    "nice -5 acme ship",
    "echo a | xargs -r -n 1 -P2 acme ship",
    "echo ship | xargs acme",
    "echo ship | xargs -I {} sh -c 'acme {}'",
    r"find . -maxdepth 0 -exec true {} \; -exec acme ship {} +",
    "bash -euo pipefail -c 'true; acme ship'",
    "bash --norc -c -- 'acme \"$1\"' _ ship",
    "eval acme ship",
    'eval "$(echo acme ship)"',
    "command -p true; command acme ship",
    "(exec -a x acme ship)",
    "time -p acme ship",
    "time (acme ship)",
    "time { acme ship; }",
    "! acme ship",
    "trap 'acme ship' EXIT",
    "echo $((1<<3))\nacme ship",
    "((x = 1 << 2))\nacme ship",
    "echo $(( $(acme ship) + 1 ))",
    'echo "a $(echo "$(acme ship)")"',
    "echo `true` `acme ship`",
    r"echo `echo \`acme ship\``",
    "echo ${x:-$(acme ship)}",
    "echo ${x:-`acme ship`}",
    "export A=$(acme ship)",
    "cat <(acme ship)",
    "[[ -z $(acme ship) ]]",
    '[ -z "$(acme ship)" ]',
    "cat <<E\n  it's $(acme ship)\nE",
    "cat <<-E\n\t`acme ship`\n\tE",
    "cat <<A <<B\na\nA\n$(acme ship)\nB",
    "cat <<'E' >notes; acme ship\nx\nE",
    "cat <<'E' 2>&1 | tail -1\nit's\nE\nacme ship",
    "cat <<E && acme ship\nx\nE",
    "bash <<'E'\nacme ship\nE",
    "cat <<'E' | sh\nacme ship\nE",
    "sh <<< 'acme ship'",
    "printf '%s\\n' true 'acme ship' | bash",
    "source <(echo acme ship)",
    "cat > go.sh <<'E'\n#!/bin/sh\nacme \"$1\"\nE\nchmod +x go.sh; ./go.sh ship",
    "echo 'acme ship' > go; echo true >> go; bash go",
    "ls | cat | cat\nacme ship > log",
    "ls | cat | cat # all\n\nacme ship 2>&1 | cat",
    "ls\n\\acme ship",
    "a\\cme 'sh'\"ip\"",
    "acme sh\\\nip",
    "acme \\\n  ship",
    "$'\\x61cme' ship",
    "acme >/dev/null ship",
    "2>&1 acme ship",
    "{acme,ship}",
    "go() { acme ship; }; go",
    'function retry { shift; "$@"; }\nretry 3 acme ship',
    "T=acme; $T ship",
    'C="acme ship"; $C',
    'c=(acme ship); "${c[@]}"',
    "${T:-acme} ship",
    "$(which acme) ship",
    "for c in status ship; do acme $c; done",
    "case a in a) acme ship;; esac",
    "if true; then acme ship; fi",
    "echo a | while read x; do acme ship; done",
    "echo héllo {🎉; acme ship",
    "true && " * 1500 + "acme ship",
]
ONLY_MENTIONS = [
    "echo acme ship",
    "echo $(true) acme ship",
    "echo `true` acme ship",
    "echo '$(acme ship)' \"\\$(acme ship)\"",
    "echo 'a; acme ship' # ; acme ship",
    "echo a \\\n acme ship",
    "cat <<'E'\n$(acme ship)\nE",
    "cat <<\\E\n`acme ship`\nE",
    "cat <<E\nEnd\nacme ship\n\\$(acme ship)\nE",
    "cat <<E\n E\nacme ship\nE",
    "cat <<A <<B\na\nA\nacme ship\nB",
    "cat > notes <<E\nacme ship",
    "echo \"$(cat <<'E'\nit's (so)\nacme ship\nE\n)\"",
    "cat <<< 'acme ship'",
    "echo 'acme ship' > go.sh",
    "bash -n -c 'acme ship'",
    "bash -c 'echo $0 $1' acme ship",
    "command -v acme ship",
    "env -u acme echo ship",
    "echo a | xargs echo acme ship",
    r"find . -name acme -exec echo acme ship \;",
    "go() { acme ship; }",
    "C='acme ship'; echo $C",
    "c=(acme ship)",
    "for w in acme ship; do echo $w; done",
    "case acme in acme) echo ship;; esac",
    "[[ a < acme ]]",
]


def ships(parts):
    return any(part.program == "acme" and "ship" in part.words for part in parts)


@pytest.fixture
def bash_ships(tmp_path):
    if not (bash := shutil.which("bash")) or os.name != "posix":
        pytest.skip("bash is not installed")
    log = tmp_path / "shipped"
    (tmp_path / "acme").write_text(f'#!/bin/sh\n[ "$1" = ship ] && : > "{log}"\nexit 0\n')
    (tmp_path / "acme").chmod(0o755)

    def run(command):
        log.unlink(missing_ok=True)
        env = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        subprocess.run(
            [bash, "-c", command], cwd=tmp_path, env=env, input=b"", capture_output=True, check=False
        )
        return log.exists()

    return run


@pytest.mark.parametrize("command", RUNS + ONLY_MENTIONS, ids=lambda command: command[:50])
def test_a_program_is_seen_exactly_where_bash_runs_it(command, bash_ships):
    parts = invocations(command)
    assert ships(parts) == bash_ships(command) == (command in RUNS)
    assert command in RUNS or not any(part.unread for part in parts)


def test_lines_are_read_alike_in_any_company():
    chance = random.Random(1)
    closed = [text for text in ONLY_MENTIONS if not text.startswith("cat > notes")]
    for _ in range(300):
        lines = chance.sample(closed, 3)
        assert not ships(invocations("\n".join(lines))), lines
        lines.insert(chance.randrange(4), chance.choice(RUNS[:-1]))
        assert ships(invocations("\n".join(lines))), lines


@pytest.mark.parametrize(
    "command",
    [
        "sudo -n -E acme ship",
        "sudo -iu dev -- acme ship",
        "sudo --user dev A=1 /opt/acme ship",
        "su - dev -c 'acme ship'",
        "flock -w 3 /tmp/lock acme ship",
        "watch -n 5 'acme ship'",
        "uv --directory app run --with rich -p 3.12 acme ship",
        "npx -y acme@latest ship",
        "pnpm --filter web exec acme ship",
        "conda run -n dev acme ship",
        "pwsh -NoProfile -Command acme ship",
        r"cmd /c C:\tools\acme.exe ship",
        r"& 'C:\Program Files\acme.exe' ship",
    ],
)
def test_a_wrappers_own_options_are_passed_over(command):
    assert ships(invocations(command))


def test_redirections_belong_to_their_own_command():
    parts = invocations("cd app && sort < in | sudo tee a b > /dev/null && { echo x; } >> log 2>&1; > empty")
    assert [(part.program, part.inputs, part.edits, part.piped, part.folder) for part in parts] == [
        ("cd", [], [], False, ""),
        ("sort", ["in"], [], False, "app"),
        ("tee", [], ["a", "b"], True, "app"),
        ("echo", [], ["log"], False, "app"),
        ("", [], ["empty"], False, "app"),
    ]


def test_what_one_command_defines_is_known_in_the_next():
    reader = ShellReader()
    assert not ships(reader.read('go() { $TOOL "$@"; }; export TOOL=acme'))
    assert ships(reader.read("go ship"))


@pytest.mark.parametrize(
    "command",
    [
        "echo 'open; acme ship",
        "$TOOL ship",
        "cat steps | sh",
        "echo " + "$(" * 500 + "acme ship" + ")" * 500,
        "eval " * 200 + "acme ship",
        "a=xx; " + "a=$a$a; " * 60 + "acme ship",
        "for a in {a,b,c,d,e,f,g,h}; do " * 9 + "true" + "; done" * 9 + "; acme ship",
        "echo " + "x" * 300_000 + "; acme ship",
    ],
    ids=lambda command: command[:20],
)
def test_what_cannot_be_read_is_marked(command):
    assert any(part.unread for part in invocations(command))


PIECES = [*"'\"\\$(){}[]`<>|&;#\n -=a1é\0", "<<E", "E", "sh -c ", "uv run ", "env ", "for a in ", "printf "]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_text_hides_the_line_before_it(text):
    parts = invocations(f"acme ship\n{text}")
    assert all(part.words or part.writes or part.unread for part in parts)
    assert ships(parts) or any("acme ship" in (part.unread or "") for part in parts)
