"""kubelet's CPU manager. It shares no code with the agent's allocator or its checkpoint reader."""

import json
from pathlib import Path

from corewarden.demo.sim.files import Files
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import Manifest
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.pods import Role


class CpuManager:
    def __init__(self, policy: str, shape: Shape, reserved: CpuSet, checkpoint: Path, files: Files) -> None:
        self.policy = policy
        self.reserved = reserved
        self.checkpoint = checkpoint
        self.default = shape.cpus if policy == "static" else EMPTY
        self.entries: dict[str, dict[str, CpuSet]] = {}
        self._files = files
        self._nodes = [(shape.node(node), shape.cores_of(node)) for node in range(shape.numa_nodes)]
        self._stale: set[str] = set()
        self.save()

    def admit(self, uid: str, manifest: Manifest) -> str:
        """Gives every container its CPUs before any starts, or says why not. Init containers' are reused."""
        self.sweep()
        reusable = EMPTY
        for member in manifest.members:
            count = manifest.exclusive_cpus(member)
            if not count or self.policy != "static":
                continue
            free = self.default - self.reserved | reusable
            cpus = self._take(free, count)
            if cpus is None:
                self.retire(uid)
                return (
                    f"not enough cpus available to satisfy request: requested={count}, available={len(free)}"
                )
            reusable = reusable | cpus if member.role is Role.INIT else reusable - cpus
            self.default -= cpus
            self.entries.setdefault(uid, {})[member.name] = cpus
            self.save()
        return ""

    def cpus(self, uid: str, name: str) -> CpuSet:
        """The container's CPUs. The set is empty under policy none."""
        return self.entries.get(uid, {}).get(name, self.default)

    def release(self, uid: str, name: str) -> None:
        held = self.entries.get(uid, {})
        if name in held:
            freed = held.pop(name)
            self.default |= freed - union(held.values())
            if not held:
                del self.entries[uid]
            self.save()

    def retire(self, uid: str) -> None:
        """Notes that the pod is no longer active. Its entries stay until the next sweep."""
        if uid in self.entries:
            self._stale.add(uid)

    def sweep(self) -> None:
        while self._stale:
            uid = self._stale.pop()
            for name in list(self.entries.get(uid, ())):
                self.release(uid, name)

    def save(self) -> None:
        """Writes the checkpoint. This also repairs one that was torn or removed."""
        entries = {uid: {n: str(held[n]) for n in sorted(held)} for uid, held in sorted(self.entries.items())}
        pods = " ".join(
            f"{uid}:map[{' '.join(f'{name}:{cpus}' for name, cpus in held.items())}]"
            for uid, held in entries.items()
        )
        dump = (
            f"(*state.CPUManagerCheckpoint){{PolicyName:(string){self.policy} "
            f"DefaultCPUSet:(string){self.default} Entries:(map[string]map[string]string)map[{pods}] "
            "Checksum:(checksum.Checksum)0}"
        )
        state = {
            "policyName": self.policy,
            "defaultCpuSet": str(self.default),
            **({"entries": entries} if entries else {}),
            "checksum": _fnv1a(dump.encode()),
        }
        self._files.write(self.checkpoint, json.dumps(state, separators=(",", ":")))

    def tear_checkpoint(self) -> None:
        text = self.checkpoint.read_text()
        self._files.write(self.checkpoint, text[: len(text) // 2])

    def _take(self, free: CpuSet, count: int) -> CpuSet | None:
        """Takes whole NUMA nodes, then whole cores, then single threads, each from the fullest candidate."""
        if len(free) < count:
            return None
        taken = EMPTY
        for level in ("nodes", "cores", "threads"):
            left = free - taken
            nodes = sorted(self._nodes, key=lambda node: len(node[0] & left))
            cores = [core for _, own in nodes for core in sorted(own, key=lambda core: len(core & left))]
            if level == "threads":
                groups = [CpuSet([cpu]) for core in cores for cpu in core]
            else:
                groups = cores if level == "cores" else [cpus for cpus, _ in nodes]
            for group in groups:
                if group <= left and len(group) <= count - len(taken):
                    taken |= group
        return taken


def _fnv1a(data: bytes) -> int:
    value = 0x811C9DC5
    for byte in data:
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value
