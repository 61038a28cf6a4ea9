"""The image's pruning. tests/e2e/test_deploy.py builds the image and runs it."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from corewarden.demo.sim.manifest import app, guaranteed, init
from tests.deploy.tools import DEPLOY

SITE = Path(sysconfig.get_path("purelib"))
PATTERNS = [line for line in (DEPLOY / "image/unused.txt").read_text().splitlines() if line[0] != "#"]

# Hides the paths on standard input from `import`, runs the command, then loads all that loads on demand.
PROBE = """
import importlib, importlib.machinery, pathlib, pkgutil, sys
gone = {pathlib.Path(line) for line in sys.stdin.read().splitlines()}

class Pruned(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        spec = super().find_spec(name, path, target)
        file = pathlib.Path(spec and spec.origin or "/")
        return None if gone & {file, *file.parents} else spec

sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Pruned
import corewarden.cli
corewarden.cli.main(sys.argv[1:])
for module in pkgutil.walk_packages(corewarden.__path__, "corewarden."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
from pyroute2 import IPRoute
"""


def check_without(node, patterns: list[str]) -> subprocess.CompletedProcess[str]:
    gone = "\n".join(str(path) for pattern in patterns for path in SITE.glob(pattern))
    command = [sys.executable, "-c", PROBE, "check", *node.flags(), "--grace=0", "--output=json"]
    return subprocess.run(command, input=gone, capture_output=True, text=True)


def test_every_pattern_prunes_something():
    assert [pattern for pattern in PATTERNS if not any(SITE.glob(pattern))] == []


def test_agent_works_without_what_the_image_leaves_out(make_node):
    node = make_node("static")
    node.run(guaranteed("db", init("warm", 4), app("db", 1)))
    done = check_without(node, PATTERNS)
    assert done.returncode == 0 and "init_container_leak" in done.stdout, done.stderr
    assert "No module named 'urllib3'" in check_without(node, [*PATTERNS, "urllib3"]).stderr
