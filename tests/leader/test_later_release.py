"""What a later release has put into the ledger passes through this one."""

import json

import pytest
from pydantic import ValidationError

from crsd.model.moves import Work
from crsd.protocol.codec import encode
from crsd.protocol.ledger import Ledger
from crsd.protocol.work import from_wire
from crsd.scheduler.constraints.work import UNKNOWN_WORK, WORK_TABLE
from tests.leader.rig import Rig, vm

NEW = {"new": {"deep": [1, None, "é"]}, "nothing": None, "unknown": 1}


def move(number, work="later", **more):
    return {"sid": f"vm:{number}", "source": "a", "target": "b", "work": work, "reason": "why", **more}


def whole():
    """A ledger with every kind of part, as this release writes it."""
    migration = {"id": "m", "epoch": 1, "move": move(1, "drain"), "guest": {"sid": "vm:1", "node": "a"}}
    migration |= {"started_s": 0, "started_at": 0, "outcome": {"result": "failed"}}
    record = {"id": "r", "epoch": 1, "move": move(2, "drain"), "started_at": 0, "duration_s": 1, "outcome": "failed"}
    chain = {"todo": [move(1, "drain")], "done": [move(2, "drain")]}
    parts = {"flights": {"m": migration}, "records": [record], "chains": {"c": chain}, "draining": {"a": None}}
    return json.loads(encode(Ledger.model_validate(parts | {"guests": {"vm:1": {}}, "targets": {"b": {}}})))


def at(data, path):
    for key in path.split():
        data = data[int(key) if key.isdigit() else key]
    return data


PLACES = ["", "guests vm:1", "targets b", "records 0", "records 0 move", "chains c", "chains c todo 0"]
PLACES += ["chains c done 0", "flights m", "flights m move", "flights m guest", "flights m outcome"]
VALUES = [("records 0", "outcome"), ("records 0 move", "work"), ("chains c todo 0", "work"), ("flights m move", "work")]
VALUES += [("flights m outcome", key) for key in ("result", "reason")]
VALUES += [("flights m guest", key) for key in ("state", "automation", "resting")]


@pytest.mark.parametrize(("path", "added"), [(path, NEW) for path in PLACES] + [(p, {k: "later"}) for p, k in VALUES])
def test_each_unknown_field_or_value_is_written_as_it_was_read(path, added):
    data = whole()
    at(data, path).update(added)
    assert json.loads(from_wire(encode(Ledger.from_json(json.dumps(data).encode())))) == data


@pytest.mark.parametrize(("path", "key"), VALUES[:5])
def test_a_value_of_the_wrong_type_is_still_refused(path, key):
    data = whole()
    at(data, path)[key] = [7]
    with pytest.raises(ValidationError):
        Ledger.from_json(json.dumps(data).encode())


def test_unknown_work_keeps_its_name_and_gets_the_most_careful_row():
    data = whole()
    data["records"][0]["move"]["work"] = "later"
    work = Ledger.from_json(json.dumps(data).encode()).records[0].move.work
    assert (work, WORK_TABLE[work]) == ("later", UNKNOWN_WORK)
    assert set(WORK_TABLE) == set(Work)
    with pytest.raises(ValueError, match="later"):
        Work("later")


def inherit(ledger, guests, mode):
    """A cluster whose candidate on a finds this ledger on its disk. The one on b has yet to receive it."""
    rig = Rig(guests, balancer={"mode": mode})
    rig.disks["leader-a"] = json.dumps({"version": [1, 1, "later"], **ledger}).encode()
    rig.boot("leader-a")
    return rig.ready()


def test_unknown_parts_outlast_changes_pruning_and_a_failover():
    record = {"id": "r", "epoch": 1, "move": move(2, **NEW), "started_at": 0, "duration_s": 1, "outcome": "undone"}
    ledger = {"guests": {"vm:1": NEW}, "targets": {"b": NEW, "c": NEW}, "records": [record | NEW], **NEW}
    rig = inherit(ledger, [vm(1, "a")], "advise")
    rig.ask("drain", nodes=["a"])
    rig.run(60)
    rig.ask("retry", sid="vm:1")
    rig.kill(rig.leader.identity)
    rig.ready().ask("undrain", nodes=["a"])
    stored = json.loads(rig.disks[rig.leader.identity])
    assert rig.where("vm:1") != "a" and stored["guests"]["vm:1"]["moved_s"]
    for path in ("", "guests vm:1", "targets b", "targets c", "records 0", "records 0 move"):
        assert NEW.items() <= at(stored, path).items(), path
    assert stored["records"][0]["outcome"] == "undone" and "imbalance_measured" in stored["records"][0]
    assert [(r.move.work, r.outcome) for r in rig.ask("history").records] == [
        ("later", "unknown"),
        ("drain", "succeeded"),
    ]


def test_a_migration_of_unknown_work_is_followed_to_its_end():
    migration = {
        "id": "m",
        "epoch": 1,
        "move": move(1, **NEW),
        "guest": {"sid": "vm:1", "node": "a", "state": "dozing"},
    }
    migration |= {"started_s": 0, "started_at": 0, "outcome": {"result": "teleported", "reason": "magic"}}
    rig = inherit({"flights": {"m": migration}}, [vm(1, "b")], "advise")
    rig.run(60)
    (record,) = json.loads(from_wire(rig.disks["leader-b"]))["records"]
    assert record["outcome"] == "succeeded" and move(1, **NEW).items() <= record["move"].items()
    assert not rig.started


@pytest.mark.parametrize(
    ("done", "mode", "started"),
    [([move(1)], "auto", ["vm:2"]), ([move(1)], "rules", []), ([], "auto", [])],
    ids=["begun", "begun, but not in auto", "never begun"],
)
def test_a_chain_of_unknown_work_is_only_ever_finished(done, mode, started):
    guests = [vm(1, "b", gib=1, cpu=0.1), vm(2, "a", gib=1, cpu=0.1)]
    rig = inherit({"chains": {"c": {"todo": [move(2)], "done": done}}}, guests, mode)
    rig.run(60)
    assert [sid for _, sid, _ in rig.started] == started
    assert not rig.leader.balancer.writer.ledger.chains
