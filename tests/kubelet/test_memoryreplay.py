import json

import pytest

from corewarden.kubelet.checkpoints import parse_memory_state


def node(cells, assignments=0, assigned=0, huge=0, **changes):
    left = 900 - huge
    table = {"total": 1000, "systemReserved": 100, "allocatable": left, "reserved": assigned}
    tables = {
        "memory": table | {"free": left - assigned} | changes,
        "hugepages-2Mi": {"total": huge, "allocatable": huge, "free": huge},
    }
    return {"numberOfAssignments": assignments, "memoryMap": tables, "cells": cells}


def block(nodes, size, resource="memory"):
    return {"numaAffinity": nodes, "type": resource, "size": size}


def defects(nodes, *blocks, **more):
    entries = {f"pod-{n}": {"app": [each]} for n, each in enumerate(blocks)}
    state = {"policyName": "Static", "machineState": dict(enumerate(nodes)), "entries": entries}
    return parse_memory_state(json.dumps(state | more)).defects


@pytest.mark.parametrize(
    ("nodes", "blocks"),
    [
        ([], []),
        ([node([0], huge=200), node([1])], []),
        ([node([0], 2, 300), node([1])], [block([0], 300), block([0], 0)]),
        ([node([0, 1], 1, 900), node([1, 0], 1, 100)], [block([0, 1], 1000)]),
        ([node([0, 1], 1, 400), node([0, 1], 1, 600)], [block([0, 1], 1000)]),
    ],
    ids=["fresh", "huge pages", "reused init block", "spread", "spread otherwise"],
)
def test_what_kubelet_accepts(nodes, blocks):
    assert defects(nodes, *blocks) == ()


@pytest.mark.parametrize(
    ("nodes", "blocks", "why"),
    [
        ([], [block([0], 1)], "empty machine state"),
        ([node([0])], [block([3], 1)], "NUMA node 3, which has none"),
        ([node([0], 1)], [block([0], 1, "hugepages-1Gi")], "'hugepages-1Gi' on NUMA node 0, which has none"),
        (
            [node([0], 2, 900), node([0, 1], 1, 200)],
            [block([0], 100), block([0, 1], 1000)],
            "overlap, 0 and 0-1",
        ),
        ([node([0], 1)], [], "counts 1 blocks on NUMA node 0 but lists 0"),
        ([node([0, 1]), node([0, 1])], [], "in group 0-1, where its blocks give 0"),
        ([node([0], 1, 900), node([1], 1, 100)], [block([0, 1], 1000)], "where its blocks give 0-1"),
        ([node([0]) | {"memoryMap": {}}], [], "no table of memory"),
        ([node([0], allocatable=800, free=800)], [], "reservation leave 900"),
        ([node([0], 1, 5)], [block([0], 300)], "as assigned but lists 300"),
        ([node([0], 1, 100), node([1], 1, 200)], [block([0], 200), block([1], 100)], "NUMA 0 as assigned"),
        ([node([0], free=1)], [], "as free, where its blocks leave 900"),
    ],
)
def test_what_kubelet_refuses(nodes, blocks, why):
    (defect,) = defects(nodes, *blocks)
    assert why in defect


def test_a_pods_own_blocks_are_replayed_in_place_of_its_containers():
    pods = {"pod-0": {"memoryBlocks": [block([0], 500)]}}
    assert defects([node([0], 1, 500)], block([0], 100), podEntries=pods) == ()
    assert defects([node([0], 1, 100)], block([0], 100), podEntries=pods)
