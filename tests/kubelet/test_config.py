import os
import re
from dataclasses import replace
from pathlib import Path

import pytest

from corewarden.kubelet.config import read_kubelet_config
from corewarden.kubelet.configfiles import MAX_ENTRIES
from corewarden.model.errors import SourceError
from corewarden.model.kubelet import KubeletConfig
from corewarden.model.policy import KubeletPolicy
from tests.rules.fixtures import cpus

CONFIG = """
cpuManagerPolicy: static
cpuManagerPolicyOptions: {strict-cpu-reservation: "true"}
memoryManagerPolicy: None
reservedSystemCPUs: 0
topologyManagerPolicy: restricted
"""


STATED = KubeletPolicy(
    cpu_policy="static",
    cpu_options={"strict-cpu-reservation"},
    memory_policy="None",
    reserved=cpus("0"),
    topology_policy="restricted",
)
KUBECONFIG = "apiVersion: v1\nkind: Config\nclusters: []\nusers: [{name: n, user: {token: s3cret}}]\n"


def write(path, text="", at=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if at:
        os.utime(path, (at, at))
        os.utime(path.parent, (at, at))
    return path


def stated(*where):
    return read_kubelet_config(*where).pending


def test_config_counts_only_until_kubelet_has_started_with_it(tmp_path):
    write(tmp_path / "config.yaml", CONFIG)
    write(tmp_path / "device-plugins/kubelet.sock", at=1000)
    assert stated(tmp_path) == STATED
    os.utime(tmp_path / "config.yaml", (900, 900))
    assert stated(tmp_path) == KubeletPolicy()


@pytest.mark.parametrize("changed", ["config.yaml.d/10-pods.conf", "config.yaml.d", "kubeadm-flags.env"])
def test_a_change_to_any_part_makes_it_count_again(tmp_path, changed):
    write(tmp_path / "config.yaml", CONFIG, at=900)
    write(tmp_path / "config.yaml.d/10-pods.conf", "maxPods: 9", at=900)
    write(tmp_path / "kubeadm-flags.env", at=900)
    write(tmp_path / "device-plugins/kubelet.sock", at=1000)
    assert stated(tmp_path).cpu_policy is None
    os.utime(tmp_path / changed, (1100, 1100))
    assert stated(tmp_path) == STATED


def test_under_a_moved_root_a_start_proves_less(tmp_path):
    write(tmp_path / "config.yaml", CONFIG, at=900)
    write(tmp_path / "pod-resources/kubelet.sock", at=1000)
    config = read_kubelet_config(tmp_path)
    assert (config.pending.cpu_policy, config.presumed.cpu_policy) == (None, "static")


def test_kubelets_defaults_are_only_presumed(tmp_path):
    write(tmp_path / "config.yaml", "kubeReserved: {cpu: 700m}\nsystemReserved: {cpu: 1, memory: 1Gi}")
    config = read_kubelet_config(tmp_path)
    assert config.pending == KubeletPolicy(reserved_count=2)
    assert (config.presumed.cpu_policy, config.presumed.memory_policy) == ("none", "None")


def test_a_kubeadm_flag_overrides_the_file(tmp_path):
    write(tmp_path / "config.yaml", CONFIG + "reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]")
    assert stated(tmp_path).reserved_memory == {0: {"memory": 1 << 30}}
    flags = "--cpu-manager-policy=none --reserved-cpus 1 --cpu-manager-policy-options=full-pcpus-only=true"
    text = f'# --memory-manager-policy=Static\nARGS="--v=2 {flags} --reserved-memory 0:memory=2Gi"'
    write(tmp_path / "kubeadm-flags.env", text)
    assert stated(tmp_path) == replace(
        STATED,
        cpu_policy="none",
        reserved=cpus("1"),
        cpu_options={"full-pcpus-only"},
        reserved_memory={0: {"memory": 2 << 30}},
    )


def test_drop_ins_are_merged_in_kubelets_order(tmp_path):
    config = write(tmp_path / "etc/config.json", CONFIG)
    for name, text in {
        "20-b.conf": "reservedSystemCPUs: '2'\nmemoryManagerPolicy: null",
        "10-a.conf": "reservedSystemCPUs: '1'\ncpuManagerPolicyOptions: {full-pcpus-only: 'true'}",
        "20/z.conf": "reservedSystemCPUs: '3'\ntopologyManagerPolicy: best-effort",
        "30-c.conf.bak": "cpuManagerPolicy: [",
    }.items():
        write(tmp_path / "etc/config.json.d" / name, text)
    assert stated(tmp_path, config) == replace(
        STATED,
        memory_policy=None,
        reserved=cpus("2"),
        topology_policy="best-effort",
        cpu_options={"strict-cpu-reservation", "full-pcpus-only"},
    )
    assert read_kubelet_config(tmp_path, config).path == f"{config} or a drop-in"


def test_a_bad_drop_in_is_the_one_named(tmp_path):
    write(tmp_path / "config.yaml", CONFIG)
    write(tmp_path / "kubelet.conf.d/10-a.conf", "reservedSystemCPUs: x")
    assert "10-a.conf: 'x' is not a CPU list" in read_kubelet_config(tmp_path).unreadable


@pytest.mark.parametrize("folder", ["/var/lib/kubelet/more", "/etc/more"])
def test_kubeadms_config_dir_is_followed_or_leaves_the_settings_unknown(tmp_path, folder):
    root = tmp_path / "var/lib/kubelet"
    write(root / "config.yaml", CONFIG)
    write(root / "kubeadm-flags.env", f'ARGS="--config-dir={folder}"')
    assert read_kubelet_config(root) == KubeletConfig()
    write(tmp_path / folder[1:] / "a.conf", "cpuManagerPolicy: none")
    assert stated(root).cpu_policy == "none"


def test_a_folder_of_drop_ins_may_be_given_and_may_be_empty(tmp_path):
    (folder := tmp_path / "kubelet.conf.d").mkdir()
    assert read_kubelet_config(tmp_path, folder) is None
    write(folder / "00-defaults.conf", CONFIG)
    assert stated(tmp_path, folder) == STATED
    for number in range(MAX_ENTRIES):
        write(folder / str(number))
    with pytest.raises(SourceError, match="over 256 entries"):
        read_kubelet_config(tmp_path, folder)


def test_a_given_file_must_be_there(tmp_path):
    write(tmp_path / "config.yaml", CONFIG)
    with pytest.raises(SourceError, match="typo: No such file"):
        read_kubelet_config(tmp_path, tmp_path / "typo")


@pytest.mark.parametrize(
    "place",
    [
        "etc/kubernetes/kubelet/config.json",
        "home/kubernetes/kubelet-config.yaml",
        "etc/default/kubeletconfig.json",
        "var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf",
    ],
)
def test_a_distributions_file_is_found_unless_kubelets_root_has_one(tmp_path, place):
    (root := tmp_path / "var/lib/kubelet").mkdir(parents=True)
    write(tmp_path / place, CONFIG)
    assert stated(root) == STATED
    write(root / "config.yaml", "cpuManagerPolicy: none")
    assert stated(root).cpu_policy == "none"


def test_kubelet_conf_is_opened_only_on_openshift(tmp_path):
    (root := tmp_path / "var/lib/kubelet").mkdir(parents=True)
    write(tmp_path / "etc/kubernetes/kubelet.conf", CONFIG)
    assert read_kubelet_config(root) is None
    (tmp_path / "etc/machine-config-daemon").mkdir()
    assert stated(root) == STATED


def test_a_kubeconfig_is_refused_and_never_quoted(tmp_path):
    with pytest.raises(SourceError, match=r"kubelet\.conf: it is a kubeconfig") as caught:
        read_kubelet_config(tmp_path, write(tmp_path / "kubelet.conf", KUBECONFIG))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [KUBECONFIG + "a: *s3cret", "s3cret", "kind: s3cret", '{"s3cret', "staticPodURLHeader: {a: [s3cret]}"],
)
def test_nothing_is_kept_of_a_file_but_the_judged_fields(tmp_path, text):
    write(tmp_path / "kubeadm-flags.env", 'ARGS="--manifest-url-header=token:s3cret --max-pods=9"')
    config = read_kubelet_config(tmp_path, write(tmp_path / "kubelet.conf", text))
    assert config.flags == (("max-pods", "9"),)
    assert "s3cret" not in repr(config)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_editors_encoding_changes_nothing(tmp_path, encoding):
    (tmp_path / "config.yaml").write_bytes(("# é" + CONFIG).replace("\n", "\r\n").encode(encoding))
    assert stated(tmp_path) == STATED


def test_no_file_is_none(tmp_path):
    assert read_kubelet_config(tmp_path) is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no settings"),
        ("- 1", "no settings"),
        ('reservedSystemCPUs: "0\n  a: [\n', "neither JSON nor YAML"),
        ("reservedSystemCPUs: x", "not a CPU list"),
        ("cpuManagerPolicy: {}", "cpuManagerPolicy"),
        ("cpuManagerPolicy: Static", "'Static', which is none of none, static"),
        ("memoryManagerPolicy: static", "'static', which is none of None, Static"),
        ("reservedMemory: [1]", "reservedMemory"),
        ("reservedMemory: [{numaNode: x}]", "numaNode"),
        ("kubeReserved: {cpu: lots}", "not a quantity"),
    ],
)
def test_a_file_that_does_not_parse_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    config = read_kubelet_config(tmp_path)
    assert re.search(rf"config\.yaml: .*{cause}", config.unreadable)
    assert config.policy == KubeletPolicy()


@pytest.mark.parametrize("name", ["config.yaml", "kubeadm-flags.env"])
def test_a_file_that_cannot_be_read_is_not_absent(tmp_path, name):
    (tmp_path / name).symlink_to(tmp_path / "not mounted")
    if name != "config.yaml":
        (tmp_path / "config.yaml").write_text(CONFIG)
    with pytest.raises(SourceError, match=f"cannot read .*{name}"):
        read_kubelet_config(tmp_path)


def test_a_mounted_file_that_the_node_has_replaced_is_out_of_sight(tmp_path):
    config = write(tmp_path / "config.yaml", CONFIG)
    with config.open() as mounted:
        view = Path(f"/proc/self/fd/{mounted.fileno()}")  # like a bind mount, it keeps to the old file
        assert stated(tmp_path, view) == STATED
        write(tmp_path / "new", "cpuManagerPolicy: none").replace(config)
        assert read_kubelet_config(tmp_path, view) == KubeletConfig()
