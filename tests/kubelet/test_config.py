import os

import pytest

from corewarden.kubelet.config import read_kubelet_config
from corewarden.model.errors import SourceError
from corewarden.model.snapshot import KubeletConfig
from tests.rules.fixtures import cpus

CONFIG = """
cpuManagerPolicy: static
cpuManagerPolicyOptions: {strict-cpu-reservation: "true"}
memoryManagerPolicy: None
reservedSystemCPUs: 0
topologyManagerPolicy: restricted
"""


def test_config_counts_only_until_kubelet_has_started_with_it(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    started = tmp_path / "device-plugins/kubelet.sock"
    started.parent.mkdir()
    started.touch()
    os.utime(started, (1000, 1000))
    assert read_kubelet_config(tmp_path) == KubeletConfig("static", "None", cpus("0"), True, "restricted")
    os.utime(tmp_path / "config.yaml", (900, 900))
    assert read_kubelet_config(tmp_path) == KubeletConfig(topology_policy="restricted")


def test_a_kubeadm_flag_overrides_the_file(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    (tmp_path / "kubeadm-flags.env").write_text('ARGS="--cpu-manager-policy=none --reserved-cpus 1"')
    assert read_kubelet_config(tmp_path) == KubeletConfig(memory_policy="None", topology_policy="restricted")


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
    ],
)
def test_a_file_that_does_not_parse_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(SourceError, match=rf"config\.yaml: .*{cause}"):
        read_kubelet_config(tmp_path)


@pytest.mark.parametrize("name", ["config.yaml", "kubeadm-flags.env"])
def test_a_file_that_cannot_be_read_is_not_absent(tmp_path, name):
    (tmp_path / name).mkdir()
    if name != "config.yaml":
        (tmp_path / "config.yaml").write_text(CONFIG)
    with pytest.raises(SourceError, match=f"cannot read .*{name}"):
        read_kubelet_config(tmp_path)
