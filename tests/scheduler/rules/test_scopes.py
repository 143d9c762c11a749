"""Rules by rack or room."""

import numpy as np
import pytest

from crsd.files.cluster_file import dump_cluster, parse_cluster
from crsd.model.errors import InputError
from crsd.model.moves import Reason
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.constraints.affinity import crowding, open_to_newcomer
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from crsd.settings.nodes import with_domains
from tests.scheduler.stage import Stage
from tests.scheduler.world import ballast, cluster, node, reasons, route, rule, unbalanced_plan, vm
from tests.support import settings


def racks(*groups):
    """racks("ab", "cd") has the nodes a and b in the rack r0."""
    return [node(name, domains={"rack": f"r{number}"}) for number, names in enumerate(groups) for name in names]


def by_rack(kind, *numbers, **fields):
    return rule(kind, *numbers, scope="rack", **fields)


def test_a_repair_leaves_the_rack_although_a_node_in_it_is_emptier():
    given = cluster(racks("abe", "c"), vm(1, "a"), vm(2, "b", 2), ballast("c", 60), by_rack("apart", 1, 2))
    made = unbalanced_plan(given)
    assert (route(made.moves), made.complete) == ("1>c", True)
    assert made.moves[0].reason == "repairs the apart rule for vm:1, vm:2 by rack"


def test_a_drain_keeps_out_of_a_partners_rack():
    given = cluster(racks("ab", "cd"), vm(1, "a"), vm(2, "c"), ballast("b", 60), by_rack("apart", 1, 2))
    assert route(unbalanced_plan(given, ["a"]).moves) == "1>b"
    refused = unbalanced_plan(given, ["a", "b"])
    assert not refused.moves
    assert "has vm:2, against the apart rule for vm:1, vm:2 by rack" in refused.skipped[0].refusal.detail


def test_a_drain_moves_a_partner_to_a_third_rack_to_clear_the_only_one_that_will_do():
    guests = [vm(1, "a", 50), vm(2, "c"), ballast("c", 60), ballast("d", 60)]
    assert route(unbalanced_plan(cluster(racks("a", "bc", "d"), *guests, by_rack("apart", 1, 2)), ["a"]).moves) == (
        "2>d 1>b"
    )


def test_a_rule_that_cannot_be_repaired_does_not_hold_up_a_drain_within_the_rack():
    given = cluster(racks("abc", "d"), vm(1, "a", 20), vm(2, "b", 20), ballast("d", 85), by_rack("apart", 1, 2))
    made = unbalanced_plan(given, ["a"])
    assert (route(made.moves), made.complete) == ("1>c", False)
    assert reasons(made.skipped) == {"vm:1": Reason.MEMORY, "vm:2": Reason.MEMORY}


def test_balancing_heeds_the_scope():
    guests = [vm(1, "a", 30, 8), ballast("a", 30, 7), ballast("b", 30, 3), vm(2, "c", automation="never")]
    assert route(plan(cluster(racks("ab", "cd"), *guests)).moves) == "1>d"
    assert route(plan(cluster(racks("ab", "cd"), *guests, by_rack("apart", 1, 2))).moves) == "1>b"


def test_guests_that_belong_in_one_rack_gather_there_and_then_move_singly_within_it():
    guests = [vm(1, "a"), vm(2, "b"), vm(3, "c", 30)]
    assert route(unbalanced_plan(cluster(racks("ab", "cd"), *guests, by_rack("together", 1, 2, 3))).moves) == "3>a"
    united = cluster(racks("ab", "cd"), vm(1, "a"), vm(2, "a"), ballast("b", 60), by_rack("together", 1, 2))
    assert [(move.target, move.bundle) for move in unbalanced_plan(united, ["a"]).moves] == [("b", "")] * 2
    assert reasons(unbalanced_plan(united, ["a", "b"]).skipped)["vm:1"] is Reason.RULE


def test_the_many_join_the_one_that_cannot_move():
    guests = [vm(1, "a"), vm(2, "a"), vm(3, "b"), vm(4, "c", automation="never")]
    given = cluster(racks("ab", "cd"), *guests, by_rack("together", 1, 2, 3, 4))
    stage = Stage(given, settings(balancer={"mode": "rules"}))
    assert not stage.run().broken_rules
    assert (len(stage.made), set(stage.where.values()) <= set("cd")) == (3, True)


def test_together_in_a_room_and_apart_by_rack():
    places = {"a": ("r1", "east"), "b": ("r1", "east"), "c": ("r2", "east"), "d": ("r3", "west")}
    nodes = {name: {"domains": {"rack": rack, "room": room}} for name, (rack, room) in places.items()}
    rules = [by_rack("apart", 1, 2), rule("together", 1, 2, scope="room")]
    made = unbalanced_plan(cluster("abcd", vm(1, "a"), vm(2, "b", 2), ballast("c", 50), *rules), nodes=nodes)
    assert (route(made.moves), made.complete) == ("1>c", True)


def test_a_node_without_the_domain_is_warned_of_receives_nothing_and_breaks_the_rule():
    nodes = [*racks("a", "b"), node("x")]
    refused = unbalanced_plan(cluster(nodes, vm(1, "a"), vm(2, "b"), by_rack("apart", 1, 2)), ["a"])
    assert not refused.moves
    assert refused.warnings[0].startswith("no rack is given for x")
    assert route(unbalanced_plan(cluster(nodes, vm(1, "x"), vm(2, "b"), by_rack("apart", 1, 2))).moves) == "1>a"
    # It may well stand in a third rack, so nothing doubles up on its account.
    unsure = unbalanced_plan(cluster(nodes, vm(1, "a"), vm(2, "b"), vm(3, "x"), by_rack("apart", 1, 2, 3)))
    assert (unsure.moves, unsure.complete) == ((), False)


def test_a_scope_that_no_node_has_is_named_and_holds_a_strict_rules_guests():
    guests = [vm(1, "a"), vm(2, "b")]
    made = unbalanced_plan(cluster(racks("a", "b", "c"), *guests, rule("apart", 1, 2, scope="rakc")), ["a"])
    assert (made.moves, made.complete) == ((), False)
    assert made.warnings[0].endswith("which no node has in its domains; did you mean 'rack'?")
    soft = unbalanced_plan(cluster("abc", *guests, by_rack("apart", 1, 2, strict=False)), ["a"])
    assert soft.complete
    assert soft.warnings[0].endswith("set nodes.NAME.domains")


def test_one_rack_spelt_in_two_ways_is_one_rack():
    nodes = [node("a", domains={"rack": "R1 "}), node("b", domains={"rack": "r1"}), node("c", domains={"rack": "r2"})]
    assert route(unbalanced_plan(cluster(nodes, vm(1, "a"), vm(2, "b", 2), by_rack("apart", 1, 2))).moves) == "1>c"


@pytest.mark.parametrize(
    "rules",
    [
        [by_rack("together", 1, 2)],
        [rule("together", 1, 2)],
        [rule("nodes", 1, nodes={"a": 0}), rule("nodes", 2, nodes={"b": 0})],
    ],
)
def test_contradictions_go_by_the_scope(rules):
    made = unbalanced_plan(cluster(racks("ab", "c"), vm(1, "a"), vm(2, "b"), by_rack("apart", 1, 2), *rules))
    assert set(reasons(made.skipped).values()) == {Reason.CONTRADICTION}


def test_headroom_goes_by_the_scope():
    def survives(*parts):
        gate = Gate(ClusterIndex(cluster(racks("ab", "cd"), *parts), settings()), LeaderState())
        return Headroom(gate, Assignment.at_present(gate.index)).by_node()["a"]

    guests = [vm(1, "a", 30), vm(2, "c"), ballast("b", 70)]
    assert survives(*guests, rule("apart", 1, 2))
    assert not survives(*guests, by_rack("apart", 1, 2))
    assert not survives(vm(1, "a", 30), vm(2, "a", 30), ballast("b", 70), by_rack("apart", 1, 2))


def test_where_a_new_guest_may_start():
    given = cluster([*racks("ab", "c"), node("x")], vm(1, "a"), vm(2, "c"), by_rack("together", 1, 2))
    gate = Gate(ClusterIndex(given, settings()), LeaderState())
    members = np.array([1.0, 0, 0, 0])
    assert open_to_newcomer(gate, by_rack("apart", 1), members).tolist() == [False, False, True, False]
    assert open_to_newcomer(gate, by_rack("together", 1), members).tolist() == [True, True, False, False]
    assert crowding(gate, by_rack("apart", 1), members).argsort().tolist() == [2, 1, 0, 3]


def test_configured_domains_lie_above_the_files_and_a_snapshot_keeps_them():
    given = cluster([node("a", domains={"rack": "old", "room": "east"})], vm(1, "a"), by_rack("apart", 1))
    saved = with_domains(given, settings(nodes={"a": {"domains": {"rack": 7}}}))
    assert saved.nodes[0].domains == {"rack": "7", "room": "east"}
    assert parse_cluster(dump_cluster(saved)) == saved


@pytest.mark.parametrize(
    ("domains", "stated", "message"),
    [
        ("r1", {}, r"nodes\[0\].domains.*must be a table"),
        ({"node": "x"}, {}, r"nodes\[0\].domains.*scope of the node itself"),
        ({"rack": ""}, {}, r"nodes\[0\].domains.rack"),
        ({}, {"type": "nodes", "nodes": ["a"], "scope": "rack"}, r"rules\[0\].scope.*list the nodes instead"),
    ],
)
def test_a_mistake_is_named(domains, stated, message):
    nodes = [{"name": "a", "maxcpu": 4, "maxmem": "8GiB", "domains": domains}]
    with pytest.raises(InputError, match=message):
        parse_cluster({"nodes": nodes, "rules": [{"type": "apart", "guests": ["vm:1"]} | stated]})
