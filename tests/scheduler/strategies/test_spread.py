"""An `apart` group with more guests than the cluster has nodes or racks, and the soft tags."""

import random
from collections import Counter

import pytest

from crsd.model.moves import Reason, Work
from crsd.scheduler.whole_plan import plan
from tests.scheduler.rules.test_scopes import by_rack, racks
from tests.scheduler.stage import Stage
from tests.scheduler.world import Judge, ballast, cluster, reasons, route, rule, unbalanced_plan, vm
from tests.support import settings


def group(homes, **fields):
    return [vm(number, on, **{"tags": ("crsd-apart-web",)} | fields) for number, on in enumerate(homes)]


def crowds(given, made):
    where = {guest.sid: guest.node for guest in given.guests} | {move.sid: move.target for move in made.moves}
    return sorted(Counter(on for sid, on in where.items() if "ballast" not in sid).values())


def test_the_group_is_spread_with_the_fewest_moves_and_still_reported():
    given = cluster("abc", *group("bbbaaaaaa"))
    made = unbalanced_plan(given)
    assert (len(made.moves), crowds(given, made), made.complete) == (3, [3, 3, 3], False)
    assert "needs 9 nodes, and the cluster has 3" in made.warnings[0]
    assert set(reasons(made.skipped).values()) == {Reason.CONTRADICTION}


def test_a_drain_goes_to_the_least_crowded_node_that_has_room():
    guests = group("aabc", gib=10)
    assert route(unbalanced_plan(cluster("abc", *guests, ballast("b", 50)), ["c"]).moves) == "3>b"
    assert route(unbalanced_plan(cluster("abc", *guests, ballast("b", 75)), ["c"]).moves) == "3>a"


def test_a_group_as_large_as_the_cluster_still_holds_a_drain():
    assert not unbalanced_plan(cluster("abc", *group("abc")), ["c"]).moves


def test_an_overload_does_not_crowd_the_group():
    assert route(plan(cluster("abc", *group("aabc", cpu=4, tags=()), ballast("b", 10, 12))).moves).startswith("2>c")
    assert not plan(cluster("abc", *group("aabc", cpu=4), ballast("b", 10, 12))).moves


def test_a_guest_that_keeps_the_group_uneven_is_listed_with_its_cause():
    made = unbalanced_plan(cluster("ab", *group("aaa", lock="backup")))
    assert set(reasons(made.skipped).values()) == {Reason.LOCKED}


def test_a_group_that_outnumbers_the_racks_is_also_spread_within_each():
    given = cluster(racks("ab", "cd"), *group("aaaa", tags=()), ballast("b", 50), by_rack("apart", *range(4)))
    made = unbalanced_plan(given)
    assert (len(made.moves), crowds(given, made)) == (3, [1, 1, 1, 1])
    assert {move.sid for move in unbalanced_plan(given, ["a", "b"]).moves} == {f"vm:{number}" for number in range(4)}


@pytest.mark.parametrize("scope", ["node", "rack"])
def test_whatever_the_start_the_leader_comes_to_rest_with_the_group_even(scope):
    nodes = racks("ab", "cd", "e")
    config = settings(balancer={"mode": "auto", "steady": {"hold": "0s"}})
    for seed in range(12):
        rng = random.Random(seed)
        count = rng.randint(6, 14)
        guests = [vm(number, rng.choice("aaabce"), rng.randint(1, 6), rng.uniform(0, 3)) for number in range(count)]
        given = cluster(nodes, *guests, rule("apart", *range(count), scope=scope))
        drain = rng.sample("abcd", seed % 2)
        stage = Stage(given, config, drain, seed)
        assert stage.run(calm_rounds=2).broken_rules
        place = {own.name: own.name if scope == "node" else own.domains["rack"] for own in nodes}
        for where in (stage.where, Judge(given, drain).check(plan(given, drain=drain).moves)):
            found = Counter(place[on] for on in where.values())
            sizes = [found[place[name]] for name in place if name not in drain]
            assert max(sizes) - min(sizes) <= 1, seed
            assert set(drain).isdisjoint(where.values()), seed


@pytest.mark.parametrize(
    ("tag", "homes", "moves"),
    [("crsd-soft-apart-web", "aa", "0>b"), ("crsd-soft-together-web", "ab", "0>b"), ("CRSD-soft-pin-B", "a", "0>b")],
)
def test_a_soft_tag_is_heeded_and_yields_to_a_drain(tag, homes, moves):
    made = plan(cluster("ab", *group(homes, tags=(tag,))))
    assert (route(made.moves), made.moves[0].work, made.warnings) == (moves, Work.EVENNESS, ())
    assert unbalanced_plan(cluster("ab", *group("ab", tags=(tag,))), ["b"]).complete
