import itertools
from dataclasses import replace

import pytest

from crsd.files.cluster_file import parse_cluster
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import InputError
from crsd.model.words.units import GIB
from crsd.scheduler.placement import Placer, place, rank_nodes
from crsd.scheduler.state.usage import UsageModel
from tests.scheduler.policies.proxmox.direct import VECTORS
from tests.scheduler.world import cluster, node, vm
from tests.support import settings

GB = 10**9


@pytest.mark.parametrize("usage", ["dynamic", "static"])
def test_scores_agree_with_proxmox(usage):
    for vector in VECTORS:
        scores = rank_nodes(UsageModel.from_cluster(parse_cluster(vector["cluster"]), usage), **vector["new_guest"])
        assert scores == pytest.approx(vector[usage]["placement"], abs=1e-9)
        assert all(better >= worse - 1e-9 for better, worse in itertools.pairwise(scores.values()))


def test_the_order_follows_guests_and_nodes_as_they_come_and_go():
    model = UsageModel("static")
    for number, name in enumerate("ABC", 1):
        model.add_node(Node(name, 10 * number, 100 * number * GB))
    for sid, name in {"a1": "A", "a2": "A", "b1": "B", "b2": "B"}.items():
        model.add_guest(Guest(sid, name, 4, 20 * GB))
    model.begin_move("b2", "C")
    assert list(rank_nodes(model, 4, 20 * GB)) == ["C", "B", "A"]
    model.remove_guest("b1")
    model.remove_guest("b2")
    model.add_guest(Guest("b1", "C", 4, 20 * GB))
    assert list(rank_nodes(model, 4, 20 * GB)) == ["B", "C", "A"]
    model.remove_node("B")
    assert list(rank_nodes(model, 4, 20 * GB)) == ["C", "A"]


@pytest.mark.parametrize("worse", [[], [Node("z", 1, GIB, 0.9, GIB)]])
def test_nodes_that_differ_by_rounding_are_ordered_by_name(worse):
    for figures in itertools.permutations([0.3, 0.1 + 0.2, 0.7 - 0.4]):
        nodes = [Node(name, 1, GIB, cpu, 0) for name, cpu in zip("cab", figures, strict=True)]
        scores = rank_nodes(UsageModel.from_cluster(Cluster((*nodes, *worse))), 0.5, 1000)
        assert list(scores)[:3] == ["a", "b", "c"]


def test_basic_takes_the_fewest_running_guests():
    nodes = (Node("a", 64, 512 * GIB), Node("b", 2, 8 * GIB), Node("c", 8, 64 * GIB))
    guests = (Guest("1", "a"), Guest("2", "a"), Guest("3", "c"), Guest("4", "b", state="stopped"))
    ranked = rank_nodes(UsageModel.from_cluster(Cluster(nodes, guests), "basic"), 1, GIB)
    assert list(ranked.items()) == [("b", 1), ("c", 0.5), ("a", 0)]


def test_nodes_that_do_not_fit_come_last_and_say_why():
    busy = Node("busy", 16, 64 * GIB, 15, 48 * GIB)
    nodes = (
        busy,
        Node("narrow", 2, 512 * GIB),
        Node("reserved", 16, 64 * GIB, reserve=50 * GIB),
        Node("configured", 16, 64 * GIB),
        replace(busy, name="resting", state="maintenance"),
        Node("gone", state="offline"),
    )
    ranked = place(Cluster(nodes), 4, 8 * GIB, settings(nodes={"configured": {"reserve": "52GiB"}}))
    assert (ranked[0].name, ranked[0].fits, ranked[0].mem) == ("busy", True, 56 / 64)
    assert {node.name: node.reason for node in ranked if not node.fits} == {
        "narrow": "has only 2 cores",
        "reserved": "has 7.6 GiB free below 90% (limits.memory_ceiling)",
        "configured": "has 5.6 GiB free below 90% (limits.memory_ceiling)",
    }


def test_the_measured_memory_decides_the_fit_in_every_view():
    given = Cluster((Node("a", 8, 16 * GIB),), (Guest("vm:1", "a", 1, 64 * GIB, mem=GIB),))
    for usage in ("basic", "static", "dynamic"):
        assert place(given, 1, GIB, settings(balancer={"usage": usage}))[0].fits


def test_no_online_node_gives_an_empty_ranking():
    assert place(Cluster((Node("a", state="offline"),)), 1, GIB) == ()


@pytest.mark.parametrize("size", [(-1, GIB), (float("nan"), GIB), (float("inf"), GIB), (1, -1)])
def test_an_impossible_guest_is_refused(size):
    with pytest.raises(InputError, match="a guest cannot have"):
        place(Cluster((Node("a", 8, GIB),)), *size)


def test_under_steady_a_node_that_would_be_overloaded_comes_later_with_its_score():
    given = cluster("ab", vm(1, "a", 5, cpu=15.5), vm(2, "b", 75, cpu=1))
    steady = place(given, 4, 8 * GIB)
    proxmox = place(given, 4, 8 * GIB, settings(balancer={"policy": "proxmox"}))
    assert [(own.name, round(own.cpu, 2)) for own in proxmox] == [("a", 1.22), ("b", 0.31)]
    assert steady == proxmox[::-1]


RACKS = [node(name, domains={"rack": rack}) for name, rack in zip("abc", "112", strict=True)]
BY_RACK = [{"type": "apart", "tag": "db", "scope": "rack"}, {"type": "together", "tag": "app", "scope": "rack"}]


@pytest.mark.parametrize(
    ("guests", "count", "gib", "tags", "expected"),
    [
        ([vm(1, "a", 25)], 4, 20, [], "bcbc"),
        ([vm(1, "a", 25)], 6, 40, [], "bcabc-"),
        ([vm(1, "a", 60)], 4, 10, ["crsd-apart-x"], "bca-"),
        ([vm(1, "a", 60)], 4, 10, ["crsd-soft-apart-x"], "bcab"),
        ([vm(1, "b", tags=("crsd-apart-x",))], 3, 10, ["crsd-apart-x"], "ac-"),
        ([vm(1, "b", 50, tags=("crsd-together-x",))], 3, 15, ["crsd-together-x"], "bb-"),
        ([vm(1, "a", 40), vm(2, "b", 40), vm(3, "c", 25, cpu=14)], 3, 20, ["crsd-together-x"], "ccc"),
        ([vm(1, "c", 50)], 2, 10, ["crsd-pin-c"], "cc"),
        ([vm(1, "c", 50)], 3, 20, ["crsd-soft-pin-c"], "cca"),
        ([], 2, 10, ["crsd-pin-z"], "--"),
        ([], 2, 10, ["crsd-apart-x", "crsd-together-y"], "--"),
        ([], 3, 10, ["db"], "ac-"),
        ([vm(1, "a", 20), vm(2, "b", 20)], 4, 30, ["app"], "abab"),
        ([vm(1, "a", 20), vm(2, "b", 20)], 2, 10, ["app", "crsd-apart-x"], "ab"),
    ],
)
def test_several_guests_are_placed_together_under_the_rules_of_their_tags(guests, count, gib, tags, expected):
    placer = Placer(cluster(RACKS, *guests), settings(rules=BY_RACK), 1, gib * GIB, count, tags)
    assert "".join(name or "-" for name in placer.placements()) == expected


def test_a_node_that_a_rule_closes_says_so():
    given = cluster("ab", vm(1, "a", tags=("crsd-apart-x",)), vm(2, "b", 50))
    best, closed = Placer(given, settings(), 1, GIB, tags=["crsd-apart-x"]).ranking()
    assert (best.name, closed.fits) == ("b", False)
    assert "crsd-apart-x" in closed.reason
