"""What the leader makes of two nodes' samples, which are never of the same moment."""

from crsd.leader.cluster.reports import NodeReports
from crsd.leader.migrations.outcome import MigrationEnd, judge
from crsd.model.cluster import Node
from crsd.model.hypervisor import Outcome, Sample
from crsd.model.moves import Move, Work
from crsd.protocol.ledger import Migration
from tests.leader.rig import vm

GIVEN_UP = Migration("1-a", 1, Move("vm:1", "a", "b", Work.DRAIN, ""), vm(1, "a"), 0, 0, Outcome("failed", "timed out"))


def report(reports, node, at_s, *guests, **facts):
    reports.observe(Sample(Node(node, 16, 2**36), guests, **facts), at_s, 10)


def test_a_migration_that_outlives_its_driver_is_awaited_and_then_succeeds():
    reports, end = NodeReports(), MigrationEnd(0, 0)
    report(reports, "a", 100, vm(1, "a", lock="migrate"))
    report(reports, "b", 95, arriving={"vm:1": 5})
    assert judge(GIVEN_UP, end, reports, 100, 30) is None
    report(reports, "b", 105, vm(1, "b"))
    assert judge(GIVEN_UP, end, reports, 107, 30) is None
    report(reports, "a", 110)
    assert judge(GIVEN_UP, end, reports, 110, 30).result == "succeeded"


def test_a_lock_that_outlives_a_failed_migration_does_not_keep_it_open():
    reports = NodeReports()
    report(reports, "a", 100, vm(1, "a", lock="migrate"))
    report(reports, "b", 100)
    assert judge(GIVEN_UP, MigrationEnd(0, 0), reports, 100, 30).result == "failed"


def test_a_guest_that_is_listed_twice_is_left_alone_and_frozen_only_if_both_nodes_repeat_it():
    reports = NodeReports()
    report(reports, "a", 0, vm(1, "a"))
    report(reports, "b", 5, vm(1, "b"))
    snapshot = reports.snapshot(5, {}, frozenset())
    assert snapshot.guests["vm:1"].lock and not snapshot.frozen
    report(reports, "a", 10, vm(1, "a"))
    assert not reports.snapshot(10, {}, frozenset()).frozen
    report(reports, "b", 15, vm(1, "b"))
    assert reports.snapshot(15, {}, frozenset()).frozen == {"vm:1": ("a", "b")}


def test_a_guest_that_migrates_counts_on_a_third_node_that_has_taken_it_over():
    reports = NodeReports()
    report(reports, "a", 0, vm(1, "a", lock="migrate"))
    report(reports, "b", 100)
    report(reports, "c", 100, vm(1, "c"))
    guest = reports.snapshot(100, {"1-a": GIVEN_UP}, frozenset({"1-a"})).guests["vm:1"]
    assert (guest.node, guest.migrating_to) == ("c", "b")
