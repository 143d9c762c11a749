"""People's moves and orders: each is made as it was given, or not at all."""

import json
import random
from dataclasses import replace

import pytest

from crsd.actions import Outbox
from crsd.leader.outside import OutsideMoves
from crsd.model.errors import InputError
from crsd.model.moves import Reason, Work, move_id
from crsd.model.words.units import GIB
from tests.leader.rig import Rig, vm

ADVISE = {"balancer": {"mode": "advise"}}


def crowded(**tables):
    return Rig([vm(number, "a", gib=8) for number in range(1, 7)], **ADVISE | tables).ready()


def advice(rig):
    return rig.ask("advice").proposed.chains


def ends(rig):
    return [(entry.state, entry.refusal and entry.refusal.reason) for entry in rig.status().ordered]


def moved(rig):
    return [(sid, target) for _, sid, target in rig.started]


def change(rig, sid, **facts):
    rig.guests[sid] = replace(rig.guests[sid], **facts)


def skip(rig, seconds):
    """Move the ledger's clock on."""
    rig.leader.balancer.writer._offset_s += seconds
    rig.run(30)


@pytest.mark.parametrize(
    ("last_word", "reason"),
    [({}, "turned up while b was silent"), ({"lock": "migrate"}, "moved by someone else")],
)
def test_only_a_guest_that_was_lost_with_its_node_is_taken_for_a_failover(last_word, reason):
    rig = Rig([vm(1, "a"), vm(2, "b")], candidates="a", **ADVISE).ready()
    change(rig, "vm:2", **last_word)
    rig.run(30)
    rig.kill("b")
    change(rig, "vm:2", node="a", lock=None)
    rig.run(90)
    (record,) = rig.leader.balancer.writer.ledger.outside
    assert record.move.reason == reason


def test_a_guest_that_someone_has_moved_stays_for_a_day():
    rig = Rig([vm(1, "a", cpu=5.0), vm(2, "b", cpu=5.0)], nodes="ab").ready()
    rig.run(30)
    change(rig, "vm:2", node="a")
    rig.run(30)
    (record,) = rig.leader.balancer.writer.ledger.outside
    assert (record.move.by, record.move.source, record.move.target, record.size) == ("outside", "b", "a", 12 * GIB)
    rig.ask("pin", guests=["vm:1"])
    rig.kill(rig.leader.identity)
    skip(rig.ready(), 23 * 3600)
    rig.run(900)
    assert not rig.started and len(rig.leader.balancer.writer.ledger.outside) == 1
    assert "someone has moved it here" in rig.ask("explain", sid="vm:2").explanation.summary
    skip(rig, 3600)
    rig.until(lambda: rig.started)
    assert moved(rig) == [("vm:2", "b")]


@pytest.mark.parametrize("cause", ["drain", "overload"])
def test_a_drain_or_an_overload_moves_it_all_the_same(cause):
    rig = Rig([vm(1, "a", blockers=("usb0",)), vm(2, "b")], nodes="ab").ready()
    rig.run(30)
    change(rig, "vm:2", node="a")
    rig.run(30)
    if cause == "drain":
        rig.ask("drain", nodes=["a"])
    else:
        change(rig, "vm:1", maxcpu=12, cpu=12.0)
        skip(rig, 900)
    rig.until(lambda: rig.started, 1200)
    assert moved(rig) == [("vm:2", "b")]


def test_its_own_migrations_are_not_taken_for_those_of_others():
    rig = crowded()
    rig.ask("drain", nodes=["a"])
    rig.until(lambda: len(rig.started) >= 3)
    rig.kill(rig.leader.identity)
    rig.until(lambda: not rig.on("a"))
    rig.run(60)
    ledger = rig.leader.balancer.writer.ledger
    assert (ledger.outside, {record.move.by for record in ledger.records}) == ((), {"operator-ann"})


def test_nor_are_they_by_a_candidate_that_starts_on_a_brokers_old_report():
    rig = Rig([vm(1, "a")], **ADVISE).ready()
    balancer = rig.leader.balancer
    old = replace(balancer.round_input(rig.now, 0).snapshot, fresh=frozenset())
    rig.ask("drain", nodes=["a"])
    rig.until(lambda: balancer.writer.ledger.records)
    balancer.writer.change(guests={})
    later = balancer.writer.ledger.records[0].started_at + 3600
    outside = OutsideMoves(balancer, random.Random(0), Outbox("leader-b"))
    for snapshot in (old, balancer.round_input(rig.now, later).snapshot):
        outside.watch(snapshot, rig.now, later, leading=True)
    assert balancer.writer.ledger.outside == ()


def test_an_approval_outlasts_a_failover_and_makes_its_move_alone():
    rig = crowded()
    chain = advice(rig)[-1]
    (move,) = chain.moves
    change(rig, move.sid, lock="backup")
    rig.ask("approve", ids=[chain.id])
    rig.run(60)
    assert ends(rig) == [("ordered", Reason.LOCKED)]
    rig.kill(rig.leader.identity)
    change(rig, move.sid, lock="")
    rig.ready().run(300)
    assert (moved(rig), ends(rig)) == ([(move.sid, move.target)], [("done", None)])


@pytest.mark.parametrize(
    ("event", "end"),
    [
        ("elsewhere", ("refused", Reason.ABSENT)),
        ("full", ("refused", Reason.MEMORY)),
        ("busy", ("ordered", Reason.OVERLOAD)),
        ("pinned", ("refused", Reason.PINNED)),
        ("dismissed", ("refused", Reason.DISMISSED)),
        ("drained", ("refused", Reason.DRAINING)),
        ("late", ("expired", Reason.EXPIRED)),
    ],
)
def test_an_approval_never_turns_into_another_move(event, end):
    rig = crowded()
    chain = advice(rig)[0]
    (move,) = chain.moves
    change(rig, move.sid, lock="backup")
    rig.run(20)
    rig.ask("approve", ids=[chain.id])
    match event:
        case "elsewhere":
            change(rig, move.sid, node="b" if move.target == "c" else "c")
        case "full" | "busy":
            gib, cpu = (55, 0.1) if event == "full" else (1, 16.0)
            rig.guests["vm:9"] = replace(vm(9, move.target, gib=gib, cpu=cpu), maxcpu=16)
            for sid in rig.on("a")[2:] if event == "busy" else ():
                change(rig, sid, cpu=3.0 if sid == move.sid else 0.1)
        case "pinned":
            rig.ask("pin", guests=[move.sid])
        case "dismissed":
            rig.ask("dismiss", ids=[chain.id])
        case "drained":
            rig.ask("drain", nodes=[move.target])
        case "late":
            skip(rig, 3600)
    rig.run(20)
    change(rig, move.sid, lock="")
    rig.run(120)
    assert (moved(rig), ends(rig)) == ([], [end])


def test_an_approved_move_for_evenness_waits_while_it_would_use_up_headroom():
    """Only c could take the big guest of a, once that has grown."""
    guests = [vm(1, "a", gib=20, cpu=4.0, automation="never"), vm(2, "c", gib=10, cpu=0.1)]
    rig = Rig([*guests, *(vm(number, "b", gib=8, cpu=3.0) for number in (3, 4, 5))], **ADVISE).ready()
    chain = advice(rig)[0]
    (move,) = chain.moves
    assert (move.work, move.target) == (Work.EVENNESS, "c")
    change(rig, "vm:1", mem=44 * GIB, maxmem=44 * GIB)
    rig.run(20)
    assert "would no longer fit" in rig.ask("plan_move", sid=move.sid, nodes=["c"]).proposed.warnings[0]
    rig.ask("approve", ids=[chain.id])
    rig.run(60)
    assert (moved(rig), ends(rig)) == ([], [("ordered", Reason.HEADROOM)])


def test_an_approval_brings_along_the_move_that_makes_its_room():
    """vm:1 must leave a, and b is the only node for it, once vm:2 has left that."""
    rules = [
        {"type": "nodes", "guests": ["vm:2"], "nodes": ["c"]},
        {"type": "nodes", "guests": ["vm:3"], "nodes": ["b"]},
    ]
    rig = Rig([vm(2, "b", gib=40), vm(3, "a", gib=40)], rules=rules, **ADVISE).ready()
    chains = advice(rig)
    last = chains[-1].ids[-1]
    assert [(move.sid, move.target) for chain in chains for move in chain.moves] == [("vm:2", "c"), ("vm:3", "b")]
    assert "brings along 1 move: vm:2 from b to c" in rig.ask("approve", ids=[last]).text
    rig.run(300)
    assert moved(rig) == [("vm:2", "c"), ("vm:3", "b")]


def test_advice_stays_the_same_while_the_load_wavers():
    rig = crowded()
    first = advice(rig)
    for number in range(1, 7):
        change(rig, f"vm:{number}", cpu=3.0 + 0.02 * (number * 5 % 7))
    rig.run(30)
    assert [chain.id for chain in advice(rig)] == [chain.id for chain in first]


def test_a_repair_stays_advised_while_another_would_be_just_as_good():
    rig = Rig(
        [vm(1, "a"), vm(2, "a"), vm(3, "b"), vm(4, "c")],
        rules=[{"type": "apart", "guests": ["vm:1", "vm:2"]}],
        **ADVISE,
    )
    ((move,),) = (chain.moves for chain in advice(rig.ready()))
    change(rig, move.sid, mem=12 * GIB + 1, maxmem=13 * GIB)
    change(rig, rig.on(move.target)[0], cpu=3.1)
    rig.run(30)
    assert [chain.id for chain in advice(rig)] == [move_id(move)]
    change(rig, rig.on(move.target)[0], maxcpu=16, cpu=12.0)
    rig.run(30)
    assert advice(rig)[0].moves[0].target != move.target


def test_a_guest_given_for_an_id_is_answered_with_the_id():
    rig = crowded()
    chain = advice(rig)[0]
    with pytest.raises(InputError, match=f"that of {chain.moves[0].sid} from a to . has the id {chain.id}"):
        rig.ask("approve", ids=[chain.moves[0].sid.removeprefix("vm:")])


def test_a_reason_is_shown_as_it_was_written():
    rig = crowded()
    change(rig, "vm:1", name="db")
    rig.run(20)
    rig.ask("pin", guests=["vm:2"], reason="beside vm:1")
    rig.ask("move", sid="vm:3", nodes=["b"], reason="away from vm:1")
    assert '"beside vm:1"' in rig.ask("explain", sid="vm:2").explanation.summary
    assert rig.status().ordered[0].moves[0].reason == "away from vm:1"


def test_old_advice_cannot_be_approved():
    rig = crowded()
    chain = advice(rig)[0]
    rig.run(301)
    reply = rig.ask("approve", ids=[chain.id])
    assert (reply.changed, reply.keys, [one.refusal.reason for one in reply.skipped]) == (False, (), [Reason.EXPIRED])
    with pytest.raises(InputError, match="no advised move"):
        rig.ask("approve", ids=["00000000"])


def test_a_dismissed_move_is_not_made_in_auto_but_a_drain_may_make_it():
    rig = Rig([vm(1, "a", cpu=4.0), vm(2, "a", cpu=4.0, blockers=("usb0",))], nodes="ab").ready()
    rig.ask("dismiss", ids=[advice(rig)[0].id])
    rig.run(900)
    assert not rig.started and not advice(rig)
    rig.ask("drain", nodes=["a"])
    rig.until(lambda: rig.started, 60)


def test_a_later_move_of_a_guest_replaces_one_that_waits():
    rig = crowded()
    change(rig, "vm:1", lock="backup")
    rig.run(20)
    assert [rig.ask("move", sid="1", nodes=[node]).changed for node in "bbc"] == [True, False, True]
    change(rig, "vm:1", lock="")
    rig.run(120)
    assert (moved(rig), ends(rig)) == ([("vm:1", "c")], [("refused", Reason.DISMISSED), ("done", None)])


def test_a_guest_takes_along_those_that_it_stays_with():
    rig = crowded(rules=[{"type": "together", "guests": ["vm:1", "vm:2"]}])
    rig.ask("move", sid="vm:2", nodes=["b"])
    rig.run(120)
    assert (rig.on("b"), ends(rig)) == (["vm:1", "vm:2"], [("done", None)])


def test_a_pause_and_a_pin_end_by_themselves_after_a_failover():
    rig = crowded()
    rig.ask("pause_for", for_s=600, reason="storage work")
    rig.ask("pin", guests=["vm:1"], for_s=1200, person="alice@pve")
    rig.kill(rig.leader.identity)
    rig.ready().run(500)
    shown = [(order.verb, order.by, order.reason) for order in rig.status().in_force]
    assert shown == [("pause", "operator-ann", "storage work"), ("pin", "alice@pve", "")]
    assert rig.status().paused
    rig.run(130)
    assert not rig.status().paused and len(rig.status().in_force) == 1
    skip(rig, 600)
    assert not rig.status().in_force
    assert [order.verb for order in rig.leader.balancer.writer.ledger.recent_orders] == ["pause_for", "pin"]


def test_a_restore_brings_guests_home_despite_the_cooldown_and_keeps_others_off():
    guests = [vm(number, node, gib=4) for number, node in enumerate("aaabbbbccc", 1)]
    rig = Rig(guests, limits={"moves_per_node": 1}).ready()
    rig.ask("drain", nodes=["a"])
    rig.until(lambda: len(rig.started) == 3)
    change(rig, "vm:1", lock="backup")
    assert len(rig.ask("restore", nodes=["a"]).keys) == 3
    rig.run(900)
    assert rig.on("a") == ["vm:2", "vm:3"]
    assert rig.ask("plan_move", sid="vm:4", nodes=["a"]).proposed.refusal.reason is Reason.RESTORING
    assert not rig.ask("restore", nodes=["a"]).changed
    change(rig, "vm:1", lock="")
    rig.until(lambda: rig.where("vm:1") == "a", 60)


def test_a_repeated_restore_follows_the_guests_that_are_on_their_way():
    rig = Rig([vm(1, "a")], **ADVISE).ready()
    rig.ask("drain", nodes=["a"])
    rig.run(100)
    first = rig.ask("restore", nodes=["a"])
    rig.until(lambda: len(rig.started) == 2)
    again = rig.ask("restore", nodes=["a"])
    assert (again.keys, again.changed) == (first.keys, False)


def test_a_guest_that_two_drains_have_moved_has_one_home():
    rig = Rig([vm(1, "a"), vm(2, "b"), vm(3, "c", gib=20)], **ADVISE).ready()
    for node in "ab":
        rig.ask("drain", nodes=[node])
        rig.run(200)
    assert moved(rig)[0] == ("vm:1", "b")
    for node in "ab":
        rig.ask("restore", nodes=[node])
        rig.run(200)
    assert [rig.where(f"vm:{number}") for number in (1, 2, 3)] == ["a", "b", "c"]


def test_a_restore_leaves_what_people_have_decided_since():
    rig = Rig([vm(1, "a"), vm(2, "a"), vm(3, "a")], **ADVISE).ready()
    rig.ask("pin", guests=["vm:3"])
    rig.ask("drain", nodes=["a"])
    rig.run(200)
    rig.ask("pin", guests=["vm:1"])
    change(rig, "vm:2", node="b" if rig.where("vm:2") == "c" else "c")
    rig.run(30)
    reply = rig.ask("restore", nodes=["a"])
    rig.run(200)
    assert (rig.on("a"), [one.sid for one in reply.skipped]) == (["vm:3"], ["vm:1", "vm:2"])


def test_the_first_release_finds_only_work_that_it_knows_in_the_ledger():
    rig = crowded()
    rig.ask("move", sid="vm:1", nodes=["b"], reason='"work":"x","reason"')
    rig.run(60)
    (record,) = json.loads(rig.disks["leader-b"])["records"]
    assert (record["move"]["work"], record["move"]["purpose"]) == ("evenness", "manual")
    rig.boot("leader-b")
    move = rig.machines["leader-b"].balancer.writer.ledger.records[0].move
    assert (move.work, move.reason) == (Work.MANUAL, '"work":"x","reason"')
