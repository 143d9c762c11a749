import random
from dataclasses import replace

import numpy as np
import pytest

from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.moves import Reason, Work
from crsd.model.words.units import GIB, MIB
from crsd.scheduler.planner import Planner
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.state.usage import UsageModel
from crsd.scheduler.whole_plan import plan
from tests.support import settings

START = 1_800_000_000


def cluster(*counts, cpu=0.5, mem=4 * GIB, cores=16, memory=64 * GIB):
    """Equal guests, so many on each node."""
    nodes = tuple(Node(f"n{node:03}", cores, memory) for node in range(len(counts)))
    homes = [node.name for node, count in zip(nodes, counts, strict=True) for _ in range(count)]
    return Cluster(nodes, tuple(Guest(f"vm:{1000 + i}", home, 2, mem, cpu, mem) for i, home in enumerate(homes)))


def working(given, *cores):
    guests = tuple(replace(guest, cpu=cpu) for guest, cpu in zip(given.guests, cores, strict=True))
    return replace(given, guests=guests)


def past(*clusters):
    """A day in which these clusters take turns, an hour each."""
    history = History()
    for slot in range(288):
        history.record(clusters[slot // 12 % len(clusters)], START + 300 * slot)
    return history


def scattered(seed, nodes=6, guests=60):
    rng = random.Random(seed)
    hosts = tuple(Node(f"n{node}", rng.choice([16, 32]), rng.choice([96, 128]) * GIB) for node in range(nodes))
    homes = rng.choices(hosts, range(2, nodes + 2), k=guests)
    sizes = [(rng.expovariate(0.8), int(rng.uniform(1, 10) * GIB)) for _ in homes]
    return Cluster(hosts, tuple(Guest(f"vm:{i}", homes[i].name, 4, 16 * GIB, *sizes[i]) for i in range(guests)))


def eager(level):
    return settings(balancer={"steady": {"eagerness": level}})


def leader(**steady):
    return Planner(settings(balancer={"mode": "auto", "steady": steady}), History())


def test_a_gain_must_last_for_the_hold_time():
    planner, lopsided, even = leader(hold="1m"), cluster(12, 0), cluster(6, 6)
    rounds = [(0, lopsided), (50, lopsided), (55, even), (60, lopsided), (119, lopsided), (120, lopsided)]
    decided = [planner.round(given, LeaderState(), now_s) for now_s, given in rounds]
    assert [bool(one.start) for one in decided] == [False] * 5 + [True]
    assert [one.idle.reason for one in decided[1:4]] == [Reason.HOLD, Reason.NO_GAIN, Reason.HOLD]


def test_a_node_sheds_its_next_guest_without_a_new_hold():
    planner = leader(hold="1m")
    planner.round(cluster(12, 0), LeaderState(), 0)
    waiting = planner.round(cluster(12, 0), LeaderState(disturbed=frozenset({"n000", "n001"})), 70)
    assert (waiting.start, waiting.idle.reason) == ((), Reason.MIGRATING)
    assert planner.round(cluster(11, 1), LeaderState(), 80).start


def test_moves_start_side_by_side_and_off_disturbed_nodes():
    decided = leader(hold="0s").round(
        cluster(12, 12, 12, 0, 0, 0), LeaderState(disturbed=frozenset({"n000", "n003"})), 0
    )
    assert [(move.source, move.target) for (move,) in decided.start] == [("n001", "n004"), ("n002", "n005")]


def test_in_a_large_cluster_nodes_that_cannot_be_helped_do_not_hide_one_that_can():
    given = cluster(*[15] * 60, 0)
    guests = tuple(replace(g, automation="auto" if g.node == "n055" else "never") for g in given.guests)
    planner = leader(hold="1m")
    rounds = [planner.round(replace(given, guests=guests), LeaderState(), now_s) for now_s in range(0, 110, 10)]
    assert [move.source for (move,) in rounds[-1].start] == ["n055"]


@pytest.mark.parametrize(
    "given",
    [
        cluster(6, 0, 0, cpu=0.01, mem=64 * MIB, cores=2, memory=512 * MIB),
        cluster(6, 0, 0, cpu=0.01, mem=64 * MIB, cores=2, memory=4 * GIB),
        cluster(200, 0, 100, cpu=0.2, cores=128, memory=1024 * GIB),
        cluster(*[40] * 63, 0, cpu=0.6, cores=64, memory=256 * GIB),
    ],
    ids=["tiny guests", "nearly idle", "large nodes", "large cluster"],
)
def test_an_empty_node_is_filled_at_any_scale(given):
    counts = [node.guests for node in plan(given).after]
    assert 0.8 * np.mean(counts) <= min(counts) <= max(counts) <= 1.2 * np.mean(counts)


@pytest.mark.parametrize("gib", [4, 8, 16])
@pytest.mark.parametrize(("difference", "moves"), [(0.02, 0), (0.25, 1)])
def test_a_dominant_guest_follows_a_real_difference_but_no_ripple(gib, difference, moves):
    given = cluster(1, 0, cpu=0.2, mem=gib * GIB, cores=8, memory=32 * GIB)
    own = ((0.35, 3 + 32 * difference + gib), (0.15, 3))
    nodes = (replace(node, cpu=cpu, mem=int(used * GIB)) for node, (cpu, used) in zip(given.nodes, own, strict=True))
    assert len(plan(replace(given, nodes=tuple(nodes))).moves) == moves


def test_spare_memory_does_not_hide_a_starved_cpu():
    given = working(cluster(4, 13, mem=4 * GIB), *[3.8] * 4, *[0.3] * 13)
    result = plan(given)
    assert result.imbalance < 10
    assert (result.moves[0].work, result.moves[0].source) == (Work.OVERLOAD, "n000")
    assert "short of CPU: CPU use goes from" in result.moves[0].reason
    assert max(node.cpu for node in result.after) < 0.8


def test_guests_that_peak_together_are_parted_while_they_idle():
    idle = working(cluster(2, 2), 0.1, 0.1, 0.1, 0.1)
    history = past(working(idle, 7.5, 7.5, 0.1, 0.1), idle)
    assert not plan(idle).moves
    assert [move.source for move in plan(idle, history=history).moves] == ["n000"]


def test_guests_that_take_turns_stay_together():
    now = working(cluster(2, 2), 7.5, 0.1, 3.8, 3.8)
    assert not plan(now, history=past(now, working(now, 0.1, 7.5, 3.8, 3.8))).moves


def test_a_swap_is_made_where_no_single_move_helps():
    result = plan(working(cluster(2, 2), 7.5, 7.5, 4.5, 4.5))
    assert [(move.source, move.target) for move in result.moves] == [("n000", "n001"), ("n001", "n000")]
    assert [node.cpu for node in result.after] == [0.75, 0.75]


def test_load_is_not_shuffled_among_nodes_that_are_all_overloaded():
    assert not plan(cluster(52, 49, 50, cpu=0.3, mem=GIB // 2)).moves


def test_a_reserve_counts_as_used_memory():
    assert not plan(cluster(8, 8)).moves
    assert {move.source for move in plan(cluster(8, 8), settings(nodes={"n000": {"reserve": "24GiB"}})).moves} == {
        "n000"
    }


def test_a_guest_that_has_failed_is_the_second_choice():
    leader_state = LeaderState(failed_targets={"vm:1000": frozenset({"n002"})})
    assert plan(cluster(4, 0, 4)).moves[0].sid == "vm:1000"
    assert plan(cluster(4, 0, 4), standing=leader_state).moves[0].sid == "vm:1001"


def test_more_eagerness_gives_more_moves_and_less_imbalance():
    plans = [[plan(scattered(seed), eager(level)) for seed in range(6)] for level in range(1, 6)]
    moves = [sum(len(one.moves) for one in row) for row in plans]
    left = [sum(one.imbalance_after for one in row) for row in plans]
    assert moves == sorted(set(moves))
    assert left == sorted(left, reverse=True)


def test_eagerness_1_only_relieves_overload():
    assert not plan(cluster(14, 0), eager(1)).moves
    assert [move.work for move in plan(cluster(15, 0), eager(1)).moves] == [Work.OVERLOAD]


def test_static_usage_balances_configured_sizes_however_overcommitted():
    static = settings(balancer={"usage": "static"})
    assert not plan(cluster(41, 39, cpu=0, mem=GIB), static).moves
    moves = plan(cluster(50, 30, cpu=0, mem=GIB), static).moves
    assert 5 <= len(moves) <= 10
    assert {move.work for move in moves} == {Work.EVENNESS}


def test_basic_usage_balances_nothing():
    assert not plan(cluster(12, 0), settings(balancer={"usage": "basic"})).moves


@pytest.mark.parametrize("given", [Cluster(()), cluster(0, 0), cluster(15), cluster(3, 0, cpu=0, mem=0)])
def test_clusters_with_nothing_to_balance(given):
    assert not plan(given).moves
    assert not leader(hold="0s").round(given, LeaderState(), 0).start


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_the_input_does_not_matter(seed):
    given = scattered(seed)
    assert plan(given).moves == plan(Cluster(given.nodes[::-1], given.guests[::-1])).moves


@pytest.mark.parametrize("seed", range(5))
def test_the_bounds_that_prune_the_search_hold(seed):
    given = scattered(seed)
    other = working(given, *reversed([guest.cpu for guest in given.guests]))
    history, usage, config = past(given, other), UsageModel.from_cluster(given), settings().balancer.steady
    cost_model = CostModel(usage, history, config, 1)
    demand = cost_model.demand([[guest] for guest in given.guests])
    exact = np.array([cost_model.change(np.full(len(demand), node), demand) for node in range(6)]).T
    assert (cost_model.least_change(demand) <= exact + 1e-3).all()
    assert (cost_model.least_change_anywhere(demand) <= exact.min(axis=1) + 1e-3).all()


@pytest.mark.parametrize("seed", range(5))
def test_a_constant_load_comes_to_rest_even_without_cooldowns(seed):
    given = scattered(seed)
    for _ in range(3):
        moves = plan(given).moves
        where = {move.sid: move.target for move in moves}
        given = replace(given, guests=tuple(replace(g, node=where.get(g.sid, g.node)) for g in given.guests))
    assert not moves


def test_explain_sets_the_gain_against_the_price():
    verdicts = leader().explain(cluster(7, 0, 5, 12), LeaderState(), "vm:1000").targets
    by_target = {verdict.target: verdict for verdict in verdicts}
    assert by_target["n001"].refusal is None
    assert "is worth a migration" in by_target["n001"].detail
    assert by_target["n002"].refusal.setting == "balancer.steady.eagerness"
    assert "worse off" in by_target["n003"].detail
