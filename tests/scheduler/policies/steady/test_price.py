import pytest

from crsd.model.durations import Durations, Habit
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.policies.steady.test_policy import cluster, scattered


def moves(given, **learnt):
    return plan(given, standing=LeaderState(durations=Durations(**learnt))).moves


@pytest.mark.parametrize(("habit", "first"), [(Habit(2, 0.1), 1000), (Habit(120, 0.1), 1001), (Habit(0, 2), 1001)])
def test_a_guest_that_was_slow_or_stood_still_for_long_is_the_second_choice(habit, first):
    assert moves(cluster(4, 0, 4), habits={"vm:1000": habit})[0].sid == f"vm:{first}"


def test_even_the_slowest_guests_leave_an_overloaded_node():
    given = cluster(4, 0, cpu=4)
    assert moves(given, bytes_per_s=1e6, habits={guest.sid: Habit(3000, 60) for guest in given.guests})


def test_a_slow_link_makes_fewer_moves_pay_and_a_fast_one_changes_nothing():
    unknown, fast, slow = (
        sum(len(moves(scattered(seed), bytes_per_s=speed)) for seed in range(4)) for speed in (None, 1e9, 3e7)
    )
    assert unknown == fast > slow


def test_of_two_equal_targets_the_one_with_the_faster_link_is_taken():
    assert moves(cluster(12, 0, 0))[0].target == "n001"
    assert moves(cluster(12, 0, 0), bytes_per_s=1e9, speeds={"n001": 1e8})[0].target == "n002"
