"""Single rounds: the work table, slots, and chains that have begun."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from crsd.model.moves import Move, Reason, Refusal, Work
from crsd.scheduler.planner import Planner
from crsd.scheduler.search.futile import FutileSearches
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState, Ordered, Pending, Wait
from crsd.scheduler.whole_plan import plan
from tests.scheduler.stage import Stage
from tests.scheduler.world import NO_BALANCING, ballast, cluster, reasons, route, rule, vm
from tests.support import settings

TOGETHER = rule("together", 1, 2)


def decide(given, mode="auto", limits=None, **leader_state):
    config = settings(balancer={"mode": mode, "steady": {"hold": "0s"}}, limits=limits or {})
    return Planner(config, History()).round(given, LeaderState(**leader_state), 0)


def started(decided):
    return [route(moves) for moves in decided.start]


def waits(sid, reason):
    return {sid: Wait(Refusal(reason, "so the ledger says"))}


def pending(*legs, ready=True, work=Work.DRAIN, bundle=""):
    """'1a>b' is the move of vm:1 from a to b."""
    moves = tuple(Move(f"vm:{leg[0]}", leg[1], leg[3], work, "", bundle=bundle) for leg in legs)
    return {"chain": Pending(moves, ready)}


ORDERED = (Work.MANUAL, Work.APPROVED, Work.RESTORE)
"""These run whenever a drain does."""
WORK = {
    Work.DRAIN: cluster("ab", vm(1, "a")),
    Work.REPAIR: cluster("ab", vm(1, "a"), vm(2, "a"), rule("apart", 1, 2)),
    Work.OVERLOAD: cluster("ab", vm(1, "a", cpu=6), ballast("a", 1, cpu=9)),
    Work.EVENNESS: cluster("ab", vm(1, "a"), vm(2, "a"), rule("apart", 1, 2, strict=False)),
}


@pytest.mark.parametrize(
    ("given", "reason", "running"),
    [
        ({}, None, set(Work)),
        ({"mode": "rules"}, Reason.MODE, {Work.DRAIN, Work.REPAIR}),
        ({"mode": "advise"}, Reason.MODE, {Work.DRAIN}),
        ({"blackout": "Sun"}, Reason.BLACKOUT, {Work.DRAIN}),
        ({"moves_last_hour": 29}, None, set(Work)),
        ({"moves_last_hour": 30}, Reason.MOVES_PER_HOUR, {Work.DRAIN}),
        ({"other_balancer": "Proxmox"}, Reason.OTHER_BALANCER, {Work.DRAIN}),
        ({"paused": True}, Reason.PAUSED, set()),
    ],
)
@pytest.mark.parametrize("work", [*WORK, *ORDERED])
def test_the_work_table(work, given, reason, running):
    if work in ORDERED:
        decided = decide(WORK[Work.DRAIN], ordered={"": Ordered((Move("vm:1", "a", "b", work, ""),))}, **given)
    else:
        decided = decide(WORK[work], draining={"a": None} if work is Work.DRAIN else {}, **given)
    if (Work.DRAIN if work in ORDERED else work) in running:
        assert ([moves[0].work for moves in decided.start], decided.advice) == ([work], ())
    else:
        assert (decided.start, [move.work for move in decided.advice], decided.idle.reason) == ((), [work], reason)


def test_the_hourly_budget_covers_whole_chains_and_all_of_a_round():
    pairs = [part for one in (1, 3) for part in (vm(one, "a"), vm(one + 1, "a"), rule("apart", one, one + 1))]
    decided = decide(cluster("abc", *pairs), moves_last_hour=29)
    assert (len(decided.start), len(decided.advice)) == (1, 1)
    bundle = cluster("ab", vm(1, "a"), vm(2, "a"), TOGETHER, rule("nodes", 1, nodes={"b": 0}))
    assert decide(bundle, moves_last_hour=29).start == ()
    assert started(decide(bundle, moves_last_hour=28)) == ["1>b 2>b"]


def test_slots_are_counted_in_and_out_and_those_who_wait_are_named():
    given = cluster("abc", *(vm(number, "a", 9 - number) for number in range(1, 5)), vm(5, "a", lock="backup"))
    decided = decide(given, draining={"a": None})
    assert started(decided) == ["1>b", "2>c"]
    assert reasons(decided.refusals) == dict.fromkeys(["vm:3", "vm:4"], Reason.MOVES_PER_NODE) | {"vm:5": Reason.LOCKED}
    assert started(decide(given, draining={"a": None}, busy={"a": 1, "b": 2})) == ["2>c"]


def test_a_drain_takes_a_slot_before_a_repair():
    given = cluster("abc", vm(1, "a"), vm(2, "b"), vm(3, "b"), rule("apart", 2, 3))
    assert started(decide(given, limits={"moves_per_node": 1}, draining={"a": None})) == ["1>c"]


def test_memory_that_a_migration_will_free_is_waited_for():
    given = cluster("abc", vm(1, "a", 30), vm(2, "b", 15, migrating_to="c"), ballast("b", 55), ballast("c", 70))
    decided = decide(given, draining={"a": None})
    assert (decided.start, reasons(decided.refusals)) == ((), {"vm:1": Reason.MOVES_PER_NODE})


def test_a_target_that_is_free_now_beats_one_that_may_become_so():
    given = cluster("abcd", vm(1, "a", 30), vm(2, "b", 80, migrating_to="c"), ballast("d", 55))
    assert started(decide(given, "advise", draining={"a": None})) == ["1>d"]


def test_a_pending_chain_keeps_its_room_and_its_guests():
    given = cluster("abc", vm(1, "a", 30), vm(3, "c", 30), ballast("b", 50))
    decided = decide(given, draining={"a": None, "c": None}, pending=pending("1a>b", ready=False))
    assert (decided.start, decided.resume) == ((), ())
    assert reasons(decided.refusals) == {"vm:1": Reason.MOVES_PER_NODE, "vm:3": Reason.MEMORY}


@pytest.mark.parametrize(
    ("guests", "leader_state", "outcome"),
    [
        ([vm(1, "a", resting="cooldown")], {}, "resume"),
        ([vm(1, "a")], {"busy": {"b": 2}}, "wait"),
        ([vm(1, "a")], {"paused": True}, "wait"),
        ([vm(1, "a", 30), vm(2, "b", 70, migrating_to="c")], {}, "wait"),
        ([vm(1, "a", 30), ballast("b", 70)], {}, Reason.MEMORY),
        ([vm(1, "c")], {}, Reason.ABSENT),
        ([], {}, Reason.ABSENT),
        ([vm(1, "a")], {"blackout": "Sun"}, Reason.BLACKOUT),
    ],
)
def test_a_ready_chain_passes_the_gate_again(guests, leader_state, outcome):
    decided = decide(cluster("abc", *guests), pending=pending("1a>b", work=Work.REPAIR), **leader_state)
    assert ("resume" if decided.resume else decided.stuck["chain"].reason if decided.stuck else "wait") == outcome


def test_a_drains_chain_ends_with_the_drain():
    assert list(decide(cluster("ab", vm(1, "a")), pending=pending("1a>b")).stuck) == ["chain"]


def test_a_bundle_is_one_chain_and_takes_one_slot():
    decided = decide(cluster("ab", vm(1, "a"), vm(2, "a"), vm(3, "a", 0.5), TOGETHER), draining={"a": None})
    assert started(decided) == ["1>b 2>b", "3>b"]
    assert [move.bundle for move in decided.start[0]] == ["vm:1", "vm:1"]


HALF_MOVED = cluster("ab", vm(1, "b", 5), vm(2, "a", 5), ballast("a", 85), TOGETHER)


def test_a_half_moved_bundle_is_finished_whatever_the_mode_and_budget():
    chain = pending("2a>b", work=Work.EVENNESS, bundle="vm:1")
    decided = decide(HALF_MOVED, "advise", pending=chain, blackout="Sun", moves_last_hour=99)
    assert (decided.resume, decided.broken_rules, decided.advice) == (("chain",), (), ())


def test_a_bundle_whose_member_failed_is_stuck_and_not_repaired():
    decided = decide(HALF_MOVED, pending=pending("2a>b", bundle="vm:1"), waits=waits("vm:2", Reason.BACKOFF))
    assert (decided.stuck["chain"].reason, decided.start) == (Reason.BACKOFF, ())


def test_a_bundle_goes_back_to_its_parked_member_even_on_a_full_node_that_is_draining():
    back = {"draining": {"a": None}, "pending": pending("1b>a", bundle="vm:1")}
    assert decide(HALF_MOVED, waits=waits("vm:2", Reason.PARKED), **back).resume == ("chain",)
    assert decide(HALF_MOVED, **back).stuck["chain"].reason is Reason.DRAINING


def test_a_bundle_that_somebody_else_is_moving_is_left_alone():
    decided = decide(cluster("abc", vm(1, "a", migrating_to="b"), vm(2, "a"), TOGETHER), draining={"a": None})
    assert (decided.start, reasons(decided.refusals)) == ((), {"vm:2": Reason.MIGRATING})


def test_an_overloaded_node_names_the_guests_that_cannot_leave():
    decided = decide(cluster("ab", vm(1, "a", cpu=8, lock="backup"), vm(2, "a", cpu=8, cores=32), vm(3, "b", lock="x")))
    assert reasons(decided.refusals) == {"vm:1": Reason.LOCKED, "vm:2": Reason.CORES}


@pytest.mark.parametrize("policy", ["steady", "proxmox"])
@pytest.mark.parametrize(("cpu_on_c", "target"), [(1, "c"), (12, "b")])
def test_a_target_that_failed_is_tried_again_only_if_no_other_helps(policy, cpu_on_c, target):
    given = cluster("abc", vm(1, "a", cpu=6), ballast("a", 1, cpu=9), ballast("c", 1, cpu=cpu_on_c))
    made = plan(given, settings(balancer={"policy": policy}), standing=LeaderState(failed_targets={"vm:1": {"b"}}))
    assert route(made.moves) == f"1>{target}"


def test_a_gain_must_last_although_the_input_is_the_same():
    planner, leader_state = Planner(settings(balancer={"mode": "auto"}), History()), LeaderState()
    first = planner.round(WORK[Work.OVERLOAD], leader_state, 0)
    assert first.idle.reason is Reason.HOLD
    assert planner.round(WORK[Work.OVERLOAD], leader_state, 10) is first
    for now_s in (60, 70):
        assert started(planner.round(WORK[Work.OVERLOAD], leader_state, now_s)) == ["1>b"]


def test_a_swap_by_way_of_a_third_node_is_carried_out_over_several_rounds():
    rules = [rule("apart", 1, 2), rule("nodes", 1, nodes={"b": 0}), rule("nodes", 2, nodes={"a": 0})]
    stage = Stage(cluster("abc", vm(1, "a"), vm(2, "b"), *rules), settings(balancer=NO_BALANCING | {"mode": "rules"}))
    assert (stage.run().broken_rules, len(stage.made)) == ((), 3)


def test_a_costly_search_that_fails_is_repeated_only_now_and_then_or_for_a_new_task():
    allowed = []

    def search(draft):
        allowed.append(draft.budget.states > 0)
        draft.budget.states = 0
        return draft

    futile, draft = FutileSearches(), SimpleNamespace(chains=[])
    for task in "aaaaaaaab":
        futile.run(search, draft, task)
    assert allowed == [True, *[False] * 5, True, False, True]


def test_a_rolling_update_keeps_partners_apart_throughout():
    guests = [vm(number, "abcd"[number % 4], 12) for number in range(16)]
    given = cluster("abcd", *guests, rule("apart", 0, 1, 2), rule("together", 3, 7))
    for name in "abcd":
        stage = Stage(given, settings(), [name])
        stage.run()
        assert stage.judge.drained(stage.where) and stage.judge.mended(stage.where)
        given = stage.cluster()


def test_a_plan_moves_no_guest_twice_for_balance_and_then_is_content():
    given = cluster("abc", *(vm(number, "a", 2 + number / 2, cpu=0.9) for number in range(15)))
    made = plan(given)
    where = {move.sid: move.target for move in made.moves}
    assert len(where) == len(made.moves) > 3
    assert made.imbalance > made.imbalance_after == made.moves[-1].imbalance_after
    after = (replace(g, node=where[g.sid], resting="cooldown") if g.sid in where else g for g in given.guests)
    assert plan(replace(given, guests=tuple(after))).moves == ()


def test_relief_does_not_take_along_a_soft_partner_that_the_plan_has_already_moved():
    partners = vm(1, "a", 1), vm(2, "b", 10, cpu=5), rule("together", 1, 2, strict=False)
    moves = plan(cluster("abc", *partners, ballast("b", 10, cpu=10)), drain=["a"]).moves
    assert "vm:2" in {move.sid for move in moves}
    assert [move.sid for move in moves].count("vm:1") == 1
