from collections import Counter

import pytest

from crsd.model.cluster import Cluster
from crsd.model.errors import InputError
from crsd.model.moves import Reason
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import Judge, ballast, cluster, node, reasons, route, rule, unbalanced_plan, vm


def drained(given, nodes="a", ceiling=None, **more):
    made = unbalanced_plan(given, list(nodes), ceiling, **more)
    Judge(given, nodes, ceiling or 0.9).check(made.moves)
    return made


@pytest.mark.parametrize("state", ["running", "stopped", "template"])
def test_guests_are_spread_over_the_other_nodes(state):
    guests = [vm(number, "ab"[number % 2], 10, state=state) for number in range(9)]
    made = drained(cluster("abcde", *guests), "ab")
    assert Counter(move.target for move in made.moves) == {"c": 3, "d": 3, "e": 3}


def test_a_busy_guest_avoids_a_busy_node_with_more_free_memory():
    given = cluster("abc", vm(1, "a", 5, cpu=4), ballast("b", 10, cpu=12), ballast("c", 50))
    assert route(drained(given).moves) == "1>c"


def test_guests_are_packed_tightly_where_spreading_would_leave_one():
    guests = [vm(number, "a", gib) for number, gib in enumerate([9, 9, 6, 6, 6])]
    made = drained(cluster("abc", *guests, ballast("b", 72), ballast("c", 72)))
    assert (made.complete, len(made.moves)) == (True, 5)


def test_the_one_packing_that_fits_is_found():
    guests = [vm(number, "a", gib) for number, gib in enumerate([10, 8, 6, 6, 6, 4])]
    assert drained(cluster("abc", *guests, ballast("b", 70), ballast("c", 70))).complete


def test_as_few_guests_as_possible_are_left_behind():
    made = drained(cluster("ab", vm(1, "a", 10), vm(2, "a", 4), vm(3, "a", 4), ballast("b", 80)))
    assert (reasons(made.skipped)["vm:1"], len(made.moves), made.complete) == (Reason.MEMORY, 2, False)


def test_room_is_made_for_the_guest_that_makes_room():
    hosts = [vm(2, "b", 25), ballast("b", 55), vm(3, "c", 15, allowed_nodes=("c", "d")), ballast("c", 63)]
    made = drained(cluster("abcd", vm(1, "a", 35), *hosts, ballast("d", 75)))
    assert route(made.moves) == "3>d 2>c 1>b"
    assert [move.makes_room for move in made.moves] == [True, True, False]
    assert made.moves[0].reason == "makes room for vm:1: drains a"


def test_a_search_also_works_amid_a_large_cluster():
    full = [f"x{number:02}" for number in range(40)]
    crowd = [vm(f"vm:{name}-{number}", name, 22.5) for name in full for number in range(4)]
    hosts = [vm(2, "b", 25), ballast("b", 55), vm(3, "c", 15), ballast("c", 63), ballast("d", 75)]
    assert drained(cluster([*"abcd", *full], vm(1, "a", 35), *hosts, *crowd)).complete


def test_a_partner_steps_aside():
    given = cluster("abc", vm(1, "a", allowed_nodes=("a", "b")), vm(2, "b"), rule("apart", 1, 2))
    assert route(drained(given).moves) == "2>c 1>b"


@pytest.mark.parametrize("bystander", [vm("ct:2", "b", 15), vm(2, "b", 15, automation="drain-only")])
def test_only_auto_guests_that_do_not_restart_make_room(bystander):
    made = drained(cluster("abc", vm(1, "a", 30), bystander, ballast("b", 55), ballast("c", 70)))
    assert (made.moves, reasons(made.skipped)["vm:1"]) == ((), Reason.MEMORY)


def test_containers_are_drained_and_said_to_restart():
    made = drained(cluster("ab", vm("ct:1", "a"), vm("ct:2", "a", state="stopped")))
    assert [move.reason for move in made.moves] == ["drains a; the container restarts", "drains a"]
    assert made.warnings == ("moving a container restarts it, and this moves 1 container: ct:1",)


def test_a_ceiling_lets_a_drain_fill_further_and_travels_with_the_move():
    given = cluster("ab", vm(1, "a", 10), ballast("b", 85))
    assert drained(given).skipped[0].refusal.setting == "limits.memory_ceiling"
    assert [move.ceiling for move in drained(given, ceiling=0.95).moves] == [0.95]


def test_each_guest_of_a_bundle_that_stays_has_its_reason():
    made = drained(cluster("ab", vm(1, "a"), vm(2, "a", blockers=("usb0",)), rule("together", 1, 2)))
    assert [entry.refusal.detail for entry in made.skipped] == [
        "it stays together with vm:2, which cannot move: it is tied to its node by usb0",
        "it is tied to its node by usb0",
    ]


def test_a_soft_rule_yields_only_when_it_must():
    guests = [vm(1, "a"), vm(2, "b", automation="never"), rule("apart", 1, 2, strict=False)]
    assert route(drained(cluster("abc", *guests, ballast("c", 80))).moves) == "1>c"
    assert route(drained(cluster("ab", *guests)).moves) == "1>b"
    pair = [vm(1, "a", 20), vm(2, "a", 20), rule("together", 1, 2, strict=False)]
    assert route(drained(cluster("abc", *pair)).moves) == "1>b 2>b"
    assert route(drained(cluster("abc", *pair, ballast("b", 60), ballast("c", 60))).moves) == "1>b 2>c"


@pytest.mark.parametrize("failback", [True, False])
def test_a_guest_goes_to_the_highest_priority_that_can_take_it(failback):
    stated = rule("nodes", 1, nodes={"a": 9, "b": 1, "c": 5}, failback=failback)
    assert route(drained(cluster("abcd", vm(1, "a", 10), ballast("c", 70), stated)).moves) == "1>c"
    assert route(drained(cluster("abcd", vm(1, "a", 10), ballast("c", 85), stated)).moves) == "1>b"


def test_a_target_that_failed_comes_last():
    leader_state = LeaderState(failed_targets={"vm:1": frozenset("b")})
    assert route(drained(cluster("abc", vm(1, "a"), ballast("c", 70)), leader_state=leader_state).moves) == "1>c"


def test_a_guest_on_its_way_out_is_neither_planned_nor_left_but_one_on_its_way_in_is_left():
    made = unbalanced_plan(cluster("ab", vm(1, "a", migrating_to="b")), ["a"])
    assert (made.moves, made.skipped, made.complete) == ((), (), True)
    made = unbalanced_plan(cluster("ab", vm(1, "b", migrating_to="a")), ["a"])
    assert (reasons(made.skipped), made.complete) == ({"vm:1": Reason.MIGRATING}, False)


def test_a_node_in_maintenance_can_be_drained_and_one_that_is_offline_cannot():
    assert drained(cluster([node("a", state="maintenance"), "b"], vm(1, "a"))).complete
    made = drained(cluster([node("a", state="offline"), "b"], vm(1, "a", state="unknown")))
    assert reasons(made.skipped) == {"vm:1": Reason.NODE_UNAVAILABLE}


def test_draining_every_node_says_so():
    assert reasons(drained(cluster("ab", vm(1, "a")), "ab").skipped) == {"vm:1": Reason.DRAINING}
    assert reasons(drained(cluster("a", vm(1, "a"))).skipped) == {"vm:1": Reason.NO_TARGET}


def test_imbalance_leaves_out_the_draining_nodes_and_follows_each_move():
    made = drained(cluster("abc", vm(1, "a", 10), vm(2, "a", 10)))
    assert [(move.imbalance_before, move.imbalance_after) for move in made.moves] == [(0, 100), (100, 0)]
    assert [(load.state, load.guests) for load in made.after] == [("draining", 0), ("online", 1), ("online", 1)]


def test_bad_orders_are_refused():
    with pytest.raises(InputError, match="no node 'pve-2'; did you mean 'pve2'"):
        plan(cluster(["pve2", "backup"]), drain=["pve-2"])
    with pytest.raises(InputError, match="at most 97%"):
        plan(cluster("ab"), drain=["a"], ceiling=0.98)


def test_a_cluster_with_no_nodes_needs_no_moves():
    assert plan(Cluster(())).moves == ()


def test_a_plan_takes_the_ceiling_that_the_same_order_would_set():
    given, earlier = cluster("ab", vm(1, "a", 20), ballast("b", 73)), LeaderState({"a": 0.95})
    assert unbalanced_plan(given, leader_state=earlier).complete
    assert not unbalanced_plan(given, ["a"], leader_state=earlier).complete


def test_a_drain_alone_lists_only_the_guests_that_hold_it_up():
    given = cluster("ab", vm(1, "a", lock="backup"), vm(2, "b"))
    assert reasons(unbalanced_plan(given, ["a"]).skipped) == {"vm:1": Reason.LOCKED}
