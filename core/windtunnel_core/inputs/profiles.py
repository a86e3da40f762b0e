"""What can be checked of a suite's extensions once they are read."""

from collections.abc import Mapping

from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.mcp.config import host_of
from windtunnel_core.mcp.variables import SANDBOX_VARIABLES, variables_in
from windtunnel_core.suite.composition import WITH_ALL
from windtunnel_core.suite.load import SuiteFile
from windtunnel_core.suite.suite import Suite


def refuse_namesakes(file: SuiteFile, loadouts: Mapping[str, Loadout]) -> None:
    for profile, names in file.suite.installations.items():
        owners: dict[str, str] = {}
        for name in names:
            for part in _named_parts(loadouts[name]):
                if owners.setdefault(part, name) != name:
                    what = f"{owners[part]} and {name} both install {part}"
                    if profile == WITH_ALL:
                        raise file.error(("composition", "neighbours"), what, "leave one out, or rename it")
                    raise file.error(("profiles", profile), what, "put them in different profiles")


def _named_parts(loadout: Loadout) -> list[str]:
    return [
        *(f"a skill named {skill.name!r}" for skill in loadout.skills),
        *(f"an MCP server named {server.name!r}" for server in loadout.mcp_servers),
        *(f"a program named {program!r}" for program in loadout.programs or ()),
        *(f"the file {path}" for path, entry in loadout.files.items() if entry.kind != "folder"),
    ]


def check_variables(file: SuiteFile, name: str, loadout: Loadout) -> list[str]:
    """Refuses a variable that would have no value, and warns of each that falls back on its default."""
    suite, extension = file.suite, file.suite.extensions[name]
    everywhere = [
        set.intersection(*(set(item.env) for item in items))
        for items in (suite.targets, suite.scenarios)
        if items
    ]
    known = SANDBOX_VARIABLES.union(extension.secrets, *everywhere)
    warnings = []
    for server in loadout.mcp_servers:
        for variable, is_needed in variables_in("\n".join(server.texts)).items():
            if variable in known:
                continue
            if is_needed:
                what = f"its server {server.name} needs ${{{variable[:80]}}}, which has no value in a trial"
                fix = (
                    f"add `secrets: [{variable}]` to take it from your environment, "
                    "or set it in the target's `env`"
                    if variable.isidentifier()
                    else "write its value in the configuration"
                )
                raise file.error(("extensions", name, extension.kind), what, fix)
            warnings.append(
                f"server {server.name}: {variable} is not under `secrets`, so its default is used"
            )
    return warnings


def shared_state_warnings(loadout: Loadout) -> list[str]:
    return [
        f"server {server.name} is remote, so all trials share its state, and one arm can affect another"
        for server in loadout.mcp_servers
        if server.url
    ]


def needed_hosts(suite: Suite, loadouts: Mapping[str, Loadout]) -> list[str]:
    """A server's whole URL stands in where its host is known only once variables are expanded."""
    used = {name for names in suite.installations.values() for name in names}
    urls = [server.url for name in used for server in loadouts[name].mcp_servers if server.url]
    listed = {host for name in used for host in suite.extensions[name].hosts}
    return sorted(listed | {host_of(url) or url for url in urls})
