"""Seeded properties of `plan`, judged by the independent checker."""

import os
import random
from dataclasses import replace
from itertools import combinations, groupby, product

import pytest

from crsd.model.cluster import Rule
from crsd.model.moves import Reason, Work
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import Judge, domain, holds, racked_cluster, random_cluster, reasons, unbalanced_plan
from tests.support import settings

SCALE = int(os.environ.get("CRSD_TEST_SCALE", "1"))
"""Multiplies the number of seeds, for a longer hunt."""


def some_nodes(given, seed):
    rng = random.Random(seed)
    return rng.sample([node.name for node in given.nodes], rng.choice([0, 1, 1, 2]))


@pytest.mark.parametrize("policy", ["steady", "proxmox"])
@pytest.mark.parametrize(
    ("make", "nodes", "guests", "seeds"),
    [(random_cluster, 4, 8, 150), (random_cluster, 9, 40, 25), (racked_cluster, 5, 9, 60), (racked_cluster, 9, 30, 8)],
)
def test_every_prefix_of_every_plan_is_safe(policy, make, nodes, guests, seeds):
    config = settings(balancer={"policy": policy, "proxmox": {"threshold": "5%", "margin": "1%"}})
    works = set()
    for seed in range(seeds * SCALE):
        given = make(seed, nodes, guests, oddness=0.1)
        drain = some_nodes(given, seed)
        made, judge = plan(given, config, drain=drain), Judge(given, drain)
        if any(move.ceiling for move in made.moves):
            assert all(judge.memory_share(judge.start, move.source) > 0.97 for move in made.moves if move.ceiling), seed
            judge.ceiling = 0.97
        where = judge.check(made.moves)
        assert made.complete == (judge.drained(where) and judge.mended(where)), seed
        assert {sid for sid, node in where.items() if node in drain} <= set(reasons(made.skipped)), seed
        for stated in judge.rules:
            assert holds(stated, where, judge.nodes) or not set(stated.guests).isdisjoint(reasons(made.skipped)), seed
        works.update(move.work for move in made.moves)
    assert works >= {Work.DRAIN, Work.REPAIR, Work.EVENNESS}


def discord(stated, where, nodes):
    """The pairs of a rule's guests that share a domain and should not, or the reverse."""
    places = [domain(stated, nodes[where[sid]]) or where[sid] for sid in stated.guests]
    return sum((one == other) == (stated.type == "apart") for one, other in combinations(places, 2))


@pytest.mark.parametrize("policy", ["steady", "proxmox"])
@pytest.mark.parametrize(("kind", "strict", "size"), [("apart", True, 7), ("apart", False, 4), ("together", False, 3)])
def test_evening_out_never_works_against_a_soft_rule_or_a_group_that_outnumbers_its_domains(policy, kind, strict, size):
    config = settings(balancer={"policy": policy, "proxmox": {"threshold": "5%", "margin": "1%"}})
    judged = 0
    for seed in range(24 * SCALE):
        given, rng = racked_cluster(seed, 6, 24, oddness=0), random.Random(seed)
        sids = tuple(guest.sid for guest in rng.sample(given.guests, size))
        stated = Rule(kind, sids, strict, scope="rack" if seed % 3 else "node")
        given = replace(given, rules=(stated,))
        judge = Judge(given)
        where = judge.start
        for _, run in groupby(plan(given, config).moves, lambda move: move.bundle or move.sid):
            moves = list(run)
            before, where = where, where | {move.sid: move.target for move in moves}
            if moves[0].sid in sids and (strict or moves[0].work is Work.EVENNESS):
                assert discord(stated, where, judge.nodes) <= discord(stated, before, judge.nodes), (seed, moves)
                judged += 1
    assert judged > 10


def contradictory(made):
    return any("in place" in warning for warning in made.warnings)


@pytest.mark.parametrize("work", [Work.DRAIN, Work.REPAIR])
@pytest.mark.parametrize(("make", "seeds"), [(random_cluster, 500), (racked_cluster, 250)])
def test_a_solution_of_up_to_four_moves_is_found_whenever_there_is_one(work, make, seeds):
    indirect = 0
    for seed in range(seeds * SCALE):
        given = make(seed, oddness=0.03)
        drain = [given.guests[0].node] if work is Work.DRAIN else []
        made, judge = unbalanced_plan(given, drain), Judge(given, drain)
        done = judge.drained if drain else judge.mended
        if done(judge.check(made.moves)):
            indirect += any(move.makes_room for move in made.moves)
        elif not contradictory(made):
            assert judge.fewest_moves(done) is None, seed
    assert indirect > seeds / 50


@pytest.mark.parametrize("make", [random_cluster, racked_cluster])
def test_rules_are_called_contradictory_only_if_no_arrangement_satisfies_them(make):
    found = 0
    for seed in range(400 * SCALE):
        given = make(seed, 3, 5, oddness=0)
        if Reason.CONTRADICTION in reasons(unbalanced_plan(given).skipped).values():
            judge, found = Judge(given), found + 1
            everywhere = product(judge.nodes, repeat=len(judge.start))
            assert not any(judge.mended(dict(zip(judge.start, places, strict=True))) for places in everywhere), seed
    assert found > 10


def test_the_order_of_the_input_changes_nothing():
    for seed in range(40 * SCALE):
        given, rng = (racked_cluster if seed % 2 else random_cluster)(seed, 5, 14), random.Random(seed)
        parts = {name: getattr(given, name) for name in ("nodes", "guests", "rules")}
        shuffled = replace(given, **{name: tuple(rng.sample(part, len(part))) for name, part in parts.items()})
        drain = some_nodes(given, seed)
        assert plan(given, drain=drain) == plan(shuffled, drain=drain[::-1]), seed
