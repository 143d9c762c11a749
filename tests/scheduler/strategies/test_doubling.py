from dataclasses import replace

from crsd.model.moves import Reason, Work
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import NO_BALANCING, ballast, cluster, reasons, route, rule, vm
from tests.support import settings

TRIO = (vm(1, "a", 10), vm(2, "b", 10), vm(3, "c", 10), rule("apart", 1, 2, 3))


def drained(given, *nodes, **options):
    return plan(given, drain=nodes, balance=False, **options)


def test_a_group_as_large_as_the_cluster_doubles_up_only_if_told_to():
    given = cluster("abc", *TRIO, ballast("b", 30))
    refused = drained(given, "a")
    assert not refused.moves
    assert "--double-up" in refused.skipped[0].refusal.detail
    made = drained(given, "a", double_up=True)
    assert (route(made.moves), made.moves[0].risks, made.complete) == ("1>c", ("double-up",), True)


def test_it_goes_where_the_fewest_of_its_group_are():
    given = cluster("abcd", *TRIO[:3], vm(4, "d", 60), rule("apart", 1, 2, 3, 4))
    assert {move.target for move in drained(given, "a", "b", double_up=True).moves} == {"c", "d"}


def test_lack_of_room_or_a_resting_target_is_no_reason_to_double_up():
    full = drained(cluster("abcd", *TRIO, ballast("d", 85)), "a", double_up=True)
    assert (full.moves, reasons(full.skipped)) == ((), {"vm:1": Reason.MEMORY})
    resting = LeaderState(avoided_targets=frozenset("d"))
    assert not drained(cluster("abcd", *TRIO), "a", double_up=True, standing=resting).moves


def test_guests_that_make_room_for_it_keep_their_own_rules():
    tight = (*TRIO, vm(6, "b", 5), ballast("b", 70), ballast("c", 75))
    assert route(drained(cluster("abc", *tight), "a", double_up=True).moves) == "6>c 1>b"
    apart = cluster("abc", *tight, rule("apart", 6, 3))
    made = drained(apart, "a", double_up=True)
    assert (made.moves, reasons(made.skipped)["vm:1"]) == ((), Reason.MEMORY)


def test_the_leader_doubles_up_for_the_drain_and_parts_the_group_afterwards():
    planner = Planner(settings(balancer=NO_BALANCING | {"mode": "rules"}), History())
    given = cluster("abc", *TRIO)
    night = LeaderState({"a": None}, doubling=frozenset("a"))
    ((move,),) = planner.round(given, night, 0).start
    doubled = replace(given, guests=(replace(given.guests[0], node=move.target), *given.guests[1:]))
    meanwhile = planner.round(doubled, night, 10)
    assert (meanwhile.start, len(meanwhile.broken_rules)) == ((), 1)
    ((back,),) = planner.round(doubled, LeaderState(), 20).start
    assert (back.target, back.work) == ("a", Work.REPAIR)


def test_a_drain_warns_of_the_nodes_that_it_leaves_short_of_cpu():
    given = cluster("abc", vm(1, "a", cpu=6), ballast("b", 10, cpu=10), ballast("c", 89.5, cpu=15))
    assert drained(given, "a").warnings == ("the drain leaves 1 node short of CPU: b at 100%",)
    assert not drained(cluster("ab", vm(1, "a", cpu=6)), "a").warnings
