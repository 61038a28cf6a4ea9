from collections.abc import Iterator

from corewarden.explain.phrases import finding, pod_name
from corewarden.model.errors import some
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.shield import Part, Stranded
from corewarden.rules.declare import rule

_EFFECTS = {
    Part.HOST: "the host's processes are confined",
    Part.PAUSE: "pause containers are confined",
    Part.IRQ: "interrupts are moved",
    Part.QUOTA: "CPU quotas are lifted",
}
_RELEASE = "Start the agent again as it was, or release the node, which puts everything back."
_STOP_FIRST = (
    "The agent that runs here lacks the means to put this back, and holds the shield's record. Stop it "
    "and run `corewarden release`. With the chart, upgrade to mode=release, and then back."
)


@rule(Severity.WARNING)
def stranded_cpuset(node_state: NodeState, stranded: Stranded) -> Iterator[Finding]:
    """Pins or the shield remain, and no agent keeps them."""
    remedy = _RELEASE if stranded.command else _STOP_FIRST
    if stranded.containers:
        names = sorted(
            f"{container.name} of pod {pod_name(pod)}"
            for pod in (node_state.pods or {}).values()
            for container in pod.containers
            if container.id in stranded.containers
        )
        example = f": {some(names)}" if names else ""
        yield finding(
            f"Manage mode has left {len(stranded.containers)} container(s) confined{example}. No agent "
            "keeps new containers off their CPUs, or gives them those that come free.",
            remedy,
            subject="pins",
            command=stranded.command,
        )
    if stranded.parts:
        parts = [part for part in Part if part in stranded.parts]
        yield finding(
            f"No agent keeps the shield's {', '.join(parts)}, and yet "
            f"{', '.join(_EFFECTS[part] for part in parts)}.",
            remedy,
            subject="shield",
            command=stranded.command,
        )
