"""The pod templates in a set of manifests, and the pods that the apiserver would make of them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from corewarden.formats.documents import part
from corewarden.formats.podjson import parse_template, pod_workload
from corewarden.lint.lines import Place
from corewarden.model.errors import InputError, quoted
from corewarden.model.pods import Pod
from corewarden.model.workload import Workload, api_group

Json = Mapping[str, Any]
Identity = tuple[str, str, str]  # namespace, kind, name

_TEMPLATE = ("spec", "template")
_BUILT_IN: dict[tuple[str, str], tuple[str, ...]] = {
    ("", "Pod"): (),
    ("", "PodTemplate"): ("template",),
    ("", "ReplicationController"): _TEMPLATE,
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
    **{("apps", kind): _TEMPLATE for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")},
}
_GROUPS = {kind: group for group, kind in _BUILT_IN}
# These quote pieces of pods, as schemas, patterns and patches, and run none.
_QUOTING = re.compile(r"(^|\.)(kyverno\.io|gatekeeper\.sh|apiextensions\.k8s\.io|config\.k8s\.io)$")
_HOLDS_A_POD = re.compile("template|pod", re.IGNORECASE)
_SIDES = ("limits", "requests")
_LISTS = ("initContainers", "containers")


@dataclass(frozen=True, slots=True)
class Template:
    identity: Identity
    workload: Workload  # the object itself, or what a saved pod came from
    owner: Identity | None  # its controller, in what was saved from a cluster
    place: Place  # of the pod's spec
    metadata: object
    spec: object
    custom: bool  # an operator makes the pod, and may add to it

    @property
    def namespace(self) -> str:
        return self.identity[0]


@dataclass(slots=True)
class Contents:
    """What some documents hold."""

    objects: set[Identity] = field(default_factory=set)
    templates: list[Template] = field(default_factory=list)
    # From LimitRanges: namespace -> "limits" or "requests" -> resource -> quantity.
    defaults: dict[str, dict[str, Json]] = field(default_factory=dict)


def contents(documents: Sequence[object]) -> Contents:
    """Documents that are not Kubernetes objects, such as Helm's notes, are passed over."""
    found = Contents()
    for number, document in enumerate(documents):
        _collect(found, document, (number,), {})
    return found


def _collect(found: Contents, value: object, place: Place, implied: Json) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            _collect(found, item, (*place, index), implied)
    if not isinstance(value, dict):
        return
    kind, version = (_text(value, key) or _text(implied, key) for key in ("kind", "apiVersion"))
    meta = part(value, "metadata")
    if not (version or meta or "items" in value or "spec" in value):  # a chart's values can have a `kind`
        return
    if not kind:
        if ("items" in value and version) or any(_pod_specs(value, ())) or _is_pod_spec(value.get("spec")):
            raise InputError(f"its object {quoted(_text(meta, 'name'))} has no `kind`. Is it cut short?")
        return
    namespace, name = _text(meta, "namespace"), _text(meta, "name") or f"{_text(meta, 'generateName')}*"
    found.objects.add(identity := (namespace, kind, name))
    # Long ago the workloads were in `extensions`.
    group = _GROUPS.get(kind, "") if api_group(version) in ("", "extensions") else api_group(version)
    workload, owner = Workload(kind, name, group), _controller(meta, namespace)
    if (group, kind) == ("", "Pod") and owner and owner[1] != "Node":  # a Node owns its mirror pods
        workload = pod_workload(meta, static=False)
    if kind.endswith("List") and "items" in value:
        # The apiserver leaves `kind` out of a list's items.
        _collect(found, value["items"], (*place, "items"), {"kind": kind[:-4], "apiVersion": version})
    elif kind == "Template" and "objects" in value:  # OpenShift's
        _collect(found, value["objects"], (*place, "objects"), {})
    elif (group, kind) == ("", "LimitRange"):
        found.defaults.setdefault(namespace, {}).update(_defaults(part(value, "spec").get("limits")))
    elif (path := _BUILT_IN.get((group, kind))) is not None:
        metadata, spec = map(part(value, *path).get, ("metadata", "spec"))
        where = (*place, *path, "spec")
        found.templates.append(Template(identity, workload, owner, where, metadata, spec, False))
    elif not _QUOTING.search(group):
        # A custom resource, whose group has a dot, need not keep its template under `spec`.
        body = {key: own for key, own in value.items() if key == "spec" or ("." in group and key != "status")}
        for where, metadata, spec in _pod_specs(body, place):
            found.templates.append(Template(identity, workload, owner, where, metadata, spec, True))


def _pod_specs(value: object, place: Place) -> Iterator[tuple[Place, object, Json]]:
    """A bare `containers` list is left out: operators merge those into a pod that only they know."""
    if isinstance(value, dict) and place and _HOLDS_A_POD.search(_last_key(place)):
        for where, spec in ((*place, "spec"), value.get("spec")), (place, value):
            if _is_pod_spec(spec):
                yield where, value.get("metadata"), spec or {}
                return
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list):
                yield from _pod_specs(child, (*place, key))


def _last_key(place: Place) -> str:
    return next((key for key in reversed(place) if isinstance(key, str)), "")


def _is_pod_spec(value: object) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    return isinstance(containers, list) and any(isinstance(each, dict) for each in containers)


def _controller(meta: Json, namespace: str) -> Identity | None:
    owners = meta.get("ownerReferences")
    for owner in owners if isinstance(owners, list) else ():
        if part(owner).get("controller"):
            return namespace, _text(owner, "kind"), _text(owner, "name")
    return None


def _defaults(limits: object) -> dict[str, Json]:
    for entry in limits if isinstance(limits, list) else ():
        if part(entry).get("type") == "Container":
            limit = {**part(entry, "max"), **part(entry, "default")}
            request = {**part(entry, "min"), **limit, **part(entry, "defaultRequest")}
            return {"limits": limit, "requests": request}
    return {}


def pod_of(template: Template, defaults: Mapping[str, Json]) -> Pod:
    spec = template.spec
    if not isinstance(spec, dict) or not spec.get("containers"):
        raise InputError(
            "it has no containers, so it is cut short, indented wrongly or only a patch. "
            "For a patch, lint the output of `kustomize build`."
        )
    filled = {
        key: [_defaulted(each, f"{key}[{index}]", defaults) for index, each in enumerate(spec[key])]
        for key in _LISTS
        if isinstance(spec.get(key), list)
    }
    raw = {"metadata": template.metadata, "spec": spec | filled}
    return parse_template(raw, template.namespace, template.workload)


def _defaulted(container: object, unnamed: str, defaults: Mapping[str, Json]) -> object:
    """The apiserver first copies limits to absent requests. Only then does a LimitRange fill the rest."""
    if not isinstance(container, dict):
        return container
    named = {**container, "name": container.get("name") or unnamed}
    given = container.get("resources") or {}
    if not isinstance(given, dict) or not all(isinstance(given.get(key) or {}, dict) for key in _SIDES):
        return named  # to be refused with the field's name
    # A value that a chart leaves empty is null.
    limits, requests = ({r: n for r, n in part(given, key).items() if n is not None} for key in _SIDES)
    resources = {
        "limits": {**defaults.get("limits", {}), **limits},
        "requests": {**defaults.get("requests", {}), **limits, **requests},
    }
    return named | {"resources": resources}


def container_places(template: Template, pod: Pod) -> dict[str, Place]:
    """By name. A pod has its containers in the order of the manifest."""
    spec = part(template.spec)
    places = ((*template.place, key, n) for key in _LISTS for n in range(len(spec.get(key) or ())))
    return {container.name: place for container, place in zip(pod.containers, places, strict=True)}


def _text(holder: Json, key: str) -> str:
    value = holder.get(key)
    return str(value) if isinstance(value, str | int) else ""
