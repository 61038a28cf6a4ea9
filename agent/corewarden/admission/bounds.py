"""What holds for a pod on every node, for callers that know no node."""

from corewarden.model.pods import Pod, Role


def most_held(pod: Pod) -> int:
    """The most CPUs that kubelet can come to hold for a pod.

    It may give a container the CPUs of the init containers before it, but does not prefer them. Its choice
    depends on the count and on what is free or reusable, and only a long-running container changes that. So
    until then, equal counts get the same CPUs.
    """
    total = 0
    counts: set[int] = set()
    for container in pod.containers:
        counts.add(container.exclusive_cpus)
        if container.exclusive_cpus and container.role is not Role.INIT:
            total += sum(counts)
            counts = set()
    return total + sum(counts)


def most_idle(pod: Pod) -> int:
    """The most CPUs that can stay idle once the pod's init containers have finished."""
    return most_held(pod) - sum(container.exclusive_cpus for container in pod.long_running)


def most_unaccounted(pod: Pod) -> int:
    """The most CPUs that the pod can hold beyond what the scheduler counts for it."""
    return max(most_held(pod) - pod.effective_request, 0)
