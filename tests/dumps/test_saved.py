"""What people really save, and what they pass by mistake."""

import gzip
import json
import os
import threading

import pytest
import yaml

from corewarden.dumps.saved import MAX_POD_BYTES, read_saved
from corewarden.formats.documents import MAX_DEPTH, load_documents
from corewarden.model.errors import InputError
from tests.rules.fixtures import app, cpu_state, init, pod, pod_list

STATE = cpu_state("0,2-3", {"p": {"warm": "4-7", "app": "1"}})
LEAKER, OTHER = pod("p", init(), app()), pod("dns", app(cpu="100m"), namespace="kube-system")
ELSEWHERE = pod("far", app(), node="n2")
DUMP = pod_list(OTHER, LEAKER)
PRETTY = json.dumps(DUMP, indent=4)
FORMS = {
    "yaml": yaml.safe_dump(DUMP),
    "one pod": LEAKER,
    "array": [OTHER, LEAKER],
    "raw list": {"kind": "PodList", "items": [{k: v for k, v in LEAKER.items() if k != "kind"}]},
    "other kinds": pod_list({"kind": "Service", "metadata": {"name": "s"}}, LEAKER),
    "yaml documents": "# saved\n---\n" + yaml.safe_dump_all([OTHER, None, pod_list(LEAKER)]),
    "json documents": f"{json.dumps(OTHER)}\n{PRETTY}",
    "json in a yaml stream": f"{json.dumps(OTHER)}\n---\n{PRETTY}",
    "crlf": yaml.safe_dump(DUMP).replace("\n", "\r\n"),
    "fenced": f"```json\r\n{PRETTY}\r\n```\r\n",
    "all nodes": pod_list(ELSEWHERE, OTHER, LEAKER),
    "joined with a BOM each": json.dumps(OTHER).encode("utf-8-sig") + PRETTY.encode("utf-8-sig"),
    "latin-1": PRETTY.replace("kube-system", "caf\xe9").encode("latin-1"),
    **{
        f"utf-{name}": PRETTY.encode(f"utf-{name}")
        for name in ("8-sig", "16", "16-le", "16-be", "32", "32-le")
    },
    "utf-16 yaml": yaml.safe_dump(DUMP).encode("utf-16-le"),
}


@pytest.mark.parametrize("pods", FORMS.values(), ids=FORMS)
def test_every_form_of_a_dump_gives_the_same_result(run_check, pods):
    assert run_check(STATE, pods) == run_check(STATE, DUMP)


def test_a_checkpoint_may_be_reformatted_and_saved_on_windows(run_check):
    saved = json.dumps(json.loads(STATE), indent=2).replace("\n", "\r\n").encode("utf-16")
    assert run_check(saved, DUMP) == run_check(STATE, DUMP)


def test_standard_input(tmp_path, monkeypatch):
    (tmp_path / "cpu").write_text(STATE)
    (tmp_path / "pods").write_text(PRETTY, "utf-16")
    with (tmp_path / "pods").open() as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        node_state = read_saved(cpu_state=str(tmp_path / "cpu"), pods="-", memory_state=None, node_name="")
    assert node_state.pods.keys() == {"p", "dns"}
    with pytest.raises(InputError, match="only one"):
        read_saved(cpu_state="-", pods="-", memory_state=None, node_name="")


def test_a_named_pipe_is_waited_for(tmp_path):
    (tmp_path / "cpu").write_text(STATE)
    os.mkfifo(pipe := tmp_path / "pods")
    threading.Timer(0.05, pipe.write_text, [PRETTY]).start()
    node_state = read_saved(cpu_state=str(tmp_path / "cpu"), pods=str(pipe), memory_state=None, node_name="")
    assert node_state.pods.keys() == {"p", "dns"}


def test_yaml_scalars_and_merges():
    text = "a: &x {cpu: 2, half: 0.5, on: 'true', at: 2026-01-01T00:00:00Z}\nb: {cpu: null, <<: *x}"
    a = {"cpu": 2, "half": 0.5, "true": "true", "at": "2026-01-01T00:00:00Z"}
    assert load_documents(text) == [{"a": a, "b": a}]


def test_a_dump_of_all_nodes_needs_a_name_if_the_checkpoint_has_no_pods(run_check):
    empty, dump = cpu_state("0-7", {}), pod_list(ELSEWHERE, OTHER)
    assert [run_check(empty, dump, node=node)[0] for node in ("n1", "n2")] == [0, 1]
    with pytest.raises(InputError, match="Add --node-name"):
        run_check(empty, dump)
    with pytest.raises(InputError, match=r"no pod .* 'n3'.* 'n1', 'n2'"):
        run_check(empty, dump, node="n3")


@pytest.mark.parametrize(
    ("pods", "node", "doubt"),
    [
        ([ELSEWHERE], "", "wrong node (it has node 'n2')"),
        ([ELSEWHERE], "n1", "wrong node"),
        ([ELSEWHERE, OTHER], "", "wrong node"),
        ([OTHER], "", "only namespace 'kube-system'"),
        ([ELSEWHERE, OTHER, LEAKER], "n2", "are on node 'n1'"),
        ([], "", "empty"),
    ],
)
def test_entries_that_a_partial_dump_lacks_count_but_are_in_doubt(run_check, pods, node, doubt):
    code, out = run_check(STATE, pod_list(*pods), node=node)
    assert (code, out["leaked_cpus"], out["unaccounted_cpus"]) == (1, "1,4-7", 5)
    assert doubt in out["findings"][0]["summary"]
    assert all("in doubt" in f["summary"] for f in out["findings"])


def test_a_whole_dump_of_the_right_node_leaves_no_doubt(run_check):
    _, out = run_check(cpu_state("0,2-6", {"p": {"app": "1"}, "gone": {"app": "7"}}), DUMP)
    assert [f["summary"] for f in out["findings"]] == [
        "Pod gone is not in the pod list but still holds CPU 7."
    ]


def test_a_saved_memory_checkpoint(run_check):
    table = {"memory": {"total": 4 << 20, "reserved": 1 << 20}}
    memory = {
        "policyName": "Static",
        "machineState": {"0": {"numberOfAssignments": 1, "memoryMap": table, "cells": [0]}},
        "entries": {"gone": {"app": [{"numaAffinity": [0], "type": "memory", "size": 1 << 20}]}},
    }
    code, out = run_check(cpu_state("0-7", {}), OTHER, memory=memory)
    assert (code, [f["kind"] for f in out["findings"]]) == (0, ["stale_memory_assignment"])


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
MISTAKES = {
    "swapped": (DUMP, STATE, "--cpu-state .* belongs to --pods. Are the arguments swapped"),
    "swapped yaml": (FORMS["yaml"], STATE, "swapped"),
    "checkpoint twice": (STATE, STATE, "belongs to --cpu-state"),
    "memory checkpoint": ({"policyName": "None", "machineState": {}}, DUMP, "belongs to --memory-state"),
    "half a checkpoint": (STATE[:60], DUMP, "cut short.*kubelet will refuse"),
    "table": (STATE, "NAMESPACE   NAME   READY   STATUS\nprod   p   1/1   Running\n", "table output"),
    "table without headers": (STATE, "prod   p   1/1   Running   0   5d\n", "table output"),
    "describe": (STATE, "Name:   p\nNamespace:   prod\n", "kubectl describe"),
    "kubectl's error": (STATE, "Error from server (Forbidden): no", "message from kubectl"),
    "empty": (STATE, "", "is empty"),
    "only a comment": (STATE, "# pods", "no pods"),
    "half a dump": (STATE, PRETTY[:500], "cut short"),
    "half a yaml dump": (STATE, FORMS["yaml"].partition("  status:")[0], "cut short"),
    "one page": (STATE, DUMP | {"metadata": {"continue": "x"}}, "one page"),
    "nodes": (STATE, pod_list({"kind": "Node"}), "only kind 'Node'"),
    "manifest": (STATE, "kind: Pod\nmetadata: {name: p}", "manifest"),
    "joined yaml": (STATE, FORMS["yaml"] * 2, "no `---` line"),
    "joined yaml pods": (STATE, yaml.safe_dump(LEAKER) + yaml.safe_dump(OTHER), "no `---` line"),
    "gzip": (STATE, gzip.compress(PRETTY.encode(), mtime=0), "compressed"),
    "just too deep": (STATE, "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "nested"),
    "deep json": (STATE, "[" * 10**6, "nested"),
    "deep yaml": (STATE, "a: " + "[" * 10**6, "nested"),
    "deep through aliases": (STATE, CHAIN, "nested"),
    "alias bomb": (STATE, LAUGHS, "aliases expand"),
    "alias loop": (STATE, "items: &a [*a]", "alias"),
}


@pytest.mark.parametrize(("state", "pods", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_a_message_that_names_it(run_check, state, pods, message):
    with pytest.raises(InputError, match=message):
        run_check(state, pods)


@pytest.mark.parametrize(
    ("name", "message"), [("huge", "512 MiB"), ("absent", "No such"), (".", "directory")]
)
def test_a_file_that_cannot_be_taken(tmp_path, name, message):
    (tmp_path / "cpu").write_text(STATE)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_POD_BYTES + 1)
    with pytest.raises(InputError, match=f"--pods .*{message}"):
        read_saved(
            cpu_state=str(tmp_path / "cpu"), pods=str(tmp_path / name), memory_state=None, node_name=""
        )


@pytest.mark.parametrize("missing", ["spec", "status"])
def test_half_a_pod_is_not_taken_for_a_clean_one(run_check, missing):
    with pytest.raises(InputError, match="cut short or filtered"):
        run_check(STATE, {key: value for key, value in LEAKER.items() if key != missing})


def test_a_mistyped_node_name_is_not_taken_for_a_clean_node(run_check):
    with pytest.raises(InputError, match="no pod in --pods is on node 'typo'"):
        run_check(cpu_state("0-7", {}), DUMP, node="typo")


def test_a_copied_config_hash_does_not_make_a_pod_static(run_check):
    copied = pod("p", app(), meta={"annotations": {"kubernetes.io/config.hash": "ab" * 16}})
    assert run_check(cpu_state("0,2-7", {"p": {"app": "1"}}), copied)[0] == 0


@pytest.mark.parametrize("state", ["waiting", "failed"])
def test_an_init_container_that_fails_on_its_rerun_has_leaked_nothing(run_check, state):
    _, report = run_check(STATE, pod("p", init(state=state), app(state="failed")))
    assert report["leaked_cpus"] == ""
