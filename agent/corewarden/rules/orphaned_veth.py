from collections.abc import Iterator, Sequence

from corewarden.explain.phrases import finding
from corewarden.model.findings import Finding, Severity
from corewarden.model.leftovers import PodVeth
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord
from corewarden.rules.declare import rule


@rule(Severity.WARNING)
def orphaned_veth(_: NodeState, orphaned_veths: Sequence[PodVeth]) -> Iterator[Finding]:
    """A pod's link remains after its sandbox has gone."""
    for veth in orphaned_veths:
        yield finding(
            f"Link {veth.name} remains though its sandbox {veth.sandbox_id[:13]} is gone, "
            "so something still holds the sandbox's network namespace.",
            f"Match the link-netnsid of `ip link show {veth.name}` in `lsns -t net` or `ip netns` to find "
            "the process or mount that holds it. The link goes when that does.",
            PodRecord(veth.pod_uid, veth.namespace, veth.pod),
            subject=veth.name,
        )
