"""What one pass leaves for scrapes, Events and the terminal."""

from collections.abc import Mapping
from dataclasses import dataclass

from corewarden.model.findings import Audit
from corewarden.model.ledger import Ledger
from corewarden.model.pods import NodeInfo
from corewarden.model.records import Records
from corewarden.model.snapshot import Snapshot
from corewarden.model.state import CpuState, MemoryState


@dataclass(frozen=True, slots=True)
class Report:
    snapshot: Snapshot
    audit: Audit  # only what has outlasted the grace period
    unconfirmed: Audit  # all that this one read showed
    sources: Mapping[str, str]  # why each is down; "" when it is up
    maps: Mapping[str, int]
    ended_pods: int
    runtime_objects: Mapping[str, int] | None
    node: NodeInfo | None
    synced: bool  # every source that the mode cannot work without is up


def pod_maps(records: Records) -> dict[str, int]:
    return {
        "pods": sum(record.live for record in records.values()),
        "containers": sum(len(record.containers) for record in records.values()),
    }


def ledger_maps(ledger: Ledger) -> dict[str, int]:
    entries = ledger.pods.values()
    return {
        "cpu_assignments": sum(len(entry.cpus) for entry in entries),
        "memory_assignments": sum(len(entry.memory) for entry in entries),
        "topology_hints": sum(len(entry.hints) for entry in entries),
    }


def checkpoint_maps(cpu: CpuState | None, memory: MemoryState | None) -> dict[str, int]:
    """In audit mode the agent's assignment maps are its copy of kubelet's files, which have no hints."""
    return {
        "cpu_assignments": sum(map(len, cpu.entries.values())) + len(cpu.by_container_id) if cpu else 0,
        "memory_assignments": sum(map(len, memory.entries.values())) if memory else 0,
        "topology_hints": 0,
    }
