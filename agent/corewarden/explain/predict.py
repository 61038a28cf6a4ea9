"""The findings that a pod would give under kubelet's `static` policy, told before it exists."""

from collections.abc import Iterator
from dataclasses import replace

from corewarden.admission.bounds import most_held, most_idle, most_unaccounted
from corewarden.admission.demand import partial_cores
from corewarden.explain.advice import ALMOST_COUNTED, leak_cure, lost_class, whole_cores
from corewarden.explain.edits import Advice, Objection
from corewarden.explain.phrases import cpu_count
from corewarden.model.findings import Finding, Severity
from corewarden.model.pods import Pod

Field = tuple[str, ...]  # what to edit, within the finding's container
Prediction = tuple[Finding, Field]
_CPU = ("resources", "limits", "cpu")


def predict(pod: Pod, multiple: int, objection: Objection | None = None) -> Iterator[Prediction]:
    """`multiple` is the number of threads in a core under `full-pcpus-only`, and otherwise 1."""
    if odd := partial_cores(pod, multiple):
        advice = whole_cores(pod, multiple, objection)
        advice = replace(advice, summary=f"kubelet would reject it with SMTAlignmentError. {advice.summary}")
        yield _finding("pod_rejected", pod, odd[0].name, advice, warn=True), _CPU
    if pod.demotion:
        gap = pod.demotion.gaps[0]
        field = ("resources", "requests" if gap.limit else "limits", gap.resource)
        advice = lost_class(pod, pod.demotion, multiple, objection=objection)
        yield _finding("not_exclusive", pod, gap.container, advice, warn=False), field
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
