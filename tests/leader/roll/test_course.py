"""A roll from its order to its end, with the nodes' own updates."""

from collections import Counter
from dataclasses import replace

import pytest

from crsd.model.errors import InputError
from crsd.model.moves import Reason
from crsd.model.needs import DOUBLE_UP
from tests.leader.rig import vm
from tests.leader.roll.night import Night

ADVISE = {"balancer": {"mode": "advise"}}


def three(**options):
    return Night([vm(1, "a"), vm(2, "a"), vm(3, "b"), vm(4, "c")], **ADVISE | options)


def states(report):
    return [node.state for node in report.progress.nodes]


def kinds(night):
    return [matter.kind for matter in night.status().matters]


@pytest.mark.parametrize("candidates", ["a", "abc"])
def test_each_node_is_updated_once_and_each_guest_goes_there_and_back_although_every_leader_reboots(candidates):
    night = three(candidates=candidates)
    assert night.begin().changed and not night.begin().changed
    report = night.stop()
    assert (report.progress.state, states(report), night.updates) == ("done", ["done"] * 3, ["a", "b", "c"])
    assert night.places() == night.home
    assert Counter(sid for _, sid, _ in night.started) == dict.fromkeys(night.guests, 2)
    assert len(night.ask("follow_roll").records) == 8
    status = night.status()
    assert (status.roll, status.drains, status.paused, status.epoch > 1) == (None, (), False, True)


def test_balancing_rests_until_the_roll_has_ended():
    night = three(balancer={"mode": "auto", "steady": {"hold": "0s"}}, limits={"cooldown": "0s"})
    night.begin("c")
    night.reach("c", "draining")
    night.guests |= {guest.sid: guest for guest in (vm(n, "a", gib=2, cpu=4.0) for n in (5, 6, 7))}
    night.reach("c", "returning")
    assert night.status().idle.reason is Reason.ROLLING
    night.stop()
    assert [sid for _, sid, _ in night.started] == ["vm:4"] * 2
    night.until(lambda: len(night.started) > 2)


def test_a_failed_update_stops_the_roll_and_is_the_only_one_that_a_resume_runs_again():
    night = three()
    night.ends["b"] = ["failed"]
    night.begin()
    report = night.stop()
    assert states(report) == ["done", "failed", "waiting"]
    assert "b (2 of 3): its update has failed: as the test says" in report.progress.summary
    night.run(600)
    assert (night.on("b"), night.updates, kinds(night)) == ([], ["a", "b"], ["roll_failed"])
    assert "has stopped at b" in night.check().objections[0]
    night.tell("resume_roll")
    assert (night.stop().progress.state, night.updates) == ("done", ["a", "b", "b", "c"])
    assert (night.places(), kinds(night)) == (night.home, [])


def test_an_update_whose_end_is_unknown_is_not_run_again():
    night = three()
    night.ends["a"] = ["unknown"]
    night.begin("ab")
    assert "make sure that its update has ended" in night.stop().progress.fix
    night.tell("resume_roll")
    assert night.stop().progress.summary.endswith("is done; whether the update of a has worked is unknown")
    assert night.updates == ["a", "b"]


@pytest.mark.parametrize("step", ["draining", "starting", "updating", "restoring"])
def test_an_abort_brings_the_guests_back_and_updates_no_further_node(step):
    night = three(candidates="c")
    night.say("abc", noout=False, has_osds=True, maintenance="off", may_maintain=True)
    night.begin()
    night.reach("a", step)
    night.until(lambda: night.started)
    night.tell("abort_roll")
    progress = night.stop().progress
    assert (progress.state, progress.left, night.status().drains) == ("aborted", (), ())
    assert night.updates == (["a"] if step in ("updating", "restoring") else [])
    assert night.places() == night.home
    assert (night.surveys["a"].noout, night.surveys["a"].maintenance) == (False, "off")


def test_a_node_that_stays_down_stops_the_roll_and_is_left_drained_by_an_abort():
    night = three(candidates="c")
    night.say("abc", noout=False, has_osds=True, sets_noout=True)
    night.dead.add("a")
    night.ask("roll", nodes=("a", "b"), roll={"id": "r1", "timeout_s": 300})
    assert "after 5m" in night.stop().progress.summary
    night.run(30)
    assert night.errands[-1] == ("b", "clear-noout")
    night.tell("abort_roll")
    assert night.stop(200).progress.left == ("a is still drained: once it is well, `crsd undrain a --restore`",)
    with pytest.raises(InputError, match="the last roll has left a out of service"):
        night.begin("b", name="r2")
    night.dead.clear()
    night.run(60)
    night.ask("restore", nodes=("a",))
    night.until(lambda: night.places() == night.home)
    assert night.begin("b", name="r2").changed


def test_ceph_and_ha_are_switched_around_each_node_and_recovery_comes_before_the_next():
    night = three(candidates="c")
    night.say("abc", noout=False, has_osds=True, maintenance="off", may_maintain=True)
    night.begin("ab")
    night.reach("a", "updating")
    night.say("abc", recoveries=("Ceph warns of PG_DEGRADED",))
    night.run(900)
    assert night.status().roll.summary == "the roll is at a (1 of 2), recovering: Ceph warns of PG_DEGRADED"
    night.say("abc", recoveries=())
    assert night.stop().progress.state == "done"
    around = ["enter-maintenance", "set-noout", "update", "clear-noout", "leave-maintenance"]
    assert night.errands == [(node, errand) for node in "ab" for errand in around]


def test_a_flag_or_a_maintenance_that_it_finds_is_left_as_it_is():
    night = three(candidates="c")
    night.say("abc", noout=True, has_osds=True, maintenance="on", may_maintain=True)
    night.begin("a")
    assert (night.stop().progress.state, night.errands) == ("done", [("a", "update")])


def test_an_error_in_ceph_stops_the_roll_before_the_next_node_is_touched():
    night = three(candidates="c")
    night.begin("ab")
    night.reach("a", "restoring")
    night.say("abc", faults=("Ceph reports HEALTH_ERR",))
    assert night.stop().progress.summary == "the roll has stopped at b (2 of 2): Ceph reports HEALTH_ERR"
    assert (night.places(), night.updates) == (night.home, ["a"])


def test_a_stopped_guest_that_is_tied_stays_and_a_backup_is_waited_for():
    night = Night([vm(1, "a", state="stopped", blockers=("hostpci0",)), vm(2, "a", lock="backup")], **ADVISE)
    night.begin("a")
    night.run(900)
    assert night.status().roll.summary.endswith("draining: vm:2 has not left: it is locked (backup)")
    assert kinds(night) == []
    night.change("vm:2", lock="")
    assert (night.stop().progress.state, night.places()) == ("done", night.home)


def test_a_tied_guest_that_someone_starts_meanwhile_stops_the_roll():
    night = Night([vm(1, "b", state="stopped", blockers=("hostpci0",), name="gpu")], **ADVISE)
    night.begin("ab")
    night.reach("a", "updating")
    night.change("vm:1", state="running")
    assert "b (2 of 2): vm:1 (gpu) has not left: it is tied" in night.stop().progress.summary
    assert night.updates == ["a"]


def test_an_apart_group_as_large_as_the_cluster_doubles_up_if_allowed_and_is_parted_again():
    night = Night([vm(n, node, tags=("crsd-apart-dns",)) for n, node in enumerate("abc")], **ADVISE)
    assert "--double-up" in night.check().nodes[0].blockers[0].reason
    assert night.check(risks=(DOUBLE_UP,)).state == "planned"
    night.begin(risks=(DOUBLE_UP,))
    assert (night.stop().progress.state, night.places(), len(night.started)) == ("done", night.home, 6)


def test_a_guest_does_not_return_to_a_node_that_cannot_run_its_machine_version():
    night = three(candidates="c")
    night.nodes = {name: replace(node, offers=("machine:9.2", "machine:10.0")) for name, node in night.nodes.items()}
    night.begin("a")
    night.reach("a", "updating")
    night.nodes["a"] = replace(night.nodes["a"], offers=("machine:9.2",))
    night.change("vm:1", needs=("machine:10.0",))
    (away,) = night.stop().away
    assert (away.sid, "machine version 10.0" in away.refusal.detail, night.on("a")) == ("vm:1", True, ["vm:2"])


def test_its_node_cannot_be_removed():
    night = three(candidates="c")
    night.begin("a")
    night.reach("a", "updating")
    with pytest.raises(InputError, match="a is drained for a roll"):
        night.ask("forget", nodes=("a",))


def test_its_node_cannot_be_undrained_and_stays_drained_if_an_operator_has_drained_it_too():
    night = three(candidates="c")
    night.begin("a")
    night.reach("a", "draining")
    for verb in ("undrain", "restore"):
        with pytest.raises(InputError, match="a is drained for a roll"):
            night.ask(verb, nodes=("a",))
    night.ask("drain", nodes=("a",))
    assert (night.stop().progress.state, night.on("a")) == ("done", [])
    assert [drain.node for drain in night.status().drains] == ["a"]


def test_no_update_begins_during_a_pause_or_while_another_node_is_down():
    night = Night([], candidates="c")
    night.begin("a")
    night.reach("a", "draining")
    night.ask("pause")
    night.run(300)
    assert "paused" in night.status().roll.summary
    night.kill("b")
    night.run(60)
    night.ask("resume")
    night.run(300)
    assert (night.updates, "no fresh stats from b" in night.status().roll.summary) == ([], True)
    night.boot("b")
    assert night.stop().progress.state == "done"


def test_a_leader_that_has_missed_a_part_of_the_roll_can_only_abort_it():
    night = three(candidates="bc")
    night.begin("ab")
    night.reach("a", "draining")
    first = night.leader.identity
    (standby,) = {"leader-b", "leader-c"} - {first}
    night.run(3)
    night.kill(standby)
    night.reach("a", "restoring")
    night.run(20)
    night.kill(first)
    night.boot(standby)
    assert "may have missed a part of it" in night.stop().progress.summary
    night.ask("resume")
    with pytest.raises(InputError, match="cannot be resumed"):
        night.tell("resume_roll")
    night.tell("abort_roll")
    assert (night.stop().progress.state, night.updates) == ("aborted", ["a"])


def test_it_says_what_a_returning_guest_waits_for():
    night = Night([vm(1, "a", name="db")], candidates="c", **ADVISE)
    night.nodes["a"] = replace(night.nodes["a"], state="maintenance")
    night.run(20)
    assert "will wait for you to end that" in night.check("a").warnings[0]
    night.begin("a")
    night.reach("a", "restoring")
    night.run(30)
    assert "vm:1 (db) has to wait: a is in maintenance" in night.status().roll.summary
    night.nodes["a"] = replace(night.nodes["a"], state="online")
    assert (night.stop().progress.state, night.places()) == ("done", night.home)


def test_a_later_drain_is_no_part_of_a_roll_that_has_ended():
    night = Night([vm(1, "a")], candidates="c", **ADVISE)
    night.begin("a")
    night.stop()
    night.ask("drain", nodes=("a",))
    night.until(lambda: len(night.ask("history").records) == 3)
    assert len(night.ask("follow_roll").records) == 2


def test_a_drain_while_its_guests_return_does_not_hold_the_roll_up():
    night = Night([vm(n, "a", 4) for n in range(5)], candidates="c", **ADVISE)
    night.begin("a")
    night.reach("a", "restoring")
    night.ask("drain", nodes=("a",))
    night.tell("abort_roll")
    assert night.stop(300).progress.state == "aborted"
