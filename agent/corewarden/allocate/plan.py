"""Derives from the ledger the cpuset that each container should have."""

from dataclasses import dataclass, field

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.ledger import Ledger
from corewarden.model.policy import CpuOption, Policy
from corewarden.model.runtime import Container, Pin
from corewarden.model.topology import Topology


@dataclass(frozen=True, slots=True)
class Plan:
    ledger: Ledger
    usable: CpuSet  # These are the online CPUs that `kubepods` has.
    shared: Pin  # Each container that has nothing of its own gets this.
    # This caches the targets by pod UID and container name, since every pass asks for the same ones.
    _targets: dict[tuple[str, str], Pin] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, ledger: Ledger, topology: Topology, policy: Policy, outside: CpuSet = EMPTY) -> "Plan":
        """The plan for a ledger. `outside` has the online CPUs that the `kubepods` cgroup lacks."""
        usable = topology.online - outside
        unowned = usable - ledger.exclusive
        pool = unowned - ledger.reserved if CpuOption.STRICT_RESERVATION in policy.options else unowned
        if not pool:
            # This happens only when CPUs have gone offline. A container must have somewhere to run.
            pool = unowned or usable
        shared = Pin(pool, topology.memory_nodes if ledger.sets_mems else EMPTY)
        return cls(ledger, usable, shared)

    def exclusive(self, container: Container) -> CpuSet:
        entry = self.ledger.pods.get(container.pod_uid)
        return entry.cpus.get(container.name, EMPTY) & self.usable if entry else EMPTY

    def target(self, container: Container) -> Pin:
        entry = self.ledger.pods.get(container.pod_uid)
        if entry is None:
            return self.shared
        key = container.pod_uid, container.name
        if key not in self._targets:
            mems = CpuSet(entry.memory.get(container.name, ())) & self.shared.mems
            self._targets[key] = Pin(self.exclusive(container) or self.shared.cpus, mems or self.shared.mems)
        return self._targets[key]

    def write_order(self, container: Container, actual: Pin | None) -> int:
        """A sort key for writes, so that neighbours leave a CPU before its owner arrives."""
        own = self.exclusive(container)
        if not own:
            return 0
        return 1 if actual and own <= actual.cpus else 2
