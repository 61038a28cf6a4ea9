from collections.abc import Iterator, Mapping

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Finding, Severity
from corewarden.model.records import PodRecord
from corewarden.model.snapshot import KubeletConfig, Snapshot
from corewarden.model.state import CpuState, MemoryState
from corewarden.model.topology import Topology
from corewarden.rules.assignments import assigned_cpus, assignments
from corewarden.rules.declare import CannotTellError, rule
from corewarden.rules.leaks import unlisted_cpus
from corewarden.rules.phrases import cpu_list, finding, pod_name, reset

_FLAGS = "unless a flag overrides the file"


@rule(Severity.CRITICAL)
def checkpoint_invalid(snapshot: Snapshot) -> Iterator[Finding]:
    """kubelet will refuse one of its checkpoints at its next start."""
    yield from refusals(snapshot)
    state = snapshot.kubelet_cpu
    blind = snapshot.health.get("memory_checkpoint") or snapshot.health.get("kubelet_config")
    if blind or state is None or not (snapshot.offline or unlisted_cpus(snapshot, state) is not None):
        raise CannotTellError


def refusals(snapshot: Snapshot) -> Iterator[Finding]:
    config = snapshot.kubelet_config or KubeletConfig()
    for manager, state, policy in (
        ("cpu", snapshot.kubelet_cpu, config.cpu_policy),
        ("memory", snapshot.kubelet_memory, config.memory_policy),
    ):
        if (down := snapshot.health.get(f"{manager}_checkpoint")) and down.damaged:
            yield _refusal(manager, "content", f"it cannot be parsed. {down.reason.rstrip('.')}")
        if state is None:
            continue
        if state.defects:
            yield _refusal(manager, "content", "; ".join(state.defects))
        if policy and policy != state.policy:
            why = f"it is of policy {state.policy}, and config.yaml now says {policy} ({_FLAGS})"
            yield _refusal(manager, "policy", why)
    if snapshot.kubelet_cpu and snapshot.kubelet_cpu.pins:
        yield from _static_cpu(snapshot, snapshot.kubelet_cpu, config)
    if snapshot.kubelet_memory and snapshot.topology:
        yield from _machine_changed(snapshot.kubelet_memory, snapshot.topology)


def _static_cpu(snapshot: Snapshot, state: CpuState, config: KubeletConfig) -> Iterator[Finding]:
    assigned = assigned_cpus(state)
    if not state.default:
        # With nothing assigned either, kubelet starts afresh.
        if assigned:
            yield _refusal("cpu", "empty", "it has assignments and an empty default set")
        return
    for held in assignments(state, snapshot.pods or {}).values() if assigned & state.default else ():
        if both := held.cpus & state.default:
            why = f"it has {cpu_list(both)} both in the default set and assigned to pod {pod_name(held.pod)}"
            yield _refusal("cpu", "overlap", why, both, held.pod)
    known = state.default | assigned
    reserved = config.reserved or snapshot.kubelet_reserved
    if reserved is not None:
        yield from _reservation(
            state, assigned, reserved, snapshot.kubelet_reserved, config.strict_reservation
        )
    if snapshot.topology:
        if offline := known - snapshot.topology.online:
            yield _refusal("cpu", "offline", f"it lists {cpu_list(offline)}, not online now", offline)
        if reserved is not None and (unlisted := snapshot.topology.online - known - reserved):
            yield _refusal("cpu", "unlisted", f"it leaves out online {cpu_list(unlisted)}", unlisted)


def _reservation(
    state: CpuState, assigned: CpuSet, reserved: CpuSet, in_force: CpuSet | None, strict: bool | None
) -> Iterator[Finding]:
    if strict is None:
        # Only a strict reservation lies wholly outside the checkpoint.
        strict = (in_force or reserved).isdisjoint(state.default | assigned)
    if strict and (listed := reserved & (state.default | assigned)):
        why = f"it hands out reserved {cpu_list(listed)} under strict-cpu-reservation"
        yield _refusal("cpu", "reserved", why, listed)
    if not strict and (missing := reserved - state.default):
        why = f"its default set lacks {cpu_list(missing)}, reserved or brought online since kubelet started"
        yield _refusal("cpu", "reserved", why, missing)


def _machine_changed(state: MemoryState, topology: Topology) -> Iterator[Finding]:
    if state.policy != "Static":
        return
    for node, then in state.machine.items():
        now = topology.memory.get(node, {})
        if not any(now.values()):
            continue  # sysfs may simply not tell
        before, after = (then.get("memory", 0), _huge(then)), (sum(now.values()), _huge(now))
        if before != after:
            why = (
                f"it gives NUMA node {node} {before[0]} bytes with {before[1]} in huge pages, and the node "
                f"now has {after[0]} with {after[1]}"
            )
            yield _refusal("memory", f"node {node}", why)


def _huge(sizes: Mapping[str, int]) -> int:
    return sum(size for resource, size in sizes.items() if resource != "memory")


def _refusal(
    manager: str, subject: str, why: str, cpus: CpuSet = EMPTY, pod: PodRecord | None = None
) -> Finding:
    file = f"{manager}_manager_state"
    return finding(
        f"kubelet will refuse {file} at its next start: {why}.",
        f"Do not restart kubelet or reboot yet. Undo the change that caused this, or {reset(file)}.",
        pod,
        cpus=cpus,
        subject=f"{manager} {subject}",
        symptoms=cpus,  # an allocation is two writes, and a read can fall between them
    )
