"""The bounds that need no node hold for what the model admits."""

from itertools import product

import pytest

from corewarden.admission import Admitted, admit
from corewarden.admission.bounds import most_held, most_idle, most_unaccounted
from corewarden.model.cpuset import union
from tests.admission.nodes import app, container, node, pod, running
from tests.allocate.machines import machine


def test_the_leak_that_a_real_kubelet_made():
    """kubelet 1.34 gave such a pod CPUs 4-7 and CPU 1."""
    leaky = pod(container("init", 4), container("app", 1))
    assert (most_held(leaky), most_idle(leaky), most_unaccounted(leaky)) == (5, 4, 1)


@pytest.mark.parametrize("policy", ["none", "best-effort"])
def test_no_admission_holds_more(policy):
    empty = node(policy, topology=machine(sockets=2, nodes=2, cores=8))
    for start, counts in product((empty, running(empty, app(3))), product((1, 2, 4), repeat=3)):
        asked = pod(*map(container, ("init-a", "init-b", "app"), counts))
        verdict = admit(start, asked)
        assert isinstance(verdict, Admitted)
        assert len(union(each.cpus for each in verdict.containers.values())) <= most_held(asked)
