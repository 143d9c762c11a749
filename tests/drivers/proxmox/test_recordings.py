"""Replies and files recorded on real clusters. Each test names what it covers, and the last two look for gaps."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from crsd.drivers.proxmox.diagnose import check_version
from crsd.drivers.proxmox.ha.manager import Ha, HaConfig, HaStatus
from crsd.drivers.proxmox.inventory.cpu import VirtualCpu
from crsd.drivers.proxmox.inventory.guests import (
    Needs,
    needs_from_config,
    read_preconditions,
    with_preconditions,
)
from crsd.drivers.proxmox.inventory.networks import Nic
from crsd.drivers.proxmox.inventory.nodes import host_from, read_pools, storages_from
from crsd.drivers.proxmox.inventory.volumes import PveStorage, Volume
from crsd.drivers.proxmox.migration.precheck import verdict_of_ha
from crsd.drivers.proxmox.migration.tasks import Task, exit_status, is_success, list_migrations
from crsd.drivers.proxmox.stats.entries import guest_from, node_from
from crsd.drivers.proxmox.stats.history import guest_points
from crsd.drivers.proxmox.stats.resources import cluster_from_resources
from crsd.drivers.proxmox.stats.rrd import parse_rrd
from crsd.drivers.proxmox.stats.run_state import RunStatus, read_runs, read_status
from crsd.model.cluster import Guest, Node, Pressure
from crsd.model.words.units import GIB, MIB
from tests.drivers.proxmox.fake.routes import find_route
from tests.drivers.proxmox.helpers import affinity, guests_of, recorded
from tests.drivers.proxmox.test_ha import CASES
from tests.support import shared

NEVER_CALLED = {
    "older/cluster-status-4-nodes.json": "/cluster/status",
    "pve9.2-single-node/cluster-status.json": "/cluster/status",
    "pve9.2-single-node/nodes.json": "/nodes",
    "pve9.2-single-node/pool-members.json": "/pools/lab",
    "pve9.2-single-node/storage.json": "/nodes/pve/storage",
}
COVERED = set()
"""Files of one reply, and for the recordings of many, endpoints."""
NODES = ("pve", "pve2", "pve3")
RECORDINGS = [
    "pve9-ha-affinity",
    "pve9.1-cluster-reads",
    "pve9.2-ha-disarm",
    "pve9.2-ha-idle",
    "pve9.2-ha-migrate",
    "pve9.2-tasks-token-warnings",
]


def covers(*names):
    COVERED.update(names)
    return lambda test: test


def covers_single(*names):
    return covers(*(f"pve9.2-single-node/{name}.json" for name in names))


def answering(reply):
    return SimpleNamespace(get=lambda path, **parameters: reply)


def endpoint_of(method, path):
    """The endpoint as the fake names it, or None if crsd never calls it: the fake serves all that crsd calls."""
    found = find_route(method, path.partition("?")[0])
    return found and f"{method} {found[0]}"


def single(name):
    return recorded(f"pve9.2-single-node/{name}")["data"]


def replies(ending, names=RECORDINGS):
    exchanges = [exchange for name in names for exchange in recorded(f"cluster-recordings/{name}")]
    return [exchange["body"]["data"] for exchange in exchanges if exchange["path"].endswith(ending)]


def read_rrd(name, sids):
    lines = parse_rrd(shared(f"proxmox-data/rrd/{name}.rrd.txt").read_bytes(), ["node1"], sids)
    return node_from("node1", lines["node1"]), [guest_from(sid, "node1", lines[sid]) for sid in sids]


@covers("rrd/pve9.rrd.txt")
def test_rrd_of_version_9():
    node, guests = read_rrd("pve9", ["vm:131", "ct:104", "ct:135"])
    assert node == Node("node1", 16, 16110796800, 0.0120177863237592 * 16, 6330769408, 3840, pressure=Pressure(0, 0))
    assert guests == [
        Guest("vm:131", "node1", 2, 4 * GIB, 0.0382, 2002714624, 2485104640, "vm131"),
        Guest("ct:104", "node1", 2, GIB, 9.92760592069421e-05 * 2, 56897536, 0, "ct104"),
        Guest("ct:135", "node1", 2, GIB, name="ct135", state="stopped"),
    ]


@covers("rrd/pve8-synthetic.rrd.txt")
def test_rrd_of_version_8():
    node, guests = read_rrd("pve8-synthetic", ["vm:100", "vm:101", "vm:102", "vm:103", "ct:200"])
    assert node == Node("node1", 8, 32 * GIB, 0.5, 12 * GIB)
    assert guests == [
        Guest("vm:100", "node1", 4, 4 * GIB, 0.5, 2 * GIB, name="vm100"),
        Guest("vm:101", "node1", 2, 2 * GIB, name="VM 101", state="stopped"),
        Guest("vm:102", "node1", 1, GIB, name="tmpl102", state="template"),
        Guest("vm:103", "node1", 2, 2 * GIB, 0, GIB, name="vm103"),
        Guest("ct:200", "node1", 0.5, 512 * MIB, 1.25e-05, 64 * MIB, name="CT200"),
    ]


@covers_single("cluster-resources-full")
def test_resources_of_a_single_node():
    cluster, _ = cluster_from_resources(single("cluster-resources-full"))
    assert cluster.nodes == (Node("pve", 16, 33041162240, 0.00611754581437246 * 16, 3965440000),)
    states = {guest.sid: guest.state for guest in cluster.guests}
    assert states == dict.fromkeys(("vm:210", "vm:211", "vm:212"), "running") | {
        "ct:120": "stopped",
        "vm:9000": "template",
        "vm:9001": "template",
    }
    cpu = 0.00247162766488327 * 2
    assert guests_of(cluster)["vm:211"] == Guest(
        "vm:211", "pve", 2, 2 * GIB, cpu, 442601472, 587669504, "lab-app-01", ("lab",), pool="lab"
    )
    assert guests_of(cluster)["ct:120"].tags == ("lab", "lxc", "pvectl")
    assert storages_from(single("cluster-resources-full"))["local-lvm"] == PveStorage(
        False, "lvmthin", {"pve": 852878163968 - 8614069456}
    )


@covers("older/cluster-resources-4-nodes.json")
def test_resources_of_an_older_cluster():
    cluster, lacks = cluster_from_resources(recorded("older/cluster-resources-4-nodes"))
    assert [(node.name, node.maxcpu) for node in cluster.nodes] == [
        ("node1", 8),
        ("node2", 12),
        ("node3", 4),
        ("node4", 4),
    ]
    assert [guest.state for guest in cluster.guests] == ["running", "template", "stopped", "stopped"]
    assert (cluster.guests[0].footprint, cluster.guests[2].tags) == (842551296, ("go-proxmox+cloud-init",))
    assert lacks[0].startswith("memhost is missing for 1 VM")


@covers("GET /cluster/resources")
def test_resources_of_three_nodes():
    (reply,) = replies("/cluster/resources")
    cluster, _ = cluster_from_resources(reply)
    assert [(node.name, node.mem) for node in cluster.nodes] == [
        ("pve", 1718321152),
        ("pve2", 1878560768),
        ("pve3", 1880612864),
    ]
    assert set(storages_from(reply)["local-lvm"].free) == {"pve", "pve2", "pve3"}


def test_guests_as_ha_creates_and_moves_them():
    nodes, seen = replies("?type=node")[0], []
    for reply in replies("?type=vm", ["pve9.2-ha-migrate"]):
        guest = guests_of(cluster_from_resources(nodes + reply)[0]).get("vm:9301")
        if guest and (step := (guest.node, guest.state, guest.lock, guest.cpu)) not in seen:
            seen.append(step)
    assert seen == [
        ("pve", "unknown", "", None),
        ("pve", "stopped", "migrate", None),
        ("pve2", "stopped", "", None),
        ("pve", "running", "", None),
    ]


def test_every_recorded_guest_row_gives_a_guest():
    nodes = replies("?type=node")[0]
    for reply in replies("?type=vm"):
        guests = cluster_from_resources(nodes + reply)[0].guests
        expected = [(f"vm:{row['vmid']}", row["node"], row["status"], row.get("mem", 0)) for row in reply]
        assert [(guest.sid, guest.node, guest.state, guest.footprint) for guest in guests] == sorted(expected)


def test_a_guest_that_ha_moves_counts_as_locked():
    nodes = replies("?type=node")[0]
    guests = [
        (guests_of(cluster_from_resources(nodes + reply)[0])[f"vm:{row['vmid']}"], row["hastate"])
        for reply in replies("?type=vm")
        for row in reply
    ]
    assert {(state, guest.lock, guest.blockers) for guest, state in guests} == {
        ("started", "", ()),
        ("migrate", "migrate", ()),
    }


@covers("GET /cluster/ha/status/manager_status", "GET /cluster/ha/resources")
def test_ha_that_has_never_been_used():
    (reply,), (resources,) = replies("/manager_status"), replies("/ha/resources", ["pve9.1-cluster-reads"])
    assert HaStatus.parse(reply["manager_status"]) == HaStatus()
    assert HaConfig(resources, [], [], NODES).resources == frozenset()


def manager_status_behind(current):
    """crsd reads `manager_status`, of which there is no recording with HA in use. Proxmox copies these rows from it."""
    (fencing,) = (row for row in current if row["type"] == "fencing")
    status = {
        "node_status": {row["node"]: "online" for row in current if row["type"] == "lrm"},
        "service_status": {row["sid"]: {"state": row["crm_state"]} for row in current if row["type"] == "service"},
    }
    if "resource_mode" in fencing:
        status["disarm"] = {"state": fencing["armed-state"], "mode": fencing["resource_mode"]}
    return status


def test_ha_as_it_is_disarmed_and_armed_again():
    config, seen = HaConfig([{"sid": "vm:100"}], [], [], NODES), []
    for reply in replies("/ha/status/current", ["pve9.2-ha-idle", "pve9.2-ha-disarm"]):
        # The recorded cluster has no HA guest.
        status = manager_status_behind(reply) | {"service_status": {"vm:100": {"state": "started"}}}
        ha = Ha(config, HaStatus.parse(status))
        if seen[-1:] != [step := (ha.status.disarmed, ha.blockers("vm:100"))]:
            seen.append(step)
    assert seen == [
        ("", ()),
        ("freeze", ("HA, which is being armed or disarmed (wait for that)",)),
        ("freeze", ("HA, which is disarmed (arm it again)",)),
        ("", ()),
    ]


def test_ha_as_it_moves_a_guest():
    rules = [affinity("sdk-itest-migrate", "negative", "vm:9301", "vm:9302")]
    config, seen = HaConfig([{"sid": "vm:9301"}, {"sid": "vm:9302"}], [], rules, NODES), []
    for reply in replies("/ha/status/current", ["pve9.2-ha-migrate"]):
        ha = Ha(config, HaStatus.parse(manager_status_behind(reply)))
        assert (ha.blockers("vm:9301"), ha.is_moving("vm:9302")) == ((), False)
        if seen[-1:] != [ha.is_moving("vm:9301")]:
            seen.append(ha.is_moving("vm:9301"))
    assert seen == [False, True, False]
    blocked, _ = replies("vm:9301/migrate")
    assert config.partners("vm:9301", "apart") == [row["sid"] for row in blocked["blocking-resources"]]


@covers("GET /version")
@covers_single("version")
def test_every_recorded_version():
    findings = [check_version(answering(reply)) for reply in (single("version"), *replies("/version"))]
    assert {(finding.level, finding.detail) for finding in findings} == {
        ("ok", f"Proxmox VE {version}") for version in ("9.1.1", "9.2.2", "9.2.4")
    }


@covers_single("qemu-status", "lxc-status-managed")
def test_the_status_of_guests():
    assert read_status(answering(single("qemu-status")), "pve", "vm:211") == RunStatus("running")
    assert read_status(answering(single("lxc-status-managed")), "pve", "ct:121") == RunStatus("stopped")


@covers_single("qemu")
def test_a_vms_process(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    lists = {"/nodes/pve/qemu": single("qemu"), "/nodes/pve/lxc": [single("lxc-status-managed")]}
    assert read_runs(SimpleNamespace(get=lists.get), "pve") == {
        "vm:211": (945, "pid 32749", int(lists["/nodes/pve/qemu"][0]["mem"]))
    }


@covers_single("migrate-precheck-lxc")
@pytest.mark.parametrize(("name", "sid"), [("migrate-precheck-lxc", "ct:120"), ("migrate-precheck-qemu", "vm:211")])
def test_preconditions_without_a_word_from_ha(name, sid):
    assert verdict_of_ha(read_preconditions(answering(single(name)), "pve", sid), "pve2") == ([], set())


@covers("GET /nodes/{node}/tasks/{upid}/status")
@covers_single("tasks")
def test_every_recorded_task():
    verdicts = set()
    for reply in replies(":/status"):
        task = Task.parse(reply["upid"])
        user = reply["user"] + (f"!{reply['tokenid']}" if "tokenid" in reply else "")
        assert task == Task(reply["upid"], reply["node"], reply["starttime"], reply["type"], reply["id"], user)
        verdicts.add(exit_status(answering(reply), task))
    assert verdicts == {None, "OK", "WARNINGS: 1"}
    assert is_success("WARNINGS: 1")
    listed = single("tasks")
    assert [Task.parse(row["upid"]).started_at for row in listed] == [row["starttime"] for row in listed]
    assert [row["type"] for row in listed if not is_success(row["status"])] == ["aptupdate"]
    assert list_migrations(answering(listed), "pve", "vm:211") == []


@covers_single("pools")
def test_the_guests_are_listed_only_if_there_is_a_pool():
    def pools_with(listed):
        replies = {"/access/permissions": {"/": {"Pool.Audit": 1}}, "/pools": listed}
        row = {"vmid": 211, "pool": "lab"}
        return read_pools(
            SimpleNamespace(get=lambda path, /, **_: replies[path], scan=lambda path, note, **_: note(row))
        )

    assert (pools_with(single("pools")), pools_with([])) == ({211: "lab"}, {})


@covers_single("node-status", "network")
def test_a_host():
    host = host_from(single("node-status"), single("network"))
    assert (host.vendor, host.threads, set(host.bridges), host.release) == ("AuthenticAMD", 16, {"vmbr0"}, 9)
    assert {"avx2", "svm"} < host.flags
    assert (host.arch, host.bridges["vmbr0"].has_port) == ("x86_64", True)


@covers_single("qemu-config", "migrate-precheck-qemu")
def test_a_vms_configuration_and_preconditions_agree():
    needs = needs_from_config("vm:211", single("qemu-config"), running=True)
    disk = Volume("scsi0", "local-lvm", name="vm-211-disk-0")
    volumes = (Volume("ide2", "local-lvm", "cloud-init drive"), replace(disk, size=3 * GIB))
    assert needs == Needs(
        ("lab",), cpu=VirtualCpu("kvm64"), threads=2, volumes=volumes, nics=(Nic("vmbr0", virtio=True),)
    )
    assert with_preconditions(needs, single("migrate-precheck-qemu")) == needs
    assert with_preconditions(Needs(), single("migrate-precheck-qemu")).volumes == (disk,)


@covers("older/qemu-rrddata-hour-stopped.json")
def test_the_history_of_a_stopped_guest():
    record = recorded("older/qemu-rrddata-hour-stopped")["data"]
    points = guest_points(record)
    assert len(points) == pytest.approx(70, abs=1)
    assert set(points.values()) == {(0, 0)}


def test_every_file_is_covered_or_of_an_endpoint_that_crsd_never_calls():
    folder = shared("proxmox-data")
    files = {path.relative_to(folder).as_posix() for path in folder.glob("*/**/*") if path.is_file()}
    recordings = {name for name in files if not name.startswith(("schema/", "licences/"))}
    recordings -= {f"cluster-recordings/{name}.json" for name in RECORDINGS}
    recordings -= {f"ha-rules/{case}-rules.cfg{ending}" for case in CASES for ending in ("", ".expect")}
    assert recordings == {name for name in COVERED if not name.startswith("GET ")} | NEVER_CALLED.keys()
    assert {endpoint_of("GET", path) for path in NEVER_CALLED.values()} == {None}


def test_every_exchange_is_covered_or_of_an_endpoint_that_crsd_never_calls():
    exchanges = [exchange for name in RECORDINGS for exchange in recorded(f"cluster-recordings/{name}")]
    called = {endpoint_of(exchange["method"], exchange["path"]) for exchange in exchanges} - {None}
    assert called == {name for name in COVERED if name.startswith("GET ")}
