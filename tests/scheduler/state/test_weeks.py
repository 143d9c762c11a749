import pytest

from crsd.model.series import COARSE_S, Series
from crsd.model.words.units import GIB
from crsd.scheduler.state.history import History
from crsd.scheduler.state.weeks import node_week

TIMES = tuple(1_800_000_000 + slot * COARSE_S for slot in range(4))


@pytest.fixture
def history():
    made = History()
    for name, cores in (("node:a", 0.5), ("node:b", 0.25), ("vm:1", 1), ("vm:2", 2), ("vm:3", 4)):
        made.backfill(Series(name, TIMES, (cores,) * 4, (cores * GIB,) * 4))
    return made


def test_a_guest_counts_for_the_node_that_it_was_on(history):
    passages = [(TIMES[1], "vm:2", "a", "b"), (TIMES[3], "vm:2", "b", "a"), (TIMES[2], "vm:3", "a", "b")]
    a = node_week(history, "a", ["vm:1", "vm:2"], passages)
    b = node_week(history, "b", ["vm:3"], passages)
    assert (a.times, a.cpu, b.cpu) == (TIMES, (7.5, 5.5, 1.5, 3.5), (0.25, 2.25, 6.25, 4.25))
    assert a.mem == tuple(cores * GIB for cores in a.cpu)


def test_what_is_not_recorded_is_left_out(history):
    assert node_week(history, "a", ["vm:new"], []).cpu == (0.5,) * 4
    assert node_week(history, "new", ["vm:1"], []) == Series("node:new", (), (), ())
