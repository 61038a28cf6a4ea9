"""Files and folders of manifests, to the pods that the apiserver would make of them."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, islice, permutations
from typing import TypeVar

from corewarden.formats.documents import Place
from corewarden.lint.files import Document, read_manifest, split_documents
from corewarden.lint.folders import Input, Patches, inputs
from corewarden.lint.limitranges import LimitRange, refusal
from corewarden.lint.manifests import Contents, Identity, Json, Template, checked, contents, defaulted, pod_of
from corewarden.model.errors import InputError, quoted
from corewarden.model.pods import Pod

T = TypeVar("T")

_RENDER = (
    "it is a template that has not been rendered. Render it first, as in "
    "`helm template CHART | corewarden lint -`, or with envsubst."
)
_ACTION = re.compile(r"\{\{|\{%")
_PLACEHOLDER = re.compile(r"\{\{|\{%|\$[({A-Za-z_]")
# ytt writes its actions as comments, so the values that they stand for would look absent.
_YTT = re.compile(r"\b(?:cpu|memory|limits|requests|resources|[cC]ontainers|initContainers): +#@ ")
# A file that cannot be parsed hides no pod unless it has a word of each of these.
_ABOUT_PODS = re.compile(r"\bkind\b"), re.compile(r"\b(?:[cC]ontainers|template|LimitRange)\b")
_MOST_ORDERS = 24  # That is every order of four LimitRanges that have defaults.


@dataclass(frozen=True, slots=True)
class Outcome:
    """A pod that the apiserver can make of a template."""

    pod: Pod
    spec: Json  # It has the defaults filled in.


@dataclass(frozen=True, slots=True)
class ManifestPod:
    file: str
    template: Template
    limit_ranges: Sequence[LimitRange]  # These are its namespace's.
    # The apiserver applies LimitRanges in no fixed order, so there are several if their defaults disagree.
    outcomes: Sequence[Outcome]

    @property
    def pod(self) -> Pod:
        return self.outcomes[0].pod


@dataclass(slots=True)
class Manifests:
    pods: list[ManifestPod] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Each says what could not be read, and in which file.
    patches: int = 0  # This many files were skipped as kustomize patches.
    opaque: list[str] = field(
        default_factory=list
    )  # Each names an object whose pods only its operator knows.


def read_manifests(paths: Iterable[str], *, skip_others: bool = False) -> Manifests:
    """The pods of these files and folders. What cannot be read becomes a problem, and the rest is read."""
    result, patches = Manifests(), Patches()
    files: list[tuple[str, Contents]] = []
    for each in inputs(paths):
        if each.path != "-" and each.path in patches:
            result.patches += 1
            continue
        must_be_manifest = each.path == "-" or (each.named and not skip_others)
        try:
            files.append((each.path, _read(each, strict=must_be_manifest)))
        except InputError as error:
            result.problems.append(f"{shown(each.path)}: {error}")
    _make_pods(result, files)
    result.opaque = [_opaque(path, identity) for path, held in files for identity in held.opaque]
    if not (result.pods or skip_others):
        result.problems += result.opaque
        result.opaque = []
    if not (any(held.objects for _, held in files) or result.problems or skip_others):
        why = "only kustomize patches: lint the output of `kustomize build`" if result.patches else "none"
        result.problems.append(f"looked for manifests in .yaml, .yml and .json files, and found {why}")
    return result


def _opaque(path: str, identity: Identity) -> str:
    namespace, kind, name = identity
    listing = shlex.join(("kubectl", "get", "pods", *(("-n", namespace) if namespace else ()), "-o", "yaml"))
    return (
        f"{shown(path)}: {quoted(f'{kind}/{name}')} asks for CPUs, but an operator makes its pods, so it was "
        f"not judged. Apply it to a test cluster, and run `{listing} | corewarden lint -`."
    )


def _read(file: Input, *, strict: bool) -> Contents:
    if file.problem:
        raise InputError(file.problem)
    text = read_manifest(file.path)
    try:
        held = contents(split_documents(text))
    except InputError as error:
        if not strict and not all(word.search(text) for word in _ABOUT_PODS):
            return Contents()
        raise InputError(_RENDER if _ACTION.search(text) else str(error)) from None
    if held.templates and _YTT.search(text):
        raise InputError(_RENDER)
    if strict and not held.objects:
        what = "holds no Kubernetes objects, which have a `kind`" if text.strip() else "is empty"
        raise InputError(f"it {what}")
    return held


def _make_pods(result: Manifests, files: Sequence[tuple[str, Contents]]) -> None:
    limit_ranges: defaultdict[str, dict[str, LimitRange]] = defaultdict(dict)
    with_template: set[Identity] = set()
    for _, held in files:
        with_template.update(template.identity for template in held.templates)
        for (namespace, _, name), limit_range in held.limit_ranges.items():
            limit_ranges[namespace][name] = limit_range
    for path, held in files:
        failures: list[tuple[Document, Place, str]] = []
        for template in held.templates:
            if template.owner in with_template:
                continue  # What is saved from a cluster repeats a Deployment in its ReplicaSets and pods.
            ranges = list(limit_ranges[template.namespace].values())
            try:
                template = checked(template)
                result.pods.append(ManifestPod(path, template, ranges, _outcomes(template, ranges)))
            except InputError as error:
                why = _RENDER if _PLACEHOLDER.search(str(error)) else error
                failures.append(
                    (template.document, template.place, f"{quoted(str(template.workload))}: {why}")
                )
        result.problems += (f"{shown(path)}:{line}: {why}" for line, why in with_lines(failures))


def _outcomes(template: Template, ranges: Sequence[LimitRange]) -> list[Outcome]:
    """The pods that the apiserver can make of a template. Raises InputError if it would refuse them all."""
    specs: list[Json] = []
    with_defaults = [each for each in ranges if each.default_requests]
    for order in islice(_orders(with_defaults), _MOST_ORDERS):
        spec = defaulted(template.spec, order)
        if spec not in specs:
            specs.append(spec)
    # An operator may still change the resources of a custom resource's pod.
    admitted = [spec for spec in specs if template.custom or not refusal(spec, ranges)]
    if not admitted:
        raise InputError(f"the apiserver would refuse its pods: {refusal(specs[0], ranges)}")
    return [Outcome(pod_of(template, spec), spec) for spec in admitted]


def _orders(ranges: Sequence[LimitRange]) -> Iterator[Sequence[LimitRange]]:
    """Every order, or among many LimitRanges, one order with each of them first."""
    if len(ranges) <= 4:
        return permutations(ranges)
    return ([*ranges[first:], *ranges[:first]] for first in range(len(ranges)))


def with_lines(items: Iterable[tuple[Document, Place, T]]) -> Iterator[tuple[int, T]]:
    """Each item with the line of its place. Neighbours from one document share one reading of it."""
    for _, group in groupby(items, key=lambda item: id(item[0])):
        own = list(group)
        lines = own[0][0].lines([place for _, place, _ in own])
        yield from sorted(((lines[place], item) for _, place, item in own), key=lambda each: each[0])


def shown(path: str) -> str:
    return "(standard input)" if path == "-" else path
