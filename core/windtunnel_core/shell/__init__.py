"""Tell which programs a shell command runs, as against those that it only mentions."""

from windtunnel_core.shell.programs import GLUE, READERS, Invocation, joined_path, program_name
from windtunnel_core.shell.reader import ShellReader, invocations

__all__ = ["GLUE", "READERS", "Invocation", "ShellReader", "invocations", "joined_path", "program_name"]
