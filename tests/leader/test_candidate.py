"""Stories of a whole cluster: what operators see happen."""

import itertools
from dataclasses import replace

import pytest

from crsd.model.errors import InputError, UnavailableError
from crsd.model.moves import Reason
from crsd.protocol.agent import Stats
from crsd.protocol.ledger import Ledger
from crsd.protocol.operator import Request
from crsd.protocol.topics import Envelope
from tests.leader.rig import Rig, vm

ADVISE = {"balancer": {"mode": "advise"}}


def lopsided(**options):
    return Rig([vm(number, "a", gib=8, cpu=2.5) for number in range(6)], **options).ready()


def waits(rig):
    return {skipped.sid: skipped.refusal.reason for skipped in rig.ask("status").status.resting}


def test_a_lopsided_cluster_is_evened_out_and_then_left_alone():
    rig = lopsided()
    rig.run(900)
    moves = len(rig.started)
    rig.run(4000)
    assert [len(rig.on(node)) for node in "abc"] == [2, 2, 2]
    assert len(rig.started) == moves == 4


def test_the_default_mode_advises_and_moves_nothing():
    rig = lopsided(balancer={})
    rig.run(600)
    status = rig.ask("status").status
    assert not rig.started
    assert status.advice and status.idle.reason == Reason.MODE
    assert any(event == "would move" for _, event, _ in rig.log)


def test_history_sets_the_measured_effect_beside_the_predicted_one():
    rig = Rig([vm(1, "a", gib=24, cpu=4), vm(2, "a", gib=28, cpu=4)], nodes="ab").ready()
    rig.run(300)
    (record,) = rig.ask("history").records
    assert (record.outcome, record.duration_s) == ("succeeded", 15)
    assert record.imbalance_measured == pytest.approx(record.move.imbalance_after)


def test_a_failing_guest_waits_longer_each_time_and_is_parked_whoever_leads():
    rig = Rig([vm(1, "a")], **ADVISE).ready()
    rig.failing.add("vm:1")
    rig.ask("drain", nodes=["a"])
    for attempt in (1, 2, 3):
        rig.until(lambda attempt=attempt: len(rig.started) == attempt)
        rig.run(60)
        name = rig.leader.identity
        rig.kill(name)
        rig.run(30)
        rig.boot(name)
    rig.run(1800)
    first, second = (later[0] - earlier[0] for earlier, later in itertools.pairwise(rig.started))
    assert 300 < first < 400 and 600 < second < 700
    assert rig.started[0][2] != rig.started[1][2], "another target is preferred"
    assert waits(rig) == {"vm:1": Reason.PARKED}
    (drain,) = rig.ask("status").status.drains
    assert (drain.state, [left.sid for left in drain.left]) == ("stuck", ["vm:1"])


@pytest.mark.parametrize("remedy", ["retry", "restart", "move"])
def test_a_parked_guest_is_released_when_someone_attends_to_it(remedy):
    rig = Rig([vm(1, "a")], limits={"max_attempts": 1}, **ADVISE).ready()
    rig.failing.add("vm:1")
    rig.ask("drain", nodes=["a"])
    rig.run(600)
    rig.ask("undrain", nodes=["a"])
    assert waits(rig) == {"vm:1": Reason.PARKED}
    if remedy == "retry":
        rig.ask("retry", sid="vm:1")
    elif remedy == "restart":
        rig.runs["vm:1"] = "2"
    else:
        rig.guests["vm:1"] = replace(rig.guests["vm:1"], node="c")
    rig.run(30)
    assert waits(rig) == ({"vm:1": Reason.COOLDOWN} if remedy == "move" else {})


def test_a_bundle_goes_back_once_when_a_member_is_parked():
    together = [{"type": "together", "guests": ["vm:1", "vm:2"]}]
    rig = Rig([vm(1, "a"), vm(2, "a")], rules=together, **ADVISE).ready()
    rig.failing.add("vm:2")
    rig.ask("drain", nodes=["a"])
    rig.run(1800)
    assert [sid for _, sid, _ in rig.started] == ["vm:1", "vm:2", "vm:2", "vm:2", "vm:1"]
    assert rig.on("a") == ["vm:1", "vm:2"]
    assert waits(rig) == {"vm:1": Reason.PARKED, "vm:2": Reason.PARKED}
    rig.failing.clear()
    rig.ask("retry", sid="vm:2")
    rig.run(600)
    assert rig.where("vm:1") == rig.where("vm:2") != "a"


def test_a_broker_that_keeps_reconnecting_does_not_put_off_retaining_the_ledger():
    rig = lopsided(**ADVISE)
    rig.run(30)
    rig.step_s = 0.25
    sent = []
    rig.lose = lambda envelope, _: isinstance(envelope.message, Ledger) and sent.append(envelope.sender)
    for _ in range(12):
        rig.machines["leader-b"].replica.broker_joined(rig.now)
        rig.run(0.25)
    assert "leader-b" in sent


def test_a_standby_takes_over_within_two_leases_and_keeps_the_orders():
    rig = lopsided(**ADVISE)
    rig.ask("pause")
    rig.ask("drain", nodes=["b"])
    old = rig.leader
    rig.kill(old.identity)
    rig.until(lambda: rig.leader, seconds=30)
    status = rig.ready().ask("status").status
    assert status.paused and [drain.node for drain in status.drains] == ["b"]
    assert status.epoch > old.election.highest_epoch


def test_a_leader_with_no_ledger_learns_of_a_running_migration_from_the_agents():
    rig = lopsided(candidates="a")
    rig.migration_s = 300
    rig.until(lambda: rig.started)
    rig.kill("leader-a")
    del rig.disks["leader-a"]
    rig.boot("leader-a")
    migrations = rig.ready().ask("status").status.migrations
    assert {migration.move.sid for migration in migrations} == {migration.sid for migration in rig.migrating}


def test_an_unknown_outcome_is_not_retried_and_the_other_nodes_are_still_served():
    rig = Rig([vm(1, "a"), vm(2, "d")], nodes="abcd", **ADVISE).ready()
    rig.ask("drain", nodes=["a"])
    rig.until(lambda: rig.started)
    rig.kill("a")
    rig.ask("drain", nodes=["d"])
    rig.run(900)
    assert [sid for _, sid, _ in rig.started] == ["vm:1", "vm:2"]
    assert [(m.move.sid, m.phase) for m in rig.ask("status").status.migrations] == [("vm:1", "unknown")]
    rig.boot("a")
    rig.run(60)
    assert [record.outcome for record in rig.ask("history").records] == ["succeeded", "succeeded"]


def test_a_silent_node_is_neither_empty_nor_a_target():
    rig = lopsided(balancer={"mode": "auto", "steady": {"hold": "2m"}})
    rig.kill("c")
    rig.run(900)
    assert rig.started and {target for _, _, target in rig.started} == {"b"}
    assert {agent.name: agent.live for agent in rig.ask("status").status.agents} == {"a": True, "b": True, "c": False}


def test_a_guest_that_runs_on_two_nodes_is_frozen():
    rig = Rig([vm(1, "a")], **ADVISE)
    rig.guests["twin"] = vm(1, "b")
    rig.ready().ask("drain", nodes=["a", "b"])
    rig.run(300)
    assert not rig.started
    assert waits(rig) == {"vm:1": Reason.FROZEN}


def test_a_leader_that_cannot_store_its_ledger_moves_nothing_and_says_so():
    rig = Rig([vm(number, "a") for number in range(5)], candidates="a")
    rig.full_disks.add("leader-a")
    rig.ready().run(600)
    assert not rig.started
    assert rig.ask("status").status.idle.reason == Reason.STORAGE
    with pytest.raises(UnavailableError, match="no effect"):
        rig.ask("pause")
    rig.full_disks.clear()
    rig.until(lambda: rig.started)


def test_an_order_is_not_acknowledged_while_a_live_candidate_lacks_it():
    rig = lopsided(**ADVISE)
    rig.lose = lambda envelope, _: isinstance(envelope.message, Ledger)
    with pytest.raises(UnavailableError, match="did not store it"):
        rig.ask("pause")


def test_an_order_that_was_given_up_on_never_takes_effect():
    rig, held = lopsided(**ADVISE), []

    def hold_back_orders(envelope, _):
        if late := isinstance(envelope.message, Request) and envelope.message.verb == "pause":
            held.append(envelope)
        return late

    rig.lose = hold_back_orders
    with pytest.raises(UnavailableError):
        rig.ask("pause")
    rig.lose = lambda *_: False
    rig.send(held[0])
    assert not rig.ask("status").status.paused


def test_with_no_leader_an_order_fails_within_seconds():
    rig = Rig([], candidates="")
    with pytest.raises(UnavailableError, match="no leader"):
        rig.ask("pause")
    assert rig.now <= 5


@pytest.mark.parametrize(
    ("verb", "fields", "nearest"),
    [("drain", {"nodes": ["B"]}, "'b'"), ("retry", {"sid": "vm:33"}, "'vm:3'"), ("explain", {"sid": "v3"}, "'vm:3'")],
)
def test_an_unknown_name_gets_the_nearest_known_one(verb, fields, nearest):
    with pytest.raises(InputError, match=f"did you mean {nearest}"):
        lopsided(**ADVISE).ask(verb, **fields)


def test_one_agent_cannot_keep_the_cluster_without_a_leader():
    rig = lopsided()
    for seq in range(1, 120):
        epoch = max(m.election.highest_epoch for name, m in rig.machines.items() if name.startswith("leader")) + 1
        rig.send(Envelope("rogue", Stats(boot="x", seq=seq, clock_s=rig.now, trouble="?", epoch=epoch, holder="me")))
        rig.run(5)
    assert len(rig.on("a")) < 6


def test_a_guest_that_is_put_back_on_a_draining_node_each_time_is_parked():
    rig = Rig([vm(1, "a")], step_s=2.0, limits={"backoff": "10s"}, **ADVISE).ready()
    rig.ask("drain", nodes=["a"])
    for _ in range(3):
        rig.until(lambda: rig.where("vm:1") != "a")
        rig.run(40)
        rig.guests["vm:1"] = vm(1, "a")
    rig.run(200)
    assert len(rig.started) == 3
    assert waits(rig) == {"vm:1": Reason.PARKED}


def test_a_question_fails_soon_if_the_leader_dies_while_it_works_and_waits_if_it_lives():
    rig = Rig([vm(1, "a")], candidates="a").ready()
    rig.leader.job_done, asked_s = lambda *_: [], rig.now
    rig.lose = lambda envelope, listener: rig.now > asked_s + 100
    with pytest.raises(UnavailableError, match="fell silent"):
        rig.ask("plan")
    assert 100 < rig.now - asked_s < 140


def test_the_log_does_not_say_that_crsd_is_idle_while_a_guest_moves():
    rig = lopsided()
    rig.until(lambda: rig.started)
    rig.log.clear()
    rig.run(rig.migration_s - 1)
    assert "not acting" not in [event for _, event, _ in rig.log]
    rig.until(lambda: "not acting" in [event for _, event, _ in rig.log])
