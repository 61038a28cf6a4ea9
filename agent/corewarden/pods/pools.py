"""Each online CPU in exactly one pool."""

from collections.abc import Mapping

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Audit
from corewarden.model.nodestate import NodeState
from corewarden.pods.assignments import assigned_cpus


def pools(node_state: NodeState, audit: Audit) -> Mapping[str, CpuSet] | None:
    """None if a source is down. Saved files show only the CPUs that they list, and no reservation."""
    state = node_state.cpu_state
    if state is None or audit.leaks is None:
        return None
    if not node_state.offline and (
        node_state.topology is None or (state.pins and node_state.reserved is None)
    ):
        return None
    assigned = assigned_cpus(state) if state.pins else EMPTY
    online = node_state.topology.online if node_state.topology else state.default | assigned
    leaked = audit.leaked_cpus & online
    exclusive = (assigned & online) - leaked
    reserved = ((node_state.reserved or EMPTY) & online) - leaked - exclusive if state.pins else EMPTY
    shared = online - leaked - exclusive - reserved
    return {"reserved": reserved, "shared": shared, "exclusive": exclusive, "leaked": leaked}
