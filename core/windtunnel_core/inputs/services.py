"""The files that a scenario's services start from."""

from windtunnel_core.inputs.sources import Source
from windtunnel_core.suite.load import SuiteFile
from windtunnel_core.suite.workspace import workspace_folder
from windtunnel_core.tree import Tree


def read_service_roots(file: SuiteFile, index: int) -> dict[str, Tree]:
    scenario, roots = file.suite.scenarios[index], {}
    for name, service in scenario.services.items():
        if service.root is None:
            continue
        source = Source(file, ("scenarios", index, "services", name, "root"))
        workspace = file.locate(workspace_folder(scenario.workspace) or ".")
        if file.locate(service.root) in (file.folder, workspace):
            what = "it is the suite's folder or the workspace, so its files cannot be kept from the agent"
            raise file.error(source.place, what, "keep the service's files in a folder of their own")
        roots[name] = source.folder(service.root)
    return roots
