"""Audit mode's part of a pass: kubelet's checkpoints are the assignments."""

from collections.abc import Callable, Set
from dataclasses import replace

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.nodestate import NodeState, Reading
from corewarden.pods.assignments import assigned_cpus
from corewarden.pods.platforms import with_platform_cpus
from corewarden.pods.podmap import PodMap


class Auditor:
    """The mode that only watches kubelet. `Manager` is the other mode, and has the same members."""

    standby = False  # True while another agent speaks for the node.
    must_poll = False  # True if a new container runs unpinned until a pass finds it.

    def __init__(self, pods: PodMap, reserved: CpuSet | None) -> None:
        self._pods, self._given = pods, reserved
        self._last_reserved: CpuSet | None = None

    def wants_mems(self) -> bool:
        return False

    def open(self) -> Set[str]:
        """Prepares for a read, and returns the UIDs of the pods whose records this mode needs."""
        return set()

    def check(self, seen: Reading) -> None:
        """Refuses to start if the settings can never work on this node. Audit mode accepts any node."""

    def step(self, seen: Reading, should_continue: Callable[[], bool]) -> NodeState:
        records, synced = self._pods.refresh()
        reserved = self._reserved(seen)
        state = seen.kubelet_cpu and with_platform_cpus(
            seen.kubelet_cpu, records if synced else None, reserved
        )
        return replace(
            NodeState.of(seen),
            pods=records if synced else None,
            cpu_state=state,
            kubelet_cpu=state,
            memory_state=seen.kubelet_memory,
            reserved=reserved,
            kubelet_reserved=reserved,
            topology_policy=seen.kubelet_policy.topology_policy,
        )

    def maps(self, node_state: NodeState) -> tuple[int, int, int]:
        """The numbers of CPU assignments, memory assignments and topology hints that the agent holds."""
        cpu, memory = node_state.cpu_state, node_state.memory_state
        cpus = sum(map(len, cpu.entries.values())) + len(cpu.by_container_id) if cpu else 0
        return cpus, sum(map(len, memory.entries.values())) if memory else 0, 0

    def close(self) -> None:
        pass

    def _reserved(self, seen: Reading) -> CpuSet | None:
        pending = seen.kubelet_config.pending.reserved if seen.kubelet_config else None
        if (state := seen.kubelet_cpu) is None or seen.topology is None:
            return None
        if not state.pins:
            return EMPTY
        if self._given is not None:
            return self._given
        if not seen.allocatable_cpus:
            # A kubelet that refuses its checkpoint cannot be asked, and that finding needs the last answer.
            return pending or self._last_reserved
        self._last_reserved = withheld = seen.topology.online - seen.allocatable_cpus
        if withheld.isdisjoint(state.default):  # The reservation is strict.
            return pending or withheld
        # A CPU that came online after kubelet started is not allocatable either, but no one reserved it.
        self._last_reserved = withheld & (state.default | assigned_cpus(state))
        return self._last_reserved
