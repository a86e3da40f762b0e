"""One program that a shell command runs, and the wrappers, such as `sudo`, that run other programs."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field

_INTERPRETER = re.compile(
    r"python[\d.]*|py|(?:ba|z|da|k)?sh|source|\.|node|deno|bun|tsx|ts-node|ruby|perl|php|pwsh|powershell|rscript"
)
_NOT_RUNNING = {"-m", "-c", "-n", "--check", "-"}
_INTERPRETER_VALUES = {"-X", "-W", "-o", "-r", "--require", "--import", "--loader", "-ExecutionPolicy"}

_SHOWS = "cat head tail less more bat batcat tac nl grep egrep fgrep rg sed awk sort uniq cut tr diff"
_SHOWS_CONTENT = frozenset({*_SHOWS.split(), "get-content", "gc", "select-string"})
FILE_READERS = _SHOWS_CONTENT | {"ls", "find", "tree", "stat", "file", "wc", "cmp", "get-childitem"}
"""Programs that look at files."""
_GLUE_COMMANDS = (
    "cd pushd popd pwd echo printf true false : test [ [[ set unset export local declare shift return exit "
    "break continue sleep which type command"
)
GLUE_COMMANDS = frozenset(_GLUE_COMMANDS.split())
"""Words that hold a command line together, and do no work of their own."""

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash", "fish"})

_UV = (
    "--with -w --with-editable --with-requirements --python -p --project --directory --from --package "
    "--extra --group --only-group --no-group --env-file --index --index-url --extra-index-url "
    "--config-file --cache-dir"
)

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


@dataclass
class ProgramCall:
    """A program with its arguments. An expansion whose value is unknown stands as it was written."""

    words: list[str] = field(default_factory=list)
    """The program and its arguments, without quotes and without wrappers such as `sudo`."""
    writes: list[str] = field(default_factory=list)
    """Files that its output is sent to."""
    piped: bool = False
    """Its input is another program's output."""
    inputs: list[str] = field(default_factory=list)
    """Files that its input is taken from."""
    wrappers: tuple[list[str], ...] = ()
    """The whole command line of each program that it was started through, outermost first."""
    folder: str = ""
    """Where it runs, as far as `cd` shows. Empty for the folder that the shell started in."""
    unread: str | None = None
    """Set where what runs cannot be told, as with a syntax error or `$TOOL`: the text that may name it."""

    @property
    def program(self) -> str:
        """The program's name, without its folder."""
        return program_name(self.words[0]) if self.words else ""

    @property
    def module(self) -> str | None:
        """What `python -m` runs."""
        if re.fullmatch(r"py(?:thon|py)?[\d.]*", self.program):
            words = iter(self.words[1:])
            for word in words:
                if word in _INTERPRETER_VALUES:
                    next(words, None)
                elif found := re.fullmatch(r"-[bBdEiIOPqsSuv]*m(.*)", word):
                    return found[1] or next(words, None)
                elif not word.startswith("-"):
                    break
        return None

    @property
    def script(self) -> str | None:
        """The file that it runs, directly or through an interpreter."""
        if not _INTERPRETER.fullmatch(self.program):
            return self.words[0] if self.words else None
        words = iter(self.words[1:])
        for word in words:
            if word in _NOT_RUNNING:
                return self.inputs[0] if word == "-" and self.inputs else None
            if word in _INTERPRETER_VALUES or re.fullmatch(r"-[eux]+o", word):
                next(words, None)
            elif not word.startswith("-") and word != "run":
                return word
        return self.inputs[0] if self.inputs else None

    @property
    def edits(self) -> list[str]:
        """The files that it is seen to write."""
        if self.program == "tee":
            return self.writes + [w for w in self.words[1:] if not w.startswith(("-", "/dev/"))]
        in_place = self.program == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", w) for w in self.words)
        return self.writes + self.words[-1:] if in_place else self.writes

    @property
    def reads(self) -> bool:
        """Whether it shows what files hold."""
        return self.program in _SHOWS_CONTENT

    @property
    def only_looks(self) -> bool:
        """Whether it changes nothing. What `find -exec` runs is an invocation of its own."""
        deletes = self.program == "find" and "-delete" in self.words
        return (
            (self.program in FILE_READERS or self.program in GLUE_COMMANDS) and not self.edits and not deletes
        )


def program_name(word: str) -> str:
    """The name by which a program is known, however its path is written."""
    return re.sub(r"\.(?:exe|cmd|bat)$", "", word.replace("\\", "/").rpartition("/")[2].lower())


def joined_path(folder: str, written: str) -> str:
    """A path as seen from a folder, with forward slashes and without `.` or `..` where they resolve."""
    path = written.replace("\\", "/")
    is_absolute = re.match(r"[/~$]|[A-Za-z]:", path)
    return posixpath.normpath(path if is_absolute or not folder else f"{folder}/{path}")


@dataclass(frozen=True)
class Wrapper:
    """How a wrapper's command line is laid out. Each list of options is separated by spaces."""

    values: str = ""
    """Options that take a value."""
    operands: int = 0
    """Words of its own before the command, such as `timeout`'s duration."""
    inert: str = ""
    """Options with which it runs nothing."""
    texts: str = ""
    """Options whose value is shell text that it runs."""
    joins: bool = False
    """It joins the command's words, and hands them to a shell."""


@dataclass(frozen=True)
class WrappedCommand:
    """What a wrapper runs: words, or shell text with its positional parameters in `words`."""

    words: list[str] = field(default_factory=list)
    text: str | None = None


_NPX = Wrapper("-p --package -w --workspace --prefix --registry --cache", texts="-c --call")
_PNPM = Wrapper("-C --dir -F --filter --package")
_CONDA = Wrapper("-n --name -p --prefix --cwd")
_WRAPPERS = {
    "sudo": Wrapper(
        "-u -g -p -C -D -R -T -U -r -t -h --user --group --prompt --close-from --chdir --chroot --host "
        "--command-timeout --other-user --role --type",
        inert="-l -v -V -e -K --list --validate --edit",
    ),
    "doas": Wrapper("-u -a", inert="-C -L"),
    "su": Wrapper("-s -g -G --shell --group", operands=1, texts="-c --command"),
    "runuser": Wrapper("-u -s -g -G --user --shell --group", texts="-c --command"),
    "env": Wrapper("-u -C -a -P --unset --chdir --argv0", texts="-S --split-string"),
    "command": Wrapper(inert="-v -V"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f -o --format --output"),
    "timeout": Wrapper("-s -k --signal --kill-after", operands=1),
    "nice": Wrapper("-n --adjustment"),
    "ionice": Wrapper("-c -n --class --classdata", inert="-p -P -u"),
    "stdbuf": Wrapper("-i -o -e --input --output --error"),
    "chrt": Wrapper(operands=1, inert="-p"),
    "taskset": Wrapper(operands=1, inert="-p"),
    "chroot": Wrapper("--userspec --groups", operands=1),
    "flock": Wrapper("-w -E --timeout --wait --conflict-exit-code", operands=1, texts="-c --command"),
    "script": Wrapper("-O -I -B -T", operands=1, texts="-c --command"),
    "strace": Wrapper("-e -o -p -s -u -E -P -a -I -b"),
    "xvfb-run": Wrapper("-n -s -e -f -p -w --server-args --server-num"),
    "sshpass": Wrapper("-p -f -d -P"),
    "watch": Wrapper("-n --interval", joins=True),
    "eval": Wrapper(joins=True),
    "xargs": Wrapper("-I -n -P -L -s -d -E -a -J --max-args --max-procs --max-chars --delimiter --arg-file"),
    "parallel": Wrapper("-j -n -N -I -a -S --jobs --joblog", joins=True),
    **dict.fromkeys(
        ("builtin", "nohup", "setsid", "coproc", "busybox", "unbuffer", "chronic", "caffeinate", "cross-env"),
        Wrapper(),
    ),
    **dict.fromkeys(("uvx", "uv run", "uv tool run"), Wrapper(_UV)),
    **dict.fromkeys(("npx", "bunx", "bun x", "npm exec", "npm x"), _NPX),
    **dict.fromkeys(("pnpx", "pnpm exec", "pnpm dlx", "yarn exec", "yarn dlx"), _PNPM),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run"), _CONDA),
    **dict.fromkeys(
        (
            "poetry run",
            "pipenv run",
            "pdm run",
            "hatch run",
            "pipx run",
            "rye run",
            "pixi run",
            "bundle exec",
        ),
        Wrapper("-C -P -e --directory --project --spec --python --environment"),
    ),
    "direnv exec": Wrapper(operands=1),
}
_WITH_SUBCOMMANDS = {name.split()[0] for name in _WRAPPERS if " " in name}


def wrapped_command(words: list[str], stdin: str | None) -> WrappedCommand | None:
    """Return the command that a wrapper runs, or None if the program is no wrapper.

    `stdin` is the wrapper's input, where that is known.
    """
    program = program_name(words[0])
    if program in SHELLS:
        return _shell(words[1:], stdin)
    if program in ("pwsh", "powershell", "cmd"):
        starts = (i for i, word in enumerate(words) if re.fullmatch(r"(?i)-c|-command|/[ck]", word))
        return next((WrappedCommand(text=" ".join(words[start + 1 :])) for start in starts), None)
    if program == "trap":
        return WrappedCommand(text=words[1]) if len(words) > 2 and not words[1].startswith("-") else None
    if program in ("source", ".") and words[1:2] == ["/dev/stdin"] and stdin is not None:
        return WrappedCommand(text=stdin)
    name, rest = program, words[1:]
    while name not in _WRAPPERS and program in _WITH_SUBCOMMANDS and name.count(" ") < 2:
        if not (rest := _options(Wrapper(f"{_UV} {_PNPM.values} --prefix"), rest)[1]):
            return None
        name, rest = f"{name} {rest[0]}", rest[1:]
    return _wrapped(name, rest, stdin) if name in _WRAPPERS else None


def find_exec_commands(words: list[str]) -> list[list[str]]:
    """The commands of `find`'s `-exec` and the like."""
    commands: list[list[str]] = []
    inside = False
    for word in words:
        if inside and (word == ";" or (word == "+" and commands[-1][-1:] == ["{}"])):
            inside = False
        elif inside:
            commands[-1].append(word)
        elif inside := word in _FIND_ACTIONS:
            commands.append([])
    return [command for command in commands if command]


def _wrapped(name: str, arguments: list[str], stdin: str | None) -> WrappedCommand | None:
    wrapper = _WRAPPERS[name]
    options, rest = _options(wrapper, arguments)
    if wrapper.operands:
        later, rest = _options(wrapper, rest[wrapper.operands :])
        options |= later
    if not options.keys().isdisjoint([*wrapper.inert.split(), "--help", "--version"]):
        return None
    if text := next((options[option] for option in wrapper.texts.split() if option in options), None):
        return WrappedCommand(text=f"{text} {shlex.join(rest)}" if name == "env" else text)
    while rest and _ASSIGNMENT.match(rest[0]) and not wrapper.joins:
        rest = rest[1:]
    if not rest:
        is_shell = name == "su" or (name == "sudo" and not options.keys().isdisjoint(("-s", "-i")))
        return WrappedCommand(text=stdin) if is_shell and stdin is not None else None
    if wrapper.joins:
        return WrappedCommand(text=" ".join(rest))
    if name == "xargs" and stdin is not None:
        mark = options.get("-I") or ("{}" if "-i" in options else None)
        return WrappedCommand(
            [word.replace(mark, stdin.strip()) for word in rest] if mark else rest + stdin.split()
        )
    if name.startswith("uv") and ("-m" in options or "--module" in options):
        return WrappedCommand(["python", "-m", *rest])
    if "x" in name and name not in ("exec", "xargs"):  # a package runner takes `tool@version`
        rest = [re.sub(r"(?<=\w)(?:@|==)[\w.^~-]+$", "", rest[0]), *rest[1:]]
    return WrappedCommand(rest)


def _options(wrapper: Wrapper, words: list[str]) -> tuple[dict[str, str], list[str]]:
    """The leading options with their values, as getopt reads them, and the words after them."""
    takes_value = {*wrapper.values.split(), *wrapper.texts.split()}
    options: dict[str, str] = {}
    rest = iter(words)
    for word in rest:
        if word == "--":
            break
        if not word.startswith("-"):
            return options, [word, *rest]
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            options[name] = next(rest, "") if name in takes_value and not equals else value
            continue
        for end, letter in enumerate(word[1:], 2):
            if f"-{letter}" in takes_value:
                options[f"-{letter}"] = word[end:] or next(rest, "")
                break
            options[f"-{letter}"] = ""
    return options, list(rest)


def _shell(arguments: list[str], stdin: str | None) -> WrappedCommand | None:
    signed = [re.sub(r"^\+(?=[a-zA-Z]+$)", "-", word) for word in arguments]
    options, rest = _options(Wrapper("-o -O --rcfile --init-file"), signed)
    if "-n" in options:
        return None
    if "-c" in options:
        return WrappedCommand(rest[2:], rest[0]) if rest else None
    reads_input = not rest or "-s" in options or rest[0] == "/dev/stdin"
    return WrappedCommand(rest, stdin) if reads_input and stdin is not None else None
