"""One tag can put every guest into a rule. Such rules are not counted afresh each time, which must change nothing."""

import random
from dataclasses import replace

import pytest

from crsd.scheduler.planner import Planner
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import cluster, random_cluster, rule, vm
from tests.support import settings


def decide(given):
    drained, planner = given.guests[0].node, Planner(settings(balancer={"mode": "auto"}), History())
    return plan(given, drain=[drained]), planner.round(given, LeaderState({drained: None}), 0)


def test_a_kept_census_gives_the_same_decisions_as_counting_afresh(monkeypatch):
    for seed in range(40):
        given = random_cluster(seed, 6, 24)
        first, second, *others = given.guests
        if second.node != first.node:
            given = replace(given, guests=(first, replace(second, migrating_to=first.node), *others))
        afresh = decide(given)
        with monkeypatch.context() as patch:
            patch.setattr("crsd.scheduler.state.assignment.LARGE_RULE", 0)
            assert decide(given) == afresh, seed


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("kind", ["apart", "together"])
def test_the_work_does_not_grow_with_the_square_of_a_rule(kind, strict, monkeypatch):
    node_of, looks = Assignment.node_of, []
    monkeypatch.setattr(Assignment, "node_of", lambda assignment, sid: looks.append(sid) or node_of(assignment, sid))

    def work(nodes):
        rng, names = random.Random(1), [f"n{number}" for number in range(nodes)]
        guests = [vm(number, rng.choice(names), 2) for number in range(20 * nodes)]
        looks.clear()
        decide(cluster(names, *guests, rule(kind, *range(len(guests)), strict=strict)))
        return len(looks)

    assert work(40) < 7 * work(10)
