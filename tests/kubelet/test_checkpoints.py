import json

import pytest

from corewarden.kubelet.checkpoints import (
    parse_cpu_state,
    parse_memory_state,
    read_cpu_checkpoint,
    read_memory_checkpoint,
)
from corewarden.kubelet.checksums import data_checksum
from corewarden.model.errors import DamagedCheckpointError, SourceError
from tests.rules.fixtures import cpus

# The checksums are kubelet's: from real nodes, and for v3 and the memory blocks from its own tests.
V1_ID = "cdc2c5cc531dd48bceb064e5411259a46bd8b8e70974fce10a3620b5b5da2c05"
V2_ENTRIES = {"8303be30-0351-446c-aded-04c2685573d8": {"warm": "4-7", "app": "1"}}
V2 = {"policyName": "static", "defaultCpuSet": "0,2-3", "entries": V2_ENTRIES, "checksum": 3004573250}
V3 = {
    "policyName": "static",
    "defaultCPUSet": "1-2",
    "entries": {"pod1": {"container1": "5-6", "container2": "3-4"}},
    "podEntries": {"pod2": {"cpuSet": "7-9"}},
}
CPU_FILES = [
    {"policyName": "none", "defaultCpuSet": "", "checksum": 1353318690},
    {"policyName": "none", "defaultCpuSet": "", "checksum": 3242152201},
    {"policyName": "static", "defaultCpuSet": "0-7", "checksum": 14413152},
    {"policyName": "static", "defaultCpuSet": "0-1,6-17", "entries": {V1_ID: "2-5"}, "checksum": 148873334},
    V2,
    V3 | {"checksum": 2284712151},
    V3 | {"checksum": 766259872},
]
TABLE = {"total": 2048, "systemReserved": 512, "allocatable": 1536, "reserved": 512, "free": 1024}
BLOCK = {"numaAffinity": [0], "type": "memory", "size": 512}
MEMORY = {
    "policyName": "static",
    "machineState": {"0": {"numberOfAssignments": 0, "memoryMap": {"memory": TABLE}, "cells": []}},
    "entries": {"pod": {"container1": [BLOCK]}},
    "checksum": 4215593881,
}


@pytest.mark.parametrize(
    ("parse", "state"),
    [
        *((parse_cpu_state, state) for state in CPU_FILES),
        (parse_memory_state, MEMORY),
        (
            parse_memory_state,
            MEMORY | {"podEntries": {"pod": {"memoryBlocks": [BLOCK]}}, "checksum": 1278640530},
        ),
        (parse_memory_state, {"policyName": "None", "machineState": {}, "checksum": 4236770233}),
    ],
)
def test_kubelets_checksum_is_verified_unless_it_is_zero(parse, state):
    assert parse(json.dumps(state)).defects == parse(json.dumps(state | {"checksum": 0})).defects == ()
    assert "checksum" in parse(json.dumps(state | {"checksum": state["checksum"] + 1})).defects[0]


@pytest.mark.parametrize(("parse", "state"), [(parse_cpu_state, V3), (parse_memory_state, MEMORY)])
def test_a_wrapped_state_is_read_from_its_data_alone(parse, state):
    data = json.dumps({key: value for key, value in state.items() if key != "checksum"})
    wrapped = {"policyName": "none", "checksum": 1, "data": data, "dataChecksum": data_checksum(data)}
    assert parse(json.dumps(wrapped)) == parse(json.dumps(state))
    assert parse(json.dumps(wrapped | {"dataChecksum": 0})).defects


@pytest.mark.parametrize(
    "text",
    ["", "\0\0\0", json.dumps(V2)[:50], "[]", json.dumps(V2 | {"defaultCpuSet": "7-0"}), "[" * 10**5],
    ids=["empty", "zeroed", "half", "list", "bad list", "deep"],
)
def test_what_kubelet_cannot_parse_is_damaged(tmp_path, text):
    (tmp_path / "cpu_manager_state").write_text(text)
    with pytest.raises(DamagedCheckpointError, match="cpu_manager_state"):
        read_cpu_checkpoint(tmp_path)


@pytest.mark.parametrize(
    "state",
    [
        {"version": 9},
        V2 | {"entries": [{"pod": "p"}]},
        V2 | {"entries": {"p": {"app": {"cpus": "1"}}}},
        V2 | {"policyName": "dynamic"},
        V2 | {"leases": {"p": "4"}, "checksum": 7},
        V2 | {"leases": {"p": "4"}, "checksum": 0},
    ],
)
def test_an_unknown_shape_is_neither_clean_nor_damaged(state):
    with pytest.raises(SourceError, match="format is not one") as caught:
        parse_cpu_state(json.dumps(state))
    assert not isinstance(caught.value, DamagedCheckpointError)


def test_only_the_memory_checkpoint_may_be_missing(tmp_path):
    assert read_memory_checkpoint(tmp_path) is None
    with pytest.raises(SourceError, match="--kubelet-dir"):
        read_cpu_checkpoint(tmp_path)
    (tmp_path / "memory_manager_state").mkdir()
    with pytest.raises(SourceError, match="cannot read"):
        read_memory_checkpoint(tmp_path)


def test_an_unchanged_file_is_not_parsed_again(tmp_path):
    path = tmp_path / "cpu_manager_state"
    path.write_text(json.dumps(V2))
    assert read_cpu_checkpoint(tmp_path) is read_cpu_checkpoint(tmp_path)
    path.write_text(json.dumps(V2 | {"defaultCpuSet": "0,2-4"}))
    assert read_cpu_checkpoint(tmp_path).default == cpus("0,2-4")


@pytest.mark.parametrize(("parse", "state"), [(parse_cpu_state, V2), (parse_memory_state, MEMORY)])
def test_one_of_data_and_its_checksum_alone_is_refused_though_the_older_fields_are_sound(parse, state):
    assert "dataChecksum, missing" in parse(json.dumps(state | {"data": json.dumps(state)})).defects[0]
    with pytest.raises(DamagedCheckpointError, match="its data field is empty"):
        parse(json.dumps(state | {"dataChecksum": 1234}))
    assert parse(json.dumps(state | {"data": "", "dataChecksum": 0})) == parse(json.dumps(state))


def test_the_checksum_of_data_is_kubelets():
    assert data_checksum('{"policyName":"none","defaultCPUSet":"4-6"}') == 657950972


def test_a_blank_in_a_cpu_list_is_refused_as_by_kubelet():
    with pytest.raises(DamagedCheckpointError, match="blank"):
        parse_cpu_state(json.dumps({"policyName": "static", "defaultCpuSet": "0, 2-7", "checksum": 0}))


def test_a_memory_checkpoint_that_is_out_of_sight_is_not_absent(tmp_path):
    (tmp_path / "memory_manager_state").symlink_to("/not/mounted")
    for folder in tmp_path, tmp_path / "typo":
        with pytest.raises(SourceError, match="memory_manager_state"):
            read_memory_checkpoint(folder)
