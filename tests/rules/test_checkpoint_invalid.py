"""The memory checkpoint against the machine and the configuration, and the advice for saved files."""

from dataclasses import replace

import pytest

from corewarden.kubelet.checkpoints import parse_cpu_state
from corewarden.model.state import MemoryState
from corewarden.rules.engine import audit
from tests.rules.fixtures import GIB, edited, live, machine, only

NODE = {"memory": 8 * GIB, "hugepages-1Gi": GIB, "hugepages-2Mi": 0}
TOPOLOGY = replace(
    machine(nodes=2, cores=4), memory={n: {"memory": 7 * GIB, "hugepages-1Gi": GIB} for n in (0, 1)}
)
RESERVED = {0: dict.fromkeys(NODE, 0) | {"memory": GIB}, 1: dict.fromkeys(NODE, 0)}


def judged(nodes, reserved_memory=None):
    state = MemoryState("Static", machine=nodes, system_reserved=RESERVED if nodes else {})
    config = edited(reserved_memory=reserved_memory)
    return audit(live("0-7", {}, kubelet_memory=state, kubelet_config=config, topology=TOPOLOGY))


@pytest.mark.parametrize("reserved", [None, {0: {"memory": GIB}}, {0: {"memory": GIB}, 1: {"memory": 0}}])
@pytest.mark.parametrize("nodes", [{0: NODE, 1: NODE}, {}])
def test_an_unchanged_machine_and_an_empty_checkpoint_are_accepted(nodes, reserved):
    assert judged(nodes, reserved).findings == ()


@pytest.mark.parametrize(
    ("nodes", "reserved", "why"),
    [
        ({0: NODE}, None, "leaves out NUMA node 1"),
        ({0: NODE, 1: NODE, 2: NODE}, None, "NUMA node 2, which the machine no longer has"),
        ({0: NODE, 1: NODE | {"memory": 8 * GIB - 4096}}, None, f"now has {8 * GIB}"),
        (
            {0: NODE, 1: NODE | {"hugepages-1Gi": 0, "hugepages-2Mi": GIB}},
            None,
            "hugepages-2Mi in huge pages",
        ),
        ({0: NODE, 1: NODE}, {0: {"memory": 2 * GIB}}, f"now says {2 * GIB} bytes of memory"),
    ],
)
def test_a_changed_machine_or_reservation_is_refused(nodes, reserved, why):
    assert why in only(judged(nodes, reserved), "checkpoint_invalid").summary


@pytest.mark.parametrize("saved", [True, False])
def test_only_a_saved_file_may_be_a_bad_copy(saved):
    state = parse_cpu_state('{"policyName":"static","defaultCpuSet":"0-7","checksum":1}')
    found = only(audit(live("0-7", {}, kubelet_cpu=state, offline=saved)), "checkpoint_invalid")
    assert ("copy may be at fault" in found.remedy) is saved
