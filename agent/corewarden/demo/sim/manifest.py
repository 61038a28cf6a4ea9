"""What a user asks for: `guaranteed("db", init("warm", 4), app("db", 1))`."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from corewarden.model.pods import Role
from corewarden.model.shield import NO_QUOTA

GRACE_SECONDS = 30

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Member:
    name: str
    role: Role
    millis: int
    memory: int


@dataclass(frozen=True, slots=True)
class Manifest:
    name: str
    qos: Literal["Guaranteed", "Burstable", "BestEffort"]
    members: tuple[Member, ...]  # They are in starting order.
    namespace: str = "default"
    restart_policy: Literal["Always", "OnFailure", "Never"] = "Always"  # A Job's is not "Always".
    static: bool = False
    mirrored: bool = True  # It is false for a static pod whose mirror the apiserver refuses.
    volume: bool = False  # True if the pod has a memory-backed volume.
    annotations: Mapping[str, str] = field(default_factory=dict)
    deployment: str = ""  # The pod belongs to the Deployment of this name.

    @property
    def millis(self) -> int:
        """The milli-CPUs that the scheduler counts for the pod."""
        sidecars = peak = 0
        for member in self.members:
            if member.role is Role.SIDECAR:
                sidecars += member.millis
            elif member.role is Role.INIT:
                peak = max(peak, sidecars + member.millis)
        return max(peak, sidecars + sum(m.millis for m in self.members if m.role is Role.APP))

    def member(self, name: str) -> Member:
        return {member.name: member for member in self.members}[name]

    def exclusive_cpus(self, member: Member) -> int:
        return member.millis // 1000 if self.qos == "Guaranteed" and member.millis % 1000 == 0 else 0

    def resources(self, member: Member) -> Json:
        if self.qos == "BestEffort":
            return {}
        cpu = f"{member.millis}m" if member.millis % 1000 else str(member.millis // 1000)
        amounts = {"cpu": cpu, "memory": str(member.memory)}
        return {"requests": amounts, "limits": amounts} if self.qos == "Guaranteed" else {"requests": amounts}

    def ownership(self) -> tuple[Json, Json]:
        """The labels and the owner reference that a Deployment's controllers give it."""
        revision = hashlib.sha256(f"{self.deployment} {self.members}".encode()).hexdigest()[:9]
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{self.deployment}-{revision}"}
        uid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{self.namespace}/{owner['name']}"))
        return {"pod-template-hash": revision}, owner | {"uid": uid, "controller": True}

    def replica_set(self) -> tuple[str, Json]:
        """The path and the object of the ReplicaSet that makes it."""
        labels, owner = self.ownership()
        deployment = {"kind": "Deployment", "uid": f"uid-of-{self.deployment}", "controller": True}
        template = {"metadata": {"labels": labels}, "spec": self.spec()}
        made = {
            "metadata": {"uid": owner["uid"], "ownerReferences": [deployment]},
            "spec": {"template": template},
        }
        return f"/apis/apps/v1/namespaces/{self.namespace}/replicasets/{owner['name']}", made

    def spec(self) -> Json:
        spec: Json = {"restartPolicy": self.restart_policy, "terminationGracePeriodSeconds": GRACE_SECONDS}
        for member in self.members:
            container = {"name": member.name, "image": "localhost/pause", "resources": self.resources(member)}
            if member.role is Role.SIDECAR:
                container["restartPolicy"] = "Always"
            spec.setdefault("containers" if member.role is Role.APP else "initContainers", []).append(
                container
            )
        if self.volume:
            spec["volumes"] = [{"name": "scratch", "emptyDir": {"medium": "Memory"}}]
        return spec


def quota_of(qos: str, millis: int) -> int:
    """The CFS quota, in microseconds of each 100 ms. Only a Guaranteed pod has limits here."""
    return millis * 100 if qos == "Guaranteed" else NO_QUOTA


def app(name: str, cpus: float, memory: int = 64 << 20) -> Member:
    return Member(name, Role.APP, round(cpus * 1000), memory)


def init(name: str, cpus: float, memory: int = 64 << 20) -> Member:
    return Member(name, Role.INIT, round(cpus * 1000), memory)


def sidecar(name: str, cpus: float, memory: int = 64 << 20) -> Member:
    return Member(name, Role.SIDECAR, round(cpus * 1000), memory)


def guaranteed(name: str, *members: Member, **options: Any) -> Manifest:
    return Manifest(name, "Guaranteed", members, **options)


def burstable(name: str, *members: Member, **options: Any) -> Manifest:
    return Manifest(name, "Burstable", members, **options)


def best_effort(name: str, **options: Any) -> Manifest:
    return Manifest(name, "BestEffort", (app("app", 0, 0),), **options)
