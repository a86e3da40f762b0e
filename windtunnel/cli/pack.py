import shlex
from typing import Annotated

import typer

from windtunnel.cli.options import JsonFlag, SuiteArgument
from windtunnel.cli.output import print_json, tell


def pack(
    suite: SuiteArgument,
    out: Annotated[str, typer.Option(metavar="DIR|s3://...", help="Where to store it.")],
    as_json: JsonFlag = False,
) -> None:
    """Store a suite and its inputs as a run with no trial yet, for a cluster to run."""
    from windtunnel import packing

    packed = packing.pack(suite, out, on_wait=tell)
    if as_json:
        print_json(packed.model_dump(mode="json"))
        return
    for line in dict.fromkeys([*packed.left_out, *packed.warnings]):
        tell(line)
    place = shlex.quote(out)
    job = f"-- windtunnel run {place}" if "://" in out else f"--working-dir {place} -- windtunnel run ."
    print(f"Packed {packed.name}. To run it on a cluster: ray job submit {job}")
