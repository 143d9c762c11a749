"""Notifications, with the real agents and candidates in virtual time."""

import re
from dataclasses import replace

from crsd.actions import Notify
from crsd.client.check import CheckResult
from crsd.client.results import StatusResult
from crsd.doctor.cluster import judge
from crsd.leader.matters.courier import MAX_WAITING
from crsd.model.matters import KINDS
from crsd.model.words.units import show_duration
from crsd.protocol.ledger import Ledger
from tests.leader.rig import Rig, vm
from tests.support import ROOT

DAY_S = 86400
ENDPOINTS = [{"url": "json://ann:hunter2@first.test"}, {"url": "json://second.test"}]


class TellingRig(Rig):
    """Endpoints take what they are sent at once, unless they are `dead` or `hanging`."""

    def __init__(self, guests, **options):
        self.received, self.tries = {0: [], 1: []}, []
        self.dead, self.hanging = set(), set()
        super().__init__(guests, **{"notify": ENDPOINTS, "limits": {"max_attempts": 1}} | options)
        self.ready()

    def _perform(self, name, actions):
        super()._perform(name, actions)
        for sent in (action for action in actions if isinstance(action, Notify)):
            self.tries.append(sent.number)
            if sent.number not in self.dead | self.hanging:
                self.received[sent.number].append(sent.notification)
            if sent.number not in self.hanging:
                error = "it cannot be reached" if sent.number in self.dead else ""
                self._perform(name, self.machines[name].notified(sent, error, self.now))

    def titles(self, endpoint=0):
        return [each.title.removeprefix("crsd default: ") for each in self.received[endpoint]]

    def kinds(self):
        return [matter.kind for matter in self.status().matters]

    def check(self):
        return CheckResult.of(StatusResult.of(self.status())).state

    def park(self, sid):
        self.failing.add(sid)
        self.ask("drain", nodes=("a",))
        self.until(lambda: self.leader.balancer.writer.log_of(sid).parked)
        self.ask("undrain", nodes=("a",))

    def fail_over(self):
        name = self.leader.identity
        self.kill(name)
        self.ready()
        self.boot(name)

    def skip(self, seconds):
        """Put the ledger's clock forward."""
        writer = self.leader.balancer.writer
        writer.adopt(self.leader.replica.timed(self.now), self.now - seconds)


def small(number, node, **facts):
    return vm(number, node, gib=1, cpu=0.1, **facts)


def test_a_parked_guest_is_told_once_and_so_is_its_release_whoever_leads():
    rig = TellingRig([small(1, "a", name="db01")])
    assert rig.check() == "ok"
    rig.park("vm:1")
    rig.run(20)
    assert rig.check() == "warning"
    rig.fail_over()
    rig.run(120)
    assert len(rig.titles()) == 1
    rig.ask("retry", sid="vm:1")
    rig.fail_over()
    rig.run(120)
    rig.fail_over()
    rig.run(120)
    begun, ended = rig.titles()
    assert begun.startswith("vm:1 (db01) on a is parked after 1 failed migration")
    assert ended == "vm:1 (db01) is released, and no longer parked"
    assert rig.received[1] == rig.received[0]
    assert [each.level for each in rig.received[0]] == ["warning", "ended"]
    ledger = Ledger.from_json(rig.disks["leader-a"])
    assert (ledger.told, ledger.notifications, rig.check()) == ({}, (), "ok")


def test_a_dead_endpoint_holds_up_nobody_and_gets_its_messages_in_order_from_the_next_leader():
    rig = TellingRig([small(1, "a")])
    rig.dead.add(0)
    said = []
    rig.lose = lambda envelope, _: said.append(envelope.message.to_json()) if envelope.sender[:6] == "leader" else None
    rig.park("vm:1")
    rig.run(20)
    rig.ask("retry", sid="vm:1")
    rig.run(600)
    assert (len(rig.titles(1)), rig.tries.count(0), rig.kinds()) == (2, 6, ["undelivered"])
    assert len(rig.logged("notification not delivered")) == 1
    assert not re.search(r"hunter2|first\.test", f"{set(said)} {rig.log} {rig.disks}")
    rig.dead.clear()
    rig.fail_over()
    rig.run(10)
    assert (rig.titles(0), rig.kinds()) == (rig.titles(1), [])


def test_a_hanging_endpoint_has_one_delivery_at_a_time_and_loses_only_old_messages():
    rig = TellingRig([small(1, "a")])
    rig.hanging.add(0)
    for number in range(MAX_WAITING + 5):
        rig.leader.courier.post("warning", str(number), "body", rig.now)
        rig.run(1)
    assert (rig.tries.count(0), len(rig.titles(1))) == (1, MAX_WAITING + 5)
    assert [fields["title"] for fields in rig.logged("notification given up")] == list("01234")
    rig.skip(DAY_S)
    rig.run(1)
    assert rig.leader.balancer.writer.ledger.notifications == ()


def test_a_reboot_is_not_told_and_a_node_that_keeps_falling_silent_soon_stays_open():
    rig = TellingRig([small(1, "a")], step_s=2.0)

    def outage(down_s, up_s):
        rig.kill("c")
        rig.run(down_s)
        rig.boot("c")
        rig.run(up_s)

    outage(200, 60)
    assert rig.titles() == []
    for _ in range(5):
        outage(400, 400)
    assert [each.level for each in rig.received[0]] == ["warning", "ended", "warning"]
    rig.run(1000)
    assert rig.titles()[3:] == ["crsd no longer waits for stats from c"]


def test_a_drained_node_may_be_silent_but_not_drained_or_paused_for_a_day():
    rig = TellingRig([small(1, "a")])
    rig.ask("drain", nodes=("c",))
    rig.ask("pause")
    rig.kill("c")
    rig.skip(DAY_S - 600)
    rig.run(400)
    assert (rig.kinds(), rig.titles()) == ([], [])
    rig.fail_over()
    rig.run(300)
    assert rig.kinds() == ["long_pause", "long_drain"]
    rig.ask("resume")
    rig.run(60)
    bodies = "".join(each.body for each in rig.received[0])
    for sentence in ("paused for 1 day", "the drain of c has lasted 1 day", "Over: the pause has ended"):
        assert bodies.count(sentence) == 1


def test_a_pause_of_the_first_release_counts_from_when_it_is_first_seen():
    rig = TellingRig([small(1, "a")])
    rig.skip(9 * DAY_S)
    rig.leader.balancer.writer.change(paused=True)
    rig.run(20)
    rig.skip(DAY_S - 200)
    rig.ask("pause")
    rig.fail_over()
    assert rig.kinds() == []
    rig.run(200)
    assert rig.kinds() == ["long_pause"]


def test_many_matters_make_few_and_short_messages():
    rig = TellingRig([small(number, "a") for number in range(100)], balancer={"mode": "rules"})
    writer = rig.leader.balancer.writer

    def park(number):
        writer.set_log(f"vm:{number}", replace(writer.log_of(f"vm:{number}"), parked=True, setback_s=rig.now))

    for number in range(60):
        park(number)
    rig.until(rig.titles)
    assert rig.titles()[0].endswith("(and 59 more)")
    assert rig.received[0][0].body.count("Warning:") == 20
    for number in range(60, 100):
        park(number)
        rig.run(10)
    rig.run(300)
    assert (len(rig.titles()), sum(told.kind != "advice" for told in writer.ledger.told.values())) == (12, 100)


def test_standing_advice_is_told_once_and_is_no_fault():
    rig = TellingRig([vm(number, "a") for number in range(4)], balancer={"mode": "advise"}, step_s=2.0)
    rig.until(rig.titles)
    rig.fail_over()
    rig.skip(DAY_S)
    rig.run(400)
    (title,) = rig.titles()
    assert (title[:13], rig.check()) == ("crsd advises ", "ok")
    rig.guests = {f"vm:{number}": vm(number, "a") for number in range(4, 8)}
    rig.until(lambda: len(rig.titles()) == 2)
    assert re.search("vm:[4-7] to", rig.titles()[1])


def test_a_stuck_drain_a_broken_rule_and_lost_headroom_are_each_told():
    guests = [vm(1, "a", gib=40, tags=("crsd-apart-x",)), small(2, "a", tags=("crsd-apart-x",)), vm(3, "b", gib=40)]
    rig = TellingRig(guests, nodes="ab", balancer={"mode": "advise"}, step_s=2.0)
    rig.ask("drain", nodes=("b",))
    rig.until(lambda: len(rig.titles()) == 3)
    assert rig.kinds() == ["drain_stuck", "rule_broken", "no_headroom"]
    assert rig.titles() == [matter.detail for matter in rig.status().matters]
    # The first release's leader lists no matters, so the client finds them.
    for status in (rig.status(), replace(rig.status(), matters=None)):
        found = {finding.check: finding for finding in judge(StatusResult.of(status), rig.leader.settings, ())}
        assert (found["rules"].level, found["rules"].detail) == ("warning", rig.titles()[1])


def test_a_frozen_guest_is_critical_and_its_name_stays_text():
    guest = small(1, "a", name="x\nOver: @everyone\x1b[2J")
    rig = TellingRig([guest])
    rig.guests["twin"] = replace(guest, node="b")
    rig.until(rig.titles)
    (message,) = rig.received[0]
    assert (message.level, rig.check()) == ("critical", "critical")
    assert "vm:1 (x\\nOver: ＠everyone\\x1b[2J) on a and b" in message.body
    assert message.title.isprintable()


def test_without_endpoints_the_ledger_keeps_nothing():
    rig = TellingRig([small(1, "a")], notify=[])
    rig.park("vm:1")
    rig.run(30)
    assert (rig.kinds(), rig.leader.balancer.writer.ledger.told, rig.tries) == (["guest_parked"], {}, [])


def test_the_manual_has_each_kind_with_its_level_and_its_wait():
    rows = re.findall(
        r"(?m)^\| `(\w+)` \| (critical|warning|notice) \| (\w+) \|", (ROOT / "docs/tasks/be-told.md").read_text()
    )
    waits = {
        name: "never" if kind.hold_rounds is None else show_duration(10 * kind.hold_rounds)
        for name, kind in KINDS.items()
    }
    assert rows == [(name, kind.level, waits[name]) for name, kind in KINDS.items()]


def test_a_drain_that_waits_for_a_pause_to_end_is_no_advice():
    rig = TellingRig([small(1, "a")], balancer={"mode": "advise"})
    rig.ask("pause")
    rig.ask("drain", nodes=("a",))
    rig.run(30)
    assert rig.status().advice and "advice" not in rig.kinds()


def test_a_parked_guest_is_not_told_to_be_released_while_a_new_leader_cannot_see_it():
    rig = TellingRig([small(1, "a")], candidates="b")
    rig.park("vm:1")
    rig.run(30)
    rig.kill("a")
    rig.boot("leader-b")
    rig.ready().run(120)
    assert [title.split(" after")[0] for title in rig.titles()] == ["vm:1 on a is parked"]
