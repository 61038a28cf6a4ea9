"""How the agent, the benchmarks and the tests start other programs."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_child_runs_python_before_its_program():
    """`preexec_fn` also runs gRPC's fork handlers, which sometimes abort the child (grpc/grpc#43055)."""
    uses = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for folder in ("agent", "bench", "tests")
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.keyword) and node.arg == "preexec_fn"
    ]
    assert not uses, "start the program through a wrapper such as `env` or `prlimit`"
