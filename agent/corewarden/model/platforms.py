"""The marks by which platforms place a container on the reserved CPUs, whatever the default set is."""

from collections.abc import Mapping
from enum import StrEnum, auto


class Convention(StrEnum):
    RUNS_ON_RESERVED = auto()  # OpenShift's workload partitioning: the runtime does it, with no entry
    ADDS_RESERVED = auto()  # CRI-O's shared CPUs: some reserved ones beside its exclusive ones
    ENTRY_ON_RESERVED = auto()  # StarlingX: kubelet does it, with an entry that is not exclusive


# A key of the pod's metadata, the value that counts (None for any), and what it means.
_ANNOTATIONS = (
    ("target.workload.openshift.io/management", None, Convention.RUNS_ON_RESERVED),
    ("cpu-shared.crio.io/{container}", "enable", Convention.ADDS_RESERVED),
)
_LABELS = (("app.starlingx.io/component", "platform", Convention.ENTRY_ON_RESERVED),)
# StarlingX has more, but one platform container is enough to show which CPUs they all get.
_NAMESPACES = {"kube-system": Convention.ENTRY_ON_RESERVED}


def conventions(
    container: str, namespace: str, labels: Mapping[str, object], annotations: Mapping[str, object]
) -> tuple[Convention, ...]:
    marked = (
        convention
        for given, marks in ((annotations, _ANNOTATIONS), (labels, _LABELS))
        for key, value, convention in marks
        if (found := given.get(key.format(container=container))) is not None and value in (None, found)
    )
    return (*marked, *filter(None, [_NAMESPACES.get(namespace)]))
