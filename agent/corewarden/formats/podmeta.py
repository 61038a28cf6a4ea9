"""What a pod's metadata tells: the workload to edit, and the marks by which platforms place containers."""

import re
from collections.abc import Mapping

from corewarden.model.pods import Convention, Workload

# A CronJob names each Job after the minute that it is due, counted from 1970. These cover 2017 to 2046.
_SCHEDULED = re.compile(r"(.+)-(?:2[5-9]|3[0-9])[0-9]{6}")
# A template's hash is a 32-bit number in decimal, with each digit replaced by one of these.
_HASHED = re.compile(r"(.+)-[4-9bcdf]{8,10}")
HASH_LABELS = {
    "pod-template-hash": ("Deployment", "apps"),
    "rollouts-pod-template-hash": ("Rollout", "argoproj.io"),
}


# Each mark has a key of the pod's metadata, the value that counts (None for any), and its meaning.
_ANNOTATIONS = (
    ("target.workload.openshift.io/management", None, Convention.RUNS_ON_RESERVED),
    ("cpu-shared.crio.io/{container}", "enable", Convention.ADDS_RESERVED),
)
_LABELS = (("app.starlingx.io/component", "platform", Convention.ENTRY_ON_RESERVED),)
# StarlingX has more, but one platform container is enough to show which CPUs they all get.
_NAMESPACES = {"kube-system": Convention.ENTRY_ON_RESERVED}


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


def conventions(
    container: str, namespace: str, labels: Mapping[str, object], annotations: Mapping[str, object]
) -> tuple[Convention, ...]:
    """The conventions that a pod's metadata asks for, for one of its containers."""
    found = []
    for given, marks in (annotations, _ANNOTATIONS), (labels, _LABELS):
        for key, wanted, convention in marks:
            value = given.get(key.format(container=container))
            if value is not None and wanted in (None, value):
                found.append(convention)
    if namespace in _NAMESPACES:
        found.append(_NAMESPACES[namespace])
    return tuple(found)
