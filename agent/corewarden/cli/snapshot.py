"""`corewarden snapshot`: prints a node's state as JSON."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from corewarden.cli.connect import LISTENER, connect
from corewarden.cli.output import tell, write
from corewarden.dumps.snapshot import take
from corewarden.fleet.states import AgentQuery, snapshot_of
from corewarden.formats.codec import encode
from corewarden.model.health import outages
from corewarden.model.snapshot import Snapshot
from corewarden.settings import Settings

_NOT_PRINTABLE_ASCII = re.compile(r"[^\n -~]")


def of_this_node(settings: Settings) -> int:
    from corewarden.agent.once import audit_once  # Asking an agent needs no gRPC.

    return _print(take(audit_once(settings), settings.node_name))


def through_agent(node: str, *, kubeconfig: Path | None, context: str, **query: Any) -> int:
    with connect(kubeconfig, context) as api:
        return _print(snapshot_of(api, node, AgentQuery(**query), LISTENER))


def _print(snapshot: Snapshot) -> int:
    for source, why in outages(snapshot.state.health).items():
        tell(f"the snapshot lacks {source}: {why}")
    text = msgspec.json.format(encode(snapshot), indent=1).decode()
    # As ASCII it survives any locale, and no name can rewrite the terminal.
    write(_NOT_PRINTABLE_ASCII.sub(lambda found: json.dumps(found[0])[1:-1], text))
    return 0
