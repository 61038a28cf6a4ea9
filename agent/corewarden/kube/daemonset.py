"""The agent's own DaemonSet, and what becomes of it.

Helm takes the agent's rights away in the same moment as it changes or deletes the DaemonSet. A watch is
authorized only when it opens, so two that are open beforehand still tell what happened.
"""

import threading
from contextlib import closing
from typing import NamedTuple
from urllib.parse import quote

import structlog

from corewarden.backoff import backoff
from corewarden.kube.api import Api, ApiError, Json, describe
from corewarden.kube.streams import watch_events
from corewarden.model.fences import NAME_LABEL

log = structlog.get_logger()

QUICK_ANSWER = 2.0  # This is the timeout of a request that is made after SIGTERM.
_WATCH_SECONDS = 1800
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 60.0


class ObjectName(NamedTuple):
    namespace: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "ObjectName":
        namespace, _, name = text.partition("/")
        return cls(namespace, name)

    def collection(self, api_version: str, resource: str) -> str:
        """The path of all objects of one kind in this namespace."""
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        return f"{root}/namespaces/{quote(self.namespace, safe='')}/{resource}"

    def path(self, api_version: str, resource: str) -> str:
        return f"{self.collection(api_version, resource)}/{quote(self.name, safe='')}"


def read_daemon_set(api: Api, namespaced_name: str) -> Json | None:
    """The DaemonSet `NAMESPACE/NAME`, or None if it is deleted or being deleted."""
    path = ObjectName.parse(namespaced_name).path("apps/v1", "daemonsets")
    try:
        daemon_set = api.request("GET", path, read_timeout=QUICK_ANSWER)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    return None if daemon_set["metadata"].get("deletionTimestamp") else daemon_set


def agent_variables(template: Json) -> dict[str, str]:
    """The environment of the agent's container in a pod template. A `valueFrom` reads as empty."""
    return {
        variable["name"]: variable.get("value", "")
        for container in template["spec"]["containers"]
        if container["name"] == "agent"
        for variable in container.get("env") or ()
    }


def node_of(pod: Json) -> str:
    """The node of a DaemonSet's pod. A pod that is not scheduled yet names the node in its affinity."""
    if name := pod["spec"].get("nodeName"):
        return str(name)
    required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    return str(required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0])


class DaemonSetWatch:
    """Follows the DaemonSet's pod template, and the Role `NAME-leaving` that allows this.

    The template comes from the ControllerRevisions. The DaemonSet itself changes with every pod of a
    rollout, and each change would be sent to every node.
    """

    def __init__(self, api: Api, namespaced_name: str) -> None:
        self._name = name = ObjectName.parse(namespaced_name)
        self._revisions = _Mirror(
            api,
            name.collection("apps/v1", "controllerrevisions"),
            labelSelector=f"{NAME_LABEL}=corewarden",
        )
        self._role = _Mirror(
            api,
            name.collection("rbac.authorization.k8s.io/v1", "roles"),
            fieldSelector=f"metadata.name={name.name}-leaving",
        )

    def template(self) -> Json | None:
        """The newest pod template that the watch has seen, or None if it has seen none."""
        own = [each for each in self._revisions.objects.values() if self._owns(each)]
        if not own:
            return None
        template: Json = max(own, key=lambda each: each["revision"])["data"]["spec"]["template"]
        return template

    def await_role_deletion(self, seconds: float) -> bool:
        """True once the apiserver has said that the Role is deleted.

        A failed request never counts as that.
        """
        return self._role.emptied.wait(seconds)

    def close(self) -> None:
        self._revisions.close()
        self._role.close()

    def _owns(self, revision: Json) -> bool:
        owners = revision["metadata"].get("ownerReferences") or ()
        return any((owner["kind"], owner["name"]) == ("DaemonSet", self._name.name) for owner in owners)


class _Mirror:
    """A local copy of a few objects. While the apiserver fails or refuses, the copy stays as it was."""

    def __init__(self, api: Api, path: str, **selector: str) -> None:
        self._api, self._path, self._selector = api, path, selector
        # The keys are names. The map is replaced whole, so it is read without a lock.
        self.objects: dict[str, Json] = {}
        self.emptied = threading.Event()  # It is set while there are no objects, if there were some before.
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="departure", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        failures = 0
        while not self._closed.is_set():
            try:
                self._list_and_watch()
                failures = 0
            except (ApiError, LookupError, TypeError) as error:
                if failures == 0:
                    log.info("daemon_set_watch_failed", path=self._path, error=describe(error))
                failures += 1
            self._closed.wait(backoff(failures, _FIRST_WAIT, _LONGEST_WAIT))

    def _list_and_watch(self) -> None:
        listed = self._api.request("GET", self._path, query=self._selector | {"resourceVersion": "0"})
        self._replace({each["metadata"]["name"]: each for each in listed["items"] or ()})
        query = self._selector | {
            "watch": "true",
            "resourceVersion": listed["metadata"]["resourceVersion"],
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        response = self._api.open("GET", self._path, query=query, read_timeout=_WATCH_SECONDS + 60)
        with closing(response):
            for event in watch_events(response):
                if event["type"] == "ERROR" or self._closed.is_set():
                    return
                name = event["object"]["metadata"]["name"]
                objects = self.objects | {name: event["object"]}
                if event["type"] == "DELETED":
                    del objects[name]
                self._replace(objects)

    def _replace(self, objects: dict[str, Json]) -> None:
        if objects:
            self.emptied.clear()
        elif self.objects:
            self.emptied.set()
        self.objects = objects
