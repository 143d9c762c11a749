"""A leader with an old ledger says so and waits, and the newer ledger's orders count when it turns up."""

import json

import pytest

from crsd.agent.journal import Journal
from crsd.leader.ledger.order_log import joined
from crsd.protocol.ledger import Ledger, OrderLog, Version
from crsd.protocol.operator import Request
from crsd.protocol.topics import Envelope
from tests.leader.rig import Rig, vm
from tests.leader.test_harm import ADVISE, errors, metric


def as_first_release(rig, name):
    stored = json.loads(rig.disks[name])
    rig.disks[name] = json.dumps({key: value for key, value in stored.items() if key != "orders"}).encode()


def state(rig):
    status = rig.status()
    return status.paused, [drain.node for drain in status.drains], [error.check for error in status.errors]


@pytest.fixture
def behind():
    """b leads with a ledger from before a, in the same term, took a drain of c and a pause."""
    rig = Rig([vm(number, "a", gib=8) for number in range(6)], candidates="a", balancer=ADVISE).ready()
    rig.disks["leader-b"] = rig.disks["leader-a"]
    rig.ask("drain", nodes=("c",))
    rig.ask("pause")
    rig.kill("leader-a")
    for node in "abc":
        rig.boot(node)
    rig.tables["balancer"] = {"mode": "auto"}
    rig.boot("leader-b")
    return rig.ready()


def test_it_moves_nothing_and_says_why_until_an_operator_resumes_it(behind):
    behind.run(600)
    assert not behind.started
    [error] = errors(behind)
    assert "leader-a went on in epoch 1" in error.detail and "crsd resume" in error.fix
    assert error.detail in behind.status().warnings[0]
    assert metric(behind, "crsd_orders_missed") == len(behind.logged("orders may be missing")) == 1
    behind.boot("leader-b")
    assert state(behind.ready()) == (True, [], ["orders"])
    behind.ask("resume")
    behind.boot("leader-b")
    assert state(behind.ready()) == (False, [], [])
    behind.until(lambda: behind.started)


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize(
    ("orders", "expected"),
    [
        ([], (True, ["c"], ["orders"])),
        ([("resume", ())], (False, ["c"], [])),
        ([("undrain", ("c",)), ("resume", ())], (False, [], [])),
    ],
)
def test_the_newer_ledger_counts_but_undoes_no_later_order(behind, first_release, orders, expected):
    for verb, nodes in orders:
        behind.ask(verb, nodes=nodes)
    if first_release:
        as_first_release(behind, "leader-a")
    behind.boot("leader-a")
    behind.run(10)
    assert state(behind) == expected
    behind.kill("leader-b")
    assert state(behind.ready()) == expected


def test_agents_of_the_first_release_give_away_a_lost_term():
    rig = Rig([], candidates="a")
    rig.disks["a"] = Journal(epoch=7, holder="leader-b#1").to_json()
    rig.boot("a")
    assert state(rig.ready()) == (True, [], ["orders"])


def test_ordinary_failovers_pause_nothing():
    rig = Rig([], candidates="ab").ready()
    rig.ask("drain", nodes=("c",))
    for turn in range(3):
        old = rig.leader.identity
        rig.kill(old)
        rig.until(lambda: rig.leader)
        if turn == 0:
            rig.run(2)
            assert not rig.leader.term_state(rig.now).ready
            rig.boot(rig.leader.identity)
        assert state(rig.ready()) == (False, ["c"], [])
        rig.boot(old)
        rig.run(10)
    rig.kill("leader-b")
    as_first_release(rig, "leader-a")
    rig.boot("leader-a")
    assert state(rig.ready()) == (False, ["c"], [])


def test_an_old_copy_from_the_first_release_ends_no_drain():
    own = Ledger(version=Version(3, 12, "b"), draining={"c": None}, orders=OrderLog({"c": Version(2, 5, "a")}))
    assert joined(own, Ledger(version=Version(3, 9, "b"))) is own


def test_a_standby_too_publishes_its_ledger_for_each_broker_that_joins():
    rig = Rig([]).ready()
    senders = []
    rig.lose = lambda envelope, to: to == "a" and envelope.channel.retained and senders.append(envelope.sender)
    for name in ("leader-a", "leader-b", "c"):
        rig._perform(name, rig.machines[name].broker_joined(rig.now))
    rig.run(2)
    assert sorted(senders) == ["c", "leader-a", "leader-b"]


def test_a_successor_does_not_say_that_a_repeated_order_had_no_effect():
    rig = Rig([]).ready()
    rig.send(Envelope("operator-ann", Request(id="s-1", verb="ticket")))
    order = Envelope("operator-ann", Request(id="s-2", verb="pause", ticket=rig.replies.pop().ticket))
    rig.send(order)
    rig.kill(rig.leader.identity)
    rig.ready().send(order)
    assert "may have taken the order" in rig.replies.pop().text
    assert rig.status().paused


@pytest.mark.parametrize(("earlier", "later"), [({"c": ("cpu-vendor",)}, {}), ({}, {"c": ("cpu-vendor",)})])
def test_a_drain_that_turns_up_takes_the_risks_that_it_warned_of_and_no_others(earlier, later):
    def draining(ordered, risks):
        return Ledger(version=ordered, draining={"c": None}, drain_risks=risks, orders=OrderLog({"c": ordered}))

    assert joined(draining(Version(1, 2, "a"), earlier), draining(Version(1, 5, "a"), later)).drain_risks == later
