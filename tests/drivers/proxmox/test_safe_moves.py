"""Each kind of harmful move: in an agent's report, in a snapshot, and in the check before a migration."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.inventory.backups import Selection
from crsd.drivers.proxmox.inventory.cpu import VirtualCpu, model_flags, required_flags
from crsd.drivers.proxmox.inventory.guests import Needs
from crsd.drivers.proxmox.inventory.hardware import hardware_objections
from crsd.drivers.proxmox.inventory.nodes import host_from
from crsd.drivers.proxmox.inventory.options import OPTIONS, option_name
from crsd.drivers.proxmox.remote import RemoteCluster
from crsd.model.cluster import Objection
from crsd.model.hypervisor import MigrationSpec
from crsd.model.moves import Reason
from crsd.model.needs import RISKS, objections
from crsd.model.words.units import GIB
from tests.drivers.proxmox.fake.schema import schema_of
from tests.drivers.proxmox.helpers import affinity, both_versions, guests_of, informed, settings_for
from tests.drivers.proxmox.kinds import KINDS, populate
from tests.leader.rig import Rig, vm
from tests.support import settings, shared, wait_for

LOCAL_DISKS = {"migration": {"local_disks": True}}


def order(sid, target="pve3", risks=(), state="running"):
    return MigrationSpec("m1", sid, target, state, time.time(), risks)


def judged(guest, source, target):
    if guest.lock or guest.blockers:
        return ("locked", guest.lock) if guest.lock else ("blocked", guest.blockers[0])
    (objection,) = list(objections(guest, source, target)) or [None]
    assert objection is None or objection.fix
    return (objection.risk or "impossible", objection.cause) if objection else ("safe", "")


def test_the_report_and_the_snapshot_agree_on_every_kind(fake, connect):
    populate(fake)
    sample, target = informed(connect(**LOCAL_DISKS)), informed(connect("pve3")).node
    for sid, guest in guests_of(sample).items():
        verdict, cause = judged(guest, sample.node, target)
        assert (verdict, KINDS[sid].words in cause) == (KINDS[sid].verdict, True), (sid, cause)
        assert guest.allowed_nodes == (("pve1", "pve2") if verdict == "impossible" else None), sid
        assert all(label.endswith(")") for label in guest.blockers)
    assert guests_of(sample)["vm:135"].preallocated == 4 * GIB
    assert "cpu-flag:hwp" not in sample.node.offers

    cluster, _ = RemoteCluster(fake.url("pve1"), settings_for(fake, **LOCAL_DISKS)).snapshot()
    assert cluster.nodes[0].offers == sample.node.offers
    for guest in sample.guests:
        assert replace(guests_of(cluster)[guest.sid], mem=0, cpu=0) == replace(guest, mem=0, cpu=0)


def test_the_last_check_refuses_every_kind_but_for_the_agreed_risks(fake, connect):
    populate(fake)
    fake.trap("POST", 500, "the check is passed")
    driver = connect(**LOCAL_DISKS)
    for sid, kind in KINDS.items():
        state = "running" if fake.guests[sid].running else "stopped"
        others = tuple(set(RISKS) - {kind.verdict}) if kind.verdict != "safe" else ()
        assert (kind.words or "is passed") in driver.migrate(order(sid, risks=others, state=state)).detail, sid
    assert len(fake.posts()) == sum(kind.verdict == "safe" for kind in KINDS.values())
    assert "is passed" in driver.migrate(order("vm:116", risks=("backup",))).detail
    assert driver.migrate(order("vm:116", risks=None)).reason is Reason.RISK


def test_a_template_moves_although_a_neighbour_leaves_during_its_check(fake, connect):
    fake.add("vm:100", "pve1", status="stopped", template=1, scsi0="tank:base-100-disk-0")
    neighbour = fake.add("vm:101", "pve1")
    fake.trap("/101/config", before=lambda: setattr(neighbour, "node", "pve2"))
    assert connect(**LOCAL_DISKS).migrate(order("vm:100", state="template")).result == "succeeded"


def test_another_vendor_is_a_risk_also_for_a_guest_that_ha_takes_along(fake, connect):
    fake.add("vm:100", "pve1", ha={}, status="stopped")
    fake.add("vm:101", "pve1", ha={})
    fake.rules = [affinity("pair", "positive", "vm:100", "vm:101")]
    fake.nodes["pve3"].vendor = "GenuineIntel"
    outcome = connect().migrate(order("vm:100", state="stopped"))
    assert "HA would take vm:101 along, but moving vm:101 to pve3 is risky" in outcome.detail
    assert fake.posts() == []


@pytest.mark.parametrize("risky", [1, 2])
def test_the_first_move_of_a_bundle_carries_the_risks_of_all_that_ha_takes_along(risky):
    snippet = (Objection("it has a snippet", "", "file"),)
    guests = [vm(vmid, "a", objections=snippet if vmid == risky else ()) for vmid in (1, 2)]
    together = [{"type": "together", "guests": ["vm:1", "vm:2"]}]
    rig = Rig(guests, nodes="ab", rules=together, balancer={"mode": "advise"}).ready()
    rig.ask("drain", nodes=("a",), risks=("file",))
    rig.until(lambda: rig.migrating)
    assert [spec.risks for spec in rig.migrating] == [("file",)]


@pytest.mark.parametrize(
    ("command", "waiting"),
    [
        ("101 102 --mode stop", {"101", "102"}),
        ("--notes-template '--pool x' --pool gold", {"103"}),
        ("--exclude 101,103 --all 1", {"102"}),
        ("--notes-template 'torn", {"101", "102", "103"}),
    ],
)
def test_the_guests_of_a_running_backup(command, waiting):
    pools = {"101": "", "102": "x", "103": "gold"}
    assert {vmid for vmid, pool in pools.items() if Selection.of_command(command).takes(vmid, pool)} == waiting


def test_a_guest_is_locked_from_a_backups_start_until_its_turn_is_over(fake, connect):
    fake.add("vm:100", "pve1")
    driver = connect(interval="0.2s")
    assert informed(driver).guests[0].lock == ""
    task = fake.workers.record("pve1", "vzdump", log=["INFO: trying to get global lock - waiting..."])
    wait_for(lambda: driver.sample().guests[0].lock == "backup")
    task.log += ["INFO: starting new backup job: vzdump --all 1", *["INFO: 1%"] * 1200]
    task.log.append("INFO: Finished Backup of VM 100 (00:00:09)")
    wait_for(lambda: driver.sample().guests[0].lock == "")


def test_without_pool_audit_only_what_depends_on_pools_is_held_up(fake, connect):
    fake.add("vm:100", "pve1").pool = "gold"
    fake.add("vm:200", "pve2").pool = "gold"
    fake.backups = [{"id": "all-nodes", "pool": "gold"}, {"id": "tied", "node": "pve2", "pool": "silver"}]
    assert informed(connect()).guests[0].pool == "gold"
    fake.privileges.remove("Pool.Audit")
    sample = informed(connect())
    assert ("pool" in sample.node.unseen, sample.guests[0].pool, sample.guests[0].objections) == (True, "", ())
    assert [own.risk for own in informed(connect("pve2")).guests[0].objections] == ["backup"]
    (finding,) = (finding for finding in connect().diagnose() if finding.level != "ok")
    assert (finding.level, "cannot see the guests' pools" in finding.detail) == ("warning", True)
    assert "pool" in RemoteCluster(fake.url("pve1"), settings_for(fake)).snapshot()[0].nodes[0].unseen
    with_rule = settings(agent={"proxmox": fake.table("pve1")}, rules=[{"type": "apart", "pool": "gold"}])
    with pytest.raises(DriverError, match=r"lacks Pool\.Audit"):
        RemoteCluster(fake.url("pve1"), with_rule).snapshot()


def test_optional_facts_that_cannot_be_read_freeze_no_plain_guest(fake, connect):
    fake.add("vm:100", "pve1")
    fake.trap("capabilities|custom-cpu|/pools|/cluster/tasks", 501, "not implemented")
    driver = connect()
    sample = informed(driver)
    assert judged(sample.guests[0], sample.node, informed(connect("pve3")).node) == ("safe", "")
    assert driver.migrate(order("vm:100")).result == "succeeded"


def test_backup_jobs_that_cannot_be_read_are_a_risk(fake, connect):
    fake.add("vm:100", "pve1")
    fake.trap("/cluster/backup", 500, "cannot parse jobs.cfg")
    driver = connect()
    (objection,) = informed(driver).guests[0].objections
    assert (objection.risk, "pvesh get /cluster/backup" in objection.fix) == ("backup", True)
    assert RemoteCluster(fake.url("pve1"), settings_for(fake)).snapshot()[0].guests[0].objections == (objection,)
    assert driver.migrate(order("vm:100", risks=None)).reason is Reason.RISK
    assert driver.migrate(order("vm:100", risks=("backup",))).result == "succeeded"


def test_running_tasks_that_cannot_be_read_are_a_risk(fake, connect):
    fake.add("vm:100", "pve1")
    fake.trap("/nodes/pve1/tasks", 500, "cannot read the active tasks")
    (objection,) = informed(connect()).guests[0].objections
    assert (objection.risk, "running tasks" in objection.cause) == ("backup", True)


@pytest.mark.parametrize(("model", "risks"), [("Futurelake", ["unseen"]), ("EPYC-v9", ["unseen"]), ("EPYC-v4", [])])
def test_an_unknown_cpu_type_is_a_risk_on_another_cpu_with_the_same_flags(model, risks):
    source = host_from({"cpuinfo": {"model": "new", "flags": "lm avx novel"}}, [])
    target = host_from({"cpuinfo": {"model": "old", "flags": "lm avx"}}, [])
    needs = Needs(cpu=VirtualCpu(model))
    assert [own.risk for own in hardware_objections(needs, source, target, live=True)] == risks
    assert list(hardware_objections(needs, source, source, live=True)) == []


def test_turning_a_flag_off_spares_what_another_flag_needs():
    assert "vmx" in required_flags(VirtualCpu.parse("Haswell,flags=+nested-virt;-hv-evmcs"))
    assert "aes" not in required_flags(VirtualCpu("Haswell", ("+aes", "-aes")))


@pytest.mark.parametrize("version", ["8.4"])
def test_on_version_8_a_vm_arrives_with_what_qemu_holds(fake, connect):
    fake.add("vm:100", "pve1", mem=GIB).resident = 3 * GIB
    assert informed(connect()).guests[0].arrival_size == 3 * GIB


def test_a_move_by_ha_or_by_hand_counts_on_its_target(fake, connect):
    vars(fake.add("vm:100", "pve1", ha={})).update(ha_state="migrate", ha_target="pve2")
    fake.add("vm:101", "pve1", lock="migrate")
    fake.workers.record("pve1", "qmigrate", "vm:101", ["starting migration of VM 101 to node 'pve3' (10.0.0.3)"])
    assert informed(connect()).leaving == {"vm:100": "pve2", "vm:101": "pve3"}
    cluster, _ = RemoteCluster(fake.url("pve1"), settings_for(fake)).snapshot()
    assert [(guest.migrating_to, guest.stranded) for guest in cluster.guests] == [("pve2", None), ("pve3", None)]


def test_an_iso_that_only_a_snapshot_has_is_named_with_it(fake, connect):
    guest = fake.add("vm:100", "pve1", parent="old")
    guest.snapshots = {"old": {"ide2": "local:iso/gone.iso,media=cdrom"}}
    disk = {"volid": "local:iso/gone.iso", "drivename": "ide2", "cdrom": 1, "referenced_in_snapshot": {"old": 1}}
    guest.preconditions = {"local_disks": [disk | {"is_attached": 0}]}
    expected = ("the local ISO image ide2 on local in the snapshot old (delete that snapshot)",)
    assert informed(connect()).guests[0].blockers == expected
    fake.privileges.remove("VM.Migrate")
    assert RemoteCluster(fake.url("pve1"), settings_for(fake)).snapshot()[0].guests[0].blockers == expected


@both_versions
@pytest.mark.parametrize("kind", ["qemu", "lxc"])
def test_the_table_has_every_option_of_the_schema(version, kind):
    reply = schema_of(version).paths[f"/nodes/{{node}}/{kind}/{{vmid}}/config"]["GET"]["returns"]["properties"]
    for key, definition in reply.items():
        option = OPTIONS[option_name(key.replace("[n]", "0"))]
        if isinstance(parts := definition.get("format"), dict):
            assert parts.keys() <= option.parts.keys(), key


@pytest.mark.parametrize(
    ("model", "has", "lacks"),
    [
        ("Haswell-noTSX-IBRS", "ibrs", "rtm"),
        ("Skylake-Server-v5", "xsaves", "hle"),
        ("Icelake-Server-v7", "rtm", "amx_tile"),
        ("Icelake-Server-noTSX", "la57", "rtm"),
        ("Opteron_G4", "rdtscp", "tbm"),
        ("EPYC-Rome", "perfctr_core", "pku"),
        ("EPYC-IBPB", "ibpb", "clwb"),
        ("EPYC-Rome-v4", "clwb", "xsaves"),
        ("SierraForest-v2", "avx_vnni", "avx512f"),
    ],
)
def test_the_variants_of_a_cpu_model(model, has, lacks):
    assert model_flags(model) & {has, lacks} == {has}


@pytest.mark.system
def test_all_situations_hold(monkeypatch):
    folder = shared("situations")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    cases = sorted(folder.glob("cases/*.json"))
    result = subprocess.run([sys.executable, folder / "check.py", *cases], capture_output=True, text=True, check=False)
    assert result.stdout == f"{len(cases)} of {len(cases)} situations hold\n", result.stderr
    assert len(cases) >= 26
