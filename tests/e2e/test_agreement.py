"""Lint, the policies on a real apiserver and the agent name the same containers. No node is needed."""

import json
import random

import pytest

from corewarden.cli import main
from corewarden.formats.podjson import parse_pod
from tests.e2e.apiserver import MUTATING_POLICIES, Json, apiserver
from tests.e2e.pods import IMAGE, pod
from tests.e2e.policies import TEMPLATED, advice, annotated, install_each_action, marked, submit, workload

pytestmark = pytest.mark.smoke
SEEDS = range(200)
# Each group is one amount, in its spellings. The apiserver rounds up to a millicore.
CPUS = [
    (1, "1", "1000m", 1.0, "0.9995", "1e0"),
    (4, "4.000", "4000000u", "3999.1m", "0.004k"),
    ("1Ki", 1024),
    ("1e3", "1k"),
    ("999m", 0.999),
    ("1001m", "1.0001"),
    ("2500m", 2.5),
]
MEMORY = [("1Gi", "1024Mi", 1073741824, "1073741824000m"), ("1G", "1e9"), ("1.5Gi", "1536Mi")]


def resources(draw: random.Random) -> Json:
    made: Json = {"limits": {}, "requests": {}}
    for name, amounts in (("cpu", CPUS), ("memory", MEMORY)):
        spellings = draw.choice(amounts)
        limit, same = draw.choice(spellings), draw.choice(spellings)
        equal = [(limit, same), (limit, None)]
        unequal = [(limit, "1m"), (limit, 0), (None, same), (None, None), (0, 0), (0, None)]
        for side, value in zip(made, draw.choice(unequal if draw.random() < 0.06 else equal), strict=True):
            if value is not None:
                made[side][name] = value
    return {side: values for side, values in made.items() if values}


def drawn_pod(draw: random.Random) -> Json:
    def containers(role: str, count: int) -> list[Json]:
        return [{"name": f"{role}-{n}", "image": IMAGE, "resources": resources(draw)} for n in range(count)]

    inits = containers("init", draw.choice([0, 1, 1, 2, 3]))
    for each in inits:
        each |= {"restartPolicy": "Always"} if draw.random() < 0.25 else {}
    made = pod("drawn", *containers("app", draw.randint(1, 2)), init=inits)
    if draw.random() < 0.15:
        # Not {}: only some releases, this one among them, class such a pod as BestEffort.
        pod_level = [{"limits": {"cpu": "8k"}}, {"requests": {"memory": "1Ti"}}]
        made["spec"]["resources"] = draw.choice(pod_level)
    if draw.random() < 0.15:
        made = annotated(made, {"corewarden/pin-init": draw.choice(["true", "true", "True", "false", ""])})
    return made


def pinned_inits(admitted: Json) -> dict[str, int]:
    """By the agent's reading of a pod, with the apiserver's own defaults and QoS class."""
    seen = parse_pod(admitted)
    return {} if seen.pin_init else {c.name: c.exclusive_cpus for c in seen.inits if c.exclusive_cpus}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with apiserver(tmp_path_factory.mktemp("apiserver"), *MUTATING_POLICIES) as server:
        install_each_action(server)
        yield server


def test_all_agree_on_what_can_leak_and_on_its_cure(api, tmp_path, capsys):
    def linted(manifest: Json) -> dict[str, str]:
        (file := tmp_path / "manifest.json").write_text(json.dumps(manifest))
        assert main(["lint", "--output=json", str(file)]) in (0, 1), manifest
        findings = json.loads(capsys.readouterr().out)["findings"]
        return {f["container"]: f["remedy"] for f in findings if f["kind"] == "init_container_leak"}

    leaking = 0
    for seed in SEEDS:
        made = drawn_pod(draw := random.Random(seed))
        template, why = workload(draw.choice(TEMPLATED), made), f"seed {seed}: {json.dumps(made)}"
        plain, warned, denied, fixed = (
            submit(api, each, made) for each in ("default", "warn", "deny", "fix")
        )
        assert plain.ok, f"{plain.body['message']}; {why}"
        cure = {name: f"{cpus * 1000 - 1}m" for name, cpus in pinned_inits(plain.body).items()}

        assert advice(warned) == advice(denied) == marked(fixed) == cure, why
        assert advice(submit(api, "warn", template)) == cure, why
        assert warned.ok and denied.ok == (not cure), why
        for remedies in (linted(made), linted(template)):
            assert remedies.keys() == cure.keys(), why
            assert all(value in remedies[name] for name, value in cure.items()), why

        assert not pinned_inits(fixed.body) and not linted(fixed.body), why
        assert parse_pod(fixed.body).long_running == parse_pod(plain.body).long_running, why
        leaking += bool(cure)
    assert len(SEEDS) / 5 < leaking < len(SEEDS) * 4 / 5
