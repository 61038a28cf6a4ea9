"""What a namespace's LimitRanges do to a pod: they fill in absent resources, and then refuse some pods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from corewarden.formats.documents import part, sequence
from corewarden.formats.quantity import parse_millis
from corewarden.model.errors import InputError, quoted

Json = Mapping[str, Any]
Amounts = Mapping[str, int]  # Amounts are in thousandths, by resource.


@dataclass(frozen=True, slots=True)
class Bounds:
    """One entry of a LimitRange, with its quantities as they are written."""

    min: Json
    max: Json
    ratio: Json


@dataclass(frozen=True, slots=True)
class LimitRange:
    name: str
    default_limits: Json
    default_requests: Json
    container: Bounds
    pod: Bounds


def parse_limit_range(name: str, spec: object) -> LimitRange:
    entries: dict[str, Json] = {}
    for entry in sequence(spec, "limits"):
        kind = str(part(entry).get("type"))
        if kind in entries:
            raise InputError(f"the apiserver would refuse LimitRange {quoted(name)}: it repeats type {kind}")
        entries[kind] = part(entry)
        for key in "min", "max", "default", "defaultRequest", "maxLimitRequestRatio":
            try:
                _amounts(part(entry, key))
            except InputError as error:
                raise InputError(f"LimitRange {quoted(name)}: {error}") from None
    container = entries.get("Container")
    # The apiserver completes a LimitRange's own defaults in this way when it stores one.
    limits = part(container, "max") | part(container, "default")
    requests = part(container, "min") | limits | part(container, "defaultRequest")
    return LimitRange(name, limits, requests, _bounds(container), _bounds(entries.get("Pod")))


def _bounds(entry: object) -> Bounds:
    return Bounds(part(entry, "min"), part(entry, "max"), part(entry, "maxLimitRequestRatio"))


def with_defaults(resources: object, ranges: Sequence[LimitRange]) -> dict[str, Json]:
    """A container's resources, once the apiserver has applied the LimitRanges in this order.

    It first copies limits to absent requests. Only then does each LimitRange fill in what is still absent.
    """
    limits = _written(resources, "limits")
    requests = limits | _written(resources, "requests")
    for limit_range in ranges:
        limits = {**limit_range.default_limits, **limits}
        requests = {**limit_range.default_requests, **requests}
    return {"limits": limits, "requests": requests}


def _written(resources: object, side: str) -> dict[str, Any]:
    """The quantities as text. One that is left empty is not absent: the apiserver reads it as 0."""
    return {name: 0 if value is None else value for name, value in part(resources, side).items()}


def refusal(spec: Json, ranges: Sequence[LimitRange]) -> str:
    """Why the apiserver would refuse a pod whose defaults are filled in, or "" if it would not."""
    return next(_refusals(spec, ranges), "")


def _refusals(spec: Json, ranges: Sequence[LimitRange]) -> Iterator[str]:
    for container in (*sequence(spec, "initContainers"), *sequence(spec, "containers")):
        subject = f"container {container['name']}"
        written = container["resources"]
        requests, limits = _amounts(written["requests"]), _amounts(written["limits"])
        for resource, limit in limits.items():
            if requests[resource] > limit:
                yield (
                    f"{subject} requests {resource}: {written['requests'][resource]}, which is above its "
                    f"limit of {written['limits'][resource]}"
                )
        for limit_range in ranges:
            for rule in _broken_rules(limit_range.container, requests, limits):
                yield f"LimitRange {limit_range.name} sets {rule} for {subject}"
    for limit_range in ranges:
        for rule in _broken_rules(limit_range.pod, _pod_total(spec, "requests"), _pod_total(spec, "limits")):
            yield f"LimitRange {limit_range.name} sets {rule} for the pod"


def _broken_rules(bounds: Bounds, requests: Amounts, limits: Amounts) -> Iterator[str]:
    for resource, least in _amounts(bounds.min).items():
        if resource not in requests or min(requests[resource], limits.get(resource, least)) < least:
            yield f"a minimum of {resource}: {bounds.min[resource]}"
    for resource, most in _amounts(bounds.max).items():
        if resource not in limits or max(limits[resource], requests.get(resource, 0)) > most:
            yield f"a maximum of {resource}: {bounds.max[resource]}"
    for resource, ratio in _amounts(bounds.ratio).items():
        request, limit = requests.get(resource, 0), limits.get(resource, 0)
        if not request or not limit or limit * 1000 > request * ratio:
            yield f"a ratio of at most {bounds.ratio[resource]} between the {resource} limit and request"


def _pod_total(spec: Json, side: str) -> Amounts:
    """The most that the pod's containers ask for at one time. Pod-level resources take their place."""
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for key in "initContainers", "containers":
        for container in sequence(spec, key):
            stays = key == "containers" or container.get("restartPolicy") == "Always"
            for resource, amount in _amounts(container["resources"][side]).items():
                total = running.get(resource, 0) + amount
                peak[resource] = max(peak.get(resource, 0), total)
                if stays:
                    running[resource] = total
    return peak | _amounts(part(spec, "resources", side))


def _amounts(quantities: Json) -> dict[str, int]:
    return {name: parse_millis(0 if value is None else value) for name, value in quantities.items()}
