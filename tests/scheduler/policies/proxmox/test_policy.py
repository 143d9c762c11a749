"""The policy behind the real planner and gate."""

from dataclasses import replace

import pytest

from crsd.model.cluster import Cluster, Guest, Node, Rule
from crsd.model.moves import Reason, Refusal, Work
from crsd.model.words.units import GIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState, Wait
from crsd.scheduler.whole_plan import plan
from tests.support import settings

NODES = (Node("a", 10, 100 * GIB), Node("b", 10, 100 * GIB))
COOLING = Refusal(Reason.COOLDOWN, "it has just moved")


def cluster(a, b=()):
    """Guests that take these percentages of both CPU and memory, numbered from vm:1."""
    homes = [("a", size) for size in a] + [("b", size) for size in b]
    guests = (Guest(f"vm:{i}", node, 1, size * GIB, size / 10) for i, (node, size) in enumerate(homes, 1))
    return Cluster(NODES, tuple(guests))


def proxmox(usage="dynamic", **own):
    return settings(balancer={"mode": "auto", "policy": "proxmox", "usage": usage, "proxmox": own})


def moves(result):
    return [(move.sid, move.target) for move in result.moves]


def first_round(given, leader_state=None, **own):
    return Planner(proxmox(hold=0, **own), History()).round(given, leader_state or LeaderState(), 0)


@pytest.mark.parametrize("method", ["bruteforce", "topsis"])
def test_moves_until_the_imbalance_is_within_the_threshold(method):
    result = plan(cluster([10] * 6), proxmox(method=method))
    assert moves(result) == [("vm:1", "b"), ("vm:2", "b"), ("vm:3", "b")]
    assert result.moves[0].reason.endswith("from 0% to 10% on b; lowers the imbalance from 100.0% to 66.7%")


def test_an_imbalance_at_the_threshold_is_not_above_it():
    uneven = cluster([10, 55], [35])
    assert first_round(uneven, threshold="30%").idle.setting == "balancer.proxmox.threshold"
    assert first_round(uneven, threshold="29.9%").start


def test_a_gain_of_exactly_the_margin_is_enough():
    uneven = cluster([2, 68], [30])
    assert first_round(uneven, margin="10%").start
    assert first_round(uneven, margin="10.1%").idle.setting == "balancer.proxmox.margin"


def test_a_move_must_gain_something_even_without_a_margin():
    assert moves(plan(cluster([40, 0]), proxmox(margin="0%", threshold="0%"))) == []


def test_the_hold_counts_rounds_in_a_row():
    planner, uneven, even, leader_state = (
        Planner(proxmox(), History()),
        cluster([20, 20]),
        cluster([20], [20]),
        LeaderState(),
    )
    rounds = [planner.round(given, leader_state, 0) for given in (uneven, uneven, even, uneven, uneven, uneven, uneven)]
    assert [bool(each.start) for each in rounds] == [False] * 5 + [True] * 2
    assert (rounds[4].idle.reason, rounds[4].idle.setting) == (Reason.HOLD, "balancer.proxmox.hold")


def test_a_migration_stops_it_and_restarts_the_hold():
    planner, uneven = Planner(proxmox(hold=2), History()), cluster([20, 20])
    rounds = [planner.round(uneven, LeaderState(migrations=running), 0) for running in (0, 1, 0, 0)]
    assert [bool(each.start) for each in rounds] == [False, False, False, True]
    assert rounds[1].idle.reason is Reason.MIGRATING


def test_explaining_does_not_count_as_a_round():
    planner, uneven, leader_state = Planner(proxmox(hold=2), History()), cluster([20, 20]), LeaderState()
    (verdict,) = planner.explain(uneven, leader_state, "vm:2").targets
    assert verdict.detail.endswith("the imbalance would go from 100.0% to 0.0%")
    assert not planner.round(uneven, leader_state, 0).start


def test_guest_counts_are_not_balanced():
    assert moves(plan(cluster([10] * 6), proxmox("basic"))) == []


def test_a_bundle_is_one_alternative():
    bound = replace(cluster([15, 15, 20, 10]), rules=(Rule("together", ("vm:2", "vm:1")),))
    assert moves(plan(bound, proxmox())) == [("vm:1", "b"), ("vm:2", "b")]


def test_a_draining_node_is_no_part_of_the_imbalance():
    even = replace(cluster([20], [20]), nodes=(*NODES, Node("c", 10, 100 * GIB)))
    assert first_round(even, LeaderState(draining={"c": None})).idle.setting == "balancer.proxmox.threshold"


@pytest.mark.parametrize(("sizes", "work"), [([40, 40], Work.EVENNESS), ([40, 41], Work.OVERLOAD)])
def test_a_move_is_for_overload_only_past_the_high_mark(sizes, work):
    ((move,),) = first_round(cluster(sizes)).start
    assert move.work is work


@pytest.mark.parametrize(("sizes", "moved"), [([30, 30], False), ([45, 45], True)])
def test_only_overload_shortens_a_cooldown(sizes, moved):
    leader_state = LeaderState(waits=dict.fromkeys(("vm:1", "vm:2"), Wait(COOLING, quarter_over=True)))
    assert bool(first_round(cluster(sizes), leader_state).start) == moved


def test_the_gate_has_the_last_word():
    full = replace(cluster([30, 30]), nodes=(NODES[0], replace(NODES[1], reserve=70 * GIB)))
    assert first_round(full).idle.reason is Reason.NO_TARGET
