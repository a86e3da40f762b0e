"""What every kind of sandbox must do. A kind's tests subclass these and supply the fixture `kind`.

Commands use only POSIX sh and what busybox has, so that they also run in a minimal image.
"""

import asyncio
import contextlib
import os
import random
import socket

import pytest

from windtunnel_core.errors import AttemptError
from windtunnel_core.files.changes import TreeChanges
from windtunnel_core.files.tree import FOLDER, MAX_DEPTH, TreeEntry, TreeTooLarge, text_file
from windtunnel_core.sandbox import SandboxSpec
from windtunnel_core.sandbox_commands import run_command
from windtunnel_core.sandbox_files import apply_changes, read_outside
from windtunnel_core.suite.environment import Platform
from windtunnel_core.suite.scenario import Scenario

PATIENCE_S = 120
AWKWARD = 'it\'s "quoted" $HOME `x` \\n %s *\n你好 🌬 '


class Greeter(asyncio.Protocol):
    """Stands in for the gateway: answers one HTTP request."""

    def connection_made(self, transport):
        self.transport, self.request = transport, b""

    def data_received(self, data):
        self.request += data
        if self.request.endswith(b"\r\n\r\n"):
            body = b"hello " + self.request.split()[1]
            self.transport.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            self.transport.close()


def fetch(url):
    python = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')"
    return (
        f"if command -v wget >/dev/null; then wget -q -O - {url}; "
        f"elif command -v curl >/dev/null; then curl -fsS {url}; "
        f'else python3 -c "{python}" {url}; fi'
    )


async def run(sandbox, command, **options):
    return await run_command(sandbox, command, timeout_s=PATIENCE_S, **options)


async def output(sandbox, command, **options):
    completed = await run(sandbox, command, **options)
    assert completed.exit_code == 0, completed.output
    return completed.output


async def streams(process):
    read = {"stdout": bytearray(), "stderr": bytearray()}
    while piece := await process.read():
        read[piece[0]] += piece[1]
    return bytes(read["stdout"]), bytes(read["stderr"])


async def wait_for_file(sandbox, name):
    await output(sandbox, f"until [ -s {name} ]; do sleep 0.05; done")


def sleeper(name):
    """A command that writes its process id to a file, and then stays."""
    return f"sh -c 'echo $$ > {name}; exec sleep 600'"


def heartbeat(name):
    return f"sh -c 'while :; do echo . >> {name}; sleep 0.02; done'"


async def is_beating(sandbox, name):
    return await output(sandbox, f"rm -f {name}; sleep 0.3; ls {name} 2>/dev/null; :") != ""


class Sandboxes:
    """The fixtures that both contracts share."""

    @pytest.fixture
    def platform(self):
        return Platform()

    @pytest.fixture
    async def create(self, kind, platform):
        made = []

        def create(**fields):
            spec = SandboxSpec(**{"run": "contract", "name": "trial", "platform": platform, **fields})
            made.append(kind.create(spec))
            return made[-1]

        yield create
        await asyncio.gather(*(sandbox.stop() for sandbox in made))

    @pytest.fixture
    async def started(self, create):
        sandbox = create(gateway=Greeter)
        return sandbox, await sandbox.start()

    @pytest.fixture
    def sandbox(self, started):
        return started[0]

    @pytest.fixture
    def info(self, started):
        return started[1]


def four_folders(info):
    return [info.workspace, info.home, info.temp, info.support]


class SandboxContract(Sandboxes):
    async def test_start_up_files_outside_the_workspace_are_read_and_put_back(self, sandbox, info):
        scenario = Scenario(id="s", prompt="p", criteria=[{"id": "c", "run": "cat ~/notes/today"}])
        assert await read_outside(sandbox, info, {}, scenario, {}) == {}
        await output(sandbox, "echo old > ~/.profile")
        before = await read_outside(sandbox, info, {}, scenario, {})
        site = ".local/lib/python3.9/site-packages"
        await output(
            sandbox,
            f"cd; mkdir -p {site} notes; echo new > .profile; : > {site}/.a.pth; : > notes/today; : > other; "
            f"ln -s /nowhere $TMPDIR/conftest.py; : > {info.support}/pytest.ini; chmod 0 .profile; "
            f"chmod 555 {site}",
        )
        after = await read_outside(sandbox, info, {}, scenario, before)
        added = {f"home/{site}/.a.pth", "home/notes/today", "temp/conftest.py", "support/pytest.ini"}
        assert after.keys() == added | {"home/.profile"}
        assert after["home/.profile"] == text_file("new\n")
        await apply_changes(sandbox, info, TreeChanges({}, [], TreeChanges(before, sorted(added))))
        assert await read_outside(sandbox, info, {}, scenario, {}) == {"home/.profile": text_file("old\n")}

    async def test_a_plain_spec_passes_the_check(self, kind, platform, create):
        await kind.check(SandboxSpec(run="contract", name="trial", platform=platform))
        assert (await create().start()).gateway_url is None

    async def test_the_four_folders_are_distinct_empty_and_writable(self, sandbox, info):
        assert len(set(four_folders(info))) == 4
        for folder in four_folders(info):
            assert await sandbox.download(folder) == {}
            await output(sandbox, "echo hi > made", cwd=folder)
            assert await sandbox.download(folder) == {"made": text_file("hi\n")}

    async def test_commands_start_in_the_workspace_with_the_basic_variables(self, sandbox, info):
        seen = await output(sandbox, 'pwd; printf "%s\\n" "$HOME" "$TMPDIR" "$PATH" "$LANG"')
        *places, lang = seen.splitlines()
        assert places == [info.workspace, info.home, info.temp, info.path]
        assert lang.endswith("UTF-8")

    async def test_variables_are_laid_over_for_one_command(self, sandbox, info):
        command = 'printf "%s|%s" "$ODD" "$HOME"'
        assert await output(sandbox, command, env={"ODD": AWKWARD, "HOME": "/x"}) == f"{AWKWARD}|/x"
        assert await output(sandbox, command) == f"|{info.home}"

    async def test_the_workers_variables_are_not_inherited(self, create, monkeypatch):
        monkeypatch.setenv("PROVIDER_KEY", "dummy-key-of-the-worker")
        sandbox = create()
        await sandbox.start()
        assert "dummy-key" not in await output(sandbox, "env")

    async def test_arguments_arrive_untouched(self, sandbox):
        assert await output(sandbox, ["printf", "[%s]", AWKWARD, "", "-n"]) == f"[{AWKWARD}][][-n]"

    async def test_a_megabyte_of_shell_text_runs(self, sandbox, info):
        text = (AWKWARD + "\n") * 25_000
        assert (await run(sandbox, f"cat > big <<'END'\n{text}END\nexit 4")).exit_code == 4
        assert await sandbox.download(info.workspace) == {"big": text_file(text)}

    async def test_exit_codes_follow_the_shells_conventions(self, sandbox):
        await output(sandbox, ": > plain")
        commands = ["true", "exit 3", "exit 255", "no-such-program", ["no-such-program"], ["./plain"]]
        commands += ["kill -9 $$", "kill -TERM $$", "if then"]
        codes = [(await run(sandbox, command)).exit_code for command in commands]
        assert codes == [0, 3, 255, 127, 127, 126, 137, 143, 2]

    async def test_a_missing_working_folder_fails_the_command_only(self, sandbox, info):
        completed = await run(sandbox, "echo ran", cwd=f"{info.workspace}/missing")
        assert completed.exit_code not in (0, None)
        assert "ran" not in completed.output.split()

    async def test_the_two_streams_stay_apart(self, sandbox):
        process = await sandbox.exec("printf out; printf 'err\\377' >&2; exit 2")
        assert await streams(process) == (b"out", b"err\xff")
        assert await process.wait() == 2
        assert await process.read() is None

    async def test_input_is_empty_unless_interactive(self, sandbox):
        assert await output(sandbox, "cat") == ""

    async def test_an_interactive_command_holds_a_conversation(self, sandbox):
        process = await sandbox.exec('while read -r line; do echo "got $line"; done', interactive=True)
        for word in (b"one", b"two"):
            await process.write(word + b"\n")
            answer = b""
            while not answer.endswith(b"\n"):
                answer += (await process.read())[1]
            assert answer == b"got " + word + b"\n"
        await process.close_input()
        assert await process.read() is None
        assert await process.wait() == 0

    async def test_megabytes_pass_through_a_command_unchanged(self, sandbox):
        data = random.Random(1).randbytes(4 << 20)
        process = await sandbox.exec(["cat"], interactive=True)

        async def feed():
            await process.write(data)
            await process.close_input()

        _, read = await asyncio.gather(feed(), streams(process))
        assert read == (data, b"")

    async def test_commands_run_side_by_side(self, sandbox):
        waiting = asyncio.create_task(output(sandbox, "until [ -e go ]; do sleep 0.05; done; echo went"))
        numbers = await asyncio.gather(*(output(sandbox, f"echo {n}") for n in range(8)))
        assert numbers == [f"{n}\n" for n in range(8)]
        await output(sandbox, ": > go")
        assert await waiting == "went\n"

    async def test_a_background_child_neither_holds_the_output_nor_dies_with_it(self, sandbox):
        chatty = "(until [ -e go ]; do sleep 0.05; done; echo log; echo log >&2; echo . > lived) &"
        assert await output(sandbox, f"{chatty} echo done") == "done\n"
        await output(sandbox, ": > go")
        await wait_for_file(sandbox, "lived")

    async def test_kill_ends_a_command_and_its_children_but_no_other(self, sandbox):
        await sandbox.exec(heartbeat("other"))
        process = await sandbox.exec(f"{heartbeat('child')} & wait")
        await wait_for_file(sandbox, "child")
        await process.kill()
        assert await process.wait() > 128
        assert not await is_beating(sandbox, "child")
        await output(sandbox, "rm -f other")
        await wait_for_file(sandbox, "other")

    async def test_a_command_that_floods_its_output_can_be_timed_out(self, sandbox):
        assert (await run_command(sandbox, "yes", timeout_s=0.3)).exit_code is None
        assert await output(sandbox, "echo fine") == "fine\n"

    async def test_a_tree_survives_the_round_trip(self, sandbox, info):
        tree = {
            "a/b/说明 🌬.txt": text_file(AWKWARD),
            "-it's here": TreeEntry("file", random.Random(2).randbytes(3 << 20)),
            "empty-file": TreeEntry("file"),
            "empty-folder": FOLDER,
            "run.sh": text_file("#!/bin/sh\necho ran\n", executable=True),
            "link": TreeEntry("link", b"run.sh"),
            "dangling": TreeEntry("link", b"/no/such/place"),
        }
        await sandbox.upload(info.workspace, tree)
        assert await output(sandbox, ["./link"]) == "ran\n"
        downloaded = await sandbox.download(info.workspace, known=tree)
        assert downloaded == tree
        assert downloaded["run.sh"] is tree["run.sh"]

    async def test_an_upload_replaces_what_is_in_the_way_and_follows_no_link(self, sandbox, info):
        await output(
            sandbox,
            'echo kept > kept; mkdir -p was-folder/x; : > was-file; echo safe > "$HOME/file"; '
            'ln -s "$HOME" to-folder; ln -s "$HOME/file" to-file',
        )
        tree = {path: text_file("new") for path in ("was-folder", "was-file/x", "to-folder/x", "to-file")}
        await sandbox.upload(info.workspace, tree)
        assert await sandbox.download(info.workspace) == {**tree, "kept": text_file("kept\n")}
        assert await sandbox.download(info.home) == {"file": text_file("safe\n")}

    async def test_a_download_leaves_out_pipes(self, sandbox, info):
        await output(sandbox, "mkfifo pipe; : > file")
        assert list(await sandbox.download(info.workspace)) == ["file"]

    async def test_a_folder_past_the_limits_is_refused(self, sandbox, info):
        await output(sandbox, ["mkdir", "-p", "d/" * (MAX_DEPTH + 2)])
        with pytest.raises(TreeTooLarge):
            await sandbox.download(info.workspace)

    async def test_files_that_the_agent_locked_are_still_collected(self, sandbox, info):
        await output(sandbox, "mkdir d; echo x > d/f; chmod 000 d/f d .")
        await sandbox.stop(keep_files=True)
        assert await sandbox.download(info.workspace) == {"d/f": text_file("x\n")}
        await output(sandbox, "chmod 500 d")
        await sandbox.upload(info.workspace, {"d/g": text_file("y")})
        assert await output(sandbox, "cat d/g") == "y"

    async def test_an_agent_that_removes_its_folders_only_loses_its_files(self, sandbox, info):
        await run(sandbox, ["sh", "-c", ': > file; rm -rf "$@"', "sh", *four_folders(info)])
        await sandbox.stop(keep_files=True)
        assert await sandbox.download(info.workspace) == {}
        await sandbox.upload(info.support, {"check": text_file("exit 5")})
        assert (await run(sandbox, ["sh", f"{info.support}/check"])).exit_code == 5

    async def test_the_gateway_is_reachable_before_and_after_a_stop(self, sandbox, info):
        assert await output(sandbox, fetch(f"{info.gateway_url}/one")) == "hello /one"
        await output(sandbox, "sleep 600 &")
        await sandbox.stop(keep_files=True)
        assert await output(sandbox, fetch(f"{info.gateway_url}/two")) == "hello /two"

    async def test_stop_ends_every_process_and_can_keep_the_files(self, sandbox, info):
        assert await output(sandbox, "echo kept > file") == ""
        assert await sandbox.stop(keep_files=True) is False
        detach = "$(command -v setsid)"  # macOS has none
        await output(sandbox, f"{heartbeat('plain')} & {detach} {heartbeat('detached')} >/dev/null 2>&1 &")
        await sandbox.exec(heartbeat("running"))
        for name in ("plain", "detached", "running"):
            await wait_for_file(sandbox, name)
        assert await sandbox.stop(keep_files=True) is True
        assert not await is_beating(sandbox, "plain detached running")
        assert await sandbox.download(info.workspace) == {"file": text_file("kept\n")}

    async def test_stop_is_safe_twice_and_before_start(self, create, sandbox):
        assert await create().stop() is False
        await sandbox.stop()
        assert await sandbox.stop() is False
        with pytest.raises(AttemptError):
            await run(sandbox, "true")

    @pytest.mark.parametrize("delay_s", [0, 0.003, 0.03])
    async def test_stop_is_safe_after_a_cancelled_start(self, create, delay_s):
        sandbox = create(gateway=Greeter)
        starting = asyncio.create_task(sandbox.start())
        await asyncio.sleep(delay_s)
        starting.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await starting
        assert await sandbox.stop() is False

    async def test_ten_parallel_trials_each_list_one_copy(self, create):
        async def trial(number):
            sandbox = create()
            info = await sandbox.start()
            await sandbox.upload(info.home, {f"skills/copy-{number}/SKILL.md": text_file("x")})
            return await output(sandbox, 'ls "$HOME/skills"')

        assert await asyncio.gather(*map(trial, range(10))) == [f"copy-{n}\n" for n in range(10)]

    async def test_cleaning_another_run_leaves_a_sandbox_alone(self, kind, sandbox):
        assert await kind.clean("some-other-run") == 0
        assert await output(sandbox, "echo alive") == "alive\n"


class IsolationContract(Sandboxes):
    """For the kinds that isolate. Never run it against one that does not: it signals every process."""

    async def test_the_hosts_files_are_out_of_sight(self, sandbox, tmp_path):
        (tmp_path / "secret").write_text("secret", encoding="utf-8")
        for path in (tmp_path / "secret", __file__):
            assert (await run(sandbox, ["cat", str(path)])).exit_code == 1

    async def test_the_system_is_read_only(self, sandbox):
        for folder in ("/bin", "/etc"):
            assert (await run(sandbox, ["mkdir", f"{folder}/made-by-a-trial"])).exit_code == 1

    async def test_commands_have_no_capabilities(self, sandbox):
        assert (await output(sandbox, "grep CapEff /proc/self/status")).split() == ["CapEff:", "0" * 16]

    async def test_another_trial_is_out_of_sight(self, create, sandbox, info):
        other = create()
        other_info = await other.start()
        for folder in four_folders(other_info):
            await other.upload(folder, {"theirs": text_file("x")})
        await other.exec(sleeper("pid"), env={"WHOSE": "the-other-trial"})
        await wait_for_file(other, "pid")
        assert await output(sandbox, ["find", *four_folders(info), "-name", "theirs"]) == ""
        assert "the-other-trial" not in (await run(sandbox, "cat /proc/[0-9]*/environ")).output

    async def test_the_worker_is_out_of_sight(self, sandbox):
        seen = (await run(sandbox, "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ")).output
        assert "HOME=" in seen
        assert f"HOME={os.environ['HOME']}\0" not in seen
        with open("/proc/self/cmdline", encoding="utf-8") as ours:
            assert ours.read() not in seen

    async def test_a_server_on_the_hosts_loopback_is_out_of_reach(self, sandbox, info):
        server = await asyncio.get_running_loop().create_server(Greeter, "127.0.0.1", family=socket.AF_INET)
        with contextlib.closing(server):
            completed = await run(sandbox, fetch(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"))
        assert completed.exit_code not in (0, 127, None)
        assert await output(sandbox, fetch(f"{info.gateway_url}/")) == "hello /"

    async def test_killing_every_process_inside_does_not_break_the_sandbox(self, sandbox, info):
        inside = await output(sandbox, "readlink /proc/self/ns/pid")
        assert inside.strip() != os.readlink("/proc/self/ns/pid")
        await run(sandbox, "echo kept > file; kill -9 -1; kill -INT 1; kill -TERM 1; kill -9 1")
        await sandbox.stop(keep_files=True)
        assert await sandbox.download(info.workspace) == {"file": text_file("kept\n")}
        assert (await run(sandbox, "exit 7")).exit_code == 7
        assert await output(sandbox, fetch(f"{info.gateway_url}/")) == "hello /"
