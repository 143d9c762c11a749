"""Agents and leaders as separate processes, over Mosquitto, moving real QEMU guests."""

import pytest

from crsd.model.moves import Reason
from tests.support import CRSD, wait_for
from tests.system import guests
from tests.system.deployment import EAGER, assert_no_daemon_stumbled, at_rest, deploy, let_rounds_pass
from tests.system.processes import Process
from tests.system.site import logged_at

pytestmark = pytest.mark.system


def is_even(lab):
    return all(len(names) == 1 for names in lab.placement().values())


def test_a_fresh_install_advises_and_once_turned_on_evens_the_load_out_and_rests(lab, lab_site):
    site = lab_site
    site.broker().start()
    site.configure(balancer={"steady": {"hold": "1s"}}, limits={"cooldown": "0s"})
    deploy(site, lab, ["c1"])
    digests, leader = lab.boot("n1", "a", "b", "c"), site.leaders["c1"]

    before = site.status(lambda status: status.advice and sum(node.guests for node in status.nodes) == 3, "advice")
    leader.reload(balancer={"mode": "automatic"})
    wait_for(lambda: leader.events("reload failed"), "the bad file to be refused")
    let_rounds_pass(site, 2)
    assert (site.status().mode, lab.placement()["n1"]) == ("advise", ["a", "b", "c"])

    leader.reload(balancer={"mode": "auto"})
    wait_for(lambda: is_even(lab), "one guest on each node")
    at_rest(site)
    let_rounds_pass(site, 10)

    assert is_even(lab)
    lab.assert_intact(digests)
    assert [record.outcome for record in site.ask("history").records if record.outcome != "refused"] == [
        "succeeded"
    ] * 2
    assert sum(node.starts(name) for node in lab.nodes for name in digests) == 3 + 2
    after = site.status()
    assert after.advice == ()
    assert after.imbalance < 3 < 30 < before.imbalance
    assert_no_daemon_stumbled(site)


def test_a_guest_that_cannot_migrate_is_parked_and_no_new_leader_forgets(lab, lab_site):
    site = lab_site
    site.broker().start()
    site.configure(**EAGER)
    site.configure(limits={"cooldown": "1h", "max_attempts": 4})
    # No other node has this read-only disk, which crsd cannot see. The guest's tag accepts that risk.
    (lab["n1"].folder / "lib/only-here.img").write_bytes(bytes(512))
    digests = lab.boot("n1", "fixed", extra=guests.tags_xml("crsd-never"))
    missing = guests.disk_xml("/var/lib/libvirt/only-here.img", read_only=True)
    digests |= lab.boot("n1", "bad", devices=missing, extra=guests.tags_xml("crsd-accept-file"))
    digests |= lab.boot("n1", "good")
    deploy(site, lab)

    def failures():
        return site.events("leader", "migration failed", sid="vm:bad")

    def waits():
        return {skipped.sid: skipped.refusal.reason for skipped in at_rest(site).resting}

    wait_for(lambda: len(failures()) >= 3, "three failures")
    first = site.elected()
    first.kill()
    wait_for(lambda: site.events("leader", "guest parked", sid="vm:bad"), "the guest to be parked")
    first.start()
    expected = {"vm:bad": Reason.PARKED, "vm:good": Reason.COOLDOWN}
    wait_for(lambda: waits() == expected, "one guest parked and one cooling down")

    epoch = site.status().epoch
    for restart in (Process.kill, Process.start):
        for leader in site.leaders.values():
            restart(leader)
    assert site.status().epoch > epoch
    let_rounds_pass(site, 4)
    assert waits() == expected

    starts, ends = (site.agents["n1"].events(f"migration {what}", sid="vm:bad") for what in ("started", "failed"))
    assert len(starts) == len(ends) == 4
    assert all("only-here.img" in end["why"] for end in ends)
    waits = [logged_at(start) - logged_at(end) for end, start in zip(ends, starts[1:], strict=False)]
    assert all(wait >= least for wait, least in zip(waits, (1, 2, 4), strict=True)), waits
    assert lab.placement()["n1"] == ["bad", "fixed"]
    lab.assert_intact(digests)
    assert_no_daemon_stumbled(site)


def test_a_drain_keeps_guests_apart_and_outlives_its_leader(lab, lab_site):
    site = lab_site
    site.broker().start()
    site.configure(limits={"moves_per_node": 1, "backoff": "1s"})
    deploy(site, lab)
    # Were it not for the rules, one of n1's two running guests would go to n2.
    digests = lab.boot("n1", "web1", extra=guests.tags_xml("crsd-apart-web"))
    digests |= lab.boot("n1", "db1", extra=guests.tags_xml("crsd-apart-db"))
    digests |= lab.boot("n2", "both2", extra=guests.tags_xml("crsd-apart-web", "crsd-apart-db"))
    lab.define("n1", "stopped")
    lab.hold("web1", "db1")
    at_rest(site)

    command = [*CRSD, "drain", "n1", "--wait", "--config", site.config_file]
    drain = site.add(Process("drain", site.folder, command)).start()
    wait_for(lambda: drain.check() and lab["n1"].sending(), "the first migration")
    site.elected().kill()
    wait_for(lambda: lab.hurry() or not drain.running, "the drain to end")

    assert drain.popen.returncode == 0
    assert lab.placement()["n1"] == []
    assert {"db1", "web1"} <= set(lab.placement()["n3"])
    assert lab["n2"].starts("web1") == lab["n2"].starts("db1") == 0
    assert sum("stopped" in names for names in lab.placement().values()) == 1
    lab.assert_intact(digests)
    assert len(site.agents["n1"].events("migration started")) == 3


def test_daemons_wait_for_the_broker_and_libvirtd_and_lose_nothing_to_sigterm(lab, lab_site):
    site = lab_site
    broker = site.broker()
    site.configure(**EAGER)
    digests = lab.boot("n1", "a", "b")
    lab["n1"].kill()
    deploy(site, lab, ["c1"])
    agent, leader = site.agents["n1"], site.leaders["c1"]

    wait_for(lambda: agent.events("waiting for the broker") and leader.events("waiting for the broker"), "a warning")
    wait_for(lambda: any(lab["n1"].uri in e["why"] for e in agent.events("waiting for the hyper")), "libvirtd's name")
    assert agent.get("/healthz").status_code == leader.get("/healthz").status_code == 503
    lab["n1"].start()
    lab.hold("a", "b")
    broker.start()

    wait_for(lab["n1"].sending, "a migration")
    wait_for(lambda: agent.healthy() and leader.healthy(), "both to be healthy")
    assert agent.terminate() == leader.terminate() == 0
    assert lab["n1"].sending()
    agent.start()
    leader.start()
    wait_for(lambda: agent.events("asking how a migration ended"), "the agent to pick the migration up")
    lab.hurry()

    at_rest(site)
    assert [record.outcome for record in site.ask("history").records if record.outcome != "refused"] == ["succeeded"]
    assert sum(node.starts(name) for node in lab.nodes for name in digests) == 2 + 1
    lab.assert_intact(digests)
    assert_no_daemon_stumbled(site)
