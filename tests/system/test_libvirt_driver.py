"""The libvirt driver against real libvirtd and real QEMU guests."""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time

import pytest
import trustme

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt import link
from crsd.drivers.libvirt.definition import TAGS_NAMESPACE
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Reason
from crsd.model.words.units import MIB
from tests.support import wait_for
from tests.system import guests
from tests.system.drivers import guest, move
from tests.system.lab import BASE_CPU, BASE_MEMORY, CORES, MEMORY

pytestmark = pytest.mark.system


def begin(lab, driver, migration):
    """Start a migration from n1 that stays open, and return its future outcome once memory is being copied."""
    lab.hold(migration.sid.removeprefix("vm:"))
    outcome = link.spawn(lambda: driver.migrate(migration))
    wait_for(lambda: lab["n1"].sending() or outcome.done(), "the migration to begin")
    assert not outcome.done(), outcome.result()
    return outcome


def test_a_sample_holds_real_figures_tags_and_run_marks(lab, driver):
    lab.define("n1", "off", extra="<cpu mode='host-model'/>")
    reporting, busy = lab.define("n1", "reporting", "balloon"), lab.define("n1", "busy", "spin")
    reporting.create()
    busy.create()
    reporting.setMetadata(2, "<tags>crsd-never web</tags>", "crsd", TAGS_NAMESPACE, lab.libvirt.VIR_DOMAIN_AFFECT_LIVE)
    reporting.setMetadata(2, "<tags>stored</tags>", "crsd", TAGS_NAMESPACE, lab.libvirt.VIR_DOMAIN_AFFECT_CONFIG)
    wait_for(lambda: "unused" in reporting.memoryStats(), "the balloon driver to report")
    n1 = driver("n1")

    wait_for(lambda: time.sleep(0.5) or guest(n1, "busy").cpu > 0.05, "the busy guest's CPU use to show")
    busy.suspend()
    sample = n1.sample()
    found = {guest.name: guest for guest in sample.guests}
    assert (sample.node.maxcpu, sample.node.maxmem, sample.node.arcsize) == (CORES, MEMORY, 0)
    assert sample.node.cpu == pytest.approx(CORES * BASE_CPU)
    assert sample.node.mem == pytest.approx(BASE_MEMORY + sum(g.memhost for g in sample.guests), abs=8 * MIB)
    assert found["reporting"].mem == guests.BALLOON_AVAILABLE - guests.BALLOON_UNUSED
    assert found["reporting"].tags == ("crsd-never", "web", "stored")
    assert (found["busy"].state, found["busy"].lock, found["busy"].maxmem) == ("running", "", 64 * MIB)
    assert (found["off"].state, found["off"].footprint, found["off"].cpu_model) == ("stopped", 0, "host")

    reporting.destroy()
    reporting.create()
    lab["n1"].kill()
    with pytest.raises(DriverError, match="libvirtd at qemu"):
        n1.sample()
    refused = n1.migrate(move("busy", "n2"))
    assert (refused.result, refused.reason) == ("refused", Reason.NODE_UNAVAILABLE)
    with pytest.raises(DriverError):
        n1.recover(move("busy", "n2"))
    assert [finding.level for finding in n1.diagnose()] == ["error"]
    lab["n1"].start()
    lab["n1"].domains()
    runs = n1.sample().runs
    assert runs.keys() == {"vm:busy", "vm:reporting"}
    assert runs["vm:busy"] == sample.runs["vm:busy"]
    assert runs["vm:reporting"] != sample.runs["vm:reporting"]


def test_a_guest_in_flight_is_locked_on_the_source_and_arriving_on_the_target(lab, driver):
    digests = lab.boot("n1", "a", extra=guests.tags_xml("web"))
    lab["n1"].domains()["a"].setAutostart(1)
    n1, n2, migration = driver("n1"), driver("n2"), move("a", "n2")
    outcome = begin(lab, n1, migration)

    onlooker = driver("n1")
    assert guest(onlooker, "a").lock == "migrate"
    assert onlooker.migrate(move("a", "n3")).reason == n1.migrate(move("a", "n3")).reason == Reason.MIGRATING
    assert onlooker.sample().leaving == n1.sample().leaving == {"vm:a": "n2"}
    assert guest(onlooker, "a").stranded is None
    arrival = n2.sample()
    assert (arrival.guests, list(arrival.arriving)) == ((), ["vm:a"])

    lab.hurry()
    assert outcome.result(90) == Outcome("succeeded")
    job = lab["n2"].domains()["a"].jobStats(lab.libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED)
    assert outcome.result().transferred == job["data_processed"] > MIB
    assert 0 < outcome.result().downtime_s <= job["downtime"] / 1000
    assert n1.recover(migration) == Outcome("succeeded")
    assert lab.placement() == {"n1": [], "n2": ["a"], "n3": []}
    lab.assert_intact(digests)
    assert lab["n2"].domains()["a"].autostart()
    assert (guest(n2, "a").tags, guest(n2, "a").lock) == (("web",), "")


def test_stopped_paused_and_transient_guests_arrive_as_they_were(lab, driver):
    lab.define("n1", "off")
    lab.boot("n1", "paused")
    paused = lab["n1"].domains()["paused"]
    paused.suspend()
    paused.undefine()
    n1 = driver("n1")

    assert n1.migrate(move("off", "n2")).reason == Reason.UNKNOWN_STATE
    assert n1.migrate(move("absent", "n2")).reason == Reason.ABSENT
    assert n1.migrate(move("off", "n2/system?command=x", "stopped")).reason == Reason.NODE_UNAVAILABLE
    assert n1.migrate(move("off", "n2", "stopped")) == n1.migrate(move("paused", "n2")) == Outcome("succeeded")
    arrived = {name: (domain.state()[0], domain.isPersistent()) for name, domain in lab["n2"].domains().items()}
    assert arrived == {"off": (lab.libvirt.VIR_DOMAIN_SHUTOFF, 1), "paused": (lab.libvirt.VIR_DOMAIN_PAUSED, 0)}
    assert lab.placement()["n1"] == []
    assert guest(driver("n2"), "paused").lock == ""

    lab["n1"].connection.defineXML(lab["n2"].domains()["paused"].XMLDesc())
    assert n1.migrate(move("paused", "n2", "stopped")).detail == "vm:paused already runs on n2"


def test_a_local_disk_ties_a_guest_unless_it_may_be_copied(lab, driver):
    content = os.urandom(MIB)
    (lab["n1"].folder / "lib/data.img").write_bytes(content)
    (lab["n2"].folder / "lib/data.img").write_bytes(bytes(MIB))
    (lab.folder / "shared.img").write_bytes(bytes(MIB))
    local = guests.disk_xml("/var/lib/libvirt/data.img")
    lab.define("n1", "a", devices=local + guests.disk_xml(lab.folder / "shared.img", "vdc"))
    copying = driver("n1", migration={"local_disks": True}, libvirt={"shared_paths": [lab.folder]})
    assert "copied only while the guest runs" in copying.migrate(move("a", "n2", "stopped")).detail

    lab.boot("n1", "b", devices=local)
    way_out = "(move it to shared storage, or set agent.migration.local_disks)"
    assert guest(driver("n1"), "a").blockers == (f"local disk vdb {way_out}", f"local disk vdc {way_out}")
    assert driver("n1").migrate(move("b", "n2")).reason == Reason.BLOCKED
    assert f"vm:b: local disk vdb {way_out}" in driver("n1").diagnose()[-1].detail
    assert copying.migrate(move("b", "n2")) == Outcome("succeeded")
    assert (lab["n2"].folder / "lib/data.img").read_bytes() == content


def test_a_migration_is_encrypted_on_request(lab, driver):
    digests = lab.boot("n1", "a")
    n1 = driver("n1", libvirt={"encrypt": True})
    failure = n1.migrate(move("a", "n2"))
    assert (failure.result, "cert" in failure.detail) == ("failed", True), failure

    authority = trustme.CA()
    for node in lab.nodes[:2]:
        authority.cert_pem.write_to_path(node.folder / "pki/ca-cert.pem")
        for side in ("server", "client"):
            issued = authority.issue_cert(node.name, node.address)
            issued.cert_chain_pems[0].write_to_path(node.folder / f"pki/{side}-cert.pem")
            issued.private_key_pem.write_to_path(node.folder / f"pki/{side}-key.pem")
    assert n1.migrate(move("a", "n2")) == Outcome("succeeded")
    lab.assert_intact(digests)


def test_a_slow_migration_is_aborted_at_the_time_limit(lab, driver):
    digests = lab.boot("n1", "a")
    outcome = driver("n1", migration={"bandwidth": "1MiB", "timeout": "2s"}).migrate(move("a", "n2"))
    assert outcome == Outcome("failed", "aborted after 2s (agent.migration.timeout)")
    wait_for(lambda: not lab.placement()["n2"], "the target to discard its copy")
    lab.assert_intact(digests)


CRASHING_AGENT = """
import json, sys
from crsd.drivers.libvirt.driver import LibvirtDriver
from crsd.model.hypervisor import MigrationSpec
from crsd.settings.schema import Settings
LibvirtDriver(Settings.model_validate_json(sys.argv[1])).migrate(MigrationSpec(*json.loads(sys.argv[2])))
"""


@pytest.mark.parametrize("timeout", ["1h", "50ms"])
def test_a_new_agent_follows_the_migration_of_one_that_was_killed(lab, driver, tmp_path, timeout):
    digests = lab.boot("n1", "a")
    lab["n1"].domains()["a"].setAutostart(1)
    lab.hold("a")
    migration = move("a", "n2")
    config = {"node": "n1", "state_dir": str(tmp_path), "agent": lab.agent_table("n1")}
    arguments = [json.dumps(config), json.dumps(dataclasses.astuple(migration))]
    with subprocess.Popen([sys.executable, "-c", CRASHING_AGENT, *arguments]) as agent:
        try:
            wait_for(lab["n1"].sending, "the migration to begin")
        finally:
            agent.kill()

    n1 = driver("n1", migration={"timeout": timeout})
    outcome = link.spawn(lambda: n1.recover(migration))
    if timeout == "1h":
        lab.hurry()
    assert outcome.result(90).result == ("succeeded" if timeout == "1h" else "failed")
    home = "n2" if timeout == "1h" else "n1"
    wait_for(lambda: sum(map(len, lab.placement().values())) == 1, "one copy to remain")
    assert lab[home].domains()["a"].autostart()
    lab.assert_intact(digests)
    assert (lab["n2"].starts("a"), list(tmp_path.glob("autostart*"))) == (1, [])


def test_a_definition_left_behind_by_a_crash_is_removed(lab, driver):
    digests = lab.boot("n1", "a")
    flags = lab.libvirt.VIR_MIGRATE_LIVE | lab.libvirt.VIR_MIGRATE_PEER2PEER | lab.libvirt.VIR_MIGRATE_PERSIST_DEST
    lab["n1"].domains()["a"].migrateToURI3(lab["n2"].peer_uri, {}, flags)

    deaf = driver("n1", libvirt={"peers": {"n2": f"qemu+unix:///system?socket={lab.folder}/nobody"}})
    assert deaf.recover(move("a", "n2")).result == "unknown"
    assert lab.placement()["n1"] == ["a"]
    assert driver("n1").recover(move("a", "n2")) == Outcome("succeeded")
    lab.assert_intact(digests)


def test_a_frozen_libvirtd_or_qemu_cannot_hang_the_sampling(lab, driver, monkeypatch):
    lab.boot("n1", "stuck")
    (qemu,) = lab["n1"].qemu_processes()
    n1 = driver("n1")
    memhost = guest(n1, "stuck").memhost
    monkeypatch.setattr(link, "ANSWER_S", 1.0)

    def sampled():
        with contextlib.suppress(DriverError):
            return guest(n1, "stuck")

    lab["n1"].freeze()
    for _ in ("on the open connection", "while connecting"):
        with pytest.raises(DriverError, match="no answer for 1s"):
            n1.sample()
    lab["n1"].thaw()
    wait_for(sampled, "a sample after the thaw")

    os.kill(qemu, signal.SIGSTOP)
    try:
        stuck = wait_for(lambda: (found := sampled()) and found.lock and found, "the guest to count as stuck")
    finally:
        os.kill(qemu, signal.SIGCONT)
    assert (stuck.lock, stuck.memhost) == ("unresponsive", pytest.approx(memhost, rel=0.1))


def test_keepalives_end_a_call_to_a_frozen_libvirtd(lab, monkeypatch):
    monkeypatch.setattr(link, "KEEPALIVE_S", 1)
    monkeypatch.setattr(link, "KEEPALIVES_MISSED", 1)
    lab["n1"].domains()
    with (
        contextlib.closing(link.LibvirtLink(lab["n1"].uri)) as connected,
        pytest.raises(DriverError, match="keepalive"),
    ):
        connected.ask(lambda connection: lab["n1"].freeze() or connection.getHostname(), within_s=90)


def test_diagnosis_names_each_peer_that_cannot_take_guests(lab, driver):
    lab.placement()
    peers = {"gone": f"qemu+unix:///system?socket={lab.folder}/nobody", "twin": lab["n1"].peer_uri}
    findings = driver("n1", libvirt={"peers": peers}).diagnose()
    levels = {finding.check.removeprefix("libvirt peer "): finding.level for finding in findings}
    assert levels == {"libvirt": "ok", "n2": "ok", "n3": "ok", "gone": "error", "twin": "error"}
    assert all(finding.fix for finding in findings if finding.level != "ok")
    assert "crsd needs QEMU" in driver("n1", libvirt={"uri": "test:///default"}).diagnose()[0].detail
