"""This node's fence pods, in the apiserver."""

from collections.abc import Callable
from dataclasses import dataclass

from corewarden.enforce.fence.manifest import fence_pod
from corewarden.enforce.fence.workloads import TIMEOUT, Selector, Target
from corewarden.kube.api import Api, ApiError, Json
from corewarden.kube.pages import list_all
from corewarden.model.fences import FENCE_NAME, FENCE_OF, NAME_LABEL
from corewarden.settings import Settings


@dataclass(frozen=True, slots=True)
class FencePod:
    name: str
    key: str
    target: Target | None  # It is None for a pod that has the fences' label but not their shape.
    admitted: bool  # True if kubelet has taken it.
    ended: str  # It says why the pod no longer keeps anything out, or is empty.


class FencePods:
    def __init__(self, api: Api, settings: Settings, node_uid: Callable[[], str]) -> None:
        self._api, self._settings, self._node_uid = api, settings, node_uid
        self._path = f"/api/v1/namespaces/{settings.fence_namespace}/pods"

    def list(self) -> list[FencePod]:
        labelled, here = f"{NAME_LABEL}={FENCE_NAME}", f"spec.nodeName={self._settings.node_name}"
        found = list_all(self._api, self._path, labelSelector=labelled, fieldSelector=here)
        return [_parse(raw) for raw in found if self._is_ours(raw["metadata"])]

    def _is_ours(self, metadata: Json) -> bool:
        """False for a fence of another agent's pod, as during a hand-over. It goes with that pod."""
        own_uid = self._settings.fence_owner.partition("/")[2]
        owners = metadata.get("ownerReferences") or ()
        return all(owner["kind"] != "Pod" or owner["uid"] == own_uid for owner in owners)

    def create(self, key: str, target: Target) -> str:
        """Returns the new pod's name."""
        pod = fence_pod(self._settings, self._node_uid(), key, target)
        self._api.request("POST", self._path, body=pod, read_timeout=TIMEOUT)
        return str(pod["metadata"]["name"])

    def delete(self, name: str) -> None:
        try:
            self._api.request("DELETE", f"{self._path}/{name}", read_timeout=TIMEOUT)
        except ApiError as error:
            if error.status != 404:
                raise


def _parse(raw: Json) -> FencePod:
    metadata, status = raw["metadata"], raw.get("status") or {}
    ended = ""
    if status.get("phase") in ("Failed", "Succeeded"):
        ended = status.get("message") or status.get("reason") or "its container has exited"
    elif metadata.get("deletionTimestamp"):
        ended = "it was deleted"
    key = (metadata.get("annotations") or {}).get(FENCE_OF, "")
    return FencePod(metadata["name"], key, _target(raw["spec"]), "startTime" in status, ended)


def _target(spec: Json) -> Target | None:
    anti_affinity = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
    match anti_affinity.get("requiredDuringSchedulingIgnoredDuringExecution"):
        case [{"namespaces": [namespace], "labelSelector": {"matchLabels": _} as selector}]:
            return Target(namespace, Selector.from_json(selector))
    return None
