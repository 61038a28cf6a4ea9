from collections.abc import Iterator
from dataclasses import replace

from corewarden.explain.advice import lost_class
from corewarden.explain.edits import rollout
from corewarden.explain.phrases import finding, pod_name
from corewarden.model.findings import Cause, Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.state import CpuState
from corewarden.rules.declare import rule


@rule(Severity.INFO)
def not_exclusive(node_state: NodeState, cpu_state: CpuState, pods: Records) -> Iterator[Finding]:
    """A container asks for whole CPUs, and is not pinned because its pod is not Guaranteed."""
    for pod in pods.values() if cpu_state.pins else ():
        # A dump can hold pods that are on no node yet.
        if (spec := pod.spec) and spec.demotion and spec.node_name and not pod.ending:
            advice = lost_class(spec, spec.demotion, node_state.cpu_multiple, f"Pod {pod_name(pod)}")
            at_fault = spec.demotion.gaps[0].container
            remedy = advice.remedy + rollout(spec)
            found = finding(advice.summary, remedy, pod, container=at_fault, command=advice.command)
            resources = tuple(dict.fromkeys(gap.resource for gap in spec.demotion.gaps))
            yield replace(found, cause=Cause.QOS, resources=resources)
