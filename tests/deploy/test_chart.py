import json
import re
from pathlib import Path

import pytest
import yaml

from corewarden import __version__
from corewarden.cli import commands, main
from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.kubelet.configfiles import drop_in_folders
from corewarden.model.cpuset import CpuSet
from corewarden.model.policy import CpuOption, Scope, TopologyPolicy
from corewarden.model.shield import Part
from corewarden.settings import MemoryPolicy, Mode, Repair, Settings
from tests.deploy.chart import (
    OPERATOR,
    TEMPLATE,
    by_kind,
    environment,
    host_mounts,
    pod_spec,
    render,
    with_first_values,
)
from tests.deploy.tools import CHART, DEPLOY, ROOT, RULES, attempt, run

SCHEMA = json.loads((CHART / "values.schema.json").read_text())["properties"]
DISTRIBUTIONS = yaml.safe_load((CHART / "files/distributions.yaml").read_text())
AUDITED = {"/run/containerd", "/var/lib/kubelet", "/sys", "/sys/fs/cgroup", "/var/lib/corewarden"}
CNI, CGROUPS, STATE, NRI = "/var/lib/cni", "/sys/fs/cgroup", "/var/lib/corewarden", "/var/run/nri"
WORKERS, SYSTEMD, IRQ = "/sys/devices/virtual/workqueue", "/run/systemd", "/proc/irq"


def test_chart_passes_lint():
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART)


def test_chart_has_the_agents_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == __version__


def test_plain_manifests_are_the_chart_and_a_namespace():
    plain = by_kind(run("kubectl", "kustomize", DEPLOY))
    assert plain.pop("Namespace")["metadata"]["name"] == "corewarden"
    assert plain == render(), "run deploy/render"


def test_charts_rules_are_a_current_copy():
    assert (CHART / "files/rules.yaml").read_text() == RULES.read_text(), "run deploy/render"


def test_operators_objects_replace_the_annotations_where_its_crds_exist():
    plain, operated = render(), render(*OPERATOR, prometheus={"labels": {"release": "monitoring"}})
    assert set(operated) - set(plain) == {"PodMonitor", "PrometheusRule"}
    assert plain["DaemonSet"]["spec"]["template"]["metadata"]["annotations"]["prometheus.io/port"] == "9770"
    pods = operated["DaemonSet"]["spec"]["template"]["metadata"]
    assert "annotations" not in pods
    assert operated["PrometheusRule"]["spec"] == yaml.safe_load(RULES.read_text())
    assert operated["PodMonitor"]["spec"]["selector"]["matchLabels"].items() <= pods["labels"].items()
    assert operated["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["honorLabels"]
    for kind in ("PodMonitor", "PrometheusRule"):
        assert operated[kind]["metadata"]["labels"]["release"] == "monitoring"
    assert render(*OPERATOR, prometheus={"podMonitor": False, "rules": False}) == plain


@pytest.mark.parametrize(
    ("values", "mounted", "writable"),
    [
        ({}, {CNI}, set()),
        ({"hostNetwork": False}, set(), set()),
        ({"repair": ["drift"]}, {CNI}, {CGROUPS}),
        ({"repair": ["pod-cgroups"], "dryRun": True}, {CNI}, set()),
        ({"mode": "manage"}, {CNI, STATE, NRI, SYSTEMD}, {CGROUPS, STATE}),
        ({"mode": "manage", "dryRun": True, "host": {"nriSocket": ""}}, {CNI, STATE, SYSTEMD}, {STATE}),
        ({"mode": "release"}, {CNI}, set()),
        ({"mode": "release", "shield": ["host"]}, {CNI}, set()),
        ({"shield": ["host"]}, {CNI, STATE, WORKERS, SYSTEMD}, {STATE, WORKERS}),
        ({"shield": ["pause"]}, {CNI, STATE}, {STATE, CGROUPS}),
        ({"shield": ["irq"]}, {CNI, STATE, IRQ, "/run"}, {STATE, IRQ}),
        ({"shield": "pause,quota"}, {CNI, STATE, SYSTEMD}, {STATE, CGROUPS}),
        ({"shield": list(Part), "dryRun": True}, {CNI, STATE, WORKERS, IRQ, "/run"}, {STATE}),
    ],
)
def test_agent_sees_and_writes_only_what_its_features_need(values, mounted, writable):
    spec = pod_spec(render(**values))
    [agent] = spec["containers"]
    mounts = host_mounts(spec, agent)
    assert set(mounts) == AUDITED | mounted
    assert {path for path, mount in mounts.items() if not mount["readOnly"]} == writable
    assert {mount["mountPropagation"] for mount in mounts.values()} == {"HostToContainer"}
    assert {volume["hostPath"]["type"] for volume in spec["volumes"]} <= {"Directory", "DirectoryOrCreate"}
    assert agent["securityContext"] == {
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    assert not spec.get("hostPID") and spec["enableServiceLinks"] is False


@pytest.mark.parametrize(
    ("events", "condition", "writes"),
    [(False, False, set()), (True, False, {"create events"}), (False, True, {"patch nodes/status"})],
)
def test_write_verbs_come_only_with_their_feature(events, condition, writes):
    objects = render(mode="manage", events=events, nodeCondition=condition)
    rules = objects["ClusterRole"]["rules"]
    granted = {f"{verb} {what}" for rule in rules for verb in rule["verbs"] for what in rule["resources"]}
    assert granted == {"list pods", "watch pods", "get nodes"} | writes
    env = environment(pod_spec(objects)["containers"][0])
    assert json.loads(env["COREWARDEN_EVENTS"]) is events
    assert json.loads(env["COREWARDEN_NODE_CONDITION"]) is condition


def test_release_mode_releases_before_an_auditing_agent_starts():
    spec = pod_spec(render(mode="release"))
    [release], [agent] = spec["initContainers"], spec["containers"]
    assert release["args"] == ["release"] and environment(agent)["COREWARDEN_MODE"] == "audit"
    writable = {path for path, mount in host_mounts(spec, release).items() if not mount["readOnly"]}
    assert writable == {CGROUPS, STATE, WORKERS, IRQ}
    assert host_mounts(spec, release)["/run"]["mountPath"] == environment(release)["COREWARDEN_RUN_ROOT"]


def test_agent_finds_the_shields_mounts_where_they_are():
    spec = pod_spec(render(shield=["host", "irq"]))
    [agent] = spec["containers"]
    env, at = environment(agent), {path: each["mountPath"] for path, each in host_mounts(spec, agent).items()}
    assert [env[f"COREWARDEN_{name}"] for name in ("SHIELD", "IRQ_ROOT", "RUN_ROOT")] == [
        "host,irq",
        at[IRQ],
        at["/run"],
    ]


@pytest.mark.parametrize(("readable", "code"), [(True, 0), (False, 2)])
def test_release_container_ends_beside_a_static_policy_that_it_can_read(
    make_node, monkeypatch, readable, code
):
    node = make_node("static")
    db = node.run(guaranteed("db", app("app", 2)))
    if not readable:
        node.kubelet.cpu.checkpoint.write_text("{")
    [release] = pod_spec(render(mode="release"))["initContainers"]
    for name, value in environment(release).items():
        monkeypatch.setenv(name, value)
    assert main([*release["args"], *node.flags()]) == code
    assert len(db.cpus()) == 2


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_preset_mounts_the_paths_that_it_gives_the_agent(distribution):
    preset, spec = DISTRIBUTIONS[distribution], pod_spec(render(distribution=distribution))
    [agent] = spec["containers"]
    env, mounts = environment(agent), host_mounts(spec, agent)
    assert env["COREWARDEN_CRI_SOCKET"] == preset["criSocket"]
    assert env["COREWARDEN_KUBELET_DIR"] == preset["kubeletDir"]
    for folder in (preset["criSocket"].rpartition("/")[0], preset["kubeletDir"]):
        assert mounts[folder]["mountPath"] == folder
    assert spec["securityContext"].get("seLinuxOptions", {}).get("type") == preset.get("seLinuxType")


K3S_DROP_INS = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"
EKS, AKS = "/etc/kubernetes/kubelet", "/etc/default/kubeletconfig.json"
GKE, OPENSHIFT = "/home/kubernetes/kubelet-config.yaml", "/etc/kubernetes/kubelet.conf"


@pytest.mark.parametrize(
    ("distribution", "given", "config", "mounted"),
    [
        ("standard", "", None, {}),
        ("openshift", "", OPENSHIFT, {OPENSHIFT: "File"}),
        ("gke", "", GKE, {GKE: "File"}),
        ("gke", "none", None, {}),
        ("eks", "", f"{EKS}/config.json", {EKS: "Directory"}),
        ("eks", f"{EKS}/kubelet-config.json", f"{EKS}/kubelet-config.json", {EKS: "Directory"}),
        ("aks", "", None, {}),
        ("aks", AKS, AKS, {AKS: "File"}),
        ("k3s", "", K3S_DROP_INS, {K3S_DROP_INS: "DirectoryOrCreate"}),
        ("k3s", "/data/kubelet.conf.d", "/data/kubelet.conf.d", {"/data/kubelet.conf.d": "Directory"}),
        ("standard", "/var/lib/kubelet/own.yaml", "/var/lib/kubelet/own.yaml", {}),
    ],
)
def test_kubelets_configuration_is_mounted_without_its_neighbours(distribution, given, config, mounted):
    spec = pod_spec(render(distribution=distribution, host={"kubeletConfig": given}))
    [agent] = spec["containers"]
    assert environment(agent).get("COREWARDEN_KUBELET_CONFIG") == config
    assert {
        v["hostPath"]["path"]: v["hostPath"]["type"] for v in spec["volumes"] if v["name"] == "config"
    } == mounted
    for path in mounted:
        assert host_mounts(spec, agent)[path].items() >= {"mountPath": path, "readOnly": True}.items()


def test_drop_ins_are_mounted_where_the_agent_looks_for_them(tmp_path):
    config = tmp_path / "kubelet.yaml"
    spec = pod_spec(render(host={"kubeletConfig": str(config), "kubeletDropIns": "/etc/elsewhere.d"}))
    (folder := Path(host_mounts(spec, spec["containers"][0])["/etc/elsewhere.d"]["mountPath"])).mkdir()
    assert drop_in_folders(config, tmp_path / "root", None) == [folder]


def test_given_path_beats_the_preset():
    [agent] = pod_spec(render(distribution="k0s", host={"kubeletDir": "/data/kubelet"}))["containers"]
    assert environment(agent)["COREWARDEN_KUBELET_DIR"] == "/data/kubelet"
    assert environment(agent)["COREWARDEN_CRI_SOCKET"] == "/run/k0s/containerd.sock"


def test_agent_takes_every_variable_that_the_chart_sets(monkeypatch):
    manage = {
        "reservedCPUs": 0,
        "cpuPolicyOptions": ["full-pcpus-only", "strict-cpu-reservation"],
        "topologyPolicy": "restricted",
        "topologyScope": "pod",
        "memoryPolicy": "static",
    }
    [agent] = pod_spec(render(mode="manage", manage=manage, port=9999, logLevel="debug"))["containers"]
    for name, value in environment(agent).items():
        monkeypatch.setenv(name, value)
    given = commands.commands["run"].make_context("run", agent["args"][1:]).params
    assert {f"COREWARDEN_{field.upper()}" for field in given} >= set(environment(agent)) - {"POD_IP"}
    assert Settings(**given) == Settings(
        mode=Mode.MANAGE,
        node_name="worker",
        cri_socket=Path("/run/containerd/containerd.sock"),
        nri_socket=Path("/host/nri/nri.sock"),
        kubelet_dir=Path("/var/lib/kubelet"),
        cgroup_root=Path("/host/sys/fs/cgroup"),
        sysfs_root=Path("/host/sys"),
        reserved_cpus=CpuSet.parse("0"),
        cpu_policy_options=frozenset({CpuOption.FULL_PCPUS_ONLY, CpuOption.STRICT_RESERVATION}),
        topology_policy=TopologyPolicy.RESTRICTED,
        topology_scope=Scope.POD,
        memory_policy=MemoryPolicy.STATIC,
        listen=(("127.0.0.1", 9999), ("192.0.2.7", 9999)),
        run_root=Path("/host/run"),
        shield=frozenset({Part.PAUSE, Part.QUOTA}),
        node_condition=False,
        log_level="debug",
        daemon_set="corewarden/corewarden",
        hand_over_pod=environment(agent)["COREWARDEN_HAND_OVER_POD"],
        release_command=environment(agent)["COREWARDEN_RELEASE_COMMAND"],
    )


def test_extra_arguments_reach_both_containers_word_for_word():
    extra = ["--grace=45s", "--reserved-cpus", 0, '--node-name=a: "b" #c']
    spec = pod_spec(render(mode="release", extraArgs=extra))
    words = [str(each) for each in extra]
    assert spec["initContainers"][0]["args"] == ["release", *words]
    assert spec["containers"][0]["args"] == ["run", *words]


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"mode": "manage", "resources": {"requests": {"cpu": "20m"}}},
        {"mode": "release"},
        {"extraArgs": ["--grace=45s"]},
        {"shield": ["pause", "quota"]},
        {"admission": {"initLeak": "deny"}, "daemonSet": False},
        {"nodeCondition": True},
        {"distribution": "k3s"},
        {"distribution": "eks"},
    ],
    ids=str,
)
def test_values_reused_from_the_first_release_give_the_same_objects(values, tmp_path):
    command = [with_first_values(tmp_path) if word == CHART else word for word in TEMPLATE]
    reused, fresh = (run("helm", *each, *OPERATOR, stdin=json.dumps(values)) for each in (command, TEMPLATE))
    assert list(yaml.safe_load_all(reused)) == list(yaml.safe_load_all(fresh))


def test_schema_offers_the_agents_own_choices():
    manage = SCHEMA["manage"]["properties"]
    assert set(SCHEMA["mode"]["enum"]) == {*Mode, "release"}
    assert set(SCHEMA["repair"]["items"]["enum"]) == set(Repair)
    assert set(SCHEMA["shield"]["items"]["enum"]) == set(Part)
    assert set(SCHEMA["distribution"]["enum"]) == set(DISTRIBUTIONS)
    assert set(manage["cpuPolicyOptions"]["items"]["enum"]) == set(CpuOption)
    assert set(manage["topologyPolicy"]["enum"]) == set(TopologyPolicy)
    assert set(manage["topologyScope"]["enum"]) == set(Scope)
    assert set(manage["memoryPolicy"]["enum"]) == set(MemoryPolicy)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"mode": "static"}, "mode"),
        ({"repairs": ["drift"]}, "repairs"),
        ({"repair": ["everything"]}, "repair"),
        ({"repair": ["drift"], "mode": "manage"}, "are for mode audit"),
        ({"dryRun": True, "mode": "release"}, "set dryRun to false"),
        ({"shield": ["all"]}, "shield"),
        ({"shield": ["host"], "daemonSet": False}, "needs the DaemonSet"),
        ({"extraArgs": ["--shield=host"]}, "set the value shield"),
        ({"events": "false"}, "events"),
        ({"extraArgs": "--grace=45s"}, "extraArgs"),
        ({"extraArgs": ["--grace 45s"]}, "write --flag=value"),
        ({"extraArgs": ["--mode", "manage"]}, "set the value mode"),
        ({"extraArgs": ["--dry-run=true"], "mode": "release"}, "set the value dryRun"),
        ({"port": 70000}, "port"),
        ({"maxUnavailable": 0}, "maxUnavailable"),
        ({"manage": {"reservedCPUs": "two"}}, "reservedCPUs"),
        ({"host": {"criSocket": "unix:///run/crio/crio.sock"}}, "criSocket"),
        ({"host": {"criSocket": "/run/dockershim.sock"}}, "a folder of its own"),
        ({"host": {"kubeletConfig": "/etc/kubernetes/kubelet.conf"}}, "credential"),
        (
            {"host": {"kubeletConfig": "/etc/kubernetes/kubeconfig"}, "distribution": "openshift"},
            "credential",
        ),
        ({"host": {"kubeletConfig": "config.yaml"}}, "kubeletConfig"),
        ({"host": {"kubeletConfig": "/etc/k.yaml", "kubeletDropIns": "/etc/kubernetes"}}, "kubeletDropIns"),
        ({"host": {"kubeletDropIns": "/etc/kubelet.d"}}, "needs a file"),
        ({"host": {"stateDir": "/"}}, "stateDir"),
        ({"resources": {"limits": {"cpu": 1}}}, "cpu"),
    ],
)
def test_bad_value_is_refused_by_name(values, named):
    done = attempt("helm", *TEMPLATE, stdin=json.dumps(values))
    assert done.returncode != 0 and named in done.stderr


def test_every_value_is_documented():
    documented = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/install.md").read_text()))
    for name, value in yaml.safe_load((CHART / "values.yaml").read_text()).items():
        group = name in ("image", "host", "fence", "manage", "admission", "prometheus")
        assert ({f"{name}.{key}" for key in value} if group else {name}) <= documented
