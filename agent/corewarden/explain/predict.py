"""The findings that a pod would give under kubelet's `static` policy, told before it exists."""

from collections.abc import Iterator
from dataclasses import replace

from corewarden.admission.bounds import most_held, most_idle, most_unaccounted
from corewarden.admission.demand import partial_cores
from corewarden.explain.advice import (
    ALMOST_COUNTED,
    fixed_list_advice,
    leak_cure,
    left_out_by_pod_level,
    lost_class,
    pod_level_advice,
    whole_cores,
)
from corewarden.explain.edits import Advice, Objection, container_name
from corewarden.explain.phrases import cpu_count
from corewarden.model.findings import Cause, Finding, Severity
from corewarden.model.pods import Pod

Field = tuple[str, ...]  # what to edit, within the finding's container
Prediction = tuple[Finding, Field]
_CPU = ("resources", "limits", "cpu")


def predict(pod: Pod, multiple: int, objection: Objection | None = None) -> Iterator[Prediction]:
    """`multiple` is the number of threads in a core under `full-pcpus-only`, and otherwise 1."""
    if odd := partial_cores(pod, multiple):
        advice = whole_cores(pod, multiple, objection)
        advice = replace(advice, summary=f"kubelet would reject it with SMTAlignmentError. {advice.summary}")
        found = _finding("pod_rejected", pod, odd[0].name, advice, warn=True)
        yield replace(found, cause=Cause.PARTIAL_CORES, resources=("cpu",)), _CPU
    if pod.demotion:
        gap = pod.demotion.gaps[0]
        field = ("resources", "requests" if gap.limit else "limits", gap.resource)
        advice = lost_class(pod, pod.demotion, multiple, objection=objection)
        found = _finding("not_exclusive", pod, gap.container, advice, warn=False)
        resources = tuple(dict.fromkeys(each.resource for each in pod.demotion.gaps))
        yield replace(found, cause=Cause.QOS, resources=resources), field
    if left_out := left_out_by_pod_level(pod):
        found = _finding("not_exclusive", pod, left_out[0].name, pod_level_advice(pod, left_out), warn=False)
        yield replace(found, cause=Cause.POD_LEVEL_RESOURCES, resources=("cpu",)), _CPU
    for container in pod.containers:
        if container.fixed_cpus:
            advice = fixed_list_advice(container, container_name(container))
            found = _finding("fixed_cpu_list", pod, container.name, advice, warn=False)
            yield replace(found, cpus=container.fixed_cpus), ()
    if not pod.pin_init:
        yield from ((leak, _CPU) for leak in _leaks(pod, objection))


def _leaks(pod: Pod, objection: Objection | None) -> Iterator[Finding]:
    hidden = most_unaccounted(pod)
    if hidden > 0:
        effect = (
            f"The pod can then hold {cpu_count(hidden)} more than the scheduler counts, so a pod that seems "
            "to fit beside it can be rejected."
        )
    elif not most_idle(pod):
        effect = "A later container asks for as many, so it usually gets the same ones and none stay idle."
    elif most_held(pod) * 1000 > pod.effective_millis:
        effect = ALMOST_COUNTED
    else:
        effect = "They stay idle, but the scheduler counts them, so no pod is rejected for it."
    for container in pod.inits:
        if container.exclusive_cpus:
            summary = (
                f"Init container {container.name} gets {cpu_count(container.exclusive_cpus)} of its own, "
                f"which kubelet does not free when it has finished. {effect}"
            )
            advice = Advice(summary, *leak_cure(pod, [container], objection))
            yield _finding("init_container_leak", pod, container.name, advice, warn=hidden > 0)


def _finding(kind: str, pod: Pod, container: str, advice: Advice, *, warn: bool) -> Finding:
    return Finding(
        kind,
        Severity.WARNING if warn else Severity.INFO,
        advice.summary,
        advice.remedy,
        namespace=pod.namespace,
        pod=pod.name if pod.workload and pod.workload.kind == "Pod" else "",
        container=container,
        workload=pod.workload,
        command=advice.command,
    )
