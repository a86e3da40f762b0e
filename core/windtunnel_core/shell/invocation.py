"""One program that a shell command runs, and what can be told of it from its words."""

import posixpath
import re
from dataclasses import dataclass, field

_INTERPRETER = re.compile(
    r"python[\d.]*|py|(?:ba|z|da|k)?sh|source|\.|node|deno|bun|tsx|ts-node|ruby|perl|php|pwsh|powershell|rscript"
)
_NOT_RUNNING = {"-m", "-c", "-n", "--check", "-"}
_INTERPRETER_VALUES = {"-X", "-W", "-o", "-r", "--require", "--import", "--loader", "-ExecutionPolicy"}

_SHOWS = "cat head tail less more bat batcat tac nl grep egrep fgrep rg sed awk sort uniq cut tr diff"
_SHOWS_CONTENT = frozenset({*_SHOWS.split(), "get-content", "gc", "select-string"})
READERS = _SHOWS_CONTENT | {"ls", "find", "tree", "stat", "file", "wc", "cmp", "get-childitem"}
"""Programs that look at files."""
_GLUE = (
    "cd pushd popd pwd echo printf true false : test [ [[ set unset export local declare shift return exit "
    "break continue sleep which type command"
)
GLUE = frozenset(_GLUE.split())
"""Words that hold a command line together, and do no work of their own."""


@dataclass
class Invocation:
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
        return (self.program in READERS or self.program in GLUE) and not self.edits and not deletes


def program_name(word: str) -> str:
    """The name by which a program is known, however its path is written."""
    return re.sub(r"\.(?:exe|cmd|bat)$", "", word.replace("\\", "/").rpartition("/")[2].lower())


def joined_path(folder: str, written: str) -> str:
    """A path as seen from a folder, with forward slashes and without `.` or `..` where they resolve."""
    path = written.replace("\\", "/")
    is_absolute = re.match(r"[/~$]|[A-Za-z]:", path)
    return posixpath.normpath(path if is_absolute or not folder else f"{folder}/{path}")
