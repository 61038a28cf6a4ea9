"""Every way in which a real kubectl saves pods from a real apiserver."""

import pytest

from corewarden.dumps.saved import read_saved
from corewarden.rules.engine import audit
from tests.e2e.apiserver import apiserver
from tests.rules.fixtures import app, cpu_state, init, pod

COMMANDS = (
    "get pods -A -o json",
    "get pods -A -o yaml",
    "get pods -A -o kyaml",
    "get pods -A -o json -v 8",
    "get all -A -o yaml --show-managed-fields",
    "get --raw /api/v1/pods",
    "cluster-info dump -A",
    "cluster-info dump -A -o yaml",
    "cluster-info dump -A --output-directory",
    "cluster-info dump -A -o yaml --output-directory",
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """With one leaking pod, and the checkpoint that goes with it. No Node exists to be asked for logs."""
    folder = tmp_path_factory.mktemp("cluster")
    with apiserver(folder) as api:
        api.namespace("prod")
        leaker = pod("p", init(), app())
        del leaker["metadata"]["uid"]
        for container in leaker["spec"]["initContainers"] + leaker["spec"]["containers"]:
            container["image"] = "none"
        uid = api.request("POST", "/api/v1/namespaces/prod/pods", leaker)["metadata"]["uid"]
        api.request("PATCH", "/api/v1/namespaces/prod/pods/p/status", {"status": leaker["status"]})
        (folder / "cpu").write_text(cpu_state("0,2-3", {uid: {"warm": "4-7", "app": "1"}}))
        yield api, folder / "cpu"


@pytest.mark.parametrize("command", COMMANDS)
def test_the_leak_is_found_in(cluster, tmp_path, monkeypatch, command):
    monkeypatch.setenv("KUBECTL_KYAML", "true")
    api, checkpoint = cluster
    dump, to_folder = tmp_path / "dump", command.endswith("directory")
    done = api.kubectl(*command.split(), *[str(dump)] * to_folder)
    assert done.returncode == 0, done.stderr
    if not to_folder:
        dump.write_text(f"$ kubectl {command}\n{done.stderr}{done.stdout}$ ")
    result = audit(read_saved(cpu_state=str(checkpoint), pods=str(dump), memory_state=None, node_name=""))
    assert [(f.kind, f.pod, str(f.cpus)) for f in result.findings] == [("init_container_leak", "p", "4-7")]
