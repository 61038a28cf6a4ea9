"""The pod templates in a file's documents, and the pods that the apiserver would make of them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from corewarden.formats.documents import Place, part, sequence
from corewarden.formats.podjson import parse_template, pod_workload
from corewarden.formats.podmeta import api_group
from corewarden.lint.files import Document
from corewarden.lint.limitranges import LimitRange, parse_limit_range, with_defaults
from corewarden.lint.schema import check_template
from corewarden.model.errors import InputError, quoted
from corewarden.model.pods import Pod, Workload

Json = Mapping[str, Any]
Identity = tuple[str, str, str]  # An object is identified by its namespace, kind and name.

CONTAINER_LISTS = ("initContainers", "containers")

_TEMPLATE = ("spec", "template")
# Where each built-in kind keeps its pod template, by API group and kind.
_BUILT_IN: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    **{("apps", kind): _TEMPLATE for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")},
}
_GROUPS = {kind: group for group, kind in _BUILT_IN}
# Objects of these API groups quote pieces of pods, as schemas, patterns and patches, and run none.
_QUOTING = re.compile(r"(^|\.)(kyverno\.io|gatekeeper\.sh|apiextensions\.k8s\.io|config\.k8s\.io)$")
# KubeVirt and Spark count CPUs in fields of their own.
_CORE_COUNTS = frozenset(("cores", "coreRequest", "coreLimit", "dedicatedCpuPlacement"))
_HOLDS_A_POD = re.compile("template|pod", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Template:
    identity: Identity
    workload: Workload  # It is the object itself, or what a saved pod came from.
    owner: Identity | None  # An object that was saved from a cluster names its controller.
    document: Document
    place: Place  # The pod's spec lies here in the document.
    metadata: object
    spec: object
    custom: bool  # True if an operator makes the pod, and may add to it.
    replicas: int | None  # It is None where the manifest gives no number, as for a DaemonSet.

    @property
    def namespace(self) -> str:
        return self.identity[0]


@dataclass(slots=True)
class Contents:
    """What some documents hold."""

    objects: set[Identity] = field(default_factory=set)
    templates: list[Template] = field(default_factory=list)
    limit_ranges: dict[Identity, LimitRange] = field(default_factory=dict)
    # These custom resources ask for CPUs and hold no pod template, since an operator makes their pods.
    opaque: list[Identity] = field(default_factory=list)


def contents(documents: Iterable[Document]) -> Contents:
    """What the documents hold. Those that are no Kubernetes objects, such as Helm's notes, are skipped."""
    found = Contents()
    for document in documents:
        for value, place in _objects(document.value, (), {}):
            _collect(found, value, document, place)
    return found


def _objects(value: object, place: Place, implied: Json) -> Iterator[tuple[Json, Place]]:
    """Each Kubernetes object in a value, lists opened. `implied` is what a typed list says of its items."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(item, (*place, index), implied)
    if not isinstance(value, dict):
        return
    kind = _text(value, "kind") or _text(implied, "kind")
    version = _text(value, "apiVersion") or _text(implied, "apiVersion")
    meta = part(value, "metadata")
    # A chart's values can have a `kind` too.
    if not (version or meta or "items" in value or "spec" in value):
        return
    if not kind:
        if ("items" in value and version) or any(_pod_specs(value, ())) or _is_pod_spec(value.get("spec")):
            raise InputError(f"its object {quoted(_text(meta, 'name'))} has no `kind`. Is it cut short?")
        return
    yield {**value, "kind": kind, "apiVersion": version}, place
    if kind.endswith("List") and "items" in value:
        # The apiserver leaves `kind` out of a list's items.
        of_items = {"kind": kind.removesuffix("List"), "apiVersion": version}
        yield from _objects(value["items"], (*place, "items"), of_items)
    elif kind == "Template" and "objects" in value:  # This kind is OpenShift's.
        yield from _objects(value["objects"], (*place, "objects"), {})


def _collect(found: Contents, value: Json, document: Document, place: Place) -> None:
    meta, kind = part(value, "metadata"), value["kind"]
    namespace = _text(meta, "namespace")
    name = _text(meta, "name") or f"{_text(meta, 'generateName')}*"
    identity = (namespace, kind, name)
    found.objects.add(identity)
    group = api_group(value["apiVersion"])
    if group in ("", "extensions"):  # Workloads were in `extensions` before `apps`.
        group = _GROUPS.get(kind, "")
    if (group, kind) == ("", "LimitRange"):
        found.limit_ranges[identity] = parse_limit_range(name, value.get("spec"))
        return
    workload, owner = Workload(kind, name, group), _controller(meta, namespace)
    if (group, kind) == ("", "Pod") and owner and owner[1] != "Node":  # A Node owns its mirror pods.
        workload = pod_workload(meta, static=False)
    custom = (group, kind) not in _BUILT_IN
    templates = list(_templates(value, group))
    if not templates and "." in group and not _QUOTING.search(group) and _asks_for_cpus(_body(value, group)):
        found.opaque.append(identity)
    for where, metadata, spec in templates:
        replicas = _replicas(value, where, custom)
        found.templates.append(
            Template(identity, workload, owner, document, (*place, *where), metadata, spec, custom, replicas)
        )


def _templates(value: Json, group: str) -> Iterator[tuple[Place, object, object]]:
    """The place of each pod spec in an object, with the template's metadata and that spec."""
    path = _BUILT_IN.get((group, value["kind"]))
    if path is not None:
        template = part(value, *path)
        yield (*path, "spec"), template.get("metadata"), template.get("spec")
    elif not _QUOTING.search(group):
        yield from _pod_specs(_body(value, group), ())


def _body(value: Json, group: str) -> Json:
    """What an object asks for. A custom resource, whose group has a dot, need not keep that under `spec`."""
    if "." not in group:
        return {"spec": value.get("spec")}
    return {key: own for key, own in value.items() if key not in ("metadata", "status", "items", "objects")}


def _replicas(value: Json, spec_place: Place, custom: bool) -> int | None:
    """How many pods of a template run at once, by the count that stands beside the template."""
    holder: Any = value
    for step in spec_place[:-2]:
        holder = holder[step] if custom else part(holder, str(step))
    for key in "replicas", "parallelism":
        count = part(holder).get(key)
        if count is not None:
            return count if type(count) is int else None
    return None if custom or value["kind"] == "DaemonSet" else 1


def _pod_specs(value: object, place: Place) -> Iterator[tuple[Place, object, Json]]:
    """The pod specs inside a custom resource.

    A bare `containers` list is left out, because operators merge those into a pod that only they know.
    """
    if isinstance(value, dict) and place and _HOLDS_A_POD.search(_last_key(place)):
        for where, spec in ((*place, "spec"), value.get("spec")), (place, value):
            if _is_pod_spec(spec):
                yield where, value.get("metadata"), spec or {}
                return
    for key, child in _children(value):
        yield from _pod_specs(child, (*place, key))


def _asks_for_cpus(value: object, key: str = "") -> bool:
    """True if the value, which lies under this key, requests CPUs anywhere. A quota or a bound does not."""
    if isinstance(value, dict):
        if "resource" in key.lower() and any("cpu" in part(value, side) for side in ("requests", "limits")):
            return True
        if (key == "resource" and "cpu" in value) or (key == "cpu" and "sockets" in value):
            return True  # Flink and KubeVirt write it so.
        if not _CORE_COUNTS.isdisjoint(value):
            return True
    children = _children(value)
    return any(_asks_for_cpus(child, name if isinstance(name, str) else key) for name, child in children)


def _children(value: object) -> Iterable[tuple[str | int, object]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list) else ()


def _last_key(place: Place) -> str:
    return next((key for key in reversed(place) if isinstance(key, str)), "")


def _is_pod_spec(value: object) -> bool:
    return any(isinstance(each, dict) for each in sequence(value, "containers"))


def _controller(meta: Json, namespace: str) -> Identity | None:
    for owner in sequence(meta, "ownerReferences"):
        if part(owner).get("controller"):
            return namespace, _text(owner, "kind"), _text(owner, "name")
    return None


def checked(template: Template) -> Template:
    """The template, with a name for each container. Raises InputError if no pod can be made of it."""
    spec = part(template.spec)
    if not spec.get("containers"):
        raise InputError(
            "it has no containers, so it is cut short, indented wrongly or only a patch. "
            "For a patch, lint the output of `kustomize build`."
        )
    for key in CONTAINER_LISTS:
        if spec.get(key) is not None and not isinstance(spec[key], list):
            raise InputError(f"{key} must be a list, not {quoted(spec[key])}")
        if not all(isinstance(each, dict) for each in sequence(spec, key)):
            raise InputError(f"{key} must be a list of objects")
    if not template.custom:  # A custom resource has a schema of its own.
        check_template(template.metadata, spec)
    named = {
        key: [
            {**each, "name": each.get("name") or f"{key}[{n}]"} for n, each in enumerate(sequence(spec, key))
        ]
        for key in CONTAINER_LISTS
    }
    return replace(template, spec=spec | named)


def defaulted(spec: object, ranges: Sequence[LimitRange]) -> Json:
    """A checked template's spec, with each container's resources as the apiserver would fill them in."""
    filled = {
        key: [
            {**each, "resources": with_defaults(each.get("resources"), ranges)}
            for each in sequence(spec, key)
        ]
        for key in CONTAINER_LISTS
    }
    return part(spec) | filled


def pod_of(template: Template, spec: Json) -> Pod:
    """The template's pod, given its spec with the defaults filled in."""
    return parse_template(
        {"metadata": template.metadata, "spec": spec}, template.namespace, template.workload
    )


def container_places(template: Template) -> dict[str, Place]:
    """Where each container of a checked template is written, by name."""
    return {
        container["name"]: (*template.place, key, index)
        for key in CONTAINER_LISTS
        for index, container in enumerate(sequence(template.spec, key))
    }


def _text(holder: Json, key: str) -> str:
    value = holder.get(key)
    return str(value) if isinstance(value, str | int) else ""
