"""`keep_headroom`: evening out never loses it, a few moves win it back, and relief comes first."""

import random
from dataclasses import replace

import numpy as np
import pytest

from crsd.model.moves import Reason, Work
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.capacity.orphans import Restarts
from crsd.scheduler.capacity.proof import prove
from crsd.scheduler.capacity.slack import Slack
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.planner import Planner
from crsd.scheduler.policies.choose import make_policy
from crsd.scheduler.policies.headroom import CLOSED_S
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.history import History
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.strategies.headroom import MOST_MOVES
from crsd.scheduler.whole_plan import WholePlanning, plan
from tests.scheduler.capacity.oracle import Oracle
from tests.scheduler.world import ballast, cluster, node, racked_cluster, random_cluster, route, rule, vm
from tests.support import settings

EAGER = {"steady": {"eagerness": 5}}
PROXMOX = {"policy": "proxmox", "proxmox": {"threshold": "1%", "margin": "1%"}}
AUTO = settings(balancer={"mode": "auto"})
OFF = {"keep_headroom": False}


def small(on, number, gib=5, cpu=0.1):
    return [vm(f"vm:{on}{own}", on, gib, cpu) for own in range(number)]


LAST_HOLE = cluster("abc", ballast("a", 62, 4), *small("b", 14, cpu=0.8), *small("c", 5))
"""Only c has room for the ballast of a, and one more guest would take it."""
SCATTERED = cluster("abc", ballast("a", 52), *small("b", 9), *small("c", 9))
"""Even, but the ballast of a needs two guests of b or c out of the way."""


def lighter(given, share):
    guests = tuple(replace(guest, mem=int(guest.mem * share)) for guest in given.guests)
    return replace(given, nodes=tuple(replace(own, mem=None, arcsize=0) for own in given.nodes), guests=guests)


@pytest.mark.parametrize("balancer", [EAGER, PROXMOX], ids=["steady", "proxmox"])
def test_no_move_for_evenness_loses_headroom_and_each_chain_for_it_wins_some(balancer):
    won = lost_without = 0
    for seed in range(120):
        given = lighter((racked_cluster if seed % 2 else random_cluster)(seed, 4, 10), 0.85)
        oracle = Oracle(given)
        for limits in ({}, OFF):
            configured = settings(balancer=balancer, limits=limits)
            planning = WholePlanning(
                Gate(ClusterIndex(given, configured), LeaderState()), make_policy(configured, History())
            )
            planning.run()
            oracle.check(planning.moves)
            where = oracle.start
            for chain in planning.chains:
                before, where = oracle.survived(where), where | {move.sid: move.target for move in chain}
                after = oracle.survived(where)
                if chain[0].work is Work.HEADROOM:
                    assert after > before, (seed, chain)
                    assert not limits
                    won += 1
                elif chain[0].work is Work.EVENNESS:
                    assert after >= before or limits, (seed, chain)
                    lost_without += not after >= before
            assert sum(move.work is Work.HEADROOM for move in planning.moves) <= MOST_MOVES
    assert min(won, lost_without) >= 3


def test_the_short_cuts_agree_with_packing_each_loss_afresh():
    spared = 0
    for seed in range(150):
        rng = random.Random(seed)
        given = lighter((racked_cluster if seed % 2 else random_cluster)(seed, 9, 24), rng.uniform(0.3, 1))
        gate = Gate(ClusterIndex(given, AUTO), LeaderState())
        headroom = Headroom(gate, Assignment(gate.index))
        for guest in rng.sample(given.guests, 4):
            headroom.exposed()
            target = rng.randrange(len(given.nodes))
            headroom = headroom.after([(mate, target) for mate in headroom.assignment.unit(guest.sid)])
            restarts, assignment = Restarts(gate), headroom.assignment
            rooms = restarts.rooms(assignment)
            afresh = [own for own in restarts.mortal if not prove(restarts.orphans(assignment, [own]), rooms)]
            assert headroom.exposed() == afresh, seed
            spared += np.count_nonzero(Slack(restarts, assignment).ample(rooms))
    assert spared > 500


def test_evening_out_stops_short_of_the_last_room_that_a_failure_needs():
    assert "c" in {move.target for move in plan(LAST_HOLE, settings(limits=OFF)).moves}
    assert Oracle(LAST_HOLE).survived(Oracle(LAST_HOLE).check(plan(LAST_HOLE).moves)) == set("abc")


def test_another_target_is_taken_where_the_best_would_lose_headroom():
    given = cluster("abcd", ballast("a", 80, 4), *small("b", 14, cpu=0.8), ballast("c", 8), ballast("d", 30))
    assert plan(given, settings(limits=OFF)).moves[0].target == "c"
    assert {move.target for move in plan(given).moves} == {"d"}
    planner = Planner(AUTO, History())
    planner.round(given, LeaderState(), 0)
    assert [chain[0].target for chain in planner.round(given, LeaderState(), 60).start] == ["d"]


def test_the_leader_and_explain_say_that_headroom_is_in_the_way():
    given = cluster([node("a", cores=8), "b", "c"], ballast("a", 62, 6), *small("b", 14, cpu=0.8), *small("c", 5))
    planner = Planner(AUTO, History())
    decisions = [planner.round(replace(given), LeaderState(), now_s) for now_s in (0, 60, 70)]
    assert [(one.start, one.idle.reason) for one in decisions[1:]] == [((), Reason.HEADROOM)] * 2
    assert str(decisions[-1].idle).endswith("the guests of a would no longer fit if it failed (limits.keep_headroom)")
    verdicts = {one.target: one for one in planner.explain(given, LeaderState(), "vm:b3").targets}
    assert verdicts["c"].refusal.reason is Reason.HEADROOM

    smaller = replace(given, guests=(ballast("a", 40, 6), *given.guests[1:]))
    later = [planner.round(replace(smaller), LeaderState(), CLOSED_S + now_s) for now_s in (60, 120)]
    assert later[-1].start[0][0].target == "c"


def test_an_overload_is_relieved_even_if_that_loses_headroom():
    given = cluster("abc", ballast("a", 62, 12), *small("b", 14, cpu=1.1), *small("c", 5))
    moves = plan(given).moves
    assert (moves[0].work, moves[0].target) == (Work.OVERLOAD, "c")
    assert "a" not in Oracle(given).survived(Oracle(given).check(moves[:1]))


def test_a_soft_rule_does_not_take_the_last_room():
    given = replace(LAST_HOLE, rules=(rule("nodes", "vm:b0", nodes={"c": 0}, strict=False),))
    assert route(plan(given, settings(limits=OFF), balance=False).moves) == "b0>c"
    assert plan(given, balance=False).moves == ()


@pytest.mark.parametrize("scope", ["node", "rack"])
def test_no_guest_is_left_without_a_node_to_restart_on(scope):
    nodes = [node(name, domains={"rack": name}) for name in "abc"]
    parts = [vm(1, "a", allowed_nodes=("a", "b"), automation="never"), vm(2, "c", 30, 6, cores=8), ballast("c", 30, 6)]
    given = cluster(nodes, *parts, rule("apart", 1, 2, scope=scope))
    assert route(plan(given, settings(limits=OFF)).moves) == "2>b"
    assert plan(given).moves == ()


def test_a_few_moves_win_headroom_back():
    moves = plan(SCATTERED).moves
    assert [move.work for move in moves] == [Work.HEADROOM] * 2
    assert moves[0].reason == "wins back the room that the guests of a need if it fails"
    assert Oracle(SCATTERED).survived(Oracle(SCATTERED).check(moves)) == set("abc")


@pytest.mark.parametrize(
    "given",
    [
        cluster("abc", ballast("a", 80), *small("b", 12), *small("c", 12)),
        cluster("abc", ballast("a", 52), *small("b", 45, 1), *small("c", 45, 1)),
        cluster("abc", ballast("a", 52, 11), *small("b", 9, cpu=1.2), *small("c", 9, cpu=1.2)),
        replace(SCATTERED, nodes=(*SCATTERED.nodes, node("d", state="maintenance"))),
    ],
    ids=["too full", "too many moves", "too busy", "in maintenance"],
)
def test_no_move_is_spent_where_a_few_would_not_do(given):
    assert Work.HEADROOM not in {move.work for move in plan(given).moves}


def test_the_leader_wins_headroom_back_once_its_lack_has_lasted():
    def works(configured, *times):
        planner = Planner(configured, History())
        rounds = [planner.round(replace(SCATTERED), LeaderState(), now_s) for now_s in times]
        return [(sum(map(len, one.start)), len(one.advice)) for one in rounds]

    assert works(AUTO, 0, 590, 600, 80_000, 87_000) == [(0, 0), (0, 0), (2, 0), (0, 0), (2, 0)]
    assert works(settings(), 0, 600, 610) == [(0, 0), (0, 2), (0, 2)]
    assert works(settings(limits=OFF), 0, 600) == [(0, 0), (0, 0)]
