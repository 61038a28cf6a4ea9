"""The real kubectl and apiserver give the answers that `tests/lint/forms.py` holds `lint` to."""

from fractions import Fraction

import pytest
from kubernetes.utils import parse_quantity

from tests.e2e.apiserver import apiserver
from tests.lint.forms import DIFFERENCES, FORMS, REFUSED, as_bytes

CASES = FORMS | {name: (text, answer) for name, (text, answer, _) in DIFFERENCES.items()}
ANSWER = "jsonpath={.status.qosClass} {.spec.initContainers[0].resources.limits.cpu} "


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with apiserver(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


@pytest.mark.parametrize(("text", "answer"), CASES.values(), ids=CASES)
def test_form(api, tmp_path, tmp_path_factory, text, answer):
    (file := tmp_path / "pod.yaml").write_bytes(as_bytes(text))
    cache = f"--cache-dir={tmp_path_factory.getbasetemp() / 'kubectl'}"
    done = api.kubectl(cache, "create", "--dry-run=server", "-f", str(file), "-o", ANSWER)
    if done.returncode:
        assert answer == REFUSED, done.stderr
        return
    qos, *cpu = done.stdout.split()
    assert len(cpu) <= 1, "kubectl read several pods"
    assert (Fraction(parse_quantity(cpu[0])) * 1000 if qos == "Guaranteed" else qos) == answer
