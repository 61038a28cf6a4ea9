"""Commands that change a workload's pod template, each one line for a POSIX shell."""

import json
import re
import shlex
from collections.abc import Mapping

from corewarden.model.pods import ContainerSpec, Pod, Role

Amounts = Mapping[ContainerSpec, Mapping[str, str]]  # Each value becomes both a request and a limit.

_TEMPLATE = ("spec", "template", "spec")
# A change to their template leaves the pods as they are.
NO_ROLLOUT = (("apps", "ReplicaSet"), ("", "ReplicationController"))
# Where kubectl can change the pod template. A Job's is immutable.
PATCHABLE = {
    **dict.fromkeys(NO_ROLLOUT, _TEMPLATE),
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_NO_SURGE = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
# For each kind that can surge: the field of its strategy, and a value that replaces one pod at a time.
# A StatefulSet never surges. A DaemonSet keeps its type, since OnDelete is its owner's veto.
_STRATEGIES = {
    "Deployment": ("strategy", {"type": "RollingUpdate", **_NO_SURGE}),
    "DaemonSet": ("updateStrategy", _NO_SURGE),
}


def finishes_rollout(pod: Pod) -> bool:
    """True if the pod's command also replaces the workload's pods. A manifest may not be deployed at all."""
    workload = pod.workload
    if not (workload and workload.group == "apps" and pod.node_name):
        return False
    return workload.kind in ("StatefulSet", *_STRATEGIES)


def patch_command(pod: Pod, amounts: Amounts) -> str:
    """The command, or "" where the template cannot be patched.

    The containers must be in the pod's order, since a strategic merge reorders them to match. If the template
    lacks one, the merge would add it without an image, so the apiserver refuses the whole patch.
    """
    workload = pod.workload
    path = PATCHABLE.get((workload.group, workload.kind)) if workload else None
    if not (workload and path and amounts):
        return ""
    if not all(_NAME.fullmatch(name) for name in (workload.name, pod.namespace or "default")):
        return ""
    spec = _spec_patch(amounts, path)
    target = shlex.join(
        (workload.kind.lower(), workload.name, *(("-n", pod.namespace) if pod.namespace else ()))
    )
    if not finishes_rollout(pod):
        return _patch(target, spec)
    wait = f"kubectl rollout status {target}"
    if workload.kind not in _STRATEGIES:
        return f"{_patch(target, spec)} && {wait}"
    # On a full node a surging pod would wait for ever behind the one that it replaces.
    field, strategy = _STRATEGIES[workload.kind]
    save = f"was=$(kubectl get {target} -o jsonpath={shlex.quote(f'{{.spec.{field}}}')})"
    restore = f'kubectl patch {target} --type=json -p "[{{op: replace, path: /spec/{field}, value: $was}}]"'
    traps = f"trap {shlex.quote(restore)} EXIT && trap 'exit 1' HUP INT TERM"
    return f"({save} && {traps} && {_patch(target, {field: strategy, **spec})} && {wait})"


def _spec_patch(amounts: Amounts, path: tuple[str, ...]) -> dict[str, object]:
    """The patch of the workload's `spec`."""
    lists: dict[str, list[object]] = {}
    for container, own in amounts.items():
        key = "containers" if container.role is Role.APP else "initContainers"
        entry = {"name": container.name, "resources": {"requests": own, "limits": own}}
        lists.setdefault(key, []).append(entry)
    patch: dict[str, object] = dict(lists)
    for key in reversed(path[1:]):
        patch = {key: patch}
    return patch


def _patch(target: str, spec: Mapping[str, object]) -> str:
    body = json.dumps({"spec": spec}, separators=(",", ":"))
    return f"kubectl patch {target} -p {shlex.quote(body)}"


def with_flags(command: str, flags: str) -> str:
    """The command with these flags for each of its calls of kubectl. They must be quoted already."""
    if not (command and flags):
        return command
    return f'(kubectl() {{ command kubectl {flags} "$@"; }}; {command})'
