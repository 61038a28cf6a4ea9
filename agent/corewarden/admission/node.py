"""What kubelet knows when it admits a pod, and the changes to it that questions need."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from corewarden.admission.demand import CPU
from corewarden.admission.memorymanager import released
from corewarden.admission.packing import reserved_by_quantity
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.model.policy import KubeletPolicy
from corewarden.model.state import WHOLE_POD, CpuState, DevicePool, DeviceState, MemoryState
from corewarden.model.topology import Topology
from corewarden.pods.assignments import assigned_cpus, assignments
from corewarden.pods.leaks import idle_init_cpus


@dataclass(frozen=True, slots=True)
class Node:
    """A node as kubelet's admission sees it. A field that is None is unknown."""

    topology: Topology | None = None
    policy: KubeletPolicy = field(default_factory=KubeletPolicy)
    cpus: CpuState | None = None
    memory: MemoryState | None = None
    devices: DeviceState | None = None
    pods: Mapping[str, Pod] = field(default_factory=dict)  # These are the active pods, by UID.
    allocatable: Mapping[str, int] | None = None  # See `NodeInfo.allocatable`.
    # It maps pod UIDs to the CPUs that only finished init containers hold.
    leaked: Mapping[str, CpuSet] = field(default_factory=dict)
    pods_known: bool = True

    @classmethod
    def of(cls, node_state: NodeState) -> "Node":
        """The node as kubelet's next admission finds it, which is after it has freed what ended pods held."""
        records, cpus = node_state.pods or {}, node_state.kubelet_cpu
        ended = {uid for uid, record in records.items() if not record.live or record.forgotten}
        if node_state.doubt:
            ended = {uid for uid in ended if not records[uid].deleted}
        held = assignments(cpus, records).values() if cpus else ()
        node = cls(
            node_state.topology,
            cls.policy_of(node_state),
            cpus,
            node_state.kubelet_memory,
            node_state.devices,
            pods={uid: r.spec for uid, r in records.items() if r.spec and not r.spec.rejection},
            allocatable=(node_state.node.allocatable or None) if node_state.node else None,
            leaked={each.pod.uid: idle for each in held if (idle := idle_init_cpus(each))},
            pods_known=node_state.pods is not None,
        )
        # The device manager keeps the entries of pods that went long ago, and those have no record.
        if node.devices and node.pods_known and not node_state.doubt:
            ended |= node.devices.entries.keys() - records.keys()
        return node.without(ended)

    @staticmethod
    def policy_of(node_state: NodeState) -> KubeletPolicy:
        """kubelet's settings, with the reservation that its socket shows where its files name none."""
        policy = node_state.kubelet_policy
        if policy.reserved is None and node_state.kubelet_reserved:
            return replace(policy, reserved=node_state.kubelet_reserved)
        return policy

    @property
    def reserved(self) -> CpuSet | None:
        """The reserved CPUs, for messages. A reservation by quantity is placed as if no option were set."""
        if self.policy.reserved is None and self.policy.reserved_count and self.topology:
            return reserved_by_quantity(self.topology, self.policy.reserved_count)
        return self.policy.reserved

    @property
    def free_cpus(self) -> CpuSet | None:
        """The CPUs that a container could get for itself."""
        if self.cpus is None or not self.cpus.pins or self.reserved is None:
            return None
        return self.cpus.default - self.reserved

    def free_by_numa(self) -> dict[int, dict[str, int]]:
        """For each NUMA node, what is free of each resource that kubelet aligns, as far as is known."""
        found: dict[int, dict[str, int]] = {}
        if self.topology and (free := self.free_cpus) is not None:
            found = {node: {CPU: len(own & free)} for node, own in self.topology.numa_nodes.items()}
        if self.memory:
            for node, sizes in self.memory.free.items():
                found.setdefault(node, {}).update(sizes)
        for resource, counts in self._free_devices().items():
            for node in counts:
                found.setdefault(node, {})
            for node, amounts in found.items():
                amounts[resource] = counts[node]
        return dict(sorted(found.items()))

    def _free_devices(self) -> dict[str, Counter[int]]:
        state = self.devices or DeviceState()
        held = [own for containers in state.entries.values() for own in containers.values()]
        found = {}
        for resource, pool in state.pools.items():
            if any(pool.healthy.values()):
                used = {each for own in held for each in own.get(resource, ())}
                free = (nodes for each, nodes in pool.healthy.items() if each not in used)
                found[resource] = Counter(node for nodes in free for node in nodes)
        return found

    def not_offered(self, pod: Pod) -> list[str]:
        """The pod's extended resources that the node does not list.

        kubelet ignores such a request, but the scheduler would not send the pod here.
        """
        if self.allocatable is None:
            return []
        asked = {resource for c in pod.containers for resource, count in c.devices.items() if count}
        return sorted(asked - self.allocatable.keys())

    def holders(self) -> set[str]:
        """The UIDs of the pods that are active or hold anything."""
        holders = {*self.pods, *self.leaked}
        for state in self.cpus, self.memory, self.devices:
            holders.update(state.entries if state else ())
        holders.update(self.cpus.pod_entries if self.cpus else ())
        return holders

    def without(self, uids: Iterable[str]) -> "Node":
        """The node after these pods have gone."""
        gone = self.holders().intersection(uids)
        if not gone:
            return self
        devices = self.devices
        if devices:
            devices = replace(devices, entries={u: e for u, e in devices.entries.items() if u not in gone})
        return replace(
            self,
            cpus=self.cpus and self._without_cpus(self.cpus, gone),
            memory=self.memory and released(self.memory, sorted(gone)),
            devices=devices,
            pods={uid: pod for uid, pod in self.pods.items() if uid not in gone},
            leaked={uid: cpus for uid, cpus in self.leaked.items() if uid not in gone},
        )

    @staticmethod
    def _without_cpus(state: CpuState, gone: Collection[str]) -> CpuState:
        kept = replace(
            state,
            entries={uid: held for uid, held in state.entries.items() if uid not in gone},
            pod_entries={uid: cpus for uid, cpus in state.pod_entries.items() if uid not in gone},
        )
        return replace(kept, default=state.default | (assigned_cpus(state) - assigned_cpus(kept)))

    def with_leaks(self, leaks: Mapping[str, CpuSet]) -> "Node":
        """The node with these CPUs, by pod UID, held and counted as leaked."""
        if self.cpus is None or not leaks:
            return self
        entries = {**{uid: {WHOLE_POD: cpus} for uid, cpus in leaks.items()}, **self.cpus.entries}
        cpus = replace(self.cpus, default=self.cpus.default - union(leaks.values()), entries=entries)
        return replace(self, cpus=cpus, leaked={**self.leaked, **leaks})

    def holdings(self, uid: str) -> dict[str, int]:
        """How much the managers have given a pod, of each resource."""
        amounts: Counter[str] = Counter()
        if self.cpus:
            own = union(self.cpus.entries.get(uid, {}).values()) | self.cpus.pod_entries.get(uid, EMPTY)
            amounts[CPU] = len(own)
        if self.memory:
            for blocks in self.memory.entries.get(uid, {}).values():
                for block in blocks:
                    amounts[block.resource] += block.size
        if self.devices:
            given = self.devices.entries.get(uid, {}).values()
            distinct = {(resource, each) for own in given for resource, ids in own.items() for each in ids}
            amounts.update(resource for resource, _ in distinct)
        return dict(+amounts)

    def healed(self, resource: str, unlisted_on: int) -> "Node":
        """The node with all of a resource's devices healthy. Unlisted ones are put on `unlisted_on`."""
        assert self.devices
        pool = self.devices.pools[resource]
        unlisted = {f"unlisted {number}": CpuSet([unlisted_on]) for number in range(pool.unlisted)}
        pools = {**self.devices.pools, resource: DevicePool({**pool.healthy, **pool.unhealthy, **unlisted})}
        return replace(self, devices=replace(self.devices, pools=pools), allocatable=None)

    def without_leaks(self, uids: Collection[str] | None = None) -> "Node":
        """The node with the CPUs of these pods' finished init containers free.

        With None, those of every pod are free, and so are the CPUs that nobody owns.
        """
        if self.cpus is None:
            return self
        leaks = {uid: cpus for uid, cpus in self.leaked.items() if uids is None or uid in uids}
        entries = dict(self.cpus.entries)
        for uid in leaks.keys() & entries.keys():
            entries[uid] = {name: own - leaks[uid] for name, own in entries[uid].items() if own - leaks[uid]}
        freed = union(leaks.values()) | (self._unowned(self.cpus) if uids is None else EMPTY)
        return replace(
            self,
            cpus=replace(self.cpus, default=self.cpus.default | freed, entries=entries),
            leaked={uid: cpus for uid, cpus in self.leaked.items() if uid not in leaks},
        )

    def _unowned(self, state: CpuState) -> CpuSet:
        if not state.pins or self.topology is None or self.reserved is None:
            return EMPTY
        return self.topology.online - state.default - assigned_cpus(state) - self.reserved

    def emptied(self) -> "Node":
        """The machine with no pod on it."""
        node = replace(self.without(self.holders()), pods_known=True)
        if node.cpus:
            default = node.cpus.default | assigned_cpus(node.cpus)
            node = replace(node, cpus=replace(node.cpus, default=default, by_container_id={}))
        if node.memory:
            node = replace(node, memory=replace(node.memory, free=node.memory.allocatable))
        return node.without_leaks()
