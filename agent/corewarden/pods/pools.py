"""Each online CPU in exactly one pool."""

from collections.abc import Mapping

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Audit
from corewarden.model.nodestate import Snapshot
from corewarden.pods.assignments import assigned_cpus


def pools(snapshot: Snapshot, audit: Audit) -> Mapping[str, CpuSet] | None:
    """None if a source is down. Saved files show only the CPUs that they list, and no reservation."""
    state = snapshot.cpu_state
    if state is None or audit.leaks is None:
        return None
    if not snapshot.offline and (snapshot.topology is None or (state.pins and snapshot.reserved is None)):
        return None
    assigned = assigned_cpus(state) if state.pins else EMPTY
    online = snapshot.topology.online if snapshot.topology else state.default | assigned
    leaked = audit.leaked_cpus & online
    exclusive = (assigned & online) - leaked
    reserved = ((snapshot.reserved or EMPTY) & online) - leaked - exclusive if state.pins else EMPTY
    shared = online - leaked - exclusive - reserved
    return {"reserved": reserved, "shared": shared, "exclusive": exclusive, "leaked": leaked}
