"""A node is called empty only if it is: twins, and the other ways in which a report can mislead."""

import random

import pytest

from crsd.agent.journal import Journal
from crsd.agent.machine import Agent
from crsd.model.hypervisor import Sample
from crsd.protocol.ledger import Presence, Version
from crsd.protocol.topics import Envelope
from tests.leader.rig import Rig, vm
from tests.leader.test_harm import ADVISE, errors, metric


def twin_of(rig, node, *guests):
    """Gives a function that makes the twin report once."""
    twin = Agent(rig.machines[node].settings, Journal(), random.Random(99), rig.now, "sim")

    def report():
        for action in twin.sampled(Sample(rig.nodes[node], guests), rig.now):
            if isinstance(action, Envelope):
                rig.send(action)

    return report


def drain_states(rig, seconds):
    states = set()
    for _ in range(seconds // 5):
        rig.run(5)
        states.update(drain.state for drain in rig.status().drains)
    return states


@pytest.mark.parametrize("every_s", [10, 120])
def test_twins_are_told_of_never_empty_and_no_target(every_s):
    rig = Rig([vm(1, "a")], balancer=ADVISE).ready()
    report = twin_of(rig, "c", vm(9, "c", blockers=("hostpci0",)))
    report()
    rig.ask("drain", nodes=("c",))
    for _ in range(3):
        assert "done" not in drain_states(rig, every_s)
        report()
    rig.ask("undrain", nodes=("c",))
    rig.ask("drain", nodes=("a", "b"))
    rig.run(60)
    assert not rig.started
    assert [error.check for error in errors(rig)] == ["twins", "agents"]
    assert metric(rig, "crsd_twins") == len(rig.logged("two machines have one name")) == 1
    rig.until(lambda: rig.started)
    assert not errors(rig)


def test_a_leader_that_has_not_yet_seen_the_slow_twin_knows_of_it():
    rig = Rig([], candidates="a", balancer=ADVISE).ready()
    report = twin_of(rig, "c", vm(9, "c"))
    for _ in range(4):
        report()
        rig.run(10)
    rig.ask("drain", nodes=("c",))
    rig.boot("leader-a")
    assert "done" not in drain_states(rig.ready(), 120)


def test_a_guest_that_a_twin_runs_too_is_not_moved():
    rig = Rig([vm(1, "a")], balancer=ADVISE).ready()
    report = twin_of(rig, "c", vm(1, "c"))
    for turn in range(12):
        report()
        rig.run(10)
        if turn == 3:
            rig.ask("drain", nodes=("a",))
    assert not rig.started


def test_restarts_are_no_twins():
    rig = Rig([vm(1, "c")], balancer=ADVISE).ready()
    for _ in range(4):
        rig.boot("c")
        rig.boot("leader-a" if rig.leader.identity == "leader-b" else "leader-b")
        rig.run(12)
        assert not errors(rig)
    rig.ask("drain", nodes=("c",))
    assert "done" in drain_states(rig, 60)


def test_two_candidates_of_one_name_are_noticed():
    rig = Rig([], candidates="a").ready()
    for seq in range(8):
        rig.send(Envelope("leader-a", Presence(boot="twin", seq=seq, ledger=Version())))
        rig.run(3)
    assert ["candidates call themselves leader-a" in error.detail for error in errors(rig)] == [True]


@pytest.mark.parametrize("sample", [{"arriving": {"vm:7": 0}}, {"guests": (vm(1, "c"),)}], ids=["arriving", "doubled"])
def test_a_guest_that_the_snapshot_places_elsewhere_keeps_a_drain_open(sample):
    rig = Rig([vm(1, "a")], balancer=ADVISE)
    rig.extras["c"] = sample
    rig.ready().ask("drain", nodes=("c",))
    assert "done" not in drain_states(rig, 60)
    rig.extras.clear()
    assert "done" in drain_states(rig, 20)


def test_a_report_from_before_the_order_does_not_end_a_drain():
    rig = Rig([], balancer=ADVISE).ready()
    rig.run(41 - rig.now % 10)
    rig.guests["vm:1"] = vm(1, "c", blockers=("hostpci0",))
    rig.ask("drain", nodes=("c",))
    assert rig.status().drains[0].state == "running"
    assert "done" not in drain_states(rig, 30)
