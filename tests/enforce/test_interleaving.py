"""Passes, NRI replies and CRI updates in any order that a runtime allows."""

import random
import threading

import pytest

from corewarden.allocate.plan import Plan
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.enforcer import Enforcer
from corewarden.model.cpuset import CpuSet
from corewarden.model.ledger import Entry, Ledger
from corewarden.model.policy import Policy
from corewarden.model.runtime import Container, Pin
from tests.rules.fixtures import machine

TOPOLOGY = machine()


class World:
    """The runtime, the kernel and the pod map. Wherever a pass lets go, something else may happen."""

    def __init__(self, seed):
        self.random, self.busy, self.created = random.Random(seed), True, 0
        self.containers = {name: Container(name, name, name, "app") for name in ("web", "dns")}
        self.kernel = dict.fromkeys(self.containers, Pin(TOPOLOGY.online))
        self.assigned, self.unapplied, self.plan = {}, {}, None
        self.replan()
        writer = CpusetWriter(self, self, lambda *_: None, dry_run=False)
        self.enforcer = Enforcer(lambda: self.plan, set, self, self, writer, lambda: 0.0)

    def replan(self):
        pods = {name: Entry({"app": cpus}) for name, cpus in self.assigned.items()}
        self.plan = Plan.of(Ledger("boot", CpuSet([0]), pods), TOPOLOGY, Policy())

    def active_containers(self):
        return list(self.containers.values())

    def unlisted(self, _):
        return False

    def read(self, container, mems):
        return self.kernel.get(container.id)

    def write(self, container, pin):
        assert pin == self.plan.target(container), "a direct write of an older cpuset"
        self.kernel[container.id] = pin

    def update(self, container_id, pin):
        self.meanwhile()
        self.apply_reply()  # the runtime asks its plugins one thing at a time
        if container := self.containers.get(container_id):
            pin = self.enforcer.update(container)
            self.meanwhile()
            self.kernel[container_id] = pin
            self.meanwhile()

    def apply_reply(self):
        self.kernel |= self.unapplied
        self.unapplied = {}

    def meanwhile(self):
        while self.busy and self.random.random() < 0.5:
            self.random.choice((self.create, self.create, self.end, self.apply_reply))()
        return True

    def create(self):
        self.apply_reply()
        if not (free := list(self.plan.shared.cpus - CpuSet([0]))):
            return
        self.created += 1
        name, own = f"db-{self.created}", CpuSet([self.random.choice(free)])
        self.assigned[name], self.containers[name] = own, Container(name, name, name, "app")
        self.replan()
        pin, updates = self.enforcer.create_container(self.containers[name])
        self.unapplied = {**updates, name: pin}
        after = self.kernel | self.unapplied
        assert all(after[other].cpus.isdisjoint(own) for other in self.containers if other != name)

    def end(self):
        if self.assigned:
            name = self.random.choice(sorted(self.assigned))
            del self.assigned[name], self.containers[name]
            self.replan()

    def run_pass(self):
        pins = dict(self.kernel)
        self.meanwhile()
        self.enforcer.apply(pins, self.meanwhile)

    def settled(self):
        return all(self.kernel[name] == self.plan.target(c) for name, c in self.containers.items())


@pytest.mark.parametrize("seeds", [range(start, start + 100) for start in (0, 100, 200)])
def test_no_order_leaves_a_neighbour_behind_or_reports_a_write_conflict(seeds):
    for seed in seeds:
        world = World(seed)
        for _ in range(12):
            world.run_pass()
            assert not world.enforcer.contested, seed
        world.busy = False
        world.apply_reply()
        world.run_pass()
        assert world.settled(), seed


def test_a_reply_waits_for_a_direct_write_and_then_moves_that_neighbour_again():
    world = World(0)
    world.busy, world.update = False, lambda *_: None  # a runtime that ignores updates
    world.kernel["web"], db = Pin(CpuSet([0])), Container("db", "db", "db", "app")
    order, replies = [], []

    def reply():
        replies.append(world.enforcer.create_container(db))
        order.append("reply")

    def write_during_a_creation(container, pin):
        del world.write
        world.assigned["db"] = CpuSet([7])
        world.replan()
        creation.start()
        creation.join(0.2)
        world.kernel[container.id] = pin
        order.append("write")

    creation, world.write = threading.Thread(target=reply), write_during_a_creation
    world.run_pass()
    creation.join()
    assert order == ["write", "reply"]
    assert replies[0][1].get("web", world.kernel["web"]) == world.plan.shared
