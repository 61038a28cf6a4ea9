"""What the findings' texts have in common."""

import shlex
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord

FREE_THE_MOUNT = (
    "Look in kubelet's log for why the unmount fails, and check the volume's CSI driver or server. "
    "`fuser -vm` on the mount point shows what keeps it busy. Do not delete files under it."
)
END_THE_PROCESS = (
    "Look at the processes on the node (`systemd-cgls`, or cgroup.procs). One in state D is waiting for "
    "a device or a file server. Once they have ended, kubelet removes the cgroup."
)


def finding(
    summary: str | tuple[str, str],
    remedy: str,
    pod: PodRecord | None = None,
    *,
    container: str = "",
    cpus: CpuSet = EMPTY,
    subject: str = "",
    warn: bool = False,
    symptoms: Iterable[Hashable] = (),
    command: str = "",
) -> Finding:
    """A rule's finding, whose kind and severity the engine fills in.

    `warn` chooses the severity where the rule declares both info and warning. A rule whose CPUs are timed one
    by one gives its summary as the words before and after their list.
    """
    return Finding(
        "",
        Severity.WARNING if warn else Severity.INFO,
        summary if isinstance(summary, str) else cpu_list(cpus).join(summary),
        remedy,
        *(pod.identity if pod else ("", "", "")),
        container=container,
        cpus=cpus,
        subject=subject,
        symptoms=tuple(symptoms) or (None,),
        workload=pod.spec.workload if pod and pod.spec else None,
        command=command,
        around_cpus=None if isinstance(summary, str) else summary,
    )


def with_cpus(found: Finding, cpus: CpuSet) -> Finding:
    """The same finding about only these of its CPUs."""
    if not cpus or cpus == found.cpus or found.around_cpus is None:
        return found
    return replace(found, cpus=cpus, summary=cpu_list(cpus).join(found.around_cpus))


def pod_name(pod: PodRecord) -> str:
    return f"{pod.namespace}/{pod.name}" if pod.name else pod.uid


def cpu_list(cpus: CpuSet) -> str:
    return f"CPU {cpus}" if len(cpus) == 1 else f"CPUs {cpus}"


def cpu_count(count: int) -> str:
    return "1 CPU" if count == 1 else f"{count} CPUs"


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {plural(noun, number)}"


def utc(seconds: float) -> str:
    """As the apiserver writes times."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def fate(pod: PodRecord, node_state: NodeState) -> str:
    """How a pod that is not live came to its end, as the rest of a sentence about it."""
    if pod.spec and pod.spec.finished:
        return f"has finished ({pod.spec.phase})"
    if node_state.offline and not pod.spec:
        return "is not in the pod list"
    return "has been deleted"


def doubted(summary: str, node_state: NodeState) -> str:
    return f"{summary} This is in doubt: {node_state.doubt}." if node_state.doubt else summary


def thaw(files: Sequence[str]) -> str:
    """The remedy for frozen cgroups, from the files that thaw them."""
    writes = (
        f"echo {'THAWED' if file.endswith('freezer.state') else 0} > {shlex.quote(f'/sys/fs/cgroup/{file}')}"
        for file in files
    )
    return (
        f"A frozen process shows state D and waits for nothing but a thaw. Run `{'; '.join(writes)}` on the "
        "node, and the teardown goes on. An interrupted pause, checkpoint or resource update leaves one so."
    )


def reset(file: str) -> str:
    return (
        f"drain the node, stop kubelet, delete {file} from kubelet's root folder, start kubelet and uncordon"
    )
