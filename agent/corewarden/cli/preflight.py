"""`corewarden preflight`: would kubelet start with a configuration, and which pods would it end?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from corewarden.cli.connect import LISTENER, connect, kubectl_flags
from corewarden.cli.output import CLEAN, FOUND, UNKNOWN, write
from corewarden.dumps.text import read_file
from corewarden.fleet.preflight import as_json, as_text, judge
from corewarden.fleet.states import AgentQuery, from_agents, from_files
from corewarden.formats.kubeletfields import decode_part, require_kubelet_config
from corewarden.model.errors import InputError
from corewarden.model.kubelet import ConfigPart

_MAX_BYTES = 1 << 20


def preflight(
    *,
    kubelet_config: str | None,
    snapshot: Sequence[str],
    kubeconfig: Path | None,
    context: str,
    output: str,
    **query: Any,
) -> int:
    judge_node = partial(judge, part=_read_config(kubelet_config) if kubelet_config else None)
    if snapshot:
        nodes = [judge_node(each) for each in from_files(snapshot)]
    else:
        with connect(kubeconfig, context) as api:
            nodes = from_agents(api, AgentQuery(**query), LISTENER, judge_node, lambda _: True)
    flags = kubectl_flags(kubeconfig, context)
    nodes = [replace(each, kubectl_flags=flags) for each in nodes]
    nodes.sort(key=lambda each: each.node)
    write(as_json(nodes) if output == "json" else as_text(nodes))
    if any(each.unsafe for each in nodes):
        return FOUND
    return UNKNOWN if any(each.outcome.doubts for each in nodes) else CLEAN


def _read_config(path: str) -> ConfigPart:
    name = "(standard input)" if path == "-" else path
    try:
        text = "".join(read_file(path, _MAX_BYTES))
        require_kubelet_config(text)
    except InputError as error:
        raise InputError(f"--kubelet-config {name}: {error}") from None
    return decode_part(name, text, drop_in=False)
