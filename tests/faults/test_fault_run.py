"""One agent, with the whole shield on, lives through every fault, in a seeded order, while pods come and go.

FAULT_SEEDS=20 tries more orders and histories.
"""

import os
from contextlib import contextmanager

import pytest
from structlog.testing import capture_logs

from corewarden.demo.sim.machine import Shape
from corewarden.kube import podwatch
from corewarden.manage import nrihandler
from corewarden.model.shield import Part
from corewarden.runtime import nri
from corewarden.settings import Mode
from tests.faults.faults import FAULTS, apiserver_down, runtime_is_down
from tests.faults.world import World
from tests.sim.host import Host

STEPS = 4
SETUPS = {
    "audit": (Mode.AUDIT, "static", False),
    "manage-cri": (Mode.MANAGE, "none", False),
    "manage-nri": (Mode.MANAGE, "none", True),
}


@pytest.fixture(params=SETUPS)
def make_world(request, make_node, audit, monkeypatch):
    monkeypatch.setattr(podwatch, "FIRST_BACKOFF", 0.01)
    monkeypatch.setattr(podwatch, "MAX_BACKOFF", 0.02)
    monkeypatch.setattr(nri, "LAST_RETRY", 0.05)
    monkeypatch.setattr(nrihandler, "BUDGET", 0.05)
    mode, policy, with_nri = SETUPS[request.param]
    node = make_node(policy, shape=Shape(cores=4), nri=with_nri)
    with capture_logs() as lines, Host(node) as host:
        yield lambda seed: World(audit(node, mode=mode, shield=frozenset(Part)), host, seed, nri=with_nri)
    assert [line for line in lines if line["log_level"] == "error"] == []


@contextmanager
def suffering(world, fault):
    print(fault.__name__)  # a failure's output ends with its cause
    with pytest.MonkeyPatch.context() as patch, contextmanager(fault)(world, patch) as broken:
        yield broken
    world.recover()


@pytest.mark.parametrize("seed", range(int(os.environ.get("FAULT_SEEDS", 1))))
def test_the_invariants_hold_through_every_fault_and_it_recovers_without_a_restart(make_world, seed):
    world = make_world(seed)
    start = world.rig.maps
    for fault in world.random.sample(FAULTS, len(FAULTS)):
        with suffering(world, fault) as broken:
            for _ in range(STEPS):
                world.churn()
                broken.again()
                # Half of the passes come after the grace period, so that a false finding would open.
                report = world.look(world.random.choice([0.1, world.rig.settings.grace + 1]))
                assert not broken.down or report.node_state.health[broken.down]
    world.node.remove(*world.visitors)
    world.recover()
    assert world.rig.maps == start


@pytest.mark.parametrize("fault", [apiserver_down, runtime_is_down])
def test_a_long_outage_does_not_pile_up_the_pods_that_came_and_went(make_world, fault):
    world = make_world(0)
    with suffering(world, fault):
        for _ in range(30):
            pod = world.node.run(world.residents[1].manifest)
            world.look(1)
            world.node.remove(pod)
            report = world.look(1)
        assert report.maps["pods"] + report.ended_pods <= len(world.residents) + 1
        assert report.maps["containers"] <= len(world.residents) + 1
