from dataclasses import replace

import pytest

from crsd.model.cluster import Guest
from crsd.model.durations import Durations, Timed
from tests.leader.rig import Rig, vm

GB = 10**9
GUEST = Guest("vm:100", "a", 2, 16 * GB, 1, 10 * GB)


def at_speed(bytes_per_s, source="a", target="b", numbers=range(3)):
    return [Timed(f"vm:{number}", source, target, 5 + 8 * GB / bytes_per_s, 8 * GB) for number in numbers]


def test_a_gigabit_is_assumed_for_memory_and_for_disks():
    with_disk = replace(GUEST, takes={"storage:local": 100 * GB, "hugepages:2048": 10 * GB})
    guests = (GUEST, with_disk, replace(GUEST, state="stopped"), replace(GUEST, sid="ct:100"))
    assert [Durations.learnt([]).likely_s(guest, "a", "b") for guest in guests] == [85, 885, 5, 5]


def test_the_slower_of_two_nodes_sets_the_pace():
    durations = Durations.learnt(at_speed(GB) + at_speed(GB / 10, "a", "slow", (7, 8)))
    assert [durations.likely_s(GUEST, "a", target) for target in ("b", "slow", "new")] == [15, 105, 15]


def test_a_guest_that_was_slow_is_expected_to_be_slow_again_and_no_other():
    durations = Durations.learnt([*at_speed(GB), Timed("vm:100", "c", "a", 300, 10 * GB, downtime_s=2)])
    assert durations.likely_s(GUEST, "a", "c") == 300
    assert durations.likely_s(replace(GUEST, sid="vm:101"), "a", "c") == 15
    assert durations.likely_s(replace(GUEST, state="stopped"), "a", "c") == 5
    assert durations.habits["vm:100"] == (285, 2)


def test_bytes_that_were_sent_again_clear_the_link():
    durations = Durations.learnt([Timed("vm:100", "a", "b", 105, 10 * GB, transferred=100 * GB)])
    assert (durations.bytes_per_s, durations.likely_s(GUEST, "b", "a")) == (GB, 105)


def test_only_the_last_migration_counts_and_a_new_network_is_noticed():
    before = [*at_speed(GB / 10, numbers=range(50)), Timed("vm:100", "a", "b", 900, 10 * GB)]
    after = [*at_speed(GB, numbers=range(5)), Timed("vm:100", "b", "a", 15, 10 * GB)]
    assert Durations.learnt(before + after).likely_s(GUEST, "a", "b") == 15


def test_containers_and_stopped_guests_say_nothing_of_a_link():
    durations = Durations.learnt([Timed("ct:1", "a", "b", 20, 8 * GB), Timed("vm:1", "a", "b", 1, 0)])
    assert durations.bytes_per_s is None
    assert durations.likely_s(replace(GUEST, sid="ct:1"), "b", "a") == 20


def test_migrations_quicker_than_the_usual_overhead_are_believed():
    durations = Durations.learnt(Timed(f"vm:{number}", "a", "b", 1, 10 * GB) for number in range(3))
    assert durations.likely_s(GUEST, "a", "b") == pytest.approx(1.1)


def test_a_leader_learns_from_its_own_migrations():
    rig = Rig([vm(number, "a") for number in range(5)])
    rig.run(300)
    durations = rig.leader.balancer.round_input(rig.now, rig.now).leader_state.durations
    assert durations.likely_s(vm(9, "a"), "a", "b") == pytest.approx(rig.migration_s, abs=2)
