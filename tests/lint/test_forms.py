"""`lint` reads each way of writing a pod as kubectl and the apiserver do."""

import pytest

from corewarden.lint.judge import lint_files
from corewarden.lint.read import read_manifests
from tests.lint.forms import BURSTABLE, DIFFERENCES, FORMS, REFUSED, as_bytes

CASES = FORMS | {name: (text, own) for name, (text, _, own) in DIFFERENCES.items()}


@pytest.mark.parametrize(("text", "answer"), CASES.values(), ids=CASES)
def test_form(tmp_path, text, answer):
    (file := tmp_path / "pod.yaml").write_bytes(as_bytes(text))
    read = read_manifests([str(file)])
    if answer == REFUSED:
        assert read.problems
        return
    assert not read.problems
    (pod,) = (each.pod for each in read.pods)
    assert (pod.containers[0].milli_cpu if pod.guaranteed else BURSTABLE) == answer
    if answer != BURSTABLE:
        found = lint_files([str(file)], multiple=1, skip_others=False).found
        assert [each.line > 1 for each in found] == ([True] if answer % 1000 == 0 else [])
