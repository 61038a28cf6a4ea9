"""The outside programs that these tests run. `.ci/tools` installs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/corewarden"
RULES = DEPLOY / "prometheus/rules.yaml"


def tool(name: str) -> str:
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    path = shutil.which(name, path=ROOT / ".tools/bin") or shutil.which(name)
    if path is None:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed: run `.ci/tools`, as root")
    return path


def attempt(name: str, *args: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    # None of these commands needs a cluster, and none may find the developer's.
    env = os.environ | {"KUBECONFIG": os.devnull}
    return subprocess.run([tool(name), *args], input=stdin, capture_output=True, text=True, env=env)


def run(name: str, *args: str | Path, stdin: str = "") -> str:
    done = attempt(name, *args, stdin=stdin)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
