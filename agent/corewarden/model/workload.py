"""What to edit in order to change a pod, told from the pod alone."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

# A CronJob names each Job after the minute that it is due, counted from 1970. These cover 2017 to 2046.
_SCHEDULED = re.compile(r"(.+)-(?:2[5-9]|3[0-9])[0-9]{6}")
# A template's hash is a 32-bit number in decimal, with each digit replaced by one of these.
_HASHED = re.compile(r"(.+)-[4-9bcdf]{8,10}")
HASH_LABELS = {
    "pod-template-hash": ("Deployment", "apps"),
    "rollouts-pod-template-hash": ("Rollout", "argoproj.io"),
}


@dataclass(frozen=True, slots=True)
class Workload:
    kind: str  # "Pod" where nothing controls the pod
    name: str
    group: str = ""  # the API group, since a custom resource may share a built-in kind's name
    guessed: bool = False  # from the shape of a name

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


def api_group(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def workload_of(owner: Workload, labels: Mapping[str, object]) -> Workload:
    """The top of the chain of controllers above a pod, given the one that owns it."""
    if owner.kind == "ReplicaSet" and owner.group in ("apps", "extensions"):
        stem, _, suffix = owner.name.rpartition("-")
        for label, (kind, group) in HASH_LABELS.items():
            if stem and labels.get(label) == suffix:
                return Workload(kind, stem, group)
        if found := _HASHED.fullmatch(owner.name):
            return Workload("Deployment", found[1], "apps", guessed=True)
    if (owner.kind, owner.group) == ("Job", "batch") and (found := _SCHEDULED.fullmatch(owner.name)):
        return Workload("CronJob", found[1], "batch", guessed=True)
    return owner
