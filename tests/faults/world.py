"""A busy simulated node, and the invariants, judged from its files and never from the agent's word."""

import itertools
import random

from corewarden.demo.sim.manifest import app, best_effort, burstable, guaranteed, init, sidecar
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.pods import Role
from corewarden.model.shield import NO_QUOTA
from corewarden.settings import Mode
from tests.agent.harness import ledger, wait_for

RESERVED = CpuSet([0])
MOST_PODS = 7
MANIFESTS = (
    guaranteed("db", init("warm", 3), app("app", 1)),
    guaranteed("mesh", sidecar("proxy", 1), app("app", 2), volume=True),
    guaranteed("job", app("app", 2), restart_policy="OnFailure"),
    burstable("web", init("warm", 1), app("app", 0.5)),
    best_effort("cron"),
)


def is_live(pod):
    return bool(pod.running()) or not (pod.finished or pod.deleted_at)


class World:
    def __init__(self, rig, host, seed, *, nri):
        self._host, self._sandboxes = host, set()
        self.rig, self.node, self.nri = rig, rig.node, nri
        self.managed = rig.settings.mode is Mode.MANAGE
        self.random = random.Random(seed)
        self.in_pass = False
        self._homes = {}  # (pod UID, container name) -> the CPUs that the ledger first gave it
        self._arrived = set()  # IDs of the containers that have been seen on their own CPUs
        self._shown = {}  # container ID -> its CPUs, as far as the writes have been replayed
        self._leaked_before = EMPTY  # a pod can vanish in mid-pass, after the agent has read of its leak
        self.recover()
        self.residents = [rig.run(guaranteed("resident", app("app", 2))), rig.run(best_effort("neighbour"))]
        self.recover()

    @property
    def visitors(self):
        return [pod for pod in self.node.pods.values() if pod not in self.residents]

    def churn(self):
        """One thing that kubelet and its users do. A refusal from the NRI plugin would raise here."""
        deeds = ["create", "create", "delete", "force", "exit", "sandbox"]
        deed = self.random.choice(deeds) if self.visitors else "create"
        if deed == "create" and len(self.visitors) < MOST_PODS:
            pod = self.node.create(self.random.choice(MANIFESTS))
        else:
            pod = self.random.choice(self.visitors)
            if deed == "exit" and pod.running():
                pod.exit(pod.running()[-1], self.random.randrange(2))
            elif deed == "sandbox":
                pod.kill_sandbox()
            else:
                pod.delete(force=deed == "force")
        if pod.reason:
            pod.delete()
        pod.settle()
        self.node.kubelet.tick()

    def look(self, after):
        """A pass that waits for nothing, and then all that must hold whatever is broken."""
        self._sandboxes |= self.node.runtime.sandboxes.keys()
        self.in_pass = True
        report = self.rig.look(after, wait=False)
        self.in_pass = False
        self._check_writes()
        assert self._host.cpus("system.slice") >= RESERVED
        if self.managed:
            self._check_ledger()
            self._check_kernel()
        assert report.audit.leaked_cpus <= self._leaked() | self._leaked_before, "a leak that is not there"
        self._leaked_before = self._leaked()
        self._check_series(report)
        return report

    def recover(self):
        """The same agent comes back to the whole truth, and then has nothing more to write."""
        rig = self.rig
        self.node.kubelet.tick()
        self._sandboxes |= self.node.runtime.sandboxes.keys()
        wait_for(lambda: not any(rig.look().node_state.health.values()))
        if self.nri:
            self.node.nri.wait_for_plugin()
        # It takes a list to show that a pod which the watch never mentioned is gone.
        wait_for(lambda: not any(r.unconfirmed for r in rig.look(1).node_state.pods.values()))
        self.look(0.1)
        writes = rig.scrape().total("cpuset_writes_total")
        report = self.look(rig.settings.grace + 1)
        assert rig.scrape().total("cpuset_writes_total") == writes
        assert not rig.agent.unready() and not rig.agent.stalled()
        assert report.maps["pods"] == sum(map(is_live, self.node.pods.values()))
        assert report.audit.leaked_cpus == self._leaked()
        true = {"numa_misaligned"} | ({"init_container_leak"} if self._leaked() else set())
        assert not (false := [f for f in report.audit.unusual if f.kind not in true]), false
        if self.managed:
            self._check_partition()
        self._check_shield()

    def _check_shield(self):
        tree, books = self.node.cgroups, self._books()
        used = union(cpus for entry in books.values() for cpus in entry.values()) - self._leaked()
        assert self._host.cpus("system.slice") == self._host.affinity(1) == self.node.machine.online - used
        for pod, name in self._running():
            container, own = pod.containers[name], books.get(pod.uid, {})
            assert tree.read(container.sandbox.id).cpus & used <= union(own.values())
            if pod.manifest.qos == "Guaranteed":
                assert tree.quota(f"{pod.cgroup}/{tree.layout.container(container.id)}") == NO_QUOTA

    def _books(self):
        return ledger(self.node) if self.managed else self.node.kubelet.cpu.entries

    def _running(self):
        return [(pod, name) for pod in self.node.pods.values() for name in pod.running()]

    def _leaked(self):
        """Pods are settled whenever this is asked, so every init container has finished."""
        leaked = EMPTY
        for uid, held in self._books().items():
            pod = self.node.pods.get(uid)
            members = pod.manifest.members if pod and is_live(pod) else ()
            used = union(held.get(m.name, EMPTY) for m in members if m.role is not Role.INIT)
            leaked |= union(held.values()) - used
        return leaked

    def _check_ledger(self):
        books = self._books()
        held = {uid: union(entry.values()) for uid, entry in books.items()}
        for one, other in itertools.combinations([RESERVED, *held.values()], 2):
            assert one.isdisjoint(other), "a CPU was given twice"
        for uid, pod in self.node.pods.items():
            assert len(held.get(uid, EMPTY)) <= -(-pod.manifest.millis // 1000), "more than the pod's need"
            for member in pod.manifest.members if is_live(pod) else ():
                own = books.get(uid, {}).get(member.name)
                if member.role is not Role.INIT and (own or (uid, member.name) in self._homes):
                    assert own == self._homes.setdefault((uid, member.name), own), "a live pod lost its CPUs"

    def _check_kernel(self):
        """A container that has reached its own CPUs stays there, and no other owner joins it."""
        taken = EMPTY
        for pod, name in self._running():
            cpus, home = pod.cpus(name), self._homes.get((pod.uid, name))
            if cpus == home:
                self._arrived.add(pod.containers[name].id)
            if pod.containers[name].id in self._arrived or cpus.isdisjoint(RESERVED):
                assert cpus == home, "a container is not where the ledger on disk says"
                assert cpus.isdisjoint(taken)
                taken |= cpus

    def _check_writes(self):
        writes = [w for w in self.node.cgroups.take_writes() if w.container_id not in self._sandboxes]
        if not self.managed:
            assert {write.via for write in writes} <= {"create", "kubelet"}, "audit mode wrote a cpuset"
            return
        # Two owners that both still run on the shared pool cannot each go after the other.
        books = self._books()
        shared = [pod.containers[n].id for pod, n in self._running() if n not in books.get(pod.uid, ())]
        for write in writes:
            cpus = self._shown[write.container_id] = write.pin.cpus
            if write.via in ("cri", "cgroup") and cpus.isdisjoint(RESERVED):
                used = union(self._shown.get(each, EMPTY) for each in shared)
                assert cpus.isdisjoint(used), "an owner arrived before its neighbours had left"

    def _check_partition(self):
        books = self._books()
        assert all(uid in self.node.pods and is_live(self.node.pods[uid]) for uid in books)
        shared = self.node.machine.online - union(cpus for entry in books.values() for cpus in entry.values())
        for pod, name in self._running():
            count = pod.manifest.exclusive_cpus(pod.manifest.member(name))
            assert pod.cpus(name) == (books[pod.uid][name] if count else shared)
            assert not count or len(pod.cpus(name)) == count

    def _check_series(self, report):
        """What depends on a dead source is absent, never 0."""
        scrape = self.rig.scrape()
        down = {source for source, up in scrape.by("source_up", "source").items() if not up}
        assert down == {source for source, why in report.node_state.health.items() if why}
        if (
            down & {"cri"}
            or (not self.managed and down & {"cpu_checkpoint"})
            or report.node_state.pods is None
        ):
            assert scrape.total("leaked_exclusive_cpus") is None
            assert scrape.total("unaccounted_exclusive_cpus") is None
