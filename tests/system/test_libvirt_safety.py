"""Moves that would do harm, and guests that a migration strands, with real libvirtd and real QEMU guests."""

import contextlib
import subprocess
from dataclasses import replace

import pytest

from crsd.drivers.libvirt import link
from crsd.drivers.libvirt.migration.notes import Notes
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Reason
from crsd.model.needs import objections
from crsd.model.words.units import MIB
from tests.support import CRSD, wait_for
from tests.system import guests
from tests.system.deployment import at_rest, deploy
from tests.system.drivers import guest, move
from tests.system.lab import CORES, MEMORY, POOL

pytestmark = pytest.mark.system


def careful(name, target, state="running", *risks):
    """A move by a leader that has agreed to no other risks than these."""
    return replace(move(name, target, state), risks=risks)


def verdicts(source, target, name):
    """What the leader would find against a move, from the two reports: each risk, or '' for an impossibility."""
    return [own.risk for own in objections(guest(source, name), source.sample().node, target.sample().node)]


def run(stranding):
    """Run the commands as they are printed. One whose condition does not hold does nothing."""
    for command in stranding.commands:
        subprocess.run(["sh", "-c", command], capture_output=True, check=False)


def test_an_ordinary_guest_is_safe_on_a_like_node_whose_facts_are_steady(lab, driver):
    for node in lab.nodes[:2]:
        node.bridge("br0", port=True)
        node.connection.networkCreateXML(
            "<network><name>lan</name><forward mode='bridge'/><bridge name='br0'/></network>"
        )
    devices = guests.nic_xml("bridge", "br0") + guests.nic_xml("network", "lan") + "<serial type='pty'/>"
    devices += (
        "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel><graphics type='vnc'/>"
    )
    digests = lab.boot("n1", "a", devices=devices, extra="<cpu mode='host-model'/>")
    n1, n2 = driver("n1"), driver("n2")

    offers = n2.sample().node.offers
    assert {"arch:x86_64", f"threads:{CORES}", "numa-nodes:1", "cpu-flag:sse2", "uplink:network lan"} <= set(offers)
    assert any(need.startswith("machine:pc-i440fx-") for need in guest(n1, "a").needs)
    assert (guest(n1, "a").blockers, verdicts(n1, n2, "a")) == ((), [])
    assert n1.migrate(careful("a", "n2")) == Outcome("succeeded")
    lab.assert_intact(digests)
    assert driver("n2").sample().node.offers == offers


def test_networks_and_pinning_are_checked_afresh_before_a_move(lab, driver):
    lab["n1"].bridge("br0", port=True)
    lab["n2"].bridge("br0", port=False)
    lab.define("n1", "a", devices=guests.nic_xml("bridge", "br0"))
    lab.define("n2", "island", devices=guests.nic_xml("bridge", "br0"))
    lab.define("n1", "pinned", extra=f"<cputune><vcpupin vcpu='0' cpuset='{CORES}'/></cputune>")
    n1, n2, n3 = map(driver, ("n1", "n2", "n3"))

    assert verdicts(n1, n2, "a") == verdicts(n2, n1, "island") == ["network"]
    assert "lacks the bridge or interface br0" in n1.migrate(careful("a", "n3", "stopped", "network")).detail
    assert f"lacks {CORES + 1} CPU threads" in n1.migrate(careful("pinned", "n3", "stopped")).detail
    assert n1.migrate(move("a", "n2", "stopped")).reason == Reason.RISK
    assert n2.migrate(move("island", "n1", "stopped")).reason == Reason.RISK
    assert "br0 has no port" in n2.diagnose()[-1].detail
    assert n1.migrate(careful("a", "n2", "stopped", "network")) == Outcome("succeeded")
    assert n3.sample().guests == ()


def test_huge_pages_are_apart_from_ordinary_memory(lab, driver):
    lab["n2"].fake_huge_pages(total=8, free=5)
    lab.define("n1", "huge", extra="<memoryBacking><hugepages/></memoryBacking>")
    n1, n2 = driver("n1"), driver("n2")
    node = n2.sample().node
    assert (node.maxmem, node.mem, list(node.free.values())) == (MEMORY - 16 * MIB, 16 * MIB, [10 * MIB])
    assert verdicts(n1, n2, "huge") == []
    assert n1.migrate(careful("huge", "n3", "stopped")).reason == Reason.NOT_ALLOWED


def test_files_that_only_the_source_has(lab, driver):
    for node in lab.nodes[:2]:
        node.pool().createXML("<volume><name>tools.iso</name><capacity>512</capacity></volume>")
    lab.define("n1", "iso", devices=guests.disk_xml(f"{POOL}/tools.iso", read_only=True))
    (lab.folder / "base.img").write_bytes(bytes(MIB))
    guests.write_qcow2(lab.images / "overlay.qcow2", lab.folder / "base.img")
    overlay = lab.define(
        "n1", "overlay", devices=guests.disk_xml(lab.images / "overlay.qcow2", driver="type='qcow2' cache='none'")
    )
    n1 = driver("n1", libvirt={"force_shared_paths": True})

    assert [verdicts(n1, driver(target), "iso") for target in ("n2", "n3")] == [[], ["file"]]
    assert n1.migrate(careful("iso", "n3", "stopped")).reason == Reason.RISK
    assert n1.migrate(careful("iso", "n2", "stopped")) == Outcome("succeeded")
    (blocker,) = guest(n1, "overlay").blockers
    assert f"backing file {lab.folder}/base.img" in blocker
    assert n1.migrate(move("overlay", "n2", "stopped")).reason == Reason.BLOCKED
    overlay.create()
    assert guest(n1, "overlay").blockers == (blocker,)


def test_a_disk_in_shared_paths_moves_live_only_when_forced(lab, driver):
    (lab.images / "data.img").write_bytes(bytes(MIB))
    digests = lab.boot("n1", "a", devices=guests.disk_xml(lab.images / "data.img", driver="type='raw' cache='none'"))
    refused = driver("n1").migrate(careful("a", "n2"))
    assert (refused.reason, "force_shared_paths" in refused.detail) == (Reason.BLOCKED, True)
    assert driver("n1", libvirt={"force_shared_paths": True}).migrate(careful("a", "n2")) == Outcome("succeeded")
    lab.assert_intact(digests)


def test_a_dead_or_frozen_target_is_a_refusal(lab, driver, monkeypatch):
    digests = lab.boot("n1", "a")
    n1 = driver("n1")
    lab["n2"].domains()
    lab["n2"].kill()
    outcome = n1.migrate(careful("a", "n2"))
    assert (outcome.result, outcome.reason) == ("refused", Reason.NODE_UNAVAILABLE), outcome
    monkeypatch.setattr("crsd.drivers.libvirt.migration.peer.PEER_ANSWER_S", 1.0)
    lab["n3"].freeze()
    outcome = n1.migrate(careful("a", "n3"))
    assert (outcome.result, outcome.reason) == ("refused", Reason.NO_ANSWER), outcome
    assert guests.memory_digest(lab["n1"].domains()["a"]) == digests["a"]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_guest_is_slowed_only_for_so_long(lab, driver, restarted):
    busy = lab.define("n1", "busy", "dirty")
    busy.create()
    migration = careful("busy", "n2")
    strict = driver("n1", libvirt={"max_throttle": "1s"}, migration={"bandwidth": "4MiB"})
    if restarted:
        link.spawn(lambda: driver("n1", migration={"bandwidth": "4MiB"}).migrate(migration))
        wait_for(lab["n1"].sending, "the migration to begin")
    outcome = strict.recover(migration) if restarted else strict.migrate(migration)
    assert (outcome.result, outcome.detail.endswith("(agent.libvirt.max_throttle)")) == ("failed", True), outcome
    assert busy.state()[0] == lab.libvirt.VIR_DOMAIN_RUNNING


def test_a_local_disk_is_not_copied_over_another_guests(lab, driver):
    for node in lab.nodes[:2]:
        node.pool().createXML(f"<volume><name>data.img</name><capacity>{MIB}</capacity></volume>")
    lab.boot("n1", "a", devices=guests.disk_xml(f"{POOL}/data.img"))
    lab.define("n2", "other", devices=guests.disk_xml(f"{POOL}/data.img"))
    n1 = driver("n1", migration={"local_disks": True})
    assert guest(n1, "a").takes == {f"storage:pool at {POOL}": MIB}
    assert "would overwrite a disk of vm:other" in n1.migrate(careful("a", "n2")).detail
    assert "lacks the storage pool" in n1.migrate(careful("a", "n3")).detail


def test_a_leftover_definition_is_reported_until_the_printed_commands_remove_it(lab, driver, tmp_path):
    digests = lab.boot("n1", "it's; odd")
    domain = lab["n1"].domains()["it's; odd"]
    domain.migrateToURI3(lab["n2"].peer_uri, {}, lab.libvirt.VIR_MIGRATE_LIVE | lab.libvirt.VIR_MIGRATE_PEER2PEER)
    assert guest(driver("n1"), "it's; odd").stranded is None

    Notes(tmp_path).write(domain.UUIDString(), "n2")
    n1 = driver("n1")
    stranding = wait_for(
        lambda: "it runs on n2" in (own := guest(n1, "it's; odd").stranded).problem and own, "n2's answer"
    )
    (finding,) = [own for own in driver("n1").diagnose() if own.level == "error"]
    assert (finding.detail, finding.fix.splitlines()) == (stranding.problem, list(stranding.commands))
    run(stranding)
    lab.assert_intact(digests)
    assert (n1.sample().guests, Notes(tmp_path).targets()) == ((), {})


def test_a_guest_left_paused_at_the_hand_over_is_reported_and_the_printed_commands_are_safe(lab, driver):
    digests = lab.boot("n1", "a")
    n1 = driver("n1")
    lab.hold("a")
    outcome = link.spawn(lambda: n1.migrate(careful("a", "n2")))
    wait_for(lab["n1"].sending, "the migration to begin")
    # The memory arrives, but the target's libvirtd cannot take the guest over, and the source's dies waiting for it.
    lab["n2"].freeze()
    domain = lab["n1"].domains()["a"]
    domain.migrateSetMaxSpeed(10_000)
    status = lab["n1"].run_folder / "libvirt/qemu/a.xml"
    wait_for(lambda: "perform3_done" in status.read_text(), "the hand-over")
    lab["n1"].kill()
    lab["n2"].kill()
    lab["n1"].start()

    ended = outcome.result(90)
    stranding = guest(driver("n1"), "a").stranded
    assert (ended.result, ended.detail.splitlines()[1:]) == ("unknown", list(stranding.commands))
    run(stranding)
    assert guest(n1, "a").stranded == stranding
    lab["n2"].start()
    wait_for(lambda: not lab["n2"].domains(), "the target to discard its copy")
    run(stranding)
    lab.assert_intact(digests)
    assert guest(n1, "a").stranded is None


def test_a_broken_post_copy_is_reported_and_the_printed_command_completes_it(lab, driver):
    digests = lab.boot("n1", "a")
    libvirt, domain, n1 = lab.libvirt, lab["n1"].domains()["a"], driver("n1")
    flags = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PEER2PEER | libvirt.VIR_MIGRATE_POSTCOPY
    flags |= libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
    slow = {"bandwidth": 1, "bandwidth.postcopy": 4}
    call = link.spawn(lambda: domain.migrateToURI3(lab["n2"].peer_uri, slow, flags))
    wait_for(lab["n1"].sending, "the migration to begin")
    domain.migrateStartPostCopy()
    wait_for(lambda: domain.state()[1] == libvirt.VIR_DOMAIN_PAUSED_POSTCOPY, "the post-copy phase")
    assert guest(n1, "a").stranded is None

    domain.abortJobFlags(libvirt.VIR_DOMAIN_ABORT_JOB_POSTCOPY)
    with contextlib.suppress(libvirt.libvirtError):
        call.result(60)
    stranding = wait_for(lambda: (own := guest(n1, "a").stranded) and "migrate" in own.commands[0] and own, "the alarm")
    run(stranding)
    wait_for(lambda: lab.placement()["n1"] == [], "the guest to have left")
    lab.assert_intact(digests)


def test_a_drain_sends_each_guest_where_it_keeps_its_network(lab, lab_site):
    site = lab_site
    for name, port in (("n1", True), ("n2", False), ("n3", True)):
        lab[name].bridge("br0", port=port)
        lab[name].bridge("island", port=False)
    for name in "abc":
        lab.define("n1", name, devices=guests.nic_xml("bridge", "br0"))
    lab.define("n1", "stays", devices=guests.nic_xml("bridge", "island"))
    site.broker().start()
    deploy(site, lab, ["c1"])
    at_rest(site)

    drain = subprocess.run(
        [*CRSD, "drain", "n1", "--wait", "--config", site.config_file],
        capture_output=True,
        text=True,
        timeout=90,
        check=False,
    )
    assert lab.placement() == {"n1": ["stays"], "n2": [], "n3": ["a", "b", "c"]}, drain
    assert "crsd-accept-network" in drain.stdout + drain.stderr
