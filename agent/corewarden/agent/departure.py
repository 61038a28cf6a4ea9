"""What an agent puts back when it is told to stop: whatever its successor will not keep.

The departing agent does this because it alone is sure to be on the node with the mounts that it takes. It
acts only on what the apiserver has said. In any doubt, everything stays.
"""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from corewarden.agent.handover import HandOver, takes_over
from corewarden.agent.loop import Agent
from corewarden.enforce.release import release_node, release_shield
from corewarden.kube.api import Api, ApiError, Json
from corewarden.kube.daemonset import QUICK_ANSWER, DaemonSetWatch, agent_variables, read_daemon_set
from corewarden.kube.node import node_path
from corewarden.linux.files import write_value
from corewarden.model.errors import CorewardenError, SourceError
from corewarden.model.shield import Part
from corewarden.settings import Mode, Settings

log = structlog.get_logger()

# These times, and a release's own, add up to less than the 60 s that the chart allows for it.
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
    # This is the next agent's pod template, if it is known.
    template: Json | None = field(default=None, compare=False)


EVERYTHING = Kept(pins=True, parts=frozenset(Part))
NOTHING = Kept(pins=False, parts=frozenset())
UNINSTALLED = Kept(pins=False, parts=frozenset(), uninstalled=True)


class Departure:
    """An agent's last steps.

    It is created when the agent starts, so that its watches are open before an uninstall removes its rights.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._api = Api(settings.kubeconfig)
        follows = settings.daemon_set and not settings.dry_run
        self._watch = DaemonSetWatch(self._api, settings.daemon_set) if follows else None

    def ask(self) -> Kept:
        """Asks the apiserver what the next agent on this node will keep."""
        if self._watch is None:
            return EVERYTHING
        with suppress(ApiError):
            if daemon_set := read_daemon_set(self._api, self._settings.daemon_set):
                template = daemon_set["spec"]["template"]
                return kept_by(template) if self._selects_this_node(template) else NOTHING
        template = self._watch.template()
        # A template that has no use for the Role explains why it has gone. Otherwise, this is an uninstall.
        needs_role = template is None or "COREWARDEN_DAEMON_SET" in agent_variables(template)
        if needs_role and self._watch.await_role_deletion(ROLE_WAIT):
            return UNINSTALLED
        return EVERYTHING if template is None else kept_by(template)

    def hand_over(self, agent: Agent, kept: Kept) -> Kept:
        """Keeps a stopped agent running until its successor is ready. Returns what will be kept by then."""
        if self._settings.mode is not Mode.MANAGE or kept.template is None or agent.standby:
            return kept
        hand_over = HandOver(self._settings, self._api)
        if not hand_over.make_way(kept.template):
            return kept

        def stop_when_relieved() -> None:
            try:
                hand_over.await_successor(self._successor_is_due)
            finally:
                agent.stop()

        # The successor will hold the shield's record, and lacks the mounts of a part that was dropped.
        agent.narrow_shield(kept.parts)
        agent.resume()
        threading.Thread(target=stop_when_relieved, name="hand-over", daemon=True).start()
        agent.run_forever()
        return EVERYTHING if hand_over.succeeded.is_set() else self.ask()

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

    def _successor_is_due(self) -> bool:
        """False once an uninstall or a further upgrade has called the successor off."""
        assert self._watch
        template = self._watch.template()
        return not self._watch.await_role_deletion(0) and (template is None or takes_over(template))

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
    variables = agent_variables(template)
    if "COREWARDEN_MODE" not in variables:
        return EVERYTHING  # The chart did not write this template.
    if variables.get("COREWARDEN_DRY_RUN") == "true":
        return NOTHING
    named = {name.strip() for name in variables.get("COREWARDEN_SHIELD", "").split(",")}
    parts = frozenset(part for part in Part if part in named)
    return Kept(pins=variables["COREWARDEN_MODE"].lower() != Mode.AUDIT, parts=parts, template=template)
