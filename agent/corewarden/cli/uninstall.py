"""`corewarden await-uninstall`: the chart's hook, which names the nodes that an uninstall has missed."""

from contextlib import closing
from pathlib import Path

from corewarden.export.terminal import printable
from corewarden.fleet.uninstall import await_departures, post_event
from corewarden.kube.api import Api
from corewarden.kube.daemonset import ObjectName, read_daemon_set

_WAY_OUT = (
    "Pins or the shield may remain there until the node reboots. Install corewarden with its defaults, and "
    "the finding stranded_cpuset gives the command for each node that needs one."
)


def await_uninstall(daemon_set: str, selector: str, kubeconfig: Path | None, timeout: float) -> int:
    """Exits 0 even if nodes were missed, since Helm could do nothing about a failure."""
    with closing(Api(kubeconfig)) as api:
        # The output of `helm template` holds the hooks too, and kubectl applies them like all else.
        if read_daemon_set(api, daemon_set):
            print(f"The DaemonSet {printable(daemon_set)} exists, so this is no uninstall.")
            return 0
        name = ObjectName.parse(daemon_set)
        outcome = await_departures(api, name, selector, timeout)
        print(f"corewarden has put back everything on {len(outcome.released)} node(s).")
        for node, why in sorted(outcome.missed.items()):
            print(printable(f"Missed node {node}: {why}"))
        if not outcome.complete:
            print("The apiserver could not show the agents that had already gone, so others may be missed.")
        if outcome.missed or not outcome.complete:
            print(_WAY_OUT, flush=True)
        if outcome.missed:
            post_event(api, name, outcome)
    return 0
