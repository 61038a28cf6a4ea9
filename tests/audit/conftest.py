import json

import pytest

from corewarden.commands.check import check
from corewarden.config import Settings


@pytest.fixture
def run_check(tmp_path, capsys):
    """Saves the inputs and checks them. Gives the exit code and the output, parsed if it is JSON."""

    def save(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return str(tmp_path / name)

    def run(state, pods, *, memory=None, node="", output="json"):
        code = check(
            Settings(node_name=node),
            cpu_state=save("cpu", state),
            memory_state=memory and save("memory", memory),
            pods=save("pods", pods),
            output=output,
        )
        out = capsys.readouterr().out
        return code, json.loads(out) if output == "json" else out

    return run
