"""`--from specs` judges nodes from one list of pods, and parses only the few pods that can matter."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from corewarden.dumps.specs import Risk, Specs, risk_of
from corewarden.fleet.nodes import LOST, Node, pods_on
from corewarden.fleet.results import ClusterSource, NodeResult, Owner
from corewarden.fleet.work import Track
from corewarden.formats.podjson import PIN_INIT, parse_pod
from corewarden.formats.podmeta import HASH_LABELS
from corewarden.formats.quantity import parse_millis
from corewarden.kube.api import MALFORMED, Api, Json, describe
from corewarden.kube.pages import list_all
from corewarden.model.errors import SourceError
from corewarden.model.fences import FENCE_NAME

FEW = 5  # Up to this many nodes, a list for each costs less than one list of all pods.

_NONE: Json = {}


def from_specs(api: Api, nodes: Sequence[Node], track: Track) -> Iterator[NodeResult]:
    specs = {node.name: Specs() for node in nodes}
    errors = {node.name: LOST for node in nodes if node.lost}
    if len(nodes) <= FEW:
        pods: Iterable[Json] = (raw for name in specs for raw in pods_on(api, name))
    else:
        pods = list_all(api, "/api/v1/pods")
    try:
        _sort(track(pods, "Pods"), specs, errors)
    except (SourceError, *MALFORMED) as error:
        errors = dict.fromkeys(specs, f"cannot list all pods: {describe(error)}") | errors
    now = time.time()
    for name, own in specs.items():
        result = own.judge(now)
        at_risk: Counter[Owner] = Counter()
        for _, risk in own.risks:
            if workload := risk.example.workload:
                at_risk[Owner(risk.example.namespace, workload.kind, workload.name)] += risk.cpus
        failed = next((f"rule {kind} failed" for kind in result.failed), None)
        yield NodeResult(
            name, ClusterSource.SPECS, errors.get(name, failed), findings=result.findings, at_risk=at_risk
        )


def _sort(pods: Iterable[Json], specs: dict[str, Specs], errors: dict[str, str]) -> None:
    """Files each pod that matters under its node.

    A list is in the order of names, so the pods of a template follow each other and only the first is judged.
    """
    template: object = None
    risk: Risk | None = None
    for raw in pods:
        spec, status = raw["spec"], raw.get("status") or _NONE
        if (own := specs.get(spec.get("nodeName"))) is None:
            continue
        try:
            if status.get("phase") in ("Failed", "Succeeded"):
                if _may_be_rejected(spec, status):
                    own.add(parse_pod(raw))
            elif raw["metadata"]["name"].startswith(FENCE_NAME):
                own.add(parse_pod(raw))
            elif _may_be_at_risk(spec, status):
                if (current := _template(raw["metadata"], spec, status)) != template:
                    risk, template = risk_of(parse_pod(raw)), current
                if risk:
                    own.risks.append((raw["metadata"]["name"], risk))
        except MALFORMED as error:
            errors.setdefault(spec["nodeName"], describe(error))


def _may_be_rejected(spec: Json, status: Json) -> bool:
    """True if this ended pod may have been rejected.

    A pod that a restarted kubelet has refused can show as a success, with no reason.
    """
    reason = status.get("reason", "")
    if reason.endswith("Error") or reason.startswith("OutOf"):
        return True
    return bool(status["phase"] == "Succeeded" and spec.get("restartPolicy", "Always") == "Always")


def _may_be_at_risk(spec: Json, status: Json) -> bool:
    """True if the pod asks for whole CPUs where that can go wrong.

    In a Guaranteed pod that is an init container, which can leak. In any other pod it is any container, which
    is then not pinned.
    """
    inits = spec.get("initContainers") or []
    guaranteed = status.get("qosClass") == "Guaranteed"
    for container in inits if guaranteed else inits + spec["containers"]:
        resources = container.get("resources") or _NONE
        if limit := (resources.get("limits") or _NONE).get("cpu"):
            request = (resources.get("requests") or _NONE).get("cpu", limit)
            if _whole(limit, request):
                return True
    return False


@lru_cache(maxsize=1024)
def _whole(limit: str, request: str) -> bool:
    return parse_millis(limit) == parse_millis(request) and not parse_millis(limit) % 1000


def _template(meta: Json, spec: Json, status: Json) -> object:
    """All that a Risk depends on."""
    notes, owners = meta.get("annotations") or _NONE, meta.get("ownerReferences")
    labels = meta.get("labels") or _NONE
    controlled = owners and owners[0].get("controller") and "kubernetes.io/config.mirror" not in notes
    containers = *(spec.get("initContainers") or ()), _NONE, *spec["containers"]
    reported = *(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())
    return (
        meta.get("namespace"),
        owners if controlled else meta["name"],
        [labels.get(key) for key in HASH_LABELS],
        notes.get(PIN_INIT),
        [(c.get("name"), c.get("resources"), c.get("restartPolicy")) for c in containers],
        [(c.get("name"), c.get("resources"), c.get("allocatedResources")) for c in reported],
        spec.get("resources"),
        spec.get("overhead"),
        status.get("qosClass"),
    )
