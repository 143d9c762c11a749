from dataclasses import replace

import numpy as np
import pytest

from crsd.leader.balancer import Balancer
from crsd.model.cluster import Cluster, Guest, Node, Rule
from crsd.model.words.units import GIB
from crsd.replay.run import replay
from crsd.replay.score import ScoreMeter
from crsd.replay.world import ReplayWorld, Transfer
from crsd.scheduler.whole_plan import plan
from tests.replay.made import HOUR, bursty, jittered, scenario_of, table_of
from tests.support import settings

PAIR = (Node("a", 8, 32 * GIB), Node("b", 8, 32 * GIB))


def constant(guests, duration_s, nodes=PAIR, **conditions):
    rows = [(guest.cpu, guest.mem, guest.memhost) for guest in guests] + [(0, 0, 0)] * len(nodes)
    return scenario_of(Cluster(nodes, tuple(guests)), duration_s, np.array([rows], float), **conditions)


def crowded(**conditions):
    """All of a's cores are busy, and b is empty."""
    return constant([Guest(f"vm:{i}", "a", 4, 8 * GIB, 4, 10**9) for i in (1, 2)], HOUR, **conditions)


def test_overload_is_hours_times_points_and_includes_the_migration():
    assert replay(crowded(), None).score.overload == pytest.approx(20)
    result = replay(crowded(bandwidth=1e8), settings())
    assert [(move.time, move.sid, move.duration) for move in result.moves] == [(60, "vm:1", 15)]
    assert result.score.overload == pytest.approx((60 * 20 + 15 * 32.5) / HOUR)
    assert result.score.moved_gib == 1e9 / GIB


def test_a_guest_in_flight_counts_on_both_nodes():
    world = ReplayWorld(crowded())
    transfer = world.start("vm:1", "b", "", 0)
    assert (world.shares() * [8, 32 * GIB]).tolist() == [[9, 2e9], [1, 1e9]]
    assert [sample.arriving for sample in world.samples()] == [{}, {"vm:1": 10**9}]
    world.finish(transfer)
    assert [[guest.sid for guest in sample.guests] for sample in world.samples()] == [["vm:2"], ["vm:1"]]


def test_failing_guests_are_tried_max_attempts_times_and_stay():
    result = replay(crowded(failing=frozenset({"vm:1", "vm:2"})), settings(limits={"max_attempts": 2}))
    assert (result.score.migrations, result.score.failed) == (4, 4)
    assert result.score.overload > 20


def test_a_return_is_a_move_back_within_six_hours():
    trips = [(0, "a", "b"), (5, "b", "a"), (12, "a", "b")]
    moves = [Transfer(hour * HOUR, "vm:1", source, target, "", 9, GIB, False) for hour, source, target in trips]
    assert ScoreMeter(2, 24 * HOUR).score(moves).returns == 1


def test_intervals_blackouts_and_rules_bind_as_in_the_leader():
    slow = settings(agent={"interval": "7s"}, balancer={"interval": "45s"})
    assert [move.time for move in replay(crowded(), slow).moves] == [90]
    closed = settings(limits={"blackout": ["Mon 00:00-00:30"], "timezone": "UTC"})
    assert [move.time for move in replay(crowded(), closed).moves] == [1800]
    tied = crowded()
    tied = replace(tied, cluster=replace(tied.cluster, rules=(Rule("together", ("vm:1", "vm:2")),)))
    assert not replay(tied, settings()).moves


def test_offline_nodes_and_stopped_guests_count_for_nothing():
    guests = [Guest("vm:1", "a", 8, GIB, 8, GIB, state="stopped"), Guest("vm:2", "c", 8, GIB, 8, GIB)]
    result = replay(constant(guests, HOUR, (*PAIR, Node("c", state="offline"))), settings())
    assert (result.nodes, result.score.overload, result.moves) == (("a", "b"), 0, ())


@pytest.mark.parametrize("seed", range(3))
def test_changing_the_future_changes_no_earlier_move(seed):
    one, cut = bursty(seed), 3 * HOUR
    table = table_of(one, 300)
    table[cut // 300 :] = table_of(bursty(seed + 100), 300)[cut // 300 :]
    first, second = (replay(scenario, settings()).moves for scenario in (one, scenario_of(one.cluster, 300, table)))
    earlier = [move for move in first if move.time < cut]
    assert earlier[-1].time > HOUR
    assert earlier == [move for move in second if move.time < cut]
    assert first != second


@pytest.mark.parametrize(
    ("rough", "rules", "tables"),
    [
        (False, (), {}),
        (True, (), {"balancer": {"interval": "30s"}}),
        (False, ("apart", "together"), {"limits": {"moves_per_hour": 2}}),
        (False, (), {"balancer": {"policy": "proxmox", "proxmox": {"threshold": "5%", "margin": "2%"}}}),
    ],
    ids=["defaults", "jitter", "rules and a budget", "proxmox"],
)
def test_leaving_out_rounds_changes_no_move(monkeypatch, rough, rules, tables):
    scenario = jittered(bursty(1, hours=2)) if rough else bursty(1)
    sids = [guest.sid for guest in scenario.cluster.guests]
    stated = tuple(Rule(kind, tuple(sids[i : i + 4 : 2]), strict=not i) for i, kind in enumerate(rules))
    scenario = replace(scenario, cluster=replace(scenario.cluster, rules=stated))
    steps, step = [], Balancer.step
    monkeypatch.setattr(Balancer, "step", lambda *given: steps.append(1) or step(*given))
    quick, few = replay(scenario, settings(**tables)), len(steps)
    monkeypatch.setattr(Balancer, "rest", lambda *_: None)
    whole = replay(scenario, settings(**tables))
    assert whole.moves
    assert (quick.moves, quick.score) == (whole.moves, whole.score)
    assert few < len(steps) - few


def test_a_guest_that_has_ended_leaves_no_load_behind():
    guests = [Guest(f"vm:{i}", "a", 8, GIB, 3, GIB) for i in (1, 2)] + [Guest("vm:3", "b", 8, GIB, 3, GIB)]
    table = np.zeros((36, 5, 3))
    table[:24, 0], table[24:, 1], table[:, 2] = (6, GIB, 0), (6, GIB, 0), (3, GIB, 0)
    assert not replay(scenario_of(Cluster(PAIR, tuple(guests)), 300, table), settings()).moves


def test_jitter_in_every_report_adds_no_more_than_a_quarter_to_the_moves():
    scenarios = [bursty(seed, hours=3) for seed in range(4)]
    smooth = sum(len(replay(scenario, settings()).moves) for scenario in scenarios)
    rough = sum(len(replay(jittered(scenario), settings()).moves) for scenario in scenarios)
    assert smooth >= 20
    assert rough <= 1.25 * smooth


def test_one_dominant_guest_stays_for_a_day_while_the_nodes_wander():
    steps = 24 * 60
    stats = np.zeros((steps, 3, 3))
    stats[:, 0] = 0.2, 6.94 * GIB, 8.15 * GIB
    wander = np.sin(np.random.default_rng(0).normal(0, 0.2, (steps, 2, 2)).cumsum(axis=0))
    stats[:, 1:, :2] = [0.15, 3 * GIB] + wander * 0.005 * [8, 32 * GIB]
    scenario = scenario_of(Cluster(PAIR, (Guest("vm:100", "a", 4, 8 * GIB),)), 60, stats)
    assert replay(scenario, settings()).moves == ()


@pytest.mark.parametrize(("kind", "memhost"), [("vm", int(8.15 * GIB)), ("ct", 0)])
def test_the_predicted_imbalance_is_the_one_measured_afterwards(kind, memhost):
    guests = [Guest(f"{kind}:{i}", "a", 4, 16 * GIB, 0.2, int(6.94 * GIB), memhost) for i in range(3)]
    scenario = constant(guests, HOUR)
    scenario.trace.stats[3:, :2] = 0.15, 3 * GIB
    world = ReplayWorld(scenario)

    def measured():
        samples = world.samples()
        return Cluster(tuple(one.node for one in samples), tuple(guest for one in samples for guest in one.guests))

    config = settings(limits={"move_containers": True})
    (move,) = plan(measured(), config).moves
    world.finish(world.start(move.sid, move.target, "", 0))
    after = plan(measured(), config)
    assert after.imbalance == pytest.approx(move.imbalance_after, abs=0.1)
    assert after.before[1].mem == pytest.approx((3 + (8.15 if memhost else 6.94)) / 32)
    assert not after.moves
