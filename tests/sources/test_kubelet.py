"""What a pass learns of kubelet's policy and devices."""

import json
import os
import time
from contextlib import contextmanager

import pytest

from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.demo.sim.node import SimNode
from corewarden.formats.kubeletconfig import flag_policy
from corewarden.kubelet.devices import parse_device_checkpoint
from corewarden.model.errors import InputError, SourceError
from corewarden.model.kubelet import parse_flags
from corewarden.model.state import DevicePool, DeviceState
from tests.agent.harness import Rig
from tests.rules.fixtures import cpus
from tests.sim.devices import GPU, Plugin


@pytest.fixture
def node():
    with SimNode("static", shape=Shape(2, 2, 2)) as node:
        node.cluster.node["status"]["nodeInfo"] = {"kubeletVersion": "v1.34.3-eks-1a2b3c"}
        yield node


@contextmanager
def agent(node, **settings):
    rig = Rig(node, **settings)
    try:
        yield lambda: rig.look().node_state
    finally:
        rig.stop()


def configure(node, *, age, **fields):
    """Writes the file `age` seconds ago. The simulated kubelet has only just started."""
    path = node.kubelet.root / "config.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    os.utime(path, (time.time() - age,) * 2)


def test_a_configuration_older_than_kubelet_is_the_running_one(node):
    configure(node, age=600, topologyManagerPolicy="restricted")
    with agent(node) as look:
        policy = look().kubelet_policy
    assert (policy.version, policy.cpu_policy, policy.reserved) == ((1, 34), "static", cpus("0"))
    assert (policy.topology_policy, policy.topology_scope) == ("restricted", "container")
    assert (policy.cpu_options, policy.memory_policy) == (set(), "None")


def test_an_edited_configuration_leaves_unknown_all_that_the_checkpoints_do_not_prove(node):
    configure(node, age=-600, topologyManagerPolicy="restricted", cpuManagerPolicy="none")
    with agent(node) as look:
        policy = look().kubelet_policy
    assert (policy.cpu_policy, policy.memory_policy) == ("static", "None")
    assert (policy.topology_policy, policy.topology_scope, policy.cpu_options) == (None, None, None)


def test_the_agent_remembers_what_kubelet_read_until_kubelet_restarts(node):
    configure(node, age=600, topologyManagerPolicy="restricted")
    with agent(node) as look:
        look()
        configure(node, age=-600, topologyManagerPolicy="best-effort")
        assert look().kubelet_policy.topology_policy == "restricted"
        os.utime(node.kubelet.pod_resources.socket, (time.time() + 300,) * 2)
        assert look().kubelet_policy.topology_policy is None
        os.utime(node.kubelet.pod_resources.socket, (time.time() + 900,) * 2)
        assert look().kubelet_policy.topology_policy == "best-effort"


@pytest.mark.parametrize(
    "untrue",
    [
        {"cpuManagerPolicy": None},
        {"memoryManagerPolicy": "Static"},
        {"reservedSystemCPUs": "0-1"},
        {"reservedSystemCPUs": None, "kubeReserved": {"cpu": "2"}},
        {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}},
    ],
)
def test_no_default_is_taken_once_the_node_shows_that_kubelet_has_flags(node, untrue):
    configure(node, age=600, topologyManagerScope="pod", **untrue)
    with agent(node) as look:
        policy = look().kubelet_policy
    assert (policy.cpu_policy, policy.memory_policy) == ("static", "None")
    assert (policy.topology_policy, policy.topology_scope) == (None, "pod")
    assert policy.reserved in (None, cpus("0"))
    assert not policy.strict_reservation


def test_flags_supply_what_is_out_of_sight(node):
    (node.kubelet.root / "config.yaml").unlink()
    flags = "--topology-manager-policy restricted --v=2 --cpu-manager-policy-options=full-pcpus-only=true"
    with agent(node, kubelet_flags=parse_flags(flags)) as look:
        policy = look().kubelet_policy
    assert (policy.topology_policy, policy.cpu_options) == ("restricted", {"full-pcpus-only"})
    assert policy.topology_scope is None


def test_a_flag_with_a_wrong_value_is_refused():
    with pytest.raises(InputError, match=r"--kubelet-flags: topologyManagerPolicy is 'single'.*restricted"):
        flag_policy(parse_flags("--topology-manager-policy=single"))


def test_a_node_without_plugins_has_no_devices(node):
    with agent(node) as look:
        assert look().devices == DeviceState()


@pytest.mark.parametrize("checkpoint", ["whole", "absent", "corrupt"])
def test_devices_with_their_numa_nodes_holders_and_health(node, checkpoint):
    plugin = Plugin(node, {"a": [0], "b": [0, 1], "c": [], "d": [1], "e": [1]})
    pod = node.run(guaranteed("train", app("app", 1)))
    plugin.give(pod, "b", "c", "d")
    plugin.healthy -= {"d", "e"}
    if checkpoint == "absent":
        plugin.checkpoint.unlink()
    elif checkpoint == "corrupt":
        plugin.checkpoint.write_text('{"Data": {"PodDeviceEntries": [{"PodU')
    with agent(node) as look:
        look()
        lists = node.kubelet.pod_resources.calls["List"]
        seen = look()
    assert node.kubelet.pod_resources.calls["List"] == lists == (checkpoint != "whole")
    healthy = {"a": cpus("0"), "b": cpus("0-1"), "c": cpus("")}
    assert seen.devices.pools == {GPU: DevicePool(healthy, {"d": cpus("1")}, 1)}
    assert seen.devices.entries == {pod.uid: {"app": {GPU: {"b", "c", "d"}}}}
    assert not any(seen.health.values())


def test_a_plugin_that_has_not_registered_again_has_an_empty_pool(node):
    Plugin(node, {"a": [0]}).healthy.clear()
    with agent(node) as look:
        assert look().devices.pools[GPU].healthy == {}


@pytest.mark.parametrize("ids", ['{"x": ["a"]}', '{"99999999999": ["a"]}', "7"])
def test_an_error_about_the_device_checkpoint_quotes_no_environment_value(ids):
    names = '"PodUID": "u", "ContainerName": "c", "ResourceName": "r"'
    entry = f'{{"AllocResp": "s3cret", {names}, "DeviceIDs": {ids}}}'
    with pytest.raises(SourceError) as caught:
        parse_device_checkpoint(f'{{"Data": {{"PodDeviceEntries": [{entry}]}}}}')
    assert "s3cret" not in str(caught.value)
