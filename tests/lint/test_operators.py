"""Objects whose pods an operator makes."""

import json

import pytest

from corewarden.cli import main

RESOURCES = {"resources": {"requests": {"cpu": "2"}}}
POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "p"},
    "spec": {"containers": [{"name": "app"}]},
}


def custom(kind, spec):
    return {"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}


@pytest.fixture
def lint(tmp_path, capsys):
    def run(*objects, flags=()):
        (tmp_path / "m.json").write_text("".join(map(json.dumps, objects)))
        return main(["lint", *flags, str(tmp_path / "m.json")]), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    "spec",
    [
        RESOURCES,
        {"pools": [{"kafka": RESOURCES}]},
        {"domain": {"cpu": {"cores": 4}}},
        {"driver": {"cores": 2}},
        {"domain": {"cpu": {"sockets": 4}}},
        {"taskManager": {"resource": {"cpu": 4}}},
    ],
)
def test_one_that_asks_for_cpus_is_no_pass_by_itself(lint, spec):
    code, said = lint(custom("Thing", spec))
    assert code == 2 and "-o yaml | corewarden lint -" in said
    assert lint(custom("Thing", spec), flags=["--skip-other-files"])[0] == 0
    assert lint(custom("Thing", spec), POD) == (0, said)


@pytest.mark.parametrize(
    "spec", [{"limits": {"cpu": "1000"}}, {"policies": [{"maxAllowed": {"cpu": "4"}}]}, {"hosts": ["a"]}]
)
def test_one_that_only_bounds_cpus_passes(lint, spec):
    assert lint(custom("Thing", spec)) == (0, "")
