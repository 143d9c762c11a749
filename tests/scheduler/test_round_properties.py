"""`Planner.round` over many rounds: each start is safe beside all in flight, and the work comes to an end."""

from collections import Counter

import pytest

from crsd.model.moves import Reason
from tests.scheduler.stage import Stage
from tests.scheduler.test_plan_properties import SCALE, some_nodes
from tests.scheduler.world import NO_BALANCING, racked_cluster, random_cluster, unbalanced_plan
from tests.support import settings

RULES = settings(balancer=NO_BALANCING | {"mode": "rules"})


@pytest.mark.parametrize(
    ("make", "nodes", "guests", "seeds"),
    [(random_cluster, 4, 8, 150), (random_cluster, 8, 30, 8), (racked_cluster, 5, 9, 60)],
)
def test_a_drain_that_can_be_planned_is_carried_out(make, nodes, guests, seeds):
    config, finished = settings(balancer=NO_BALANCING), 0
    for seed in range(seeds * SCALE):
        given = make(seed, nodes, guests, oddness=0.02)
        stage = Stage(given, config, some_nodes(given, seed) or ["n0"], seed)
        last = stage.run()
        assert not stage.dropped, seed
        assert Reason.MOVES_PER_NODE not in {entry.refusal.reason for entry in last.refusals}, seed
        if stage.judge.drained(stage.judge.check(unbalanced_plan(given, stage.drain).moves)):
            assert stage.judge.drained(stage.where), seed
            finished += 1
    assert finished > seeds / 10


@pytest.mark.parametrize(
    ("make", "nodes", "guests", "seeds"),
    [(random_cluster, 4, 8, 200), (random_cluster, 8, 30, 8), (racked_cluster, 5, 9, 60)],
)
def test_a_repair_that_can_be_planned_is_carried_out_without_bouncing(make, nodes, guests, seeds):
    for seed in range(seeds * SCALE):
        given = make(seed, nodes, guests, oddness=0.02)
        stage = Stage(given, RULES, seed=seed)
        last = stage.run()
        assert not stage.dropped, seed
        assert bool(last.broken_rules) != stage.judge.mended(stage.where), seed
        assert not last.broken_rules or not unbalanced_plan(given).complete, seed
        assert max(Counter(move.sid for move in stage.made).values(), default=0) <= 4, seed


@pytest.mark.parametrize("policy", ["steady", "proxmox"])
def test_all_work_at_once_is_safe_and_comes_to_rest_even_with_no_cooldown(policy):
    config = settings(balancer={"mode": "auto", "policy": policy, "steady": {"hold": "0s"}, "proxmox": {"hold": 0}})
    at_once = 0
    for seed in range(20 * SCALE):
        given = (racked_cluster if seed % 2 else random_cluster)(seed, 6, 20)
        stage = Stage(given, config, some_nodes(given, seed), seed)
        stage.run(calm_rounds=2)
        at_once = max(at_once, stage.most_at_once)
    assert at_once > 2
