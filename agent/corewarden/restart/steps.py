"""The steps, in order, that make a restart of kubelet safe."""

import shlex
from collections.abc import Iterator, Sequence

from corewarden.model.errors import first_of
from corewarden.restart.forecast import Ending, Forecast

_DRAIN = "--ignore-daemonsets --delete-emptydir-data"
_SHOWN = 10


def safe_steps(outcome: Forecast, node: str, root: str, *, new_file: bool, flags: str = "") -> list[str]:
    """`root` is kubelet's folder. With `new_file`, the configuration is not on the node yet.

    `flags` are for kubectl, and are quoted already.
    """
    if outcome.faults:
        corrections = [f"In {fault.where}: {fault.fix}." for fault in outcome.faults]
        return [*corrections, "Run `corewarden preflight` again. Do not restart kubelet before it passes."]
    node = f"{shlex.quote(node)} {flags}".rstrip()
    steps = list(_change_workloads(outcome.endings))
    install = ["Put the new configuration on the node."] if new_file else []
    if outcome.refusals:
        files = shlex.join(sorted({f"{root}/{each.file}" for each in outcome.refusals}))
        return [
            *steps,
            f"Drain the node while kubelet still runs: `kubectl drain {node} {_DRAIN}`.",
            *install,
            f"On the node, run `systemctl stop kubelet; rm {files}; systemctl start kubelet`.",
            "Recreate any DaemonSet's or static pod that has exclusive CPUs or memory: a drain leaves those.",
            f"Run `kubectl uncordon {node}`.",
        ]
    restart = [*install, "On the node, run `systemctl restart kubelet`."]
    if not outcome.endings:
        return restart
    return [
        *steps,
        f"Run `kubectl cordon {node}`.",
        f"Move {first_of(_names(outcome.endings), _SHOWN)} off the node, or drain it: "
        f"`kubectl drain {node} {_DRAIN}`. A drain leaves DaemonSets' and static pods.",
        *restart,
        f"Run `kubectl uncordon {node}`.",
    ]


def _names(endings: Sequence[Ending]) -> list[str]:
    return [f"{each.pod.namespace}/{each.pod.name}" for each in endings]


def _change_workloads(endings: Sequence[Ending]) -> Iterator[str]:
    """A step for each workload whose pods could never come back to this node."""
    reasons = {}
    for each in endings:
        if each.never_fits:
            owner = each.pod.workload or f"pod {each.pod.name}"
            reasons[f"{owner} in namespace {each.pod.namespace}"] = each.never_fits.message
    for workload, why in reasons.items():
        yield f"Change what {workload} asks for, or keep it off this node, which can never admit it. {why}"
