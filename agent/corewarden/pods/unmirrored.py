"""The spec of a Guaranteed pod that the apiserver has not shown, inferred from its containers as they come.

That is a static pod without a mirror, or any pod while the agent's list or watch is behind.

The runtime knows what each container asked for, but not which is an init container. That shows only
afterwards: it is one that had succeeded before the next was created.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from corewarden.model.pods import ContainerSpec, Pod, Role, Workload
from corewarden.model.runtime import Container, Run, Sandbox


def infer(
    before: Pod | None, sandboxes: Sequence[Sandbox], containers: Sequence[Container], runs: Mapping[str, Run]
) -> Pod | None:
    """The pod that these containers imply. They must be in order of creation.

    `before` supplies the containers that kubelet has since removed.
    """
    if sandboxes and not sandboxes[-1].static:
        # Only NRI tells of these, so a container from before the agent's start has no run.
        containers = [c for c in containers if c.id in runs]
    if not (sandboxes and containers and all(c.id in runs for c in containers)):
        return before
    members = list(before.containers if before else ())
    for sandbox_id in dict.fromkeys(c.sandbox_id for c in containers):
        members = _learn(members, [c for c in containers if c.sandbox_id == sandbox_id], runs)
    last_init = max((at for at, c in enumerate(members) if c.role is Role.INIT), default=-1)
    for at, member in enumerate(members):
        if member.role is not Role.INIT:
            members[at] = replace(member, role=Role.SIDECAR if at < last_init else Role.APP)
    pod = sandboxes[-1]
    return Pod(
        pod.pod_uid,
        pod.namespace,
        pod.name,
        tuple(members),
        phase="Running",
        guaranteed=True,
        static=pod.static,
        inferred=True,
        workload=Workload("Pod", pod.name),
    )


def _learn(
    known: list[ContainerSpec], containers: list[Container], runs: Mapping[str, Run]
) -> list[ContainerSpec]:
    """Add what the containers of one sandbox show."""
    first = {c.name: runs[c.id] for c in reversed(containers)}
    last = {c.name: c for c in containers}  # The keys keep the order in which each name first came.
    names, members = list(last), list(known)
    for name, successor in zip(names, [*names[1:], None], strict=True):
        run, later = runs[last[name].id], names[names.index(name) + 1 :]
        # In a new sandbox the init containers run again, ahead of containers that are known already.
        ahead_of = (
            at
            for at, c in enumerate(members)
            if c.name in later or (c.name not in last and c.role is not Role.INIT)
        )
        at = next((at for at, c in enumerate(members) if c.name == name), None)
        if at is None:
            at = next(ahead_of, len(members))
            members.insert(at, ContainerSpec(name, Role.INIT if at < len(members) else Role.APP))
        role = members[at].role
        if successor:
            made_way = not (last[name].active or run.failed) and run.ended <= first[successor].created
            role = Role.INIT if made_way else Role.APP
        members[at] = ContainerSpec(name, role, run.milli_cpu, run.whole_cpus, run.memory)
    return members
