"""What the apiserver stores: the Node, its pods with their recent history, and Events."""

import json
import threading
import time
import uuid
from typing import Any

from corewarden.demo.sim.manifest import Json
from corewarden.explain.phrases import utc

HISTORY = 4096  # A watch that falls further behind gets a 410.
MAX_EVENTS = 1000  # This limit stands in for the Events' time to live.
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Refusal(Exception):
    def __init__(self, code: int, reason: str, message: str, name: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.status = {
            "kind": "Status",
            "apiVersion": "v1",
            "status": "Failure",
            "code": code,
            "reason": reason,
            "message": message,
            "details": {"name": name},
        }


class Cluster:
    """The apiserver's objects. Use them only through the methods, or while holding `changed`."""

    def __init__(self, node_name: str, capacity: int, allocatable: int, memory: int) -> None:
        self.node_name = node_name
        self.changed = threading.Condition()
        self.version = 1  # This is the resourceVersion of the pods.
        self.events: dict[tuple[str, str], Json] = {}
        self.node: Json = {
            "kind": "Node",
            "apiVersion": "v1",
            "metadata": {"name": node_name, "uid": str(uuid.uuid4()), "resourceVersion": "1"},
            "status": {
                "capacity": {"cpu": str(capacity), "memory": f"{memory >> 10}Ki"},
                "allocatable": {"cpu": str(allocatable), "memory": f"{(memory >> 10) - 102400}Ki"},
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        }
        self.objects: dict[str, Json] = {}  # These are the controllers, by their path in the API.
        self._pods: dict[str, tuple[str, bytes]] = {}  # Each UID maps to a node name and the pod's JSON.
        # Each version maps to a node name and a watch event.
        self._history: dict[int, tuple[str, bytes]] = {}

    def put_pod(self, pod: Json) -> None:
        with self.changed:
            uid = pod["metadata"]["uid"]
            self._pods[uid] = self._record("MODIFIED" if uid in self._pods else "ADDED", pod)

    def delete_pod(self, uid: str) -> None:
        with self.changed:
            if stored := self._pods.pop(uid, None):
                self._record("DELETED", json.loads(stored[1]))

    def pods(self, node: str | None) -> list[bytes]:
        with self.changed:
            return [pod for bound, pod in self._pods.values() if node in (None, bound)]

    def select(self, namespace: str, labels: str = "", fields: str = "") -> list[Json]:
        """A namespace's pods, or every pod, that match selectors of the forms `key=value` and `!key`."""
        found = []
        for pod in map(json.loads, self.pods(None)):
            meta, phase = pod["metadata"], pod["status"]["phase"]
            own_fields = {"spec.nodeName": pod["spec"].get("nodeName", ""), "status.phase": phase}
            selected = _matches(meta.get("labels", {}), labels) and _matches(own_fields, fields)
            if selected and namespace in ("", meta["namespace"]):
                found.append(pod)
        return found

    def create_pod(self, pod: Json) -> Json:
        """Stores a pod that a client has made. kubelet admits it, and runs nothing of it."""
        now = utc(time.time())
        pod["metadata"].update(uid=str(uuid.uuid4()), creationTimestamp=now)
        self.put_pod(pod | {"status": {"phase": "Pending", "qosClass": "BestEffort", "startTime": now}})
        return pod

    def named_pod(self, namespace: str, name: str) -> Json:
        for pod in self.select(namespace):
            if pod["metadata"]["name"] == name:
                return pod
        raise Refusal(404, "NotFound", f'pods "{name}" not found')

    def repels(self, namespace: str, labels: Json) -> bool:
        """True if the required anti-affinity of a pod on the node keeps a pod with these labels away."""
        with self.changed:
            repelling = [json.loads(pod) for _, pod in self._pods.values() if b'"podAntiAffinity"' in pod]
        return any(
            namespace in term["namespaces"] and term["labelSelector"]["matchLabels"].items() <= labels.items()
            for pod in repelling
            for term in pod["spec"]["affinity"]["podAntiAffinity"][_REQUIRED]
            if pod["status"]["phase"] not in ("Succeeded", "Failed")
        )

    def changes(self, since: int, node: str | None) -> list[bytes]:
        with self.changed:
            if since < self.version and since + 1 not in self._history:
                raise Refusal(410, "Expired", f"too old resource version: {since} ({self.version})")
            entries = (self._history[version] for version in range(since + 1, self.version + 1))
            return [line for bound, line in entries if node in (None, bound)]

    def compact(self) -> None:
        """Forgets the history. Every watch, open or resumed, gets a 410 until its client lists again."""
        with self.changed:
            self._history.clear()
            self.version += 1
            self.changed.notify_all()

    def create_event(self, namespace: str, event: Json) -> Json:
        meta = event.setdefault("metadata", {})
        if "name" not in meta and "generateName" in meta:
            meta["name"] = meta["generateName"] + uuid.uuid4().hex[:5]
        about = event.get("involvedObject", {}).get("namespace") or "default"
        if not meta.get("name") or about != namespace:
            raise Refusal(422, "Invalid", "an Event needs a name, and the namespace of its involvedObject")
        with self.changed:
            if (namespace, meta["name"]) in self.events:
                raise Refusal(409, "AlreadyExists", f'events "{meta["name"]}" already exists')
            meta.update(namespace=namespace, uid=str(uuid.uuid4()))
            self.events[namespace, meta["name"]] = event
            if len(self.events) > MAX_EVENTS:
                del self.events[next(iter(self.events))]
            self.changed.notify_all()
        return event

    def event(self, namespace: str, name: str) -> Json:
        if event := self.events.get((namespace, name)):
            return event
        raise Refusal(404, "NotFound", f'events "{name}" not found')

    def condition(self, kind: str) -> Json | None:
        with self.changed:
            return next((c for c in self.node["status"]["conditions"] if c["type"] == kind), None)

    def patch(self, target: Json, patch: Json, *, strategic: bool) -> Json:
        with self.changed:
            target.update(_merged(target, patch, strategic))
            self.changed.notify_all()
        return target

    def _record(self, kind: str, pod: Json) -> tuple[str, bytes]:
        self.version += 1
        pod["metadata"]["resourceVersion"] = str(self.version)
        node, text = pod["spec"].get("nodeName", ""), json.dumps(pod).encode()
        self._history[self.version] = node, b'{"type":"%s","object":%s}\n' % (kind.encode(), text)
        self._history.pop(self.version - HISTORY, None)
        self.changed.notify_all()
        return node, text


def _matches(values: Json, selector: str) -> bool:
    terms = (term.partition("=") for term in selector.split(",") if term)
    return all(values.get(key) == value if equals else key[1:] not in values for key, equals, value in terms)


def _merged(old: Any, patch: Any, strategic: bool) -> Any:
    """Applies a patch. A strategic merge matches conditions by type, and a plain one replaces the list."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        elif key == "conditions" and strategic:
            by_type = {condition["type"]: condition for condition in merged.get(key, ())}
            changes = {c["type"]: None if c.get("$patch") == "delete" else c for c in value}
            merged[key] = list(_merged(by_type, changes, strategic).values())
        elif not key.startswith("$"):
            merged[key] = _merged(merged.get(key), value, strategic)
    return merged
