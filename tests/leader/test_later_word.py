"""What a person says or does later counts for more than what was ordered or planned before."""

import pytest

from crsd.model.moves import Reason, Work
from tests.leader.rig import Rig, vm
from tests.leader.test_ordered import ADVISE, advice, change, crowded, ends, moved, skip

TOGETHER = [{"type": "together", "guests": ["vm:1", "vm:2"]}]


def ledger(rig):
    return rig.leader.balancer.writer.ledger


def making_room():
    """vm:3 must go to b, which takes one chain: first vm:2 and vm:4 leave that."""
    rules = [{"type": "nodes", "guests": ["vm:3"], "nodes": ["b"]}]
    guests = [vm(2, "b", gib=24, cpu=0.1), vm(4, "b", gib=24, cpu=0.1), vm(3, "a", gib=40, cpu=0.1)]
    rig = Rig(guests, rules=rules, **ADVISE).ready()
    chain = advice(rig)[0]
    assert [move.sid for move in chain.moves][2:] == ["vm:3"]
    rig.ask("approve", ids=[chain.id])
    rig.until(lambda: rig.started)
    return rig, chain


@pytest.mark.parametrize(("verb", "reason"), [("pin", Reason.PINNED), ("dismiss", Reason.DISMISSED)])
def test_a_chain_under_way_ends_when_its_last_move_is_called_off(verb, reason):
    rig, chain = making_room()
    rig.ask(verb, guests=["vm:3"], ids=chain.ids[2:])
    rig.run(120)
    assert (len(rig.started), ends(rig), ledger(rig).chains) == (1, [("refused", reason)], {})


def test_an_approval_that_a_pause_has_cut_short_expires():
    rig, _ = making_room()
    rig.ask("pause")
    rig.run(60)
    rig.now += 3600
    rig.run(60)
    rig.ready().ask("resume")
    rig.run(60)
    assert (len(rig.started), ends(rig)) == (1, [("expired", Reason.EXPIRED)])


def test_a_slow_migration_does_not_make_the_rest_of_its_chain_expire():
    rig, _ = making_room()
    skip(rig, 3600)
    rig.run(120)
    assert (rig.where("vm:3"), ends(rig)) == ("b", [("done", None)])


@pytest.mark.parametrize("node", ["a", "c"])
def test_a_guest_that_a_chain_is_about_to_move_takes_no_order(node):
    rig, _ = making_room()
    reply = rig.ask("move", sid="vm:3", nodes=[node])
    assert (reply.changed, [str(one.refusal) for one in reply.skipped]) == (False, ["it is about to move to b"])


def test_a_dismissal_does_not_split_guests_that_stay_together():
    rules = [*TOGETHER, {"type": "nodes", "guests": ["vm:1"], "nodes": ["b"]}]
    rig = Rig([vm(1, "a"), vm(2, "a")], rules=rules, **ADVISE).ready()
    (chain,) = advice(rig)
    rig.ask("approve", ids=[chain.id])
    rig.until(lambda: rig.started)
    reply = rig.ask("dismiss", ids=chain.ids[1:])
    rig.run(120)
    assert "vm:2 may already be too far on" in reply.text
    assert (rig.on("b"), ends(rig)) == (["vm:1", "vm:2"], [("done", None)])


def test_a_move_by_hand_takes_the_place_of_the_same_approved_move():
    rig = crowded()
    chain = advice(rig)[0]
    (move,) = chain.moves
    change(rig, move.sid, lock="backup")
    rig.run(20)
    rig.ask("approve", ids=[chain.id])
    assert rig.ask("move", sid=move.sid, nodes=[move.target]).changed
    change(rig, move.sid, lock="")
    rig.run(60)
    assert [record.move.work for record in ledger(rig).records] == [Work.MANUAL]


def drained(**tables):
    rig = Rig([vm(1, "a"), vm(2, "a")], **ADVISE | tables).ready()
    rig.ask("drain", nodes=["a"])
    rig.run(100)
    assert not rig.on("a")
    return rig


def test_a_pin_stops_a_guest_that_waits_to_return():
    rig = drained()
    rig.ask("pause")
    rig.ask("restore", nodes=["a"])
    rig.ask("pin", guests=["vm:1"])
    rig.ask("resume")
    rig.run(100)
    assert (rig.on("a"), ends(rig)) == (["vm:2"], [("refused", Reason.PINNED), ("done", None)])


@pytest.mark.parametrize("word", ["pin", "move"])
def test_a_returning_guest_takes_along_none_that_a_person_has_placed_since(word):
    rig = drained(rules=TOGETHER)
    if word == "pin":
        rig.ask("pin", guests=["vm:1"])
    else:
        change(rig, "vm:1", node="b" if rig.where("vm:1") == "c" else "c")
        rig.run(30)
        rig.ask("move", sid="vm:2", nodes=[rig.where("vm:1")])
        rig.run(60)
        rig.leader.balancer.writer.change(guests={"vm:1": ledger(rig).guests["vm:1"]})
    before = moved(rig)
    rig.ask("restore", nodes=["a"])
    rig.run(100)
    assert (moved(rig), ends(rig)[-1][0]) == (before, "refused")


@pytest.mark.parametrize("verb", ["pin", "pause_for"])
def test_the_same_end_is_no_change_and_another_is_told(verb):
    rig = crowded()
    rig.ask(verb.removesuffix("_for"), guests=["vm:1"], person="alice")
    end_s = rig.now + 86400
    assert "of alice, which had no end" in rig.ask(verb, guests=["vm:1"], for_s=end_s - rig.now).text
    rig.run(20)
    assert not rig.ask(verb, guests=["vm:1"], for_s=end_s - rig.now + 2).changed
    assert rig.ask(verb, guests=["vm:1"], for_s=end_s - rig.now + 600).changed


def test_giving_up_on_an_outcome_makes_no_migration_by_others_of_it():
    rig = Rig([vm(1, "a")], candidates="c", **ADVISE).ready()
    rig.ask("move", sid="vm:1", nodes=["b"])
    rig.until(lambda: rig.started)
    rig.kill("a")
    rig.run(90)
    assert rig.ask("retry", sid="vm:1").changed
    rig.run(30)
    assert (len(ledger(rig).records), ledger(rig).outside) == (1, ())


def test_a_standby_that_was_cut_off_takes_no_move_of_crsd_for_anothers():
    rig = crowded()
    rig.run(30)
    first = rig.leader.identity
    (standby,) = {"leader-a", "leader-b"} - {first}
    frozen = rig.machines.pop(standby)
    rig.ask("move", sid="vm:1", nodes=["b"])
    rig.run(60)
    rig.leader.balancer.writer.change(guests={})
    rig.machines[standby] = frozen
    frozen.connected(rig.now)
    rig.run(30)
    rig.kill(first)
    rig.ready().run(30)
    assert ledger(rig).outside == ()
