"""What an agent puts back when it is told to stop: whatever its successor will not keep.

The departing agent does this because it alone is sure to be on the node with the mounts that it takes. It
acts only on what the apiserver has said. In any doubt, everything stays.
"""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import structlog

from corewarden.enforce.release import release_node, release_shield
from corewarden.kube.api import Api, ApiError, Json
from corewarden.kube.daemonset import QUICK_ANSWER, DaemonSetWatch, read_daemon_set
from corewarden.kube.node import node_path
from corewarden.linux.files import write_value
from corewarden.model.errors import CorewardenError, SourceError
from corewarden.model.shield import Part
from corewarden.settings import Mode, Settings

log = structlog.get_logger()

# These times, and a release's own, add up to less than the chart's termination grace period of 60 s.
ROLE_WAIT = 8.0  # Helm deletes the DaemonSet first, and the Role a moment later.
RETRY_FOR, RETRY_PAUSE = 15.0, 2.0
# On a node with no free pod slot, the uninstall's hook must be in the scheduler's queue before this pod ends.
HOOK_WAIT = 10.0

TERMINATION_LOG = Path("/dev/termination-log")


@dataclass(frozen=True, slots=True)
class Kept:
    """What the next agent on this node will keep."""

    pins: bool
    parts: frozenset[Part]
    uninstalled: bool = False


EVERYTHING = Kept(pins=True, parts=frozenset(Part))
NOTHING = Kept(pins=False, parts=frozenset())
UNINSTALLED = Kept(pins=False, parts=frozenset(), uninstalled=True)


class Departure:
    """It is made when the agent starts, so that its watches are open before the rights go."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api = Api(settings.kubeconfig)
        follows = settings.daemon_set and not settings.dry_run
        self._watch = DaemonSetWatch(self._api, settings.daemon_set) if follows else None

    def ask(self) -> Kept:
        """Finds out what will be kept."""
        if self._watch is None:
            return EVERYTHING
        with suppress(ApiError):
            if daemon_set := read_daemon_set(self._api, self._settings.daemon_set):
                template = daemon_set["spec"]["template"]
                return kept_by(template) if self._selects_this_node(template) else NOTHING
        template = self._watch.template()
        # A template that has no use for the Role explains why it has gone. Otherwise, this is an uninstall.
        needs_role = template is None or "COREWARDEN_DAEMON_SET" in _variables(template)
        if needs_role and self._watch.await_role_deletion(ROLE_WAIT):
            return UNINSTALLED
        return EVERYTHING if template is None else kept_by(template)

    def put_back(self, kept: Kept) -> None:
        """Puts back what will not be kept. The agent must have closed, and so let go of its locks."""
        began = time.monotonic()
        error = None
        while True:
            try:
                self._release(kept)
                break
            except CorewardenError as failure:
                # A runtime that is restarting may answer soon. A refusal will not change.
                if not isinstance(failure, SourceError) or time.monotonic() - began >= RETRY_FOR:
                    error = str(failure)
                    log.error("not_released", error=error)
                    break
            time.sleep(RETRY_PAUSE)
        if kept.uninstalled:
            # The agent has no rights left. kubelet copies this into the pod's status, for the hook to read.
            with suppress(SourceError):
                write_value(TERMINATION_LOG, json.dumps({"released": not error, "error": error}))
            time.sleep(max(0.0, began + HOOK_WAIT - time.monotonic()))

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._api.close()

    def _release(self, kept: Kept) -> None:
        def say(sentence: str) -> None:
            log.info("released", detail=sentence)

        settings = self._settings
        if settings.mode is Mode.MANAGE and not kept.pins:
            release_node(settings, say, skip_if_static=True)
        elif kept.uninstalled or not settings.shield_parts <= kept.parts:
            release_shield(settings, kept.parts, say)

    def _selects_this_node(self, template: Json) -> bool:
        """False only if the node is seen to lack a label of the template's `nodeSelector`."""
        try:
            node = self._api.request("GET", node_path(self._settings.node_name), read_timeout=QUICK_ANSWER)
        except ApiError:
            return True
        selector: dict[str, str] = template["spec"].get("nodeSelector") or {}
        return selector.items() <= (node["metadata"].get("labels") or {}).items()


def kept_by(template: Json) -> Kept:
    """What the agent of this pod template keeps. Every release of the chart sets these variables."""
    variables = _variables(template)
    if "COREWARDEN_MODE" not in variables:
        return EVERYTHING  # The chart did not write this template.
    if variables.get("COREWARDEN_DRY_RUN") == "true":
        return NOTHING
    named = {name.strip() for name in variables.get("COREWARDEN_SHIELD", "").split(",")}
    parts = frozenset(part for part in Part if part in named)
    return Kept(pins=variables["COREWARDEN_MODE"].lower() != Mode.AUDIT, parts=parts)


def _variables(template: Json) -> dict[str, str]:
    return {
        variable["name"]: variable.get("value", "")
        for container in template["spec"]["containers"]
        if container["name"] == "agent"
        for variable in container.get("env") or ()
    }
