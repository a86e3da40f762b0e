"""Both modes, checked by a real API server. Helm's own dry run lets a misspelt field through."""

import json

import pytest

from tests.support.helm_release import namespace, wait_for
from tests.support.helm_rendering import EVERYTHING, of_kind, pods, render
from tests.support.programs import ROOT, kubectl, run

pytestmark = pytest.mark.cluster

CRD = ROOT.parent / "shared/data/ray.io_rayclusters.yaml"


@pytest.fixture(scope="module")
def namespaces():
    with namespace() as release, namespace() as trials:
        yield release, trials


@pytest.fixture
def raycluster_api(namespaces):
    if not CRD.exists():
        pytest.skip(f"KubeRay's definition is not at {CRD}")
    kubectl("apply", "--server-side", "--filename", CRD)
    try:
        wait_for(lambda: run("kubectl", "get", "rayclusters.ray.io", check=False).returncode == 0, "the API")
        yield
    finally:
        kubectl("delete", "--filename", CRD)


def everything(namespaces, mode):
    release, trials = namespaces
    values = {"ray": {"mode": mode}, "trials": {"namespace": trials, "createNamespace": False}}
    return render(EVERYTHING, values, namespace=release)


def dry_run(manifests, check=True):
    document = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    options = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    return run("kubectl", "create", *options, input=document, check=check)


def test_the_server_accepts_every_object_of_the_deployments_mode(namespaces):
    manifests = everything(namespaces, "deployments")
    assert dry_run(manifests).stdout.count("created (server dry run)") == len(manifests)


def test_the_server_accepts_the_raycluster_and_its_pods(namespaces, raycluster_api):
    [cluster] = of_kind(everything(namespaces, "kuberay"), "RayCluster")
    assert "raycluster.ray.io/wt created" in dry_run([cluster]).stdout

    # A custom resource's schema checks less of a pod than the server will when the operator creates it.
    about = {"apiVersion": "v1", "kind": "PodTemplate"}
    templates = [
        {**about, "metadata": {"name": name, "namespace": namespaces[0]}, "template": pod}
        for name, pod in pods([cluster]).items()
    ]
    assert dry_run(templates).stdout.count("created") == 2

    cluster["spec"]["workerGroupSpecs"][0]["replica"] = 1
    assert "unknown field" in dry_run([cluster], check=False).stderr
