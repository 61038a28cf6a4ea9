from collections.abc import Iterator

from corewarden.explain.advice import ALMOST_COUNTED, leak_cure
from corewarden.explain.edits import rollout
from corewarden.explain.phrases import cpu_count, finding, plural, pod_name
from corewarden.model.findings import Finding, Reason, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assignments
from corewarden.pods.leaks import excess, misleads, pod_leaks
from corewarden.rules.declare import rule


@rule(Severity.INFO, Severity.WARNING, per_cpu=True)
def init_container_leak(node_state: NodeState, cpu_state: CpuState, pods: Records) -> Iterator[Finding]:
    """CPUs sit idle under a finished init container."""
    assigned = assignments(cpu_state, pods)
    for leak in pod_leaks(assigned):
        if leak.reason is not Reason.INIT_CONTAINER:
            continue
        held, cpus = assigned[leak.pod_uid], leak.cpus
        names = sorted(name for name, own in held.containers.items() if not own.isdisjoint(cpus))
        hidden = excess(held)
        effect = "The scheduler counts them, so no pod is rejected for it."
        if hidden:
            effect = (
                f"The pod holds {cpu_count(hidden)} more than the scheduler counts, so a pod that seems to "
                "fit here can be rejected."
            )
        elif misleads(held):
            effect = ALMOST_COUNTED
        remedy, command = node_state.pinner.remedy or "", ""
        if not remedy and (spec := held.pod.spec):
            remedy, command = leak_cure(spec, spec.inits)
            remedy = f"kubelet frees these CPUs only when the pod ends. {remedy}{rollout(spec)}"
        whose = f"init {plural('container', len(names))} {', '.join(names)}"
        yield finding(
            (f"Pod {pod_name(held.pod)} keeps ", f" idle for its finished {whose}. {effect}"),
            remedy,
            held.pod,
            container=names[0],
            cpus=cpus,
            warn=hidden > 0,
            command=command,
        )
