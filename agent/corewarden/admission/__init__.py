"""The one model of how kubelet admits a pod. It follows `pkg/kubelet/cm` under kubelet's own names."""

from corewarden.admission.demand import without_pinned_init
from corewarden.admission.node import Node
from corewarden.admission.questions import admit, count_replicas, readmit
from corewarden.admission.verdict import (
    Admitted,
    Detail,
    Missing,
    Placement,
    Rejected,
    Replicas,
    Unknown,
    Verdict,
)

__all__ = [
    "Admitted",
    "Detail",
    "Missing",
    "Node",
    "Placement",
    "Rejected",
    "Replicas",
    "Unknown",
    "Verdict",
    "admit",
    "count_replicas",
    "readmit",
    "without_pinned_init",
]
