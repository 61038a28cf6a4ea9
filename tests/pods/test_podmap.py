"""What NRI tells the pod map ahead of CRI is kept only until CRI agrees."""

import pytest

from corewarden.model.runtime import Container, RuntimeView, State
from corewarden.pods.podmap import PodMap

RUNNING = Container("c1", "s1", "pod", "app")


@pytest.mark.parametrize("agreed", [(), (Container("c1", "s1", "pod", "app", State.EXITED),)])
def test_a_reported_exit_stands_until_cri_agrees_and_is_then_forgotten(agreed):
    pods = PodMap(lambda: None, lambda: 0.0, grace=30)
    pods.observe(RuntimeView((), (RUNNING,)), set())
    pods.withdraw(RUNNING.id)
    for lagging in (RuntimeView((), (RUNNING,)), None):
        pods.observe(lagging, set())
        assert pods.active_containers() == ()

    pods.observe(RuntimeView((), agreed), set())
    pods.observe(RuntimeView((), (RUNNING,)), set())
    assert pods.active_containers() == (RUNNING,)
