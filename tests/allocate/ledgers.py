"""A node reduced to its pods and its ledger, for driving the ledger's transitions."""

from dataclasses import replace

from corewarden.allocate.ledger import allocate
from corewarden.allocate.pod import Machine
from corewarden.allocate.sweep import sweep_ledger
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.ledger import Hint, Ledger
from corewarden.model.pods import ContainerSpec, Pod, Role
from corewarden.model.records import PodRecord
from tests.allocate.machines import GI, without


def container(name: str, cpus: float, gib: int = 1) -> ContainerSpec:
    """Its role is the start of its name: `init`, `sidecar`, or anything else for an app."""
    role = next((role for role in Role if name.startswith(role)), Role.APP)
    exclusive = int(cpus) if cpus == int(cpus) else 0
    return ContainerSpec(name, role, int(cpus * 1000), exclusive, {"memory": gib * GI})


class Books:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.whole = machine.topology
        self.records: dict[str, PodRecord] = {}
        self.ledger = Ledger()
        self._pods_made = 0

    def next_ledger(self) -> Ledger:
        return allocate(sweep_ledger(self.ledger, self.records), self.records, self.machine)

    def add(self, uid: str, *containers: ContainerSpec, near: str = "") -> None:
        self._pods_made += 1
        created = f"{self._pods_made:06}"
        spec = Pod(uid, "ns", uid, containers, created=created, guaranteed=True, near_interface=near)
        self.records[uid] = PodRecord(uid, spec=spec, in_api=True, init_finished=not spec.inits)
        self.ledger = self.next_ledger()

    def change(self, uid: str, **fields: object) -> None:
        self.records[uid] = replace(self.records[uid], **fields)
        self.ledger = self.next_ledger()

    def resize(self, uid: str, new: ContainerSpec) -> None:
        self.change(uid, spec=resized(self.records[uid].spec, new))

    def set_offline(self, cpus: CpuSet) -> None:
        self.machine = replace(self.machine, topology=without(self.whole, cpus))
        self.ledger = self.next_ledger()

    def cpus(self, uid: str, name: str = "app") -> CpuSet:
        return self.ledger.pods[uid].cpus.get(name, EMPTY) if uid in self.ledger.pods else EMPTY

    def nodes(self, uid: str, name: str = "app") -> list[int]:
        return list(self.whole.nodes_of(self.cpus(uid, name)))

    def mems(self, uid: str, name: str = "app") -> list[int]:
        return sorted(self.ledger.pods[uid].memory.get(name, ()))

    def hint(self, uid: str, name: str = "app") -> Hint:
        return self.ledger.pods[uid].hints[name]


def resized(spec: Pod, new: ContainerSpec) -> Pod:
    return replace(spec, containers=tuple(new if c.name == new.name else c for c in spec.containers))
