"""How the shield's benchmark judges what it has sampled."""

from dataclasses import replace

import pytest

from bench.process import BenchError
from bench.shield import Shielded, Suffered, host_left, table
from tests.e2e.node import ALL, Running
from tests.e2e.sampler import HOST, cpus_of

OWNER = Running("id", "", frozenset({2}), frozenset())
ON, OFF = dict.fromkeys(HOST, ALL), dict.fromkeys(HOST, ALL - OWNER.cpus)
RUNS = {OWNER.id: OWNER.cpus}
GOOD = Shielded(Suffered(0.01, 0.001, 0.002, 0), 1.0, [])


@pytest.mark.parametrize(
    ("samples", "seconds"),
    [
        ([ON, OFF, OFF | RUNS], 0),
        ([ON, ON | RUNS, OFF | RUNS | {"workqueue": ALL}, OFF | RUNS], 2),
        ([OFF | RUNS, OFF | RUNS, ON | RUNS, OFF | RUNS], 3),
    ],
    ids=["before the start", "the last to go counts", "it came back"],
)
def test_the_host_has_left_once_all_of_it_stays_away(samples, seconds):
    assert host_left(list(enumerate(samples)), OWNER) == seconds


@pytest.mark.parametrize("samples", [[ON, OFF], [ON, ON | RUNS]], ids=["no container", "the host stays"])
def test_what_was_not_seen_gives_no_figure(samples):
    with pytest.raises(BenchError):
        host_left(list(enumerate(samples)), OWNER)


def test_the_workers_mask_is_read_as_cpus():
    assert cpus_of("workqueue", "1,000000f3") == "0,1,4,5,6,7,32"


@pytest.mark.parametrize(
    ("worse", "missed"),
    [
        (replace(GOOD, suffered=replace(GOOD.suffered, wait=0.11)), "at least 50x less"),
        (replace(GOOD, suffered=replace(GOOD.suffered, throttled=1)), "0"),
        (replace(GOOD, host_left=2.0), "under 2 s"),
    ],
)
def test_either_column_can_miss_each_target(worse, missed):
    for columns in (GOOD, worse), (worse, GOOD):
        assert [row.target for row in table(Suffered(5, 0.004, 0.01, 0), *columns) if not row.met] == [missed]
