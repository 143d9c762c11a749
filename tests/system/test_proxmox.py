"""Real agents, a real leader and a real broker on a fake Proxmox cluster."""

import json

import pytest

from crsd.model.needs import DRAIN_RISKS
from crsd.model.words.units import GIB
from tests.drivers.proxmox.fake.proxmox import SECRET, FakeProxmox
from tests.drivers.proxmox.fake.schema import schema_of
from tests.drivers.proxmox.helpers import affinity, both_versions
from tests.drivers.proxmox.kinds import KINDS, populate
from tests.support import wait_for

pytestmark = pytest.mark.system

BUSY = [f"vm:{vmid}" for vmid in range(100, 106)]


@pytest.fixture
def fake(tmp_path, version):
    with FakeProxmox(tmp_path / "proxmox", version, schema_of(version)) as cluster:
        yield cluster
    assert cluster.rejected == []


def start(site, fake):
    site.configure(
        agent={"driver": "proxmox", "interval": "500ms", "proxmox": fake.table("pve1")},
        balancer={"mode": "auto", "interval": "200ms", "steady": {"hold": "1s"}},
        limits={"backoff": "1s"},
    )
    for node in fake.nodes:
        site.agent(node, agent={"proxmox": fake.table(node, patience="4s", requests_per_second=100)}).start()
    site.leader("pve1").start()


def outcomes(site, sid):
    records = sorted(site.ask("history").records, key=lambda record: record.started_at)
    return [(record.outcome, record.detail) for record in records if record.move.sid == sid]


def times_moved(fake, sid):
    return sum(moved == sid for moved, _, _ in fake.workers.moved)


def add_guests(fake, version):
    for sid in BUSY:
        fake.add(sid, "pve1", cpu=2.5, mem=4 * GIB)
    small = {"cpu": 0.05, "mem": GIB, "tags": "crsd-drain-only"}
    fake.add("vm:201", "pve1", ha={"group": "edge"} if version == "8.4" else {}, **small).script = ["cleanup-fails"]
    fake.add("vm:202", "pve1", **small).script = ["false-ok"]
    fake.add("vm:203", "pve1", lock="backup", **small)
    fake.add("vm:204", "pve1", ha={}, **small)
    fake.add("vm:205", "pve1", ha={}, **small)
    fake.add("ct:206", "pve1", **small).script = ["left-stopped"]
    fake.add("vm:207", "pve1", status="stopped", net0="virtio,bridge=vmbr1", **small)
    fake.nodes["pve2"].bridges = ("vmbr0", "vmbr1")
    if version == "8.4":
        fake.groups = [{"group": "edge", "nodes": "pve1,pve3", "restricted": 1}]
    else:
        fake.rules = [affinity("pair", "positive", "vm:204", "vm:205")]


@both_versions
def test_a_cluster_is_balanced_and_drained_past_every_trap(site, mosquitto, fake, version):
    with fake.changing():
        add_guests(fake, version)
        fake.quorate = False
    start(site, fake)

    # Overloaded, but without quorum.
    site.status(lambda status: ["no quorum" in agent.trouble for agent in status.agents] == [True] * 3, "no quorum")
    assert fake.posts() == []

    # Quorum is back, and the built-in balancer has been turned on.
    with fake.changing():
        fake.quorate, fake.crs = True, "ha=static,ha-auto-rebalance=1"
    assert "ha-auto-rebalance=0" in repr(site.status(lambda status: status.advice, "advice"))
    assert fake.posts() == []
    wait_for(lambda: any(len(series.times) > 60 for series in site.ask("past").series), "the warm start")

    # The first request runs, but its reply is lost.
    fake.trap("POST .*/migrate", 596, "Connection timed out", runs=True, times=1)
    with fake.changing():
        fake.crs = ""
    wait_for(lambda: fake.node_use(fake.nodes["pve1"])[0] < 0.7, "pve1 to be relieved")
    site.status(lambda status: not status.migrations, "the migrations to settle")
    first = f"vm:{fake.posts()[0][0].split('/')[4]}"
    assert (outcomes(site, first), times_moved(fake, first)) == ([("succeeded", "")], 1)
    assert {sid for sid, _, _ in fake.workers.moved} <= set(BUSY)

    assert "locked (backup)" in site.crsd("drain", "pve1").stdout
    site.status(lambda status: status.drains[0].remaining == 1 and not status.migrations, "all but the locked guest")
    assert [sid for sid, guest in fake.guests.items() if guest.node == "pve1"] == ["vm:203"]
    assert not any("/203/" in path for path, _ in fake.posts())
    with fake.changing():
        fake.configure("vm:203", lock=None)
    site.status(lambda status: status.drains[0].state == "done", "the end of the drain")

    assert [result for result, _ in outcomes(site, "vm:201")] == ["succeeded"]
    assert [task.type for task in fake.workers.tasks if task.sid == "vm:201"] == ["hamigrate", "qmigrate"]
    assert [result for result, _ in outcomes(site, "vm:202")] == ["failed", "succeeded"]
    ((result, detail),) = outcomes(site, "ct:206")
    assert (result, "pct start 206" in detail) == ("failed", True)
    homes = {sid: guest.node for sid, guest in fake.guests.items()}
    assert "pve1" not in homes.values()
    assert homes["vm:207"] == "pve2"
    assert homes["vm:201"] == "pve3" if version == "8.4" else homes["vm:204"] == homes["vm:205"]
    assert [times_moved(fake, f"vm:{vmid}") for vmid in range(201, 206)] == [1] * 5
    assert {sid for sid, guest in fake.guests.items() if not guest.running} == {"ct:206", "vm:207"}

    agent = site.agents["pve1"]
    shown = [
        site.crsd("snapshot").stdout,
        agent.get("/metrics").text,
        *(process.log for process in site.processes),
    ]
    assert len(json.loads(shown[0])["guests"]) == len(fake.guests)
    assert not any(SECRET in text or "Traceback" in text for text in shown)


@pytest.mark.parametrize("version", ["9.2"])
def test_a_drain_makes_no_harmful_move(site, mosquitto, fake):
    with fake.changing():
        populate(fake)
        fake.nodes["pve2"].ha_state = "maintenance"
    agent = {"driver": "proxmox", "interval": "500ms", "migration": {"local_disks": True}}
    site.configure(
        agent=agent | {"proxmox": fake.table("pve1")}, balancer={"interval": "200ms"}, limits={"moves_per_node": 4}
    )
    for node in fake.nodes:
        site.agent(node, agent={"proxmox": fake.table(node, requests_per_second=100)}).start()
    site.leader("pve1").start()

    def is_informed():
        guests = site.ask("snapshot").cluster.guests
        return len(guests) == len(KINDS) and "been read" not in repr(guests) and "not answered" not in repr(guests)

    wait_for(is_informed, "the guests' facts")
    site.crsd("drain", "pve1")
    staying = {sid for sid, kind in KINDS.items() if kind.verdict not in {"safe", *DRAIN_RISKS}}
    wait_for(lambda: len(fake.workers.moved) >= len(KINDS) - len(staying), "the moves", 120)
    site.status(lambda status: not status.migrations, "the migrations to settle")
    assert {sid for sid, guest in fake.guests.items() if guest.node == "pve1"} == staying
    assert not {record.outcome for record in site.ask("history").records} & {"failed", "unknown"}
    assert len(fake.posts()) == len(fake.workers.moved)
    for sid in staying:
        assert KINDS[sid].words in repr(site.ask("explain", sid=sid)), sid
