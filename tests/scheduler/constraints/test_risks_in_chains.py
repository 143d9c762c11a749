"""Risks in bundles, in moves by way of a third node, and in drains that take several rounds."""

from dataclasses import replace

import pytest

from crsd.model.cluster import Objection
from crsd.model.moves import Reason
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from tests.scheduler.stage import Stage
from tests.scheduler.world import NO_BALANCING, ballast, cluster, node, reasons, route, rule, unbalanced_plan, vm
from tests.support import settings

INTEL, AMD = {"cpu_vendor": "GenuineIntel"}, {"cpu_vendor": "AuthenticAMD"}
TWO_VENDORS = node("a", **INTEL), node("b", **AMD)
DRAINING = LeaderState({"a": None})


def planner():
    return Planner(settings(balancer=NO_BALANCING), History())


def drained_in_rounds(given):
    stage = Stage(given, settings(balancer=NO_BALANCING), drain="a")
    stage.run()
    return stage.made


@pytest.mark.parametrize("running", [1, 2, 3])
def test_a_bundle_is_drained_whichever_member_takes_the_risk(running):
    guests = (vm(number, "a", state="running" if number == running else "stopped") for number in (1, 2, 3))
    given = cluster(TWO_VENDORS, *guests, rule("together", 1, 2, 3))
    assert route(drained_in_rounds(given)) == "1>b 2>b 3>b"
    for guest in given.guests:
        assert planner().explain(given, DRAINING, guest.sid).targets[0].refusal is None


def test_a_safe_move_leaves_the_only_room_to_the_guest_that_must_take_a_risk():
    nodes = *TWO_VENDORS, node("c", **INTEL)
    given = cluster(nodes, vm(1, "a", 50), vm("ct:2", "a", 20), ballast("b", 30), ballast("c", 60))
    assert route(unbalanced_plan(given, ["a"]).moves) == route(drained_in_rounds(given)) == "1>b ct:2>c"


def test_a_second_hop_is_judged_from_the_node_in_between():
    fewer, more = ("cpu-flag:avx",), ("cpu-flag:avx", "cpu-flag:rtm")
    nodes = node("a", offers=fewer), node("b", offers=fewer), node("c", offers=more)
    guests = vm(1, "a", 60, cpu_model="host"), vm(2, "b", 60, cpu_model="host")
    given = cluster(nodes, *guests, rule("nodes", 1, nodes={"b": 0}), rule("nodes", 2, nodes={"a": 0}))
    made = unbalanced_plan(given)
    assert not any(move.risks for move in made.moves) and list(reasons(made.skipped).values()) == [Reason.RISK]
    assert len(unbalanced_plan(given, limits={"accept_risks": ["cpu-flags"]}).moves) == 3


def test_a_guest_whose_risky_move_is_put_off_is_waiting_and_not_stuck():
    nodes = *TWO_VENDORS, node("c", **INTEL), node("d", **INTEL)
    given = cluster(nodes, vm(1, "a", 50), vm(2, "d", 10, migrating_to="c"), ballast("c", 60))
    decided = planner().round(given, LeaderState({"a": None, "d": None}), 0)
    assert not decided.start and reasons(decided.refusals) == {"vm:1": Reason.MOVES_PER_NODE}


def test_explain_names_the_risk_of_a_target_that_a_drain_would_use():
    (verdict,) = planner().explain(cluster(TWO_VENDORS, vm(1, "a")), DRAINING, "vm:1").targets
    assert not verdict.refusal and "risk: a live move from GenuineIntel to AuthenticAMD" in verdict.detail


def test_a_bundle_is_told_of_what_is_impossible_before_what_could_be_accepted():
    risky = vm(1, "a", objections=(Objection("it loses its backup", risk="backup"),))
    given = cluster("ab", risky, vm(2, "a", allowed_nodes=("a",)), rule("together", 1, 2))
    assert set(reasons(unbalanced_plan(given, ["a"]).skipped).values()) == {Reason.NOT_ALLOWED}


def test_no_tag_is_offered_for_a_risk_that_nothing_accepts():
    guest = vm(1, "a", objections=(Objection("it is odd", risk="odd"),))
    (left,) = unbalanced_plan(cluster("ab", replace(guest, tags=("crsd-accept-odd",))), ["a"]).skipped
    assert left.refusal.reason is Reason.RISK and "accept" not in str(left.refusal)
