"""Prompts, banners and logs around a document change nothing, and never hide that it is cut short."""

import json
import tracemalloc

import pytest
import yaml

from corewarden.cli import main
from corewarden.dumps import window
from corewarden.dumps.dump import dump_snapshot
from corewarden.dumps.poddump import read_pods
from corewarden.dumps.saved import read_saved
from corewarden.kubelet.checkpoints import read_cpu_checkpoint
from corewarden.model.errors import DamagedCheckpointError, InputError
from tests.dumps.test_fuzz import BOOKS
from tests.dumps.test_ledger import ledger
from tests.dumps.test_saved import DUMP, ELSEWHERE, LEAKER, OTHER, PRETTY, STATE
from tests.rules.fixtures import app, cpu_state, pod, pod_list

YAML = yaml.safe_dump(DUMP)
MEMORY = json.dumps({"policyName": "None", "machineState": {}})
DUMPS = {"indented": PRETTY + "\n", "compact": json.dumps(DUMP), "yaml": YAML}
AROUND = {
    "prompt": ("root@n1:~# cat file\n", "root@n1:~# \n"),
    "bracketed prompt": ("[ops@n1 ~]$ sudo cat file\n[sudo] password for ops: \n", "[ops@n1 ~]$ "),
    "braces in the command": ("$ for n in {1..2}; do echo ${n} '{\"a\"' {.items[*]}; done\n", "{n1} $ "),
    "powershell": ("PS C:\\> type file\n", "PS C:\\> "),
    "escapes": ("\x1b[01;32mops\x1b[00m$ cat file\n\x1b[?2004l\r", "\x1b[?2004h\x1b]0;ops\x07$ "),
    "banner": ("*** Authorised use only ***\n---\n  Users: 0\nLast login: Mon\n\n", "Connection closed.\n"),
    "klog": ('W0105 12:00:00.1 42 loader.go:222] "Not found" paths=["a"] got={"kind":"Status"}\n', ""),
    "truncated body": ('I0105 1 a.go:1] Body: {"kind":"PodList","items":[{"metadata":{"na [truncated]\n', ""),
    "json logs": ('{"level":"info","items":[1]}\n{"kind":"audit"}\n[]x\n{}\n', '{"status":"done"}\n'),
    "warnings": ("Warning: v1 is old: use v2\n", "bash: warning: setlocale: no\nlogout\n"),
    "bug report": ("Here it is:\n\n```\n", "\n```\n\nThanks!\n"),
}


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
@pytest.mark.parametrize(("before", "after"), AROUND.values(), ids=AROUND)
def test_text_around_the_files_changes_nothing(run_check, dump, before, after):
    state, pods, memory = (before + text + after for text in (STATE, dump, MEMORY))
    assert run_check(state, pods, memory=memory) == run_check(STATE, DUMP)


def test_a_document_may_start_on_the_line_of_a_password_prompt(run_check):
    for dump in PRETTY, json.dumps(DUMP):
        assert run_check(f"Password: {STATE}", f"Password: {dump}") == run_check(STATE, DUMP)


def test_a_pasted_ledger(run_check):
    assert run_check(f"# cat ledger.json\n{ledger(p='1')}# ", DUMP) == run_check(ledger(p="1"), DUMP)


def test_one_paste_may_serve_for_every_flag(run_check):
    paste = f"$ cat *_state\n{STATE}{MEMORY}$ kubectl get pods -A -o json\n{PRETTY}\n$ "
    assert run_check(paste, paste, memory=paste) == run_check(STATE, DUMP)


def test_two_checkpoints_are_not_chosen_between(run_check):
    assert run_check(f"{STATE}$ again\n{STATE}", DUMP) == run_check(STATE, DUMP)
    with pytest.raises(InputError, match="2 different"):
        run_check(f"{cpu_state('0-7', {})}$ again\n{STATE}", DUMP)
    with pytest.raises(InputError, match="cut short"):
        run_check(f"{cpu_state('0-7', {})}$ again\n{STATE[:-9]}", DUMP)


def test_on_a_node_text_around_a_checkpoint_is_damage(tmp_path):
    (tmp_path / "cpu_manager_state").write_text(f"{STATE}root@n1:~# ")
    with pytest.raises(DamagedCheckpointError):
        read_cpu_checkpoint(tmp_path)


def names(text, size=1 << 16):
    return [p.name for p in read_pods((text[at : at + size] for at in range(0, len(text), size)), text[:99])]


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
def test_a_dump_that_lost_either_end_never_passes_for_a_shorter_one(dump):
    for cut in range(3, len(dump.rstrip()) - len(" List"), 7):
        for part in dump[:cut], dump[cut:]:
            try:
                assert names(f"$ cat\n{part}\n$ ") == ["dns", "p"], part
            except InputError:
                continue


@pytest.mark.parametrize("between", ["\n", " ", ""])
@pytest.mark.parametrize("dump", [PRETTY, json.dumps(DUMP)], ids=["indented", "compact"])
def test_a_second_document_that_is_cut_short_is_an_error(dump, between):
    for cut in range(1, len(dump), 23):
        with pytest.raises(InputError, match="cut short"):
            names(f"{dump}{between}{dump[:cut]}")


def test_an_error_gives_the_line_in_the_file():
    with pytest.raises(InputError, match="line 5003:"):
        names("log\n" * 5000 + '{\n"kind": "List",\noops', size=100)
    with pytest.raises(InputError, match="line 5003"):
        names("log\n" * 5000 + "kind: Pod\nspec:\n  a: b: c\n", size=100)


def test_yaml_that_other_text_breaks_into_is_an_error():
    with pytest.raises(InputError, match="broken by other text"):
        names(yaml.safe_dump(LEAKER).replace("  phase:", "W0105 a warning\n  phase:"))


def test_the_empty_list_that_kubectl_prints_with_an_error_is_not_a_clean_node(run_check):
    with pytest.raises(InputError, match="message from kubectl"):
        run_check(cpu_state("0-7", {}), json.dumps(pod_list()) + "\nError from server (Forbidden): no\n")


def typed(kind, *items):
    """As the apiserver gives it: the items have no kind."""
    bare = [
        {key: value for key, value in item.items() if key not in ("kind", "apiVersion")} for item in items
    ]
    return {"kind": f"{kind}List", "apiVersion": "v1", "metadata": {}, "items": bare}


NAME = "logs for container app of pod prod/p ===="
LOGGED = json.dumps(pod("logged", app()), indent=1)
LOGS = f'==== START {NAME}\n{LOGGED}\n{YAML}==== END other\n{{\n"kind": "Po==== END {NAME}\n'
NODES = typed("Node", {"metadata": {"name": "n1"}, "spec": {}, "status": {}})
EVENTS = typed("Event", {"metadata": {"name": "e"}, "involvedObject": {"kind": "Pod"}})
PRINTERS = {
    "json": lambda value: json.dumps(value, indent=4) + "\n",
    "yaml": lambda value: "---\n" + yaml.safe_dump(value),
}


def cluster_info(printer):
    lists = NODES, EVENTS, typed("Pod", OTHER), None, EVENTS, typed("Pod", LEAKER), None, typed("Pod")
    return "".join(printer(each) if each else LOGS for each in lists)


@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
def test_cluster_info_dump_as_a_stream(run_check, printer):
    stream = cluster_info(printer)
    assert run_check(STATE, stream) == run_check(STATE, DUMP)
    with pytest.raises(InputError, match="cut short, in the logs for container app of pod prod/p"):
        run_check(STATE, stream[: stream.index("==== END other")])


@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
@pytest.mark.parametrize("size", [1, 7, 1000, 4099])
def test_it_does_not_matter_where_reads_end(printer, size):
    fat = pod("fat", app(), meta={"annotations": {"a": "\u20ac " * 20_000}})
    assert names(cluster_info(printer) * 2 + printer(pod_list(fat)), size) == ["dns", "p"] * 2 + ["fat"]


@pytest.mark.parametrize("suffix", PRINTERS)
def test_cluster_info_dump_as_a_folder(tmp_path, suffix):
    (tmp_path / "cpu").write_text(STATE)
    for name, content in {
        "nodes": NODES,
        "prod/events": EVENTS,
        "prod/pods": typed("Pod", LEAKER),
        "kube-system/pods": typed("Pod", OTHER),
        "kube-public/pods": typed("Pod"),
        "prod/p/pods": typed("Pod", pod("too deep", app())),
    }.items():
        (file := tmp_path / f"dump/{name}.{suffix}").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(PRINTERS[suffix](content))

    def read():
        return read_saved(
            cpu_state=str(tmp_path / "cpu"), pods=str(tmp_path / "dump"), memory_state=None, node_name=""
        )

    assert read().pods.keys() == {"p", "dns"}
    (tmp_path / f"dump/prod/pods.{suffix}").write_text("")
    with pytest.raises(InputError, match=r"prod/pods.* is empty"):
        read()
    (tmp_path / f"dump/prod/pods.{suffix}").unlink()
    with pytest.raises(InputError, match="cut short"):
        read()


def test_half_a_pod_in_a_typed_list_is_not_skipped_as_another_kind():
    with pytest.raises(InputError, match="has no containers"):
        names(yaml.safe_dump(typed("Pod", OTHER, {"metadata": LEAKER["metadata"]})))


@pytest.mark.parametrize("kind", ["Pod", None])
def test_snake_case_is_refused(run_check, kind):
    text = json.dumps({"api_version": "v1", "items": [LEAKER | {"kind": kind}], "kind": "PodList"})
    with pytest.raises(InputError, match="snake_case"):
        run_check(STATE, text.replace("initContainers", "init_containers"))


def test_now_is_the_newest_time_on_any_node():
    times = {"creationTimestamp": "2001-09-09T01:46:40Z", "deletionTimestamp": "2001-09-10T00:00:00Z"}
    dump = json.dumps(pod_list(LEAKER, pod("far", app(), node="n2", meta=times)))
    assert dump_snapshot(read_pods([dump], ""), BOOKS, None, "").wall_time == 1e9


@pytest.mark.parametrize("noise", ['{"a":', '{"a":"', "[{", '{"a":[1,{"b":2}\n', '{"level":"info"}\n'])
def test_the_decoder_reads_no_noise_twice(monkeypatch, noise):
    read, decode = [], window.decode_json

    def counting(text, **options):
        try:
            value, end = decode(text, **options)
        except json.JSONDecodeError as error:
            read.append(error.pos)
            raise
        read.append(end)
        return value, end

    monkeypatch.setattr(window, "decode_json", counting)
    text = f"log {noise * 20} end\n" * 100 + PRETTY
    assert names(text) == ["dns", "p"]
    assert 0 < sum(read) <= len(text)


@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
def test_memory_does_not_follow_other_nodes(tmp_path, printer):
    (tmp_path / "cpu").write_text(STATE)

    def peak(count):
        far = ELSEWHERE | {"metadata": ELSEWHERE["metadata"] | {"annotations": {"a": "x" * 5000}}}
        (tmp_path / "pods").write_text(printer(json.loads(json.dumps(pod_list(*[far] * count, LEAKER)))))
        tracemalloc.start()
        try:
            read_saved(
                cpu_state=str(tmp_path / "cpu"),
                pods=str(tmp_path / "pods"),
                memory_state=None,
                node_name="n1",
            )
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < 1.3 * peak(50)


def test_running_out_of_memory_is_one_line_and_exit_2(monkeypatch, capsys):
    def exhausted(**_):
        raise MemoryError

    monkeypatch.setattr("corewarden.cli.check.read_saved", exhausted)
    assert main(["check", "--cpu-state", "a", "--pods", "b"]) == 2
    assert [line[:25] for line in capsys.readouterr().err.splitlines()] == ["corewarden: out of memory"]


STYLES = {
    "canonical": {"canonical": True},
    "canonical with a version": {"canonical": True, "version": (1, 1), "explicit_end": True},
    "flow": {"default_flow_style": True},
    "double quotes": {"default_style": '"'},
    "single quotes": {"default_style": "'"},
    "quoted flow": {"explicit_start": True, "default_style": '"', "default_flow_style": True},
    "explicit keys": {"default_style": "|"},
}


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize(
    "documents", [[DUMP], [OTHER, LEAKER], [[OTHER, LEAKER]]], ids=["list", "pods", "array"]
)
def test_every_style_of_yaml_is_read(style, documents):
    text = yaml.safe_dump_all(documents, **style)
    assert names(text) == names(f"$ cat pods\n{text}$ ") == ["dns", "p"]


@pytest.mark.parametrize(
    "extra",
    ["Note: x\n", "Saved:\n  by: ops\n", "Tags:\n- a\n", "_a: 1\nSaved by: ops\n\n", "a.io/B: 'x: y'\n"],
)
@pytest.mark.parametrize("value", [DUMP, LEAKER], ids=["list", "pod"])
def test_a_key_that_kubectl_does_not_write_does_not_end_the_document(extra, value):
    parts = [yaml.safe_dump({key: value[key]}) for key in sorted(value)]
    for at in range(len(parts) + 1):
        assert names("".join([*parts[:at], extra, *parts[at:]])) == names("".join(parts)), at


def test_a_warning_still_parts_two_yaml_dumps():
    assert names(f"{YAML}Warning: old\n{YAML}Note: `done`\n") == ["dns", "p"] * 2


def test_a_document_on_the_line_of_its_separator_is_never_skipped():
    first, second = json.dumps(OTHER), json.dumps(LEAKER)
    assert names(f"{first}\n--- {second[:-1]}, note: x}}\n") == ["dns", "p"]
    with pytest.raises(InputError):
        names(f"{first}\n--- {second[:200]}\n$ ")
