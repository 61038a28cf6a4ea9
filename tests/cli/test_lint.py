import io
import json
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from corewarden.cli import main
from corewarden.lint import files as manifest_files

LEAKY = """\
initContainers:
  - name: warm
    resources:
      limits:
        memory: 1Gi
        cpu: 4  # here
containers:
  - name: app
    resources: {limits: {cpu: 1, memory: 1Gi}}
"""
CLEAN = LEAKY.replace("cpu: 4", "cpu: 3999m")


def manifest(kind="Deployment", version="apps/v1", path="spec.template.spec", spec=LEAKY, meta="name: db"):
    for key in reversed(path.split(".")):
        spec = f"{key}:\n{textwrap.indent(spec, '  ')}"
    return f"apiVersion: {version}\nkind: {kind}\nmetadata: {{{meta}}}\n{spec}"


def line_of(text, word="# here"):
    return text[: text.index(word)].count("\n") + 1


@pytest.fixture
def lint(tmp_path, capsys, monkeypatch):
    """Saves the files, then gives the exit code, the findings or text, and the errors."""
    monkeypatch.chdir(tmp_path)

    def run(files, *args, output="json"):
        files = files if isinstance(files, dict) else {"m.yaml": files}
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        named = [] if any(arg[:2] != "--" for arg in args) else files
        code = main(["lint", "--output", output, *args, *named])
        out, err = capsys.readouterr()
        return code, json.loads(out)["findings"] if out and output == "json" else out, err

    return run


@pytest.mark.parametrize(
    ("kind", "version", "path"),
    [
        ("Pod", "v1", "spec"),
        ("PodTemplate", "v1", "template.spec"),
        ("ReplicationController", "v1", "spec.template.spec"),
        *(
            (kind, "apps/v1", "spec.template.spec")
            for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")
        ),
        ("Deployment", "extensions/v1beta1", "spec.template.spec"),
        ("Job", "batch/v1", "spec.template.spec"),
        ("CronJob", "batch/v1", "spec.jobTemplate.spec.template.spec"),
        ("Rollout", "argoproj.io/v1alpha1", "spec.template.spec"),
        ("PyTorchJob", "kubeflow.org/v1", "spec.pytorchReplicaSpecs.Worker.template.spec"),
        ("Fleet", "agones.dev/v1", "spec.template.spec.template.spec"),
        ("Thing", "example.com/v1", "spec.podSpec"),
        ("Thing", "example.com/v1", "template.spec"),
    ],
)
def test_every_kind_of_workload_is_read(lint, kind, version, path):
    text = manifest(kind, version, path)
    code, (found,), _ = lint(text)
    assert (code, found["kind"], found["container"]) == (1, "init_container_leak", "warm")
    assert (found["file"], found["line"]) == ("m.yaml", line_of(text))
    assert (found["workload"]["kind"], found["workload"]["name"]) == (kind, "db")
    assert "cpu: 3999m" in found["remedy"]
    assert lint(manifest(kind, version, path, CLEAN))[:2] == (0, [])


def test_helm_s_output_on_standard_input(lint, monkeypatch, tmp_path):
    text = (
        "Pulled: example/chart:1\n---\n# Source: db/templates/empty.yaml\n"
        "---\n# Source: db/templates/rule.yaml\n"
        "apiVersion: v1\nkind: ConfigMap\ndata: {alert: '{{ $labels.pod }}'}\n"
        f"---\n\n---\n# Source: db/templates/db.yaml\n{manifest()}---\n"
    )
    (tmp_path / "piped").write_text(text)
    with (tmp_path / "piped").open("rb") as piped:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
        code, out, _ = lint({}, "-", output="text")
    assert code == 1
    assert f"(standard input):{line_of(text)}: rendered from db/templates/db.yaml\n" in out
    assert "\n  Run:   kubectl patch deployment db -p '{" in out


@pytest.mark.parametrize("indent", [2, "\t"])
def test_lines_in_json_lists_one_after_another(lint, indent):
    clean, leaky = (yaml.safe_load(manifest(spec=spec)) for spec in (CLEAN, LEAKY))
    clean["metadata"]["annotations"] = {"a": 'brace } quote " \U0001f600'}
    del leaky["kind"], leaky["apiVersion"]
    lists = (
        {"kind": "List", "items": [clean]},
        {"kind": "DeploymentList", "apiVersion": "apps/v1", "items": [leaky]},
    )
    text = "\n".join(json.dumps(each, indent=indent) for each in lists)
    assert [f["line"] for f in lint(text)[1]] == [line_of(text, '"cpu": 4')]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(lint, encoding):
    assert lint(manifest().replace("\n", "\r\n").encode(encoding)) == lint(manifest())


def test_yaml_in_braces(lint):
    text = yaml.safe_dump(yaml.safe_load(manifest()), default_flow_style=True, width=20)
    assert [f["line"] for f in lint(text)[1]] == [line_of(text, "cpu: 4")]


def test_a_markdown_fence_is_passed_over(lint):
    text = f"```yaml\n{manifest()}```\n"
    assert [(f["kind"], f["line"]) for f in lint(text)[1]] == [("init_container_leak", line_of(text))]


def test_no_value_of_the_wrong_type_gives_a_traceback(lint):
    def mutations(value):
        yield from (None, "x", 7, [], [1], [{}], {}, {"x": []})
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            for changed in mutations(value[key]):
                whole = value.copy()
                whole[key] = changed
                yield whole

    meta = "name: db, namespace: prod, annotations: {a: b}, ownerReferences: [{controller: true, kind: K}]"
    limits = "limits: [{type: Container, default: {cpu: 1}}]\n"
    samples = manifest(meta=meta), manifest("Thing", "a.b/v1"), manifest("LimitRange", "v1", "spec", limits)
    documents = [each for sample in samples for each in mutations(yaml.safe_load(sample))]
    code, found, errors = lint({f"d/{n}.json": json.dumps(each) for n, each in enumerate(documents)}, "d")
    assert code == 1
    assert found and errors


def test_an_alias_is_reported_where_it_is_used(lint):
    spec = "containers: [{name: app, resources: &big {limits: {cpu: 2, memory: 1Gi}}}]\n"
    text = manifest(spec=f"{spec}initContainers:\n  - name: warm\n    resources: *big  # here\n")
    code, (found,), _ = lint(text)
    assert (code, found["severity"], found["line"]) == (0, "info", line_of(text))


@pytest.mark.parametrize(
    "spec",
    [
        LEAKY.replace("- name: warm", "- name: warm\n    restartPolicy: Always"),
        LEAKY.replace("{limits: {cpu: 1, memory: 1Gi}}", "{}"),
    ],
    ids=["sidecar", "Burstable"],
)
def test_what_cannot_leak_is_clean(lint, spec):
    assert lint(manifest(spec=spec))[:2] == (0, [])


def test_pod_level_resources_leak_nothing_and_pin_nothing(lint):
    code, found, _ = lint(manifest(spec=LEAKY + "resources: {limits: {cpu: 4, memory: 2Gi}}\n"))
    assert (code, [each["cause"] for each in found]) == (0, ["pod_level_resources"])


def test_the_annotation_opts_out(lint):
    meta = 'name: db, annotations: {corewarden/pin-init: "true"}'
    assert lint(manifest("Pod", "v1", "spec", meta=meta))[:2] == (0, [])


def test_a_lost_class_points_at_the_container_at_fault(lint):
    text = manifest(spec=CLEAN + "  - name: shipper\n")
    code, (found,), _ = lint(text)
    assert (code, found["kind"], found["line"]) == (0, "not_exclusive", line_of(text, "shipper"))


def test_a_limit_range_in_the_same_namespace_fills_in_what_is_absent(lint):
    limits = "limits: [{type: Container, default: {cpu: 2, memory: 1Gi}}]\n"
    spec = "initContainers: [{name: wait}]\n" + CLEAN[CLEAN.index("containers:") :]
    for namespace, kind in ("prod", "init_container_leak"), ("other", "not_exclusive"):
        files = {
            "db.yaml": manifest(spec=spec, meta="name: db, namespace: prod"),
            "limits.yaml": manifest("LimitRange", "v1", "spec", limits, f"namespace: {namespace}"),
        }
        assert [f["kind"] for f in lint(files)[1]] == [kind]


@pytest.mark.parametrize(
    ("flags", "value"),
    [
        ((), None),
        (("--cpu-policy-options=full-pcpus-only",), "cpu: 4"),
        (("--cpu-policy-options=full-pcpus-only", "--threads-per-core=8"), "cpu: 8"),
        (("--cpu-policy-options=full-pcpus-only", "--threads-per-core=1"), None),
    ],
)
def test_partial_cores_are_rejected_only_under_full_pcpus_only(lint, flags, value):
    code, found, _ = lint(manifest(spec=CLEAN.replace("cpu: 1,", "cpu: 3,")), *flags)
    assert code == bool(value)
    assert [(f["kind"], value in f["remedy"]) for f in found] == [("pod_rejected", True)] * bool(value)


def test_a_dump_names_the_deployment_and_not_its_replica_set_too(lint):
    owned = "name: db-1, ownerReferences: [{kind: Deployment, name: db, controller: true}]"
    _, found, _ = lint(f"{manifest()}---\n{manifest('ReplicaSet', meta=owned)}")
    assert [f["workload"]["kind"] for f in found] == ["Deployment"]


def test_an_owner_without_a_template_hides_nothing(lint):
    owned = "name: db, ownerReferences: [{kind: Redis, name: db, controller: true}]"
    operator = manifest("Redis", "example.com/v1", "spec", "size: 3\n")
    code, found, _ = lint(f"{operator}---\n{manifest('StatefulSet', meta=owned)}")
    assert (code, [f["workload"]["kind"] for f in found]) == (1, ["StatefulSet"])


def test_a_saved_pod_names_its_workload(lint):
    meta = (
        "name: db-5d8f7c9b6-x, labels: {pod-template-hash: 5d8f7c9b6}, "
        "ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: db-5d8f7c9b6, controller: true}]"
    )
    _, (found,), _ = lint(manifest("Pod", "v1", "spec", meta=meta))
    assert found["workload"] == {"kind": "Deployment", "name": "db", "guessed": False}
    assert "In Deployment db," in found["remedy"]


def test_a_chart_s_folder_stays_one_word_in_the_command(lint):
    assert "helm template 'my chart; x' |" in lint({"my chart; x/Chart.yaml": "name: c"}, "my chart; x")[2]


def test_a_folder_s_other_files_patches_and_policies_are_passed_over(lint):
    files = {
        "app/base/db.yml": manifest(),
        "app/prod/kustomization.yaml": "patches: [{path: more/big.yaml}]\npatchesStrategicMerge: [n.yaml]",
        "app/prod/more/big.yaml": manifest(),
        "app/prod/n.yaml": manifest(path="spec", spec="replicas: 3\n"),
        "app/policy.yaml": manifest(
            "ClusterPolicy", "kyverno.io/v1", "spec.rules.pattern.spec.template.spec"
        ),
        "app/operator.yaml": manifest("Prometheus", "monitoring.coreos.com/v1", "spec"),
        "app/settings.json": "{// a comment\n}",
        "app/values.yaml": f"kind: Deployment\n{LEAKY}",
        "app/.git/old.yaml": manifest(),
        "app/notes.txt": manifest(),
    }
    code, found, errors = lint(files, "app")
    assert (code, [f["file"] for f in found]) == (1, ["app/base/db.yml"])
    assert [line.split()[1] for line in errors.splitlines()] == ["app/operator.yaml:"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (manifest(meta="name: {{ .Release.Name }}"), "Render it first"),
        ("{{- if .Values.db }}\n" + manifest() + "{{- end }}\n", "Render it first"),
        (manifest().replace("cpu: 4", 'cpu: "{{ .Values.cpu }}"'), "Render it first"),
        (manifest().replace("cpu: 4", "cpu: ${CPU}"), "Render it first"),
        (manifest().replace("cpu: 4", "cpu: #@ data.values.cpu"), "Render it first"),
        (manifest().replace("cpu: 4", "cpu: four"), "m.yaml:6: 'Deployment/db': 'four' is not a quantity"),
        (manifest().partition("      containers:")[0], "has no containers"),
        (manifest(spec="containers: app\n"), "containers must be a list"),
        (manifest().replace("kind: Deployment\n", ""), "has no `kind`"),
        (manifest() + manifest(), "no `---` line"),
        (manifest().replace("    spec:", "\tspec:"), "line 6"),
        ("", "is empty"),
        ("NAME   READY\ndb     1/1\n", "no Kubernetes objects"),
        ("[" * 100_000, "nested more than"),
        ("a: " + "[" * 100_000, "nested more than"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "aliases expand",
        ),
    ],
    ids=lambda value: value[:20] if "\n" not in value else "",
)
def test_what_cannot_be_judged_is_never_clean(lint, text, says):
    code, out, errors = lint(text)
    assert (code, out) == (2, "")
    assert says in errors


def test_a_file_past_the_limit_is_refused(lint, monkeypatch):
    monkeypatch.setattr(manifest_files, "MAX_MANIFEST_BYTES", 1 << 20)
    code, _, errors = lint(manifest() + "#" * (1 << 20))
    assert code == 2
    assert "larger than the limit of 1 MiB" in errors


def test_the_other_files_are_still_judged(lint):
    files = {
        "d/chart/Chart.yaml": "name: c",
        "d/chart/templates/a.yaml": manifest(),
        "d/ok.yaml": manifest(spec=CLEAN),
    }
    code, out, errors = lint(files, "d", "missing.yaml", output="text")
    assert code == 2
    assert "none in what could be read" in out
    assert "helm template d/chart | corewarden lint -" in errors
    assert "missing.yaml: cannot read it" in errors


def test_a_folder_without_manifests_is_not_clean(lint):
    assert lint({"d/values.yaml": "replicas: 1"}, "d")[0] == 2


def test_names_cannot_rewrite_the_terminal(lint):
    text = manifest(meta='name: "db\\e[2J"').replace("name: warm", 'name: "w\\n\\e[1m\'"')
    _, out, _ = lint({"\x1b.yaml": text}, output="text")
    assert "\x1b" not in out
    assert "kubectl" not in out


def test_the_pre_commit_hook_takes_any_yaml_file(lint):
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    program, command, *flags = shlex.split(hook["entry"])
    assert (program, command) == ("corewarden", "lint")
    assert lint({"ci.yaml": "run: ${{ matrix.os }}: x", "empty.yaml": ""}, *flags)[0] == 0
    assert lint(manifest(), *flags)[0] == 1


def test_it_imports_no_client(tmp_path):
    (tmp_path / "m.yaml").write_text(manifest())
    code = "import sys, corewarden.cli as c; assert c.main(['lint', '.']) == 1; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert not {"grpc", "kubernetes"} & set(done.stdout.splitlines()[-1].split())


def limit_range(name, *entries):
    return (
        manifest("LimitRange", "v1", "spec", f"limits: [{', '.join(entries)}]\n", f"name: {name}") + "---\n"
    )


BARE_APP = LEAKY.replace("{limits: {cpu: 1, memory: 1Gi}}", "{}")


def test_each_limit_range_fills_in_what_the_others_leave(lint):
    ranges = limit_range("a", "{type: Container, default: {cpu: 1}}")
    ranges += limit_range("b", "{type: Container, default: {memory: 1Gi}}")
    code, (found,), _ = lint(ranges + manifest(spec=BARE_APP))
    assert (code, found["kind"]) == (1, "init_container_leak")
    assert "disagree" not in found["summary"]


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_limit_ranges_that_disagree_give_the_worse_outcome(lint, order):
    ranges = [
        limit_range("a", "{type: Container, default: {cpu: 1, memory: 1Gi}, defaultRequest: {cpu: 100m}}"),
        limit_range("b", "{type: Container, default: {cpu: 1, memory: 1Gi}}"),
    ]
    code, (found,), _ = lint("".join(ranges[order]) + manifest(spec=BARE_APP))
    assert (code, found["kind"]) == (1, "init_container_leak")
    assert "disagree on its defaults" in found["summary"]


def test_no_advice_goes_outside_a_limit_range(lint):
    small = manifest(spec=LEAKY.replace("cpu: 4", "cpu: 1"))
    _, (found,), _ = lint(limit_range("floor", "{type: Container, min: {cpu: 1}}") + small)
    assert '"1001m"' in found["command"] and "999m" not in found["remedy"]
    _, (found,), _ = lint(limit_range("exact", "{type: Container, min: {cpu: 1}, max: {cpu: 1}}") + small)
    assert not found["command"]
    assert "LimitRange exact sets a minimum of cpu: 1 for container warm" in found["remedy"]
    three = manifest(spec=CLEAN.replace("cpu: 1,", "cpu: 3,").replace("3999m", "500m"))
    ceiling = limit_range("ceiling", "{type: Container, max: {cpu: 3}}")
    _, (found,), _ = lint(ceiling + three, "--cpu-policy-options=full-pcpus-only")
    assert '"cpu":"2"' in found["command"]


def test_a_pod_that_a_limit_range_refuses_is_not_clean(lint):
    code, _, errors = lint(limit_range("low", "{type: Container, max: {cpu: 2}}") + manifest(spec=CLEAN))
    assert code == 2
    assert "LimitRange low sets a maximum of cpu: 2 for container warm" in errors


def test_lines_after_a_redefined_anchor_and_in_later_documents(lint):
    text = f"a: &x 1\nb: &x 2\n---\n\n---\n{manifest(meta='name: &x db, namespace: &x prod')}"
    assert [f["line"] for f in lint(text)[1]] == [line_of(text)]
