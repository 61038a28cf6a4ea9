"""Manifests to findings, each with its file and line."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from corewarden.explain.edits import Edit, listed
from corewarden.explain.predict import Prediction, predict
from corewarden.formats.documents import Place, sequence
from corewarden.lint.files import Document
from corewarden.lint.limitranges import LimitRange, refusal
from corewarden.lint.manifests import CONTAINER_LISTS, Json, container_places
from corewarden.lint.read import ManifestPod, read_manifests, with_lines
from corewarden.model.errors import InputError
from corewarden.model.findings import Finding, Severity


@dataclass(frozen=True, slots=True)
class Located:
    file: str
    line: int
    source: str  # Helm rendered it from this template.
    finding: Finding


@dataclass(frozen=True, slots=True)
class Linted:
    found: Sequence[Located]
    problems: Sequence[str]  # Each says what could not be judged.
    patches: int
    templates: int
    opaque: Sequence[str]  # Each names an object that was passed over, which does not fail the run.


def lint_files(paths: Iterable[str], *, multiple: int, skip_others: bool) -> Linted:
    """Judge the manifests in these files and folders.

    `multiple` is the number of threads in a core under `full-pcpus-only`, and otherwise 1.
    """
    manifests = read_manifests(paths, skip_others=skip_others)
    placed = (each for pod in manifests.pods for each in _findings(pod, multiple))
    found = [replace(located, line=line) for line, located in with_lines(placed)]
    return Linted(found, manifests.problems, manifests.patches, len(manifests.pods), manifests.opaque)


def _findings(pod: ManifestPod, multiple: int) -> Iterator[tuple[Document, Place, Located]]:
    """The findings of one template, each with the place of the value to edit. Their lines are still 0."""
    by_outcome = [
        list(predict(outcome.pod, multiple, partial(objection, outcome.spec, pod.limit_ranges)))
        for outcome in pod.outcomes
    ]
    caveat = ""
    if any(each != by_outcome[0] for each in by_outcome):
        names = listed(each.name for each in pod.limit_ranges if each.default_requests)
        caveat += f" LimitRanges {names} disagree on its defaults, and any of them can win."
    if pod.template.custom:
        caveat += " Its operator may change the pod's resources."
    document, places = pod.template.document, container_places(pod.template)
    for finding, field in max(by_outcome, key=_gravity):
        worded = replace(finding, summary=finding.summary + caveat)
        yield (
            document,
            (*places[finding.container], *field),
            Located(pod.file, 0, document.helm_source, worded),
        )


def _gravity(predictions: Sequence[Prediction]) -> tuple[int, int]:
    warnings = [finding for finding, _ in predictions if finding.severity is not Severity.INFO]
    return len(warnings), len(predictions)


def objection(spec: Json, ranges: Sequence[LimitRange], edits: Sequence[Edit]) -> str:
    """Why the LimitRanges would refuse the pod once it has these edits, or "" if they would not."""
    if not ranges:
        return ""
    edited = {key: [_edited(each, edits) for each in sequence(spec, key)] for key in CONTAINER_LISTS}
    try:
        return refusal({**spec, **edited}, ranges)
    except InputError:  # A custom resource can hold values that only its operator makes into quantities.
        return ""


def _edited(container: Json, edits: Sequence[Edit]) -> Json:
    values = {edit.resource: edit.value for edit in edits if edit.container.name == container["name"]}
    resources = {side: {**amounts, **values} for side, amounts in container["resources"].items()}
    return {**container, "resources": resources}
