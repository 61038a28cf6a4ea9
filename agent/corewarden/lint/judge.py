"""Manifests to findings, each with its file and line."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from corewarden.explain.predict import predict
from corewarden.formats.documents import load_documents, yaml_values
from corewarden.lint.folders import Input, Patches, inputs, read_manifest
from corewarden.lint.lines import FLOW_YAML, Place, find_lines
from corewarden.lint.manifests import Contents, Template, container_places, contents, pod_of
from corewarden.model.errors import InputError, quoted
from corewarden.model.findings import Finding

_RENDER = (
    "it is a template that has not been rendered. Render it first, as in "
    "`helm template CHART | corewarden lint -`, or with envsubst."
)
_ACTION = re.compile(r"\{\{|\{%")
_PLACEHOLDER = re.compile(r"\{\{|\{%|\$[({A-Za-z_]")
# ytt writes its actions as comments, so the values that they stand for would look absent.
_YTT = re.compile(r"\b(?:cpu|memory|limits|requests|resources|[cC]ontainers|initContainers): +#@ ")
# Without these words, a file that cannot be parsed hides nothing.
_ABOUT_PODS = re.compile(r"""\bkind\b"""), re.compile(r"""\b(?:[cC]ontainers|template|LimitRange)\b""")
_HELM_SOURCE = "# Source: "


@dataclass(frozen=True, slots=True)
class Located:
    file: str
    line: int
    source: str  # the template that Helm rendered it from
    finding: Finding


@dataclass(slots=True)
class Linted:
    found: list[Located] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what could not be judged
    patches: int = 0
    templates: int = 0


def lint_files(paths: Iterable[str], *, multiple: int, skip_others: bool) -> Linted:
    """A file that cannot be read is a problem, and the rest are still judged."""
    result, patches, everything = Linted(), Patches(), Contents()
    files: list[tuple[str, str, list[Template]]] = []
    for each in inputs(paths):
        if each.path != "-" and each.path in patches:
            result.patches += 1
            continue
        try:
            text, held = _read(each, strict=each.path == "-" or (each.named and not skip_others))
        except InputError as error:
            result.problems.append(f"{shown(each.path)}: {error}")
            continue
        everything.objects |= held.objects
        everything.defaults |= held.defaults
        if held.templates:
            files.append((each.path, text, held.templates))
    judged = {template.identity for _, _, templates in files for template in templates}
    for path, text, templates in files:
        # What is saved from a cluster repeats a Deployment in its ReplicaSets and pods.
        own = [template for template in templates if template.owner not in judged]
        _judge(result, path, text, own, everything, multiple)
    if not (everything.objects or result.problems or skip_others):
        why = "only kustomize patches: lint the output of `kustomize build`" if result.patches else "none"
        result.problems.append(f"looked for manifests in .yaml, .yml and .json files, and found {why}")
    return result


def _read(file: Input, *, strict: bool) -> tuple[str, Contents]:
    if file.problem:
        raise InputError(file.problem)
    text = read_manifest(file.path)
    try:
        held = contents(list(yaml_values([text])) if FLOW_YAML.match(text) else load_documents(text))
    except InputError as error:
        if not strict and not all(word.search(text) for word in _ABOUT_PODS):
            return text, Contents()
        raise InputError(_RENDER if _ACTION.search(text) else str(error)) from None
    if held.templates and _YTT.search(text):
        raise InputError(_RENDER)
    if strict and not held.objects:
        what = "holds no Kubernetes objects, which have a `kind`" if text.strip() else "is empty"
        raise InputError(f"it {what}")
    return text, held


def _judge(result: Linted, path: str, text: str, own: list[Template], held: Contents, multiple: int) -> None:
    found: list[tuple[Place, Finding]] = []
    failed: list[tuple[Place, str]] = []
    for template in own:
        try:
            pod = pod_of(template, held.defaults.get(template.namespace, {}))
        except InputError as error:
            why = _RENDER if _PLACEHOLDER.search(str(error)) else error
            failed.append((template.place, f"{quoted(str(template.workload))}: {why}"))
            continue
        result.templates += 1
        places = container_places(template, pod)
        for finding, to_edit in predict(pod, multiple):
            summary = finding.summary + " Its operator may change the pod's resources." * template.custom
            found.append(((*places[finding.container], *to_edit), replace(finding, summary=summary)))
    if not (found or failed):
        return
    lines = find_lines(text, [each[0] for each in found] + [place for place, _ in failed])
    result.problems += (f"{shown(path)}:{lines[place]}: {why}" for place, why in failed)
    sources = list(_sources(text))
    for place, finding in sorted(found, key=lambda each: lines[each[0]]):
        _, source = sources[bisect_right(sources, lines[place], key=lambda each: each[0]) - 1]
        result.found.append(Located(path, lines[place], source, finding))


def _sources(text: str) -> Iterator[tuple[int, str]]:
    """From which line on each of Helm's templates holds."""
    yield 0, ""
    for number, line in enumerate(text.split("\n") if _HELM_SOURCE in text else (), 1):
        if line.startswith((_HELM_SOURCE, "---")):
            yield number, line.partition(_HELM_SOURCE)[2].strip()


def shown(path: str) -> str:
    return "(standard input)" if path == "-" else path
