"""A short soak. It is too short for memory to level off, which `make soak` judges."""

import pytest

from bench.soak import Result, Sizes, soak
from corewarden.settings import Mode


@pytest.mark.parametrize("mode", Mode)
def test_the_agent_ends_as_it_began(mode):
    result = soak(mode, 300)
    assert result.lifecycles == 300
    assert result.faults == []
    assert result.end.leaks_since(result.start) == []


@pytest.mark.parametrize("mode", Mode)
def test_without_the_sweep_the_soak_fails(mode):
    result = soak(mode, 50, sweep=False)
    assert result.end.maps["ended_pods"] >= result.start.maps["ended_pods"] + 50
    assert "maps did not return to the start" in result.failures()


@pytest.mark.parametrize(("last", "failures"), [(1019, []), (1021, ["memory grew by 2.1%"])])
def test_memory_is_judged_from_the_end_of_the_first_tenth(last, failures):
    sizes = Sizes({}, 1, 1, 1)
    assert Result(Mode.AUDIT, sizes, sizes, heap=[500] * 9 + [1000] * 90 + [last]).failures() == failures
