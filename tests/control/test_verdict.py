"""What the leader makes of two nodes' samples, which are never of the same moment."""

from crsd.control.fleet import Fleet
from crsd.control.verdict import Ending, judge
from crsd.model.cluster import Node
from crsd.model.hypervisor import Outcome, Sample
from crsd.model.moves import Move, Work
from crsd.protocol.ledger import Flight
from tests.control.rig import vm

GIVEN_UP = Flight("1-a", 1, Move("vm:1", "a", "b", Work.DRAIN, ""), vm(1, "a"), 0, 0, Outcome("failed", "timed out"))


def report(fleet, node, at_s, *guests, **facts):
    fleet.observe(Sample(Node(node, 16, 2**36), guests, **facts), at_s, 10)


def test_a_migration_that_outlives_its_driver_is_awaited_and_then_succeeds():
    fleet, ending = Fleet(), Ending(0, 0)
    report(fleet, "a", 100, vm(1, "a", lock="migrate"))
    report(fleet, "b", 95, arriving={"vm:1": 5})
    assert judge(GIVEN_UP, ending, fleet, 100, 30) is None
    report(fleet, "b", 105, vm(1, "b"))
    assert judge(GIVEN_UP, ending, fleet, 107, 30) is None
    report(fleet, "a", 110)
    assert judge(GIVEN_UP, ending, fleet, 110, 30).result == "succeeded"


def test_a_lock_that_outlives_a_failed_migration_does_not_keep_it_open():
    fleet = Fleet()
    report(fleet, "a", 100, vm(1, "a", lock="migrate"))
    report(fleet, "b", 100)
    assert judge(GIVEN_UP, Ending(0, 0), fleet, 100, 30).result == "failed"


def test_a_guest_that_is_listed_twice_is_left_alone_and_frozen_only_if_both_nodes_repeat_it():
    fleet = Fleet()
    report(fleet, "a", 0, vm(1, "a"))
    report(fleet, "b", 5, vm(1, "b"))
    picture = fleet.picture(5, {}, frozenset())
    assert picture.guests["vm:1"].lock and not picture.frozen
    report(fleet, "a", 10, vm(1, "a"))
    assert not fleet.picture(10, {}, frozenset()).frozen
    report(fleet, "b", 15, vm(1, "b"))
    assert fleet.picture(15, {}, frozenset()).frozen == {"vm:1": ("a", "b")}


def test_a_guest_in_flight_counts_on_a_third_node_that_has_taken_it_over():
    fleet = Fleet()
    report(fleet, "a", 0, vm(1, "a", lock="migrate"))
    report(fleet, "b", 100)
    report(fleet, "c", 100, vm(1, "c"))
    guest = fleet.picture(100, {"1-a": GIVEN_UP}, frozenset({"1-a"})).guests["vm:1"]
    assert (guest.node, guest.migrating_to) == ("c", "b")
