"""Pod objects, as JSON or YAML gives them, to the model. Unknown fields are ignored."""

from collections.abc import Mapping
from typing import Any, TypeVar

from corewarden.model.errors import InputError, quoted
from corewarden.model.pods import ContainerSpec, Pod, Role, Status
from corewarden.model.quantity import parse_bytes, parse_millis

NEAR_INTERFACE = "corewarden/near-interface"
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a number"}

T = TypeVar("T")
Json = Mapping[str, Any]


def parse_pod(raw: object) -> Pod:
    if not isinstance(raw, dict):
        raise InputError(f"a pod must be an object, not {quoted(raw)}")
    meta = _get(raw, "metadata", dict)
    try:
        return _pod(meta, _get(raw, "spec", dict), _get(raw, "status", dict))
    except InputError as error:
        raise InputError(f"pod {quoted(meta.get('name'))}: {error}") from None


def _pod(meta: Json, spec: Json, status: Json) -> Pod:
    api_uid = _get(meta, "uid", str)
    if not api_uid:
        raise InputError("it has no metadata.uid, so it is a manifest and not a pod read from a cluster")
    notes = _get(meta, "annotations", dict)
    # Its value is the config hash. `config.hash` itself proves nothing: it gets copied into ordinary pods.
    mirror = _get(notes, "kubernetes.io/config.mirror", str)
    members = [
        *(
            (c, Role.SIDECAR if c.get("restartPolicy") == "Always" else Role.INIT)
            for c in _each(spec, "initContainers")
        ),
        *((c, Role.APP) for c in _each(spec, "containers")),
    ]
    reported = {
        _get(s, "name", str): s
        for s in _each(status, "initContainerStatuses") + _each(status, "containerStatuses")
    }
    pod_requests = _requests(spec)
    pod_level = "cpu" in pod_requests or "memory" in pod_requests
    qos = _get(status, "qosClass", str)
    guaranteed = qos == "Guaranteed" if qos else all(_is_guaranteed(c) for c, _ in members)
    return Pod(
        uid=mirror or api_uid,
        api_uid=api_uid,
        namespace=_get(meta, "namespace", str),
        name=_get(meta, "name", str),
        containers=tuple(
            _container(c, role, reported.get(_get(c, "name", str), {}), guaranteed and not pod_level)
            for c, role in members
        ),
        node_name=_get(spec, "nodeName", str),
        created=str(meta.get("creationTimestamp") or ""),
        phase=_get(status, "phase", str) or "Pending",
        restart_policy=_get(spec, "restartPolicy", str) or "Always",
        guaranteed=guaranteed,
        static=bool(mirror),
        deleting=bool(meta.get("deletionTimestamp")),
        deletion_deadline=str(meta.get("deletionTimestamp") or ""),
        # A forced deletion sets the first to 0, and kubelet then goes by the second.
        grace_seconds=_get(meta, "deletionGracePeriodSeconds", int)
        or _get(spec, "terminationGracePeriodSeconds", int),
        finalizers=tuple(str(name) for name in _get(meta, "finalizers", list)),
        initialized=any(
            c.get("type") == "Initialized" and str(c.get("status")) == "True"
            for c in _each(status, "conditions")
        ),
        pod_level=pod_level,
        pod_milli_cpu=parse_millis(pod_requests.get("cpu", 0)),
        overhead_milli_cpu=parse_millis(_get(spec, "overhead", dict).get("cpu", 0)),
        near_interface=str(notes.get(NEAR_INTERFACE) or ""),
    )


def _container(raw: Json, role: Role, status: Json, pinnable: bool) -> ContainerSpec:
    # The spec changes as soon as a resize is asked for; the status, once kubelet has found room for it.
    requests = {**_requests(raw), **(_get(status, "allocatedResources", dict) or _requests(status))}
    millis = parse_millis(requests.get("cpu", 0))
    return ContainerSpec(
        name=_get(raw, "name", str),
        role=role,
        milli_cpu=millis,
        exclusive_cpus=millis // 1000 if pinnable and millis % 1000 == 0 else 0,
        memory={
            name: parse_bytes(size)
            for name, size in requests.items()
            if pinnable and (name == "memory" or str(name).startswith("hugepages-"))
        },
        status=_status(_get(status, "state", dict)),
        container_id=_get(status, "containerID", str).rpartition("://")[2],
    )


def _status(state: Json) -> Status:
    if state.get("running") is not None:
        return Status.RUNNING
    if state.get("terminated") is not None:
        return Status.FAILED if _get(state, "terminated", dict).get("exitCode") else Status.SUCCEEDED
    return Status.WAITING if state.get("waiting") is not None else Status.UNREPORTED


def _requests(holder: Json) -> Json:
    """A request that is left out equals its limit."""
    resources = _get(holder, "resources", dict)
    return {**_get(resources, "limits", dict), **_get(resources, "requests", dict)}


def _is_guaranteed(container: Json) -> bool:
    limits, requests = _get(_get(container, "resources", dict), "limits", dict), _requests(container)
    return all(
        0 < parse_millis(limits.get(r, 0)) == parse_millis(requests.get(r, 0)) for r in ("cpu", "memory")
    )


def _get(holder: Json, key: str, kind: type[T]) -> T:
    value = holder.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise InputError(f"{key} must be {_KINDS[kind]}, not {quoted(value)}")
    return value


def _each(holder: Json, key: str) -> list[Json]:
    items = _get(holder, key, list)
    if not all(isinstance(item, dict) for item in items):
        raise InputError(f"{key} must be a list of objects")
    return items
