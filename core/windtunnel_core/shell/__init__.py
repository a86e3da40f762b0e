"""Tell which programs a shell command runs, as against those that it only mentions."""

from windtunnel_core.shell.programs import FILE_READERS, GLUE_COMMANDS, ProgramCall, joined_path, program_name
from windtunnel_core.shell.reader import ShellReader, invocations

__all__ = [
    "FILE_READERS",
    "GLUE_COMMANDS",
    "ProgramCall",
    "ShellReader",
    "invocations",
    "joined_path",
    "program_name",
]
