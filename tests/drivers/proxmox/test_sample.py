"""What an agent reports of its node."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.stats import readings
from crsd.model.cluster import Guest, Node, Pressure, Rule
from crsd.model.words.units import GIB
from tests.drivers.proxmox.fake.routes import daily_rhythm
from tests.drivers.proxmox.fake.state import FLAGS
from tests.drivers.proxmox.helpers import affinity, both_versions, guests_of, informed, node_affinity
from tests.drivers.test_pressure import write_psi
from tests.support import wait_for


def rewrite_rrd(fake, change):
    fake.stats_run = False
    with fake.lock:
        path = fake.root("pve1") / ".rrd"
        path.write_text(change(path.read_text()))


def set_columns(fake, key, **columns):
    def change(text):
        lines = {line.split(":")[0]: line.split(":")[1:] for line in text.splitlines()}
        for column, value in columns.items():
            lines[key][{"uptime": 0, "node_time": 2, "time": 4, "node_cpu": 5, "cpu": 6}[column]] = str(value)
        return "".join(":".join([name, *values]) + "\n" for name, values in lines.items())

    rewrite_rrd(fake, change)


@both_versions
def test_stats_and_facts_of_this_node_alone(fake, connect, version):
    fake.add("vm:100", "pve1", cpu=1.5, mem=4 * GIB, tags="crsd-apart-db;prod")
    fake.add("ct:101", "pve1", cpu=0.25, mem=GIB, cores=None, lock="backup")
    fake.add("vm:102", "pve1", status="stopped", template=1)
    fake.add("vm:200", "pve2")
    fake.nodes["pve1"].arcsize = 8 * GIB
    readings.ARCSTATS.write_text(f"name type data\nl2_size 4 1\nsize 4 {8 * GIB}\n")
    sample = informed(connect())
    assert replace(sample.node, offers=None, unseen=(), free=None, pressure=None) == Node(
        "pve1", 16, 64 * GIB, 2.0, 15 * GIB, 8 * GIB, cpu_vendor="AuthenticAMD"
    )
    mem, memhost = (3 * GIB, 4 * GIB) if version == "9.2" else (4 * GIB, 0)
    tags, needs = ("crsd-apart-db", "prod"), ("network:vmbr0", "storage:ceph")
    assert sample.guests == (
        Guest("ct:101", "pve1", 0, 4 * GIB, 0.25, GIB, name="guest101", lock="backup", needs=needs),
        Guest("vm:100", "pve1", 4, 4 * GIB, 1.5, mem, memhost, "guest100", tags, cpu_model="kvm64", needs=needs),
        Guest("vm:102", "pve1", 4, 4 * GIB, name="guest102", state="template", cpu_model="kvm64", needs=needs),
    )
    assert (sample.rules, sample.other_balancer) == ((), "")


def test_a_standalone_node_without_guests_or_ha(fake, connect):
    driver = connect()
    rewrite_rrd(fake, str)
    (fake.root("pve1") / ".members").write_text('{"nodename": "pve1", "version": 0}')
    for path in (fake.root("pve1") / "ha").iterdir():
        path.unlink()
    assert informed(driver).guests == ()


def test_facts_are_cached_until_the_configuration_changes(fake, connect):
    fake.add("vm:100", "pve1")
    fake.add("vm:101", "pve1")
    driver = connect(interval="60s")
    informed(driver)
    fake.requests.clear()
    informed(driver)
    assert fake.requests == []
    with fake.changing():
        fake.configure("vm:101", lock="snapshot")
    assert guests_of(informed(driver))["vm:101"].lock == "snapshot"
    assert fake.requests == [("GET", "/nodes/pve1/qemu/101/config", {"current": "1"})]


def test_a_hanging_api_delays_no_sample_and_leaves_no_guest_movable(fake, connect):
    fake.add("vm:100", "pve1")
    released = fake.hang("GET")
    driver = connect()
    for sample in (driver.sample(), driver.sample()):
        assert sample.obstacle == "the Proxmox API has not answered yet"
        assert sample.guests[0].blockers
        assert sample.guests[0].cpu == 0.5
    released.set()
    assert informed(driver).guests[0].blockers == ()


def test_a_changed_guest_keeps_its_tags_but_cannot_move_until_it_is_read_again(fake, connect):
    fake.add("vm:100", "pve1", tags="crsd-apart-db")
    driver = connect()
    informed(driver)
    fake.hang("/config")
    with fake.changing():
        fake.configure("vm:100", hostpci0="0000:01:00")
    sample = driver.sample()
    assert (sample.obstacle, sample.guests[0].tags) == ("", ("crsd-apart-db",))
    assert sample.guests[0].blockers == ("a change of configuration that has not been read yet (wait a moment)",)


def test_facts_expire_when_the_api_stays_down(fake, connect):
    fake.add("vm:100", "pve1")
    driver = connect(refresh="0.5s", interval="0.5s")
    informed(driver)
    fake.trap("GET", 401, "invalid token value!")
    assert wait_for(lambda: "rejects the token" in driver.sample().obstacle)
    assert driver.sample().guests[0].blockers
    fake.traps.clear()
    assert informed(driver).guests[0].blockers == ()


def test_old_facts_are_read_again_although_no_file_shows_a_change(fake, connect):
    for vmid in range(100, 104):
        fake.add(f"vm:{vmid}", "pve1")
    driver = connect(refresh="0.1s", interval="0.1s")
    wait_for(lambda: not any(guest.blockers for guest in driver.sample().guests))
    fake.nodes["pve3"].bridges = ("vmbr1",)
    for guest in fake.guests.values():
        guest.config["tags"] = "new"
    expected = {(("new",), ("pve1", "pve2"))}
    assert wait_for(lambda: {(guest.tags, guest.allowed_nodes) for guest in driver.sample().guests} == expected)


def test_one_unreadable_guest_or_node_costs_only_itself(fake, connect):
    fake.add("vm:100", "pve1")
    fake.add("vm:101", "pve1")
    fake.trap("/101/config", 500, "unable to parse")
    fake.trap("/nodes/pve2/", 595, "No route to host")
    guests = guests_of(informed(connect()))
    assert (guests["vm:100"].blockers, guests["vm:100"].allowed_nodes) == ((), ("pve1", "pve3"))
    assert "unable to parse" in guests["vm:101"].blockers[0]


@pytest.mark.parametrize(("age", "words"), [(120, "are 2m"), (-3600, "dated in the future")])
def test_a_stale_node_is_not_reported(fake, connect, age, words):
    driver = connect()
    set_columns(fake, "pve-node-9.0/pve1", node_time=int(time.time()) - age)
    with pytest.raises(DriverError, match=words):
        driver.sample()


def test_a_guest_with_a_stale_or_broken_line_is_unknown(fake, connect):
    for vmid in (100, 101, 102):
        fake.add(f"vm:{vmid}", "pve1")
    driver = connect()
    set_columns(fake, "pve-vm-9.0/100", time=int(time.time()) - 120)
    set_columns(fake, "pve-vm-9.0/101", cpu="0.1.2")
    sample = informed(driver)
    assert [(guest.state, guest.mem) for guest in sample.guests[:2]] == [("unknown", None)] * 2
    assert (sample.guests[2].state, list(sample.runs)) == ("running", ["vm:102"])


def test_the_last_whole_line_stands_in_for_a_torn_one_while_it_is_fresh(fake, connect, monkeypatch):
    fake.add("vm:100", "pve1")
    driver = connect()
    informed(driver)
    rewrite_rrd(fake, str)
    whole = driver.sample()
    rewrite_rrd(fake, lambda text: text[:40])
    assert driver.sample() == whole
    monkeypatch.setattr(readings, "time", SimpleNamespace(time=lambda: time.time() + 46))
    with pytest.raises(DriverError, match="pvestatd has stopped"):
        driver.sample()


def test_a_first_zero_is_no_measurement_but_a_second_is(fake, connect):
    fake.add("vm:100", "pve1")
    driver, now = connect(), int(time.time())

    def cpu_after(**columns):
        set_columns(fake, "pve-vm-9.0/100", **columns)
        return driver.sample().guests[0].cpu

    assert cpu_after(time=now - 30, cpu=0.25) == 1
    assert cpu_after(time=now - 20, cpu=0) is None
    assert cpu_after(time=now - 20, cpu=0) is None
    assert cpu_after(time=now - 10, cpu=0) == 0
    assert cpu_after(time=now - 5, cpu=0, uptime=4) is None
    assert cpu_after(time=now, cpu=-0.3, uptime=100) is None
    assert cpu_after(time=now + 1, cpu=1.25) == 5


def test_the_zeros_of_a_restarted_pvestatd_are_no_measurement(fake, connect):
    fake.add("vm:100", "pve1", cpu=0)
    driver = connect()
    set_columns(fake, "pve-node-9.0/pve1", node_cpu=0)
    sample = driver.sample()
    assert (sample.node.cpu, sample.guests[0].cpu) == (None, None)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (".vmlist", None, "is pve-cluster running"),
        (".vmlist", '{"ids": {"100": {"no', "does not hold a JSON object"),
        (".members", "[]", "does not hold a JSON object"),
        (".members", '{"nodename": "other"}', 'set node = "other"'),
        (".rrd", "", "is pvestatd running"),
        ("ha/manager_status", "{", "does not hold a JSON object"),
    ],
)
def test_a_broken_file_is_named(fake, connect, name, content, words):
    driver = connect()
    rewrite_rrd(fake, str)
    path = fake.root("pve1") / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(DriverError, match=words):
        driver.sample()


def test_a_mark_outlasts_jitter_and_the_agent_but_not_a_restart(fake, connect):
    guest = fake.add("ct:100", "pve1")
    fake.add("vm:101", "pve1", status="stopped")
    driver = connect()
    marks = informed(driver).runs
    assert list(marks) == ["ct:100"]
    with fake.changing():
        guest.started += 3
    assert driver.sample().runs == informed(connect()).runs == marks
    released = fake.hang("/lxc$")
    with fake.changing():
        fake.start("ct:100")
    assert driver.sample().runs == {}
    released.set()
    assert informed(driver).runs["ct:100"] != marks["ct:100"]


def test_quorum_maintenance_and_the_built_in_balancer(fake, connect):
    driver = connect()
    informed(driver)
    with fake.changing():
        fake.quorate, fake.crs, fake.nodes["pve1"].ha_state = False, "ha=dynamic,ha-auto-rebalance=on", "maintenance"
    sample = driver.sample()
    assert (sample.obstacle, sample.node.state) == ("the cluster has no quorum", "maintenance")
    assert "ha-auto-rebalance=0" in sample.other_balancer


def test_ha_rules_that_concern_this_node(fake, connect):
    for vmid, node in ((100, "pve1"), (101, "pve2"), (102, "pve2"), (103, "pve3")):
        fake.add(f"vm:{vmid}", node, ha={"auto-rebalance": int(vmid != 100)})
    fake.rules = [
        affinity("db", "negative", "vm:100", "vm:101"),
        affinity("web", "negative", "vm:102", "vm:103"),
        node_affinity("near", "pve1,pve3", "vm:100", "vm:103"),
    ]
    sample = informed(connect())
    assert set(sample.rules) == {
        Rule("apart", ("vm:100", "vm:101"), name="HA rule db"),
        Rule("nodes", ("vm:100",), nodes={"pve1": 0, "pve2": -1, "pve3": 0}, name="HA rule near"),
    }
    assert (sample.guests[0].automation, sample.guests[0].allowed_nodes) == ("drain-only", ("pve1", "pve3"))


@pytest.mark.parametrize("version", ["8.4"])
def test_ha_groups_of_version_8(fake, connect):
    fake.add("vm:100", "pve1", ha={"group": "fast"})
    fake.groups = [{"group": "fast", "nodes": "pve1:2,pve2", "restricted": 1, "nofailback": 1}]
    sample = informed(connect())
    assert sample.rules == (Rule("nodes", ("vm:100",), True, {"pve1": 2, "pve2": 0}, False, "HA rule ha-group-fast"),)
    assert sample.guests[0].allowed_nodes == ("pve1", "pve2")


ZFS = {"scsi0": "tank:vm-100-disk-0,size=8G"}
LVM = {"scsi0": "local-lvm:vm-100-disk-0,size=8G"}
LOCAL_DISKS = {"migration": {"local_disks": True}}


@pytest.mark.parametrize(
    ("sid", "config", "options", "blocker"),
    [
        ("vm:100", {"hostpci0": "0000:01:00"}, {}, "hostpci0"),
        ("vm:100", {"usb0": "host=046d:c52b"}, {}, "usb0"),
        ("vm:100", {"usb0": "spice", "serial0": "socket", "ide2": "none,media=cdrom"}, {}, None),
        ("vm:100", {"ide2": "local:iso/debian.iso,media=cdrom"}, LOCAL_DISKS, "the local ISO image ide2 on local"),
        ("vm:100", {"ide2": "cdrom,media=cdrom"}, {}, "ide2 (cdrom of the host)"),
        ("vm:100", {"ide2": "local-lvm:vm-100-cloudinit,media=cdrom"}, {}, None),
        ("vm:100", {"scsi1": "/dev/disk/by-id/wwn-0x5:1"}, {}, "scsi1 (/dev/disk/by-id/wwn-0x5:1 of the host)"),
        ("vm:100", {"scsi1": "gone:vm-100-disk-1"}, {}, "scsi1 on gone, a storage that is disabled"),
        ("vm:100", {"unused0": "local-lvm:vm-100-disk-1"}, {}, "the local disk unused0"),
        ("vm:100", LVM, {"replicated_disks": True}, "the local disk scsi0 on local-lvm (agent.migration.local_disks"),
        ("vm:100", LVM, LOCAL_DISKS, None),
        ("vm:100", LVM | {"parent": "before"}, LOCAL_DISKS, "snapshots of the local disk scsi0"),
        ("vm:100", {"net0": "virtio,bridge=vmbr9"}, {}, "the lack of a suitable node: pve2 lacks the network vmbr9"),
        ("vm:100", {"hookscript": "local:snippets/hook.sh"}, {}, None),
        ("ct:100", {"hookscript": "local:snippets/hook.sh"}, {}, "the hook script"),
        ("ct:100", {"mp0": "/srv/media,mp=/media"}, {}, "mp0 (/srv/media of the host)"),
        ("ct:100", {"mp0": "/mnt/pve/nfs,mp=/media,shared=1", "dev0": "/dev/net/tun"}, {}, None),
        ("ct:100", {"dev0": "/dev/dri/renderD128,gid=104"}, {}, "dev0"),
        ("ct:100", {"lxc": [["lxc.mount.entry", "/dev/dri dev/dri none bind"]]}, {}, "lxc.mount.entry (/dev/dri"),
    ],
)
def test_blockers(fake, connect, sid, config, options, blocker):
    fake.add(sid, "pve1", **config)
    found = informed(connect(**options)).guests[0].blockers
    assert [text[: len(blocker or "")] for text in found] == ([blocker] if blocker else [])


@pytest.mark.parametrize(
    ("config", "pve3", "allowed"),
    [
        ({}, {"bridges": ("vmbr1",)}, False),
        ({}, {"storages": {"local": GIB}}, False),
        ({}, {"flags": ""}, False),
        (LVM, {"storages": {"local-lvm": 7 * GIB}}, False),
        ({"ide2": "local-lvm:vm-100-cloudinit,media=cdrom"}, {"storages": {"ceph": 0}}, False),
        ({"sockets": 2, "cores": 4, "vcpus": 2}, {"maxcpu": 6}, False),
        ({"cpu": "x86-64-v3"}, {"flags": FLAGS.replace("avx2", "")}, False),
        ({"cpu": "x86-64-v2-AES"}, {"flags": FLAGS.replace("avx2", ""), "vendor": "GenuineIntel", "model": "E5"}, True),
        ({"cpu": "host"}, {"vendor": "GenuineIntel", "model": "Xeon"}, False),
        ({"cpu": "host"}, {"flags": f"{FLAGS} avx512f", "model": "EPYC 9124"}, True),
        ({"cpu": "host"}, {"flags": FLAGS.replace("fpu", "")}, True),
    ],
)
def test_a_node_must_offer_what_the_guest_needs(fake, connect, config, pve3, allowed):
    fake.add("vm:100", "pve1")
    fake.configure("vm:100", **config)
    vars(fake.nodes["pve3"]).update(pve3)
    guest = informed(connect(**LOCAL_DISKS)).guests[0]
    assert (guest.blockers, guest.allowed_nodes) == ((), None if allowed else ("pve1", "pve2"))


def test_a_replicated_guest_goes_only_to_its_replica_and_only_when_allowed(fake, connect):
    fake.add("vm:100", "pve1", parent="before", **ZFS)
    fake.replication = [(100, "pve3")]
    assert "agent.proxmox.replicated_disks is off" in informed(connect()).guests[0].blockers[0]
    guest = informed(connect(replicated_disks=True)).guests[0]
    assert (guest.blockers, guest.allowed_nodes) == ((), ("pve1", "pve3"))


@pytest.mark.parametrize(
    ("capable", "blockers", "allowed"), [(1, (), ("pve1", "pve2")), (0, ("hostpci0 (take it from the guest)",), None)]
)
def test_a_mapped_device_moves_if_proxmox_says_so(fake, connect, capable, blockers, allowed):
    fake.add("vm:100", "pve1", hostpci0="mapping=gpu").preconditions = {
        "local_resources": [],
        "mapped-resources": ["hostpci0"],
        "mapped-resource-info": {"hostpci0": {"name": "gpu", "live-migration": capable}},
        "not_allowed_nodes": {"pve2": {}, "pve3": {"unavailable-resources": ["hostpci0"]}},
    }
    guest = informed(connect()).guests[0]
    assert (guest.blockers, guest.allowed_nodes) == (blockers, allowed)


@pytest.mark.parametrize("privilege", ["Datastore.Audit", "SDN.Audit", "VM.Audit"])
def test_a_missing_privilege_is_named_where_it_stops_a_guest(fake, connect, privilege):
    fake.add("vm:100", "pve1")
    fake.privileges.remove(privilege)
    assert privilege in informed(connect()).guests[0].blockers[0]


@both_versions
def test_the_past_week(fake, connect, version):
    fake.add("vm:100", "pve1", cpu=2, mem=4 * GIB)
    fake.add("vm:101", "pve1", status="stopped")
    fake.add("vm:102", "pve1")
    fake.add("vm:200", "pve2")
    fake.trap("/102/rrddata", 500, "RRD error: No such file or directory")
    began = time.monotonic()
    running, stopped = connect(requests_per_second=20).history()
    assert time.monotonic() - began >= (len(fake.requests) - 1) / 20
    assert len(fake.requests) == (3 if version == "9.2" else 5)
    assert (running.id, set(running.mem), set(stopped.cpu + stopped.mem)) == ("vm:100", {4 * GIB}, {0})
    assert running.cpu == pytest.approx([2 * daily_rhythm(moment) for moment in running.times])
    assert running.times[-1] - running.times[0] > 6.9 * 86400
    assert running.times[-1] - running.times[-2] == 1800


@both_versions
def test_pressure_comes_from_proxmox_9_and_else_from_the_kernel(fake, connect, version):
    fake.nodes["pve1"].cpu_pressure, fake.nodes["pve1"].memory_pressure = 45.5, 3
    write_psi(readings.PROC, cpu="12.00", memory="1.50")
    driver = connect()
    wanted = Pressure(45.5, 3) if version == "9.2" else Pressure(12, 1.5)
    wait_for(lambda: driver.sample().node.pressure == wanted)
