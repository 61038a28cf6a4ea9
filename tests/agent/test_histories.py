"""Random histories of pods, restarts and agent crashes, with the invariants checked after each step."""

import itertools

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from corewarden.agent.loop import WATCH_LAG
from corewarden.demo.sim.manifest import Manifest, app, best_effort, guaranteed, init, sidecar
from corewarden.demo.sim.node import SimNode
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.pods import Role
from corewarden.settings import Mode
from tests.agent.harness import ALL_CPUS, LEAKER, Rig, ledger
from tests.conftest import MEMORY

QUICK = settings(
    max_examples=10,
    stateful_step_count=30,
    derandomize=True,
    phases=[Phase.generate],  # shrinking a history takes minutes
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
RESERVED = CpuSet([0])
picks = st.integers(0, 11)


@st.composite
def manifests(draw):
    sizes = st.sampled_from([1, 2, 0.5, 3])
    first = draw(st.lists(st.tuples(st.sampled_from([init, sidecar]), sizes), max_size=2))
    apps = draw(st.lists(st.tuples(st.just(app), sizes), min_size=1, max_size=2))
    return Manifest(
        "pod",  # names repeat, as a StatefulSet's do
        draw(st.sampled_from(["Guaranteed", "Burstable", "Guaranteed"])),
        tuple(make(f"c{index}", cpus) for index, (make, cpus) in enumerate(first + apps)),
        restart_policy=draw(st.sampled_from(["Always", "OnFailure", "Never"])),
    )


class History(RuleBasedStateMachine):
    def __init__(self, policy, mode, nri=False):
        super().__init__()
        self.nri = nri
        self.node = SimNode(policy, nri=nri, record=True, parent=MEMORY)
        self.rig = Rig(self.node, mode=mode, events=False, node_condition=False)
        self.connect()

    def connect(self):
        self.rig.look()
        self.rig.look(WATCH_LAG)  # a pod that went while the agent was down is confirmed by a second list
        if self.nri:
            self.node.nri.wait_for_plugin()

    def teardown(self):
        try:
            if not self.rig.agent:
                self.rig.start()
            self.rig.look()
            self.node.remove(*self.node.pods.values())
            self.rig.outlast_grace()
            assert set(self.rig.agent.report.maps.values()) == {0}
            assert not self.rig.agent.report.node_state.pods
        finally:
            self.rig.stop()
            self.node.close()

    def pod(self, pick):
        return list(self.node.pods.values())[pick % len(self.node.pods)]

    def advance(self, pod, steps):
        for _ in range(steps):
            if self.nri and self.rig.agent:
                self.rig.catch_up()
            pod.step()

    @initialize(other=manifests(), steps=st.sampled_from([9, 2]))
    def populate(self, other, steps):
        """So that even a short history has a neighbour, and an init container that borrows."""
        self.create(guaranteed("pod", init("c0", 2), app("c1", 1)), steps)
        self.create(other, 9)
        self.create(best_effort("pod"), 9)

    @rule(manifest=manifests(), steps=st.sampled_from([9, 2, 0, 4]))
    def create(self, manifest, steps):
        pod = self.node.create(manifest)
        if pod.reason == "Unschedulable":
            self.node.remove(pod)
        self.advance(pod, steps)

    @precondition(lambda self: self.node.pods)
    @rule(pick=picks, steps=st.sampled_from([9, 1, 2]))
    def kubelet_works(self, pick, steps):
        self.advance(self.pod(pick), steps)

    @precondition(lambda self: self.node.pods)
    @rule(pick=picks, which=picks, code=st.sampled_from([1, 0]), steps=st.integers(0, 1))
    def container_exits(self, pick, which, code, steps):
        pod = self.pod(pick)
        if running := pod.running():
            pod.exit(running[which % len(running)], code)
            self.advance(pod, steps)

    @precondition(lambda self: self.node.pods)
    @rule(pick=picks, steps=st.sampled_from([2, 0, 9]))
    def sandbox_dies(self, pick, steps):
        pod = self.pod(pick)
        pod.kill_sandbox()
        self.advance(pod, steps)

    @precondition(lambda self: self.node.pods)
    @rule(pick=picks, force=st.booleans(), steps=st.sampled_from([9, 0, 1]))
    def delete(self, pick, force, steps):
        self.advance(self.pod(pick).delete(force=force), steps)

    @rule(stays_down=st.booleans())
    def agent_crashes_or_returns(self, stays_down):
        was_up = self.rig.agent is not None
        self.rig.stop()
        if not (was_up and stays_down):
            self.rig.start()
            self.connect()

    def check_maps(self):
        maps = self.rig.agent.report.maps
        assert maps["pods"] == sum(map(is_live, self.node.pods.values()))
        assert maps["containers"] <= len(self.node.runtime.containers)


def is_live(pod):
    return bool(pod.running()) or not (pod.finished or pod.deleted_at)


def init_is_finished(pod):
    """In the newest sandbox, every init container has succeeded."""
    inits = [pod.containers.get(m.name) for m in pod.manifest.members if m.role is Role.INIT]
    return all(c and c.sandbox is pod.sandboxes[-1] and not c.active and not c.exit_code for c in inits)


class Audited(History):
    def __init__(self):
        super().__init__("static", Mode.AUDIT)

    @invariant()
    def the_leak_is_what_kubelet_has_leaked(self):
        self.node.kubelet.tick()
        if not self.rig.agent:
            return
        audit = self.rig.outlast_grace().audit
        leaked = EMPTY
        for uid, held in self.node.kubelet.cpu.entries.items():
            pod = self.node.pods[uid]
            long_running = union(
                cpus for name, cpus in held.items() if pod.manifest.member(name).role is not Role.INIT
            )
            if not is_live(pod):
                leaked |= union(held.values())
            elif init_is_finished(pod):
                leaked |= union(held.values()) - long_running
        assert audit.leaked_cpus == leaked
        assert not self.node.runtime.server.calls["UpdateContainerResources"]
        self.check_maps()


class Managed(History):
    def __init__(self, nri):
        self.homes = {}  # (pod UID, name) -> the CPUs that a sidecar or an app was first given
        self.shown = {}  # container ID -> its CPUs, as far as the writes have been replayed
        self.short = False
        super().__init__("none", Mode.MANAGE, nri)

    @invariant()
    def invariants_hold(self):
        if not self.rig.agent:
            return
        self.rig.look()
        books = ledger(self.node)
        self.check_ledger(books)
        self.check_kernel(books)
        self.check_order(books)
        self.check_maps()
        findings = self.rig.look(self.rig.settings.grace + 1).audit.unusual
        # kubelet is as slow as the history makes it, and the agent may say so.
        excused = {"stuck_teardown", "orphaned_pod_cgroup", "numa_misaligned"}
        assert {f.kind for f in findings} <= excused | ({"unpinned_container"} if self.short else set())
        assert not self.node.cgroups.take_writes(), "a settled node costs no writes"
        assert ledger(self.node) == books

    def check_ledger(self, books):
        held = {uid: union(entry.values()) for uid, entry in books.items()}
        for one, other in itertools.combinations([RESERVED, *held.values()], 2):
            assert one.isdisjoint(other)
        for uid, entry in books.items():
            pod = self.node.pods[uid]
            assert is_live(pod)
            assert len(held[uid]) <= -(-pod.manifest.millis // 1000)
            for name, cpus in entry.items():
                if pod.manifest.member(name).role is Role.INIT:
                    # A restarted agent has no spec for a force-deleted pod, and frees nothing on a guess.
                    assert not (init_is_finished(pod) and pod.in_api)
                else:
                    self.homes.setdefault((uid, name), cpus)
        for (uid, name), cpus in self.homes.items():
            if uid in self.node.pods and is_live(self.node.pods[uid]):
                assert books[uid][name] == cpus

    def check_kernel(self, books):
        shared = ALL_CPUS - union(cpus for entry in books.values() for cpus in entry.values())
        # The scheduler no longer counts a force-deleted pod, so its successors may have to wait.
        self.short = any(pod.running() and not pod.in_api for pod in self.node.pods.values())
        taken = shared
        for pod in self.node.pods.values():
            for name in pod.running():
                count, own = (
                    pod.manifest.exclusive_cpus(pod.manifest.member(name)),
                    books.get(pod.uid, {}).get(name),
                )
                assert pod.cpus(name) == (own or shared)
                if own:
                    assert len(own) == count
                    assert own.isdisjoint(taken)
                    taken |= own
                else:
                    assert not count or self.short

    def check_order(self, books):
        """No shared container is still on a CPU at the moment when a write hands it to its owner."""
        running = {c.id: c for c in self.node.runtime.containers.values() if c.active}
        own = {i: books.get(c.sandbox.uid, {}).get(c.member.name) for i, c in running.items()}
        for write in self.node.cgroups.take_writes():
            self.shown[write.container_id] = write.pin.cpus
            if write.pin.cpus == own.get(write.container_id):
                assert write.pin.cpus.isdisjoint(union(self.shown.get(i, EMPTY) for i in own if not own[i]))


@pytest.mark.parametrize("force", [False, True])
def test_a_pod_that_is_deleted_while_the_agent_is_down(force):
    """Too rare for the quick random runs to be sure of."""
    history = Managed(nri=False)
    try:
        history.create(LEAKER, steps=2)
        history.invariants_hold()
        history.agent_crashes_or_returns(stays_down=True)
        history.kubelet_works(0, steps=9)
        history.delete(0, force, steps=0 if force else 9)
        history.agent_crashes_or_returns(stays_down=False)
        history.invariants_hold()
    finally:
        history.teardown()


def test_audit_reports_exactly_what_kubelet_leaked_in_any_history():
    run_state_machine_as_test(Audited, settings=QUICK)


@pytest.mark.parametrize("nri", [False, True], ids=["cri", "nri"])
def test_manage_keeps_the_invariants_in_any_history(nri):
    run_state_machine_as_test(lambda: Managed(nri), settings=QUICK)
