"""Which cpusets a platform's conventions explain. No allowance reaches someone's exclusive CPUs."""

from dataclasses import replace

from corewarden.model.cpuset import CpuSet, union
from corewarden.model.pods import Convention
from corewarden.model.records import PodRecord, Records
from corewarden.model.state import CpuState


def placed_by_runtime(pod: PodRecord, container: str) -> set[Convention]:
    """The conventions by which the runtime places this container.

    A debug container is not in the spec, and goes where its pod's annotation sends it.
    """
    found = {
        convention
        for c in (pod.spec.containers if pod.spec else ())
        for convention in c.conventions
        if c.name == container or convention is Convention.RUNS_ON_RESERVED
    }
    return found - {Convention.ENTRY_ON_RESERVED}


def explained(pod: PodRecord, container: str, own: CpuSet, actual: CpuSet, reserved: CpuSet) -> bool:
    """True if a convention accounts for the `actual` cpuset. `own` is the container's assignment, if any."""
    convention = Convention.ADDS_RESERVED if own else Convention.RUNS_ON_RESERVED
    return convention in placed_by_runtime(pod, container) and own <= actual <= own | reserved


def keeps_reserved_apart(state: CpuState, pods: Records) -> bool:
    """True if this may be a kubelet that leaves reserved CPUs out of the default set, with no option set."""
    return bool(state.platform) or any(placed_by_runtime(pod, "") for pod in pods.values())


def with_platform_cpus(state: CpuState, pods: Records | None, reserved: CpuSet | None) -> CpuState:
    """The state with the CPUs that StarlingX's entries share. An upstream kubelet makes no such entry."""
    shown, exclusive = set(), state.default
    for uid, held in state.entries.items():
        spec = pods[uid].spec if pods and uid in pods else None
        for name, cpus in held.items():
            if pods is None and cpus == reserved:
                shown.add(cpus)
            elif spec and (container := spec.container(name)):
                wants = container.exclusive_cpus or spec.pod_level
                if Convention.ENTRY_ON_RESERVED not in container.conventions:
                    if wants:
                        exclusive |= cpus
                elif not wants:
                    shown.add(cpus)
                elif len(cpus) == wants and reserved is not None:
                    exclusive |= cpus - reserved
    shared = union(c for c in shown if c.isdisjoint(exclusive) and (reserved is None or c <= reserved))
    return replace(state, platform=shared) if shared else state
