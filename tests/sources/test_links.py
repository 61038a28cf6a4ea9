"""Interfaces and veths, on a scratch sysfs with a fake link table, and once on a kernel's own."""

import json
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from structlog.testing import capture_logs

from corewarden.linux import netlink
from corewarden.linux.netlink import Link, interface_nodes
from corewarden.model.errors import SourceError
from corewarden.model.leftovers import PodVeth
from corewarden.model.nodestate import Reading
from corewarden.model.records import PodRecord
from corewarden.model.runtime import RuntimeView, Sandbox
from corewarden.sources import netlink as source
from tests.sources.scratch import Scratch, put

POD_ARGS = {"K8S_POD_NAMESPACE": "prod", "K8S_POD_NAME": "db", "K8S_POD_UID": "u"}
ORPHAN = PodVeth("veth1", "s1", "u", "prod", "db")


class Host(Scratch):
    def __init__(self, root):
        super().__init__(root)
        self.links, self.dumps = {}, 0
        self.net, self.results = self.sysfs / "class/net", root / "results"
        self.results.mkdir()
        self.link("lo")
        with mock.patch.object(source, "CNI_RESULTS", self.results):
            self._observer = self.observer()

    def link(self, name, *, lower=(), **fields):
        self.links[name] = Link(name, len(self.links) + 1, **fields)
        put(self.net / name / "ifindex", f"{self.links[name].index}\n")
        for each in lower:
            (self.net / name / f"lower_{each}").symlink_to(f"../{each}")
        return self.links[name].index

    def device(self, name, node, *, below=".", **fields):
        folder = put(self.sysfs / f"devices/pci/{name}/numa_node", f"{node}\n").parent / below
        folder.mkdir(exist_ok=True)
        index = self.link(name, **fields)
        (self.net / name / "device").symlink_to(folder)
        return index

    def pod_veth(self, name="veth1", sandbox="s1", args=POD_ARGS):
        if name not in self.links:
            self.link(name, kind="veth", peer_elsewhere=True)
        interfaces = [{"name": "cni0"}, {"name": name}, {"name": "eth0", "sandbox": "/run/netns/x"}]
        cached = {"containerId": sandbox, "cniArgs": list(args.items()), "result": {"interfaces": interfaces}}
        return put(self.results / f"net-{sandbox}-{name}", json.dumps(cached))

    def dump(self, _listing):
        self.dumps += 1
        return self.links

    def read(self, *sandboxes, records=None):
        view = RuntimeView(tuple(Sandbox(each, "u", "prod", "db") for each in sandboxes))
        return self._observer.finish(Reading(pods=records or {}, runtime=view))


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host(tmp_path)
    monkeypatch.setattr("socket.if_nameindex", lambda: [(x.index, x.name) for x in host.links.values()])
    monkeypatch.setattr(netlink, "read_links", host.dump)
    return host


@pytest.fixture
def in_a_pod(host, monkeypatch):
    monkeypatch.setattr("socket.if_nameindex", lambda: [(1, "lo"), (77, "eth0")])


@pytest.mark.parametrize("by_netlink", [True, False])
def test_a_vlan_on_a_bond_leads_to_its_devices(host, request, by_netlink):
    if not by_netlink:
        request.getfixturevalue("in_a_pod")
    bond = host.link("bond0", kind="bond", lower=() if by_netlink else ("eth0", "eth1"))
    host.device("eth0", 1, master=bond)
    host.device("eth1", 1, master=bond)
    host.device("eth2", 0)
    host.link("bond0.7", kind="vlan", parent=bond, lower=() if by_netlink else ("bond0",))
    assert interface_nodes(["bond0.7", "eth2"], host.sysfs) == {"bond0.7": 1, "eth2": 0}
    assert bool(host.dumps) is by_netlink


def test_a_bond_across_nodes_has_a_node_only_through_its_active_member(host):
    bond = host.link("bond0", kind="bond")
    host.device("eth0", 0, master=bond)
    host.device("eth1", 2, master=bond)
    assert "different NUMA nodes (0, 2)" in interface_nodes(["bond0"], host.sysfs)["bond0"]
    put(host.net / "bond0/bonding/active_slave", "eth1\n")
    assert interface_nodes(["bond0"], host.sysfs) == {"bond0": 2}


def test_virtual_functions_virtio_and_devices_without_a_node(host):
    host.device("pf", 3)
    host.device("vf", -1)
    (host.net / "vf/device/physfn").symlink_to("../pf")
    host.device("virtio", 1, below="virtio0")
    host.device("flat", -1)
    assert interface_nodes(["vf", "virtio", "flat"], host.sysfs) == {"vf": 3, "virtio": 1, "flat": -1}


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("eth9", "no such"),
        ("../net/eth0", "no such"),
        ("a\0b", "no such"),
        ("lo", "virtual"),
        ("bad", "read"),
    ],
)
def test_an_unknown_interface_gets_a_reason(host, name, why):
    host.device("eth0", 0)
    host.device("bad", "garbage")
    assert why in interface_nodes([name], host.sysfs)[name]


def test_a_veth_is_an_orphan_once_its_sandbox_is_gone_even_if_the_result_went_too(host):
    result = host.pod_veth()
    assert (host.read("s1").orphaned_veths, host.dumps) == ((), 0)
    result.unlink()
    assert host.read().orphaned_veths == (ORPHAN,)
    shutil.rmtree(host.net / "veth1")
    assert host.read().orphaned_veths == ()


def test_veths_of_unknown_or_foreign_owners_are_never_reported(host):
    host.link("cni0", kind="bridge")
    host.link("eth0", kind="veth", peer_elsewhere=True)  # a node that is itself a container
    host.pod_veth("veth-podman", "p", {"K8S_POD_NAME": "web"})
    host.pod_veth("veth1")
    host.pod_veth("veth2")  # the same sandbox's second network
    host.pod_veth("cali1", "earlier")
    host.pod_veth("cali1", "s1")
    for number, text in enumerate(["", "[]", '{"cniArgs": 1}', "[" * 5000]):
        put(host.results / f"bad{number}", text)
    assert host.read("s1").orphaned_veths == ()


def test_a_sandbox_that_is_still_being_made_owns_its_veth(host):
    host.pod_veth()
    assert host.read(records={"u": PodRecord("u")}).orphaned_veths == ()


def test_a_half_written_result_is_read_again(host):
    host.pod_veth().write_text("{")
    assert host.read().orphaned_veths == ()
    host.pod_veth()
    assert host.read().orphaned_veths == (ORPHAN,)


def test_without_cni_results_veths_are_unknown(host):
    host.results.rmdir()
    assert host.read().orphaned_veths is None


def test_without_the_hosts_network_there_is_no_netlink_source(host, in_a_pod):
    host.pod_veth()
    seen = host.read()
    assert (seen.orphaned_veths, host.dumps) == (None, 0)
    assert "netlink" not in seen.health


def test_a_netlink_failure_is_unknown(host, monkeypatch):
    def refuse(_listing):
        raise SourceError("refused")

    host.pod_veth()
    monkeypatch.setattr(netlink, "read_links", refuse)
    seen = host.read()
    assert (seen.orphaned_veths, seen.health["netlink"].reason) == (None, "refused")


IN_A_NAMESPACE = """
import os, subprocess, sys
from corewarden.linux import netlink
assert "pyroute2" not in sys.modules
from pyroute2 import IPRoute
with subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; cat"], stdin=-1, stdout=-1) as pod:
    pod.stdout.readline()
    with IPRoute() as route:
        route.link("add", ifname="here", kind="veth", peer="also-here")
        route.link("add", ifname="host", kind="veth", peer={"ifname": "eth0", "net_ns_pid": pod.pid})
    held = lambda: (len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task")))
    before = held()
    for turn in range(5):
        links = netlink.read_links(frozenset({("turn", turn)}))
    assert held() == before, (held(), before)
    print([(n, links[n].kind, links[n].parent, links[n].peer_elsewhere) for n in ("here", "host")])
"""


def test_a_real_dump_tells_veths_apart_and_leaks_nothing():
    probe = ["unshare", "-rn", "ip", "link", "add", "type", "veth"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("`unshare -rn ip link add type veth` fails: install iproute2, and run as root")
    done = subprocess.run(
        ["unshare", "-rn", sys.executable, "-c", IN_A_NAMESPACE], capture_output=True, text=True
    )
    assert done.stdout.strip() == str([("here", "veth", 0, False), ("host", "veth", 0, True)]), done.stderr


def test_cni_results_that_cannot_be_listed_take_the_source_down(host):
    host.results.rmdir()
    put(host.results)
    assert "results" in host.read().health["netlink"].reason


def test_a_cni_result_that_cannot_be_read_takes_the_source_down(host):
    host.pod_veth().write_text(" " * (2 << 20))
    seen = host.read()
    assert seen.orphaned_veths is None
    assert "net-s1-veth1: it is larger than" in seen.health["netlink"].reason


def test_the_other_results_are_learnt_while_one_cannot_be_read(host):
    bad = put(host.results / "bad", " " * (2 << 20))
    result = host.pod_veth()
    assert host.read("s1").health["netlink"]
    bad.unlink(), result.unlink()
    assert [veth.name for veth in host.read().orphaned_veths] == ["veth1"]


def test_links_that_cannot_be_listed_are_no_absent_source(host):
    shutil.rmtree(host.sysfs / "class/net")
    put(host.sysfs / "class/net")
    assert "cannot list" in host.read().health["netlink"].reason
    assert "cannot list" in interface_nodes(["eth0"], host.sysfs)["eth0"]


@pytest.mark.parametrize("keep", [0, 1, 60, -1])
def test_a_result_that_stays_cut_short_makes_veths_unknown_and_nothing_else(host, keep):
    result = host.pod_veth()
    whole = result.read_text()
    result.write_text(whole[:keep])
    before = host.read("s1").health
    with capture_logs() as logs:
        reads = [host.read("s1"), host.read("s1")]
    assert [(seen.orphaned_veths, seen.health) for seen in reads] == [(None, before)] * 2
    assert [line["file"] for line in logs] == [str(result)]
    result.write_text(whole)
    assert host.read("s1").orphaned_veths == ()


def test_an_orphan_is_still_reported_beside_a_result_that_is_cut_short(host):
    host.pod_veth()
    host.pod_veth("veth2", "s2").write_text("{")
    assert [host.read().orphaned_veths for _ in range(2)] == [(ORPHAN,)] * 2
