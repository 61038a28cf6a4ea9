"""Decides when each fence goes up and comes down, and makes the calls."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import structlog

from corewarden.admission import Node
from corewarden.backoff import backoff
from corewarden.enforce.fence.pods import FencePod, FencePods
from corewarden.enforce.fence.workloads import Target, last_rejection, present_target, waiting_pod
from corewarden.explain.fence import Outlook, outlook, why_no_fence
from corewarden.kube.api import MALFORMED, Api, ApiError, describe
from corewarden.model.errors import InputError
from corewarden.model.fences import Fence, FenceState
from corewarden.model.pods import Pod, Rejection
from corewarden.settings import Repair, Settings

log = structlog.get_logger()

MAX_FENCES = 8
MAX_LOOPS = 50
# All these are in seconds.
POLL = 20.0  # The fences and their workloads are looked at this often.
SOON = 1.0  # They are looked at sooner while a fence is new, or while pods are rejected in spite of one.
IDLE = 300.0  # A fence goes once its workload has had no waiting or rejected pod for this long.
RENEW = 600.0  # A fence's pod is replaced at this age, well before its lifetime ends.
MEMORY = 1800.0  # A loop's back-off is remembered for this long after it was last active.
FIRST_RETRY, LAST_RETRY = 5.0, 300.0  # This is the back-off after a fence could not be placed, or was lost.
FIRST_HOLD, LAST_HOLD = 15.0, 600.0  # A fence stands at least this long once lifting it has been in vain.
_FAILURES = ApiError, InputError, *MALFORMED


@dataclass(slots=True)
class _Loop:
    """One revision of a workload that kubelet has rejected here."""

    pod: Pod
    active_at: float  # It last had a waiting or rejected pod then.
    unanswered: bool = True  # True if a pod has been rejected since its last fence went.
    target: Target | None = None
    # When each fence pod was made, by name. There are two during a renewal.
    fences: dict[str, float] = field(default_factory=dict)
    status: Fence | None = None
    judged: tuple[Node, Outlook] | None = None
    look_at: float = 0.0
    failures: int = 0
    retry_at: float = 0.0
    vain_lifts: int = 0
    hold_until: float = 0.0
    admitted_at_lift: frozenset[str] | None = None  # These pods of it were here when it last seemed to fit.

    @property
    def fenced(self) -> bool:
        return self.status is not None and self.status.state is not FenceState.FAILED


class Fencer:
    """One thread calls `step`. Any thread may read `fences`."""

    def __init__(
        self,
        api: Api,
        pods: FencePods,
        settings: Settings,
        clock: Callable[[], float],
        count: Callable[[str, str], None],
    ) -> None:
        self._api, self._settings, self._clock, self._count = api, settings, clock, count
        self._pods = pods
        self._loops: dict[str, _Loop] = {}
        # The first list finds what an earlier run of the agent has left.
        self._list_at: float | None = None if settings.dry_run else clock()
        self._listed_at, self._list_failures = float("-inf"), 0
        self.fences: tuple[Fence, ...] = ()

    @property
    def idle(self) -> bool:
        """True if only a rejection can give it anything to do."""
        return not self._loops and self._list_at is None

    def step(self, node: Node | None, rejected: Iterable[Pod]) -> None:
        """`node` is None while its state is unknown. `rejected` are the pods refused since the last step."""
        for pod in rejected:
            self._note(pod)
        if self._list_at is not None and self._clock() >= self._list_at:
            self._compare_with_apiserver()
        for key, loop in list(self._loops.items()):
            try:
                if loop.fenced:
                    self._keep_or_lift(key, loop, node)
                else:
                    self._raise_if_needed(key, loop, node)
            except _FAILURES as error:
                self._fail(loop, describe(error))
            if not loop.fenced and self._clock() - loop.active_at > MEMORY:
                del self._loops[key]
        self.fences = tuple(loop.status for loop in self._loops.values() if loop.status)

    def lift_all(self) -> None:
        for loop in self._loops.values():
            if loop.fenced:
                self._lift(loop, "the agent is stopping")

    def _note(self, pod: Pod) -> None:
        if not pod.controller or why_no_fence(pod):
            return
        now, key = self._clock(), pod.controller.key
        if key not in self._loops and len(self._loops) >= MAX_LOOPS:
            unfenced = (other for other, loop in self._loops.items() if not loop.fenced)
            del self._loops[min(unfenced, key=lambda other: self._loops[other].active_at)]
        loop = self._loops.setdefault(key, _Loop(pod, now))
        if loop.pod.containers != pod.containers:
            loop.judged = None
        loop.pod, loop.active_at, loop.unanswered = pod, now, True
        if loop.fences:  # The pod may have been on its way already, or the fence may be gone.
            self._list_by(self._listed_at + SOON)

    def _raise_if_needed(self, key: str, loop: _Loop, node: Node | None) -> None:
        now = self._clock()
        if now - loop.active_at > IDLE:
            loop.unanswered, loop.status = False, None
        if not loop.unanswered or node is None:
            return
        if not self._wants_fence(self._outlook(loop, node)):
            loop.status = None
            return
        if now < loop.retry_at:
            return
        if sum(other.fenced for other in self._loops.values()) >= MAX_FENCES:
            self._report(loop, FenceState.FAILED, f"this node already has its limit of {MAX_FENCES} fences")
            return
        loop.target = present_target(self._api, loop.pod)
        if loop.target is None:
            loop.unanswered, loop.status, loop.retry_at = False, None, now + SOON
            return
        if not self._settings.dry_run:
            self._place(key, loop)
        if loop.admitted_at_lift is not None:
            in_vain = _admitted(loop, node) <= loop.admitted_at_lift
            loop.vain_lifts = loop.vain_lifts + 1 if in_vain else 0
        loop.hold_until = now + backoff(loop.vain_lifts, FIRST_HOLD, LAST_HOLD) if loop.vain_lifts else now
        loop.look_at = now + POLL
        self._report(loop, FenceState.DRY_RUN if self._settings.dry_run else FenceState.STANDING)

    def _wants_fence(self, expected: Outlook) -> bool:
        if expected in (Outlook.TOO_LARGE, Outlook.MAY_BE_TOO_LARGE):
            return self._settings.fence_too_large
        return expected is Outlook.NO_ROOM

    def _keep_or_lift(self, key: str, loop: _Loop, node: Node | None) -> None:
        now = self._clock()
        if node and now >= loop.hold_until and self._outlook(loop, node) is Outlook.FITS:
            self._lift(loop, "the pod fits")
            loop.admitted_at_lift = _admitted(loop, node)
        elif now >= loop.look_at:
            loop.look_at = now + POLL
            if reason := self._why_unneeded(loop):
                self._lift(loop, reason)
            elif loop.fences and now - max(loop.fences.values()) >= RENEW and now >= loop.retry_at:
                self._renew(key, loop, node)

    def _renew(self, key: str, loop: _Loop, node: Node | None) -> None:
        if node and self._outlook(loop, node) is Outlook.UNKNOWN:
            self._lift(loop, "it can no longer be told whether the pod fits")
        else:
            self._place(key, loop)

    def _why_unneeded(self, loop: _Loop) -> str:
        assert loop.target
        present = present_target(self._api, loop.pod)
        # A StatefulSet never replaces a Pending pod. Without the fence that pod fails, and is made anew.
        if present is None or present.template != loop.target.template:
            return "the workload has changed or gone"
        now = self._clock()
        waiting = waiting_pod(self._api, loop.target)
        assert loop.status
        loop.status = replace(loop.status, idle=waiting is None)
        if waiting:
            loop.active_at = now
            # Without a revision label, the pod that waits can be of a newer template than the rejected one.
            if loop.target.template and waiting.containers != loop.pod.containers:
                loop.pod, loop.judged = replace(loop.pod, containers=waiting.containers), None
        elif now - loop.active_at >= IDLE:
            quiet_for = time.time() - last_rejection(self._api, loop.target)
            if quiet_for >= IDLE:
                return "no pod of the workload waits"
            loop.active_at = now - max(quiet_for, 0)
        return ""

    def _outlook(self, loop: _Loop, node: Node) -> Outlook:
        if loop.judged is None or loop.judged[0] != node:
            loop.judged = node, outlook(node, loop.pod)
        return loop.judged[1]

    def _place(self, key: str, loop: _Loop) -> None:
        assert loop.target
        self._list_by(self._clock() + SOON)  # That also finds a pod whose creation was not answered.
        loop.fences[self._pods.create(key, loop.target)] = self._clock()

    def _lift(self, loop: _Loop, reason: str) -> None:
        names = list(loop.fences)
        loop.fences, loop.status, loop.unanswered, loop.admitted_at_lift = {}, None, False, None
        log.info("fence_lifted", reason=reason, dry_run=self._settings.dry_run, **_names(loop.pod))
        for name in names:
            self._delete(name)

    def _delete(self, name: str) -> None:
        try:
            self._pods.delete(name)
        except ApiError as error:
            log.warning("fence_not_deleted", pod=name, error=str(error))
            self._list_by(self._clock() + POLL)  # The list will show it as a stray, to be deleted again.

    def _fail(self, loop: _Loop, problem: str) -> None:
        loop.failures += 1
        loop.retry_at = self._clock() + backoff(loop.failures, FIRST_RETRY, LAST_RETRY)
        if loop.fences:
            log.debug("fence_kept", error=problem, **_names(loop.pod))
        else:
            self._report(loop, FenceState.FAILED, problem)

    def _report(self, loop: _Loop, state: FenceState, problem: str = "") -> None:
        if loop.status and (loop.status.state, loop.status.problem) == (state, problem):
            return
        uid = loop.target.workload_uid if loop.target else ""
        loop.status = Fence(loop.pod, state, problem, uid, since=time.time())
        if state is FenceState.FAILED:
            log.warning("fence_failed", error=problem, **_names(loop.pod))
            self._count(Repair.REJECTIONS, "failed")
        else:
            assert loop.target
            dry_run = state is FenceState.DRY_RUN
            log.info("fence_raised", selector=str(loop.target.selector), dry_run=dry_run, **_names(loop.pod))
            self._count(Repair.REJECTIONS, "dry_run" if dry_run else "ok")

    def _list_by(self, deadline: float) -> None:
        self._list_at = deadline if self._list_at is None else min(self._list_at, deadline)

    def _compare_with_apiserver(self) -> None:
        """Notices fences that were lost, and deletes those that are no longer wanted."""
        self._listed_at, self._list_at = self._clock(), None
        try:
            listed = {pod.name: pod for pod in self._pods.list()}
            for pod in listed.values():
                if pod.key not in self._loops and pod.target and not pod.ended:
                    self._adopt(pod)
        except _FAILURES as error:
            self._list_failures += 1
            if self._list_failures == 1:
                log.warning("fences_not_listed", error=describe(error))
            self._list_by(self._clock() + backoff(self._list_failures, FIRST_RETRY, LAST_RETRY))
            return
        self._list_failures = 0
        for loop in self._loops.values():
            if loop.fences:
                self._check_fences(loop, listed)
        wanted = {name for loop in self._loops.values() for name in loop.fences}
        for name in listed.keys() - wanted:
            self._delete(name)
        if wanted:
            self._list_by(self._clock() + POLL)

    def _check_fences(self, loop: _Loop, listed: dict[str, FencePod]) -> None:
        for name in list(loop.fences):
            if why := listed[name].ended if name in listed else "it was deleted":
                del loop.fences[name]
                self._fail(loop, f"the fence's pod has ended: {why}")
        if not loop.fences:
            return
        newest = max(loop.fences, key=loop.fences.__getitem__)
        if listed[newest].admitted:
            loop.fences = {newest: loop.fences[newest]}
        if self._clock() - loop.fences[newest] >= LAST_RETRY:
            loop.failures = 0

    def _adopt(self, fence: FencePod) -> None:
        """Takes over a fence of an earlier run, if a pod still waits behind it."""
        assert fence.target
        pod = waiting_pod(self._api, fence.target)
        if pod is None or pod.controller is None or pod.controller.key != fence.key:
            return
        target = present_target(self._api, pod)
        if target is None:
            return
        now = self._clock()
        # The waiting pod stands in for the rejected ones, which may have been deleted.
        stand_in = replace(pod, node_name=self._settings.node_name, rejection=Rejection("", ""), changed_at=0)
        loop = _Loop(stand_in, now, target=target)
        loop.fences[fence.name] = now - RENEW  # Its age is not known, so it is renewed at once.
        self._loops[fence.key] = loop
        self._report(loop, FenceState.STANDING)


def _admitted(loop: _Loop, node: Node) -> frozenset[str]:
    """The UIDs of the workload's pods that hold resources here, whether or not they have started."""
    same = loop.pod.namespace, loop.pod.workload
    own = (uid for uid, pod in node.pods.items() if (pod.namespace, pod.workload) == same)
    return frozenset(filter(node.holdings, own))


def _names(pod: Pod) -> dict[str, str]:
    return {"namespace": pod.namespace, "workload": str(pod.workload)}
