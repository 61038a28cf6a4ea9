"""Pod objects, as JSON or YAML gives them, to the model. Unknown fields are ignored."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar, cast

from corewarden.formats.controllers import pod_controller
from corewarden.formats.dpdk import named_cpus
from corewarden.formats.injectors import injector_of
from corewarden.formats.podmeta import api_group, conventions, workload_of
from corewarden.formats.quantity import parse_bytes, parse_millis
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import InputError, quoted
from corewarden.model.fences import FENCE_OF
from corewarden.model.pods import ContainerSpec, Demotion, Pod, QosGap, Rejection, Role, Status, Workload

NEAR_INTERFACE = "corewarden/near-interface"
PIN_INIT = "corewarden/pin-init"
_UNEXPECTED = "UnexpectedAdmissionError"
_OF_THE_MANAGERS = ("SMTAlignmentError", "TopologyAffinityError", "EmptyPodSharedPoolError")
_MAX_MESSAGE = 400
_NOTHING: Mapping[str, int] = {}  # One object serves all, since a node can have thousands of pods.
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a number"}

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)
Json = Mapping[str, Any]


def parse_pod(raw: object) -> Pod:
    if not isinstance(raw, dict):
        raise InputError(f"a pod must be an object, not {quoted(raw)}")
    meta = _get(raw, "metadata", dict)
    try:
        return _pod(meta, _get(raw, "spec", dict), _get(raw, "status", dict))
    except InputError as error:
        raise InputError(f"pod {quoted(meta.get('name'))}: {error}") from None


def parse_template(template: Json, namespace: str, workload: Workload) -> Pod:
    """The pod that the apiserver would make of a manifest's `metadata` and `spec`."""
    notes = _get(_get(template, "metadata", dict), "annotations", dict)
    meta = {"uid": str(workload), "name": workload.name, "namespace": namespace, "annotations": notes}
    pod = _pod(meta, _get(template, "spec", dict), {})
    # Whatever its annotations say, a container that is written in a manifest can be changed there.
    return replace(pod, workload=workload, containers=tuple(replace(c, injector="") for c in pod.containers))


def _pod(meta: Json, spec: Json, status: Json) -> Pod:
    api_uid = _get(meta, "uid", str)
    if not api_uid:
        raise InputError("it has no metadata.uid, so it is a manifest and not a pod read from a cluster")
    notes = _get(meta, "annotations", dict)
    # Its value is the config hash. `config.hash` itself proves nothing: it gets copied into ordinary pods.
    mirror = _get(notes, "kubernetes.io/config.mirror", str)
    first, apps = _each(spec, "initContainers"), _each(spec, "containers")
    members = [(c, Role.SIDECAR if c.get("restartPolicy") == "Always" else Role.INIT) for c in first]
    members += ((c, Role.APP) for c in apps)
    statuses = _each(status, "initContainerStatuses") + _each(status, "containerStatuses")
    reported = {_get(each, "name", str): each for each in statuses}
    pod_requests = _requests(spec)
    pod_level = any(name == "cpu" or _is_memory(str(name)) for name in pod_requests)
    qos = _get(status, "qosClass", str)
    gaps = () if qos == "Guaranteed" else tuple(gap for c, _ in members for gap in _qos_gaps(c))
    guaranteed = qos == "Guaranteed" if qos else not gaps
    if pod_level and not qos:
        guaranteed = _pod_level_guaranteed(spec, [c for c, _ in members])
    containers = tuple(
        _container(c, role, reported.get(_get(c, "name", str), {}), guaranteed and not pod_level, meta)
        for c, role in members
    )
    managed = guaranteed or any(c.devices for c in containers)
    rejection = _rejection(status, statuses, managed)
    if managed and not mirror and _ended_without_reason(meta, spec, status):
        rejection = Rejection("", "", ran=True)
    never_ran = status.get("phase") == "Failed" and not any(c.container_id for c in containers)
    return Pod(
        uid=mirror or api_uid,
        api_uid=api_uid,
        namespace=_shared(_get(meta, "namespace", str)),
        name=_get(meta, "name", str),
        containers=_shared(containers) if never_ran else containers,
        node_name=_shared(_get(spec, "nodeName", str)),
        created=_in_utc(meta.get("creationTimestamp")),
        phase=_shared(_get(status, "phase", str) or "Pending"),
        restart_policy=_shared(_get(spec, "restartPolicy", str) or "Always"),
        guaranteed=guaranteed,
        static=bool(mirror),
        deleting=bool(meta.get("deletionTimestamp")),
        deletion_deadline=_in_utc(meta.get("deletionTimestamp")),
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
        pod_memory=_sizes(pod_requests, _is_memory),
        overhead_memory=parse_bytes(_get(spec, "overhead", dict).get("memory", 0)),
        overhead_milli_cpu=parse_millis(_get(spec, "overhead", dict).get("cpu", 0)),
        near_interface=str(notes.get(NEAR_INTERFACE) or ""),
        pin_init=notes.get(PIN_INIT) == "true",
        workload=_shared(pod_workload(meta, static=bool(mirror))),
        controller=_shared(pod_controller(meta)),
        fence_of=str(notes.get(FENCE_OF) or ""),
        demotion=None if pod_level else _shared(_demotion(containers, gaps)),
        rejection=_shared(rejection),
        changed_at=max(_times(meta, status, statuses), default=0.0),
    )


def _pod_level_guaranteed(spec: Json, containers: list[Json]) -> bool:
    """The QoS class of a manifest with `spec.resources`, which goes by the pod's own requests and limits."""
    resources = _get(spec, "resources", dict)
    limits, requests = _get(resources, "limits", dict), _get(resources, "requests", dict)
    for resource in "cpu", "memory":
        each = [parse_millis(_requests(c).get(resource, 0)) for c in containers]
        limit = parse_millis(limits.get(resource, 0))
        # The apiserver fills a request that is left out from the containers', or else from the limit.
        request = parse_millis(requests[resource]) if resource in requests else sum(each) or limit
        if not 0 < limit == request:
            return False
    return True


def _shared(value: H) -> H:
    """One object for equal values, since a controller can leave thousands of like pods on a node."""
    return cast(H, _first_equal(value))


@lru_cache(maxsize=512)
def _first_equal(value: Hashable) -> Hashable:
    return value


def pod_workload(meta: Json, *, static: bool) -> Workload:
    owners = _each(meta, "ownerReferences")
    owner = next((each for each in owners if each.get("controller")), None)
    if owner and not static:
        kind, name, version = (_get(owner, key, str) for key in ("kind", "name", "apiVersion"))
        return workload_of(Workload(kind, name, api_group(version)), _get(meta, "labels", dict))
    if prefix := _get(meta, "generateName", str):
        return Workload("Pod", f"{prefix}*", guessed=True)
    return Workload("Pod", _get(meta, "name", str))


def _rejection(status: Json, containers: list[Json], managed: bool) -> Rejection | None:
    """`managed` is true if the pod is Guaranteed or has devices. The managers act on no other."""
    reason, message = _get(status, "reason", str), _get(status, "message", str)
    if status.get("phase") not in ("Failed", "Succeeded"):
        return None
    ran = any(map(_has_run, containers))
    # A new pod that is out of room has only lost a race. One that ran was ended by a restart of kubelet.
    crowded_out = ran and reason.startswith("OutOf")
    if reason in _OF_THE_MANAGERS or (reason == _UNEXPECTED and managed) or crowded_out:
        return Rejection(reason, message[:_MAX_MESSAGE], ran=ran)
    return None


def _has_run(status: Json) -> bool:
    """True if the container was ever created. Some kubelets mark as terminated one that never was."""
    ends = (_get(_get(status, key, dict), "terminated", dict) for key in ("state", "lastState"))
    return bool(_container_id(status) or any(_container_id(end) or end.get("startedAt") for end in ends))


def _ended_without_reason(meta: Json, spec: Json, status: Json) -> bool:
    """True for a pod that was never to end, and has ended though nobody deleted, evicted or disrupted it.

    A restarted kubelet leaves a pod so if it refuses the pod and the program exits cleanly on SIGTERM.
    """
    if status.get("phase") not in ("Failed", "Succeeded") or spec.get("restartPolicy") != "Always":
        return False
    if status.get("reason") or status.get("message") or meta.get("deletionTimestamp"):
        return False
    disruptions = (c for c in _each(status, "conditions") if c.get("type") == "DisruptionTarget")
    return not any(str(c.get("status")) == "True" for c in disruptions)


def _times(meta: Json, status: Json, containers: list[Json]) -> Iterator[float]:
    """The times in a pod's status. `deletionTimestamp` is left out, because it lies in the future."""
    stamps = [meta.get("creationTimestamp"), status.get("startTime")]
    stamps += (condition.get("lastTransitionTime") for condition in _each(status, "conditions"))
    for each in containers:
        state = _get(each, "state", dict)
        stamps.append(_get(state, "running", dict).get("startedAt"))
        stamps.append(_get(state, "terminated", dict).get("finishedAt"))
    for stamp in filter(None, stamps):
        if when := _time(stamp):
            yield when.timestamp()


def _time(stamp: object) -> datetime | None:
    """The instant that a timestamp names, or None if it names none. A time without a zone is in UTC."""
    try:
        when = datetime.fromisoformat(str(stamp))
    except ValueError:
        return None
    if not 1970 < when.year < 9999:  # Go's zero time is in the year 1.
        return None
    return when if when.tzinfo else when.replace(tzinfo=UTC)


def _in_utc(stamp: object) -> str:
    """A timestamp as the apiserver writes it, so that text sorts as time does. Empty if there is none."""
    when = _time(stamp) if stamp else None
    if when is None:
        return ""
    return when.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def _demotion(containers: tuple[ContainerSpec, ...], gaps: tuple[QosGap, ...]) -> Demotion | None:
    uneven = {gap.container for gap in gaps if gap.resource == "cpu"}
    whole = [c for c in containers if c.milli_cpu and not c.milli_cpu % 1000 and c.name not in uneven]
    # An init container is better off in the shared pool.
    if gaps and any(c.role is not Role.INIT for c in whole):
        return Demotion(tuple(c.name for c in whole), gaps)
    return None


def _container(raw: Json, role: Role, status: Json, pinnable: bool, meta: Json) -> ContainerSpec:
    # The spec changes as soon as a resize is asked for; the status, once kubelet has found room for it.
    requests = {**_requests(raw), **(_get(status, "allocatedResources", dict) or _requests(status))}
    millis = parse_millis(requests.get("cpu", 0))
    labels, notes = _get(meta, "labels", dict), _get(meta, "annotations", dict)
    return ContainerSpec(
        name=_get(raw, "name", str),
        role=role,
        milli_cpu=millis,
        exclusive_cpus=millis // 1000 if pinnable and millis % 1000 == 0 else 0,
        memory=_sizes(requests, _is_memory) if pinnable else _NOTHING,
        devices=_sizes(requests, _is_extended),
        requests=_sizes(requests, lambda name: _is_memory(name) or name == "ephemeral-storage"),
        guaranteed=pinnable or not any(_qos_gaps(raw)),
        fractional_memory=parse_millis(requests.get("memory", 0)) % 1000 != 0,
        status=_status(_get(status, "state", dict)),
        container_id=_container_id(status),
        previous_id=_container_id(_get(_get(status, "lastState", dict), "terminated", dict)),
        conventions=conventions(_get(raw, "name", str), _get(meta, "namespace", str), labels, notes),
        injector=injector_of(_get(raw, "name", str), notes),
        fixed_cpus=_fixed_cpus(raw, requests),
    )


def _fixed_cpus(container: Json, requests: Json) -> CpuSet:
    if not any(str(name).startswith("hugepages-") and parse_bytes(size) for name, size in requests.items()):
        return EMPTY
    return named_cpus((*_get(container, "command", list), *_get(container, "args", list)))


def _sizes(requests: Json, wanted: Callable[[str], bool]) -> Mapping[str, int]:
    sizes = {name: parse_bytes(size) for name, size in requests.items() if wanted(str(name))}
    return sizes or _NOTHING


def _is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def _is_extended(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _container_id(holder: Json) -> str:
    return _get(holder, "containerID", str).rpartition("://")[2]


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


def _qos_gaps(container: Json) -> Iterator[QosGap]:
    limits, requests = _get(_get(container, "resources", dict), "limits", dict), _requests(container)
    for resource in "cpu", "memory":
        request, limit = requests.get(resource, 0), limits.get(resource, 0)
        requested, allowed = parse_millis(request), parse_millis(limit)
        if not 0 < allowed == requested:
            name = _get(container, "name", str)
            yield QosGap(name, resource, str(request) if requested else "", str(limit) if allowed else "")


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
