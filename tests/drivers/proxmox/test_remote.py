"""The first try: a snapshot with a read-only token, and what `plan` and `simulate` make of it."""

import json
import os

import pytest

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox import access
from crsd.drivers.proxmox.remote import RemoteCluster
from crsd.model.cluster import Pressure
from crsd.model.errors import InputError
from crsd.model.words.units import GIB
from tests.drivers.proxmox.fake import routes
from tests.drivers.proxmox.fake.proxmox import AUDITOR, SECRET
from tests.drivers.proxmox.fake.state import OWN_CPU, OWN_MEM
from tests.drivers.proxmox.helpers import affinity, both_versions, guests_of, informed, settings_for
from tests.support import crsd, settings


@pytest.fixture
def away(tmp_path, monkeypatch):
    """The settings of a machine outside the cluster."""
    monkeypatch.setattr(access, "CONFIG_DIRECTORY", tmp_path / "absent")
    monkeypatch.delenv("CRSD_PROXMOX_TOKEN", raising=False)
    return settings(agent={"proxmox": {"root": str(tmp_path / "absent"), "requests_per_second": 10_000}})


@pytest.fixture
def remote(fake, away):
    fake.privileges = set(AUDITOR)
    ca_file = fake.root("pve1") / "pve-root-ca.pem"
    return RemoteCluster(fake.url("pve1"), away, token_file=fake.token_file, ca_file=ca_file)


def crowd(fake, version):
    for vmid in range(100, 106):
        fake.add(f"vm:{vmid}", "pve1", cpu=2.2, mem=4 * GIB, tags="web")
    fake.add("vm:110", "pve1", cpu=1, scsi0="local-lvm:vm-110-disk-0,size=8G")
    fake.add("ct:111", "pve2", cores=None)
    fake.add("vm:112", "pve2", ha={"group": "edge", "auto-rebalance": 0})
    fake.add("vm:113", "pve3", ha={}, status="stopped")
    if version == "8.4":
        fake.groups = [{"group": "edge", "nodes": "pve2,pve3"}]
    else:
        fake.rules = [affinity("db", "negative", "vm:112", "vm:113")]


@both_versions
def test_a_snapshot_shows_what_the_agents_would_report(fake, connect, remote, version):
    crowd(fake, version)
    fake.nodes["pve1"].arcsize = 4 * GIB if version == "9.2" else 0
    cluster, notes = remote.snapshot()
    assert any("ZFS cache" in note for note in notes) is (version == "8.4")
    assert {method for method, _, _ in fake.requests} == {"GET"}
    samples = [informed(connect(node)) for node in fake.nodes]
    assert cluster.nodes == tuple(sample.node for sample in samples)
    assert set(cluster.rules) == {rule for sample in samples for rule in sample.rules} != set()
    facts = ("node", "state", "maxcpu", "cpu", "footprint", "tags", "blockers", "allowed_nodes", "automation")
    facts += ("needs", "takes", "objections", "pool", "preallocated", "stranded", "lock", "cpu_model")
    for guest in (guest for sample in samples for guest in sample.guests):
        assert [getattr(guests_of(cluster)[guest.sid], name) for name in facts] == [
            getattr(guest, name) for name in facts
        ]


def test_what_cannot_be_read_or_would_stop_crsd_is_said(fake, remote):
    for vmid, node in ((100, "pve1"), (101, "pve1"), (102, "pve2"), (103, "pve3")):
        fake.add(f"vm:{vmid}", node)
    fake.nodes["pve3"].online = False
    fake.quorate, fake.crs, fake.rules = (
        False,
        "ha=dynamic,ha-auto-rebalance=1",
        [affinity("one", "positive", "vm:100")],
    )
    fake.trap("/nodes/pve2/", 596, "Connection timed out")
    fake.trap("/101/config", 500, "unable to parse")
    cluster, notes = remote.snapshot()
    assert all(guest.blockers for guest in cluster.guests)
    assert guests_of(cluster)["vm:103"].state == "unknown"
    for words in ("stats for pve3", "no quorum", "rule one", "to or from pve2", "vm:101 is left", "own balancer"):
        assert sum(words in note for note in notes) == 1, words


def test_too_few_privileges_are_not_taken_for_an_empty_cluster(fake, remote):
    fake.privileges.remove("VM.Audit")
    with pytest.raises(DriverError, match=r"lacks VM\.Audit on /.*--tokens 'crsd@pve!agent' --roles PVEAuditor"):
        remote.snapshot()


def test_an_unknown_certificate_says_which_file_to_fetch(fake, away):
    with pytest.raises(DriverError, match=r"pve-root-ca\.pem with --ca-file"):
        RemoteCluster(fake.url("pve1"), away, token_file=fake.token_file).snapshot()
    assert fake.requests == []


@pytest.mark.parametrize("shape", ["{url}/", "{url}/#v1:0:18:4:::::::", "{url}/api2/json/", " {address}"])
def test_the_address_as_people_give_it_on_a_node_with_an_agents_token(fake, shape, away):
    url = shape.format(url=fake.url("pve1"), address=fake.url("pve1").removeprefix("https://"))
    assert len(RemoteCluster(url, settings_for(fake)).snapshot()[0].nodes) == 3


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ("http://{address}", "unencrypted"),
        (f"https://me:{SECRET}@{{address}}", "must not hold a user"),
        ("", "not a valid"),
    ],
)
def test_a_bad_address(fake, away, shape, words):
    with pytest.raises(InputError, match=words) as error:
        RemoteCluster(shape.format(address=fake.url("pve1").removeprefix("https://")), away, token_file=fake.token_file)
    assert SECRET not in str(error.value)


def test_without_a_token_both_ways_to_give_one_are_named(fake, away):
    with pytest.raises(InputError, match=r"CRSD_PROXMOX_TOKEN.*--token-file"):
        RemoteCluster(fake.url("pve1"), away)


@both_versions
def test_a_nodes_past_leaves_out_guests_that_have_moved_since(fake, remote, version):
    crowd(fake, version)
    fake.nodes["pve1"].arcsize = 4 * GIB if version == "9.2" else 0
    before = remote.snapshot()[0]
    fake.guests["vm:100"].node = "pve3"
    after = remote.snapshot()[0]
    # The nodes' records are asked for first, and show the guest where it used to be.
    fake.guests["vm:100"].node = "pve1"
    fake.trap("/qemu/100/rrddata", before=lambda: setattr(fake.guests["vm:100"], "node", "pve3"))
    recorded = {series.id: series for series in remote.history(after)}
    assert set(recorded) == {guest.sid for guest in before.guests} | {"node:pve1", "node:pve2", "node:pve3"}
    for node in fake.nodes:
        series = recorded[f"node:{node}"]
        assert series.cpu == pytest.approx([OWN_CPU] * len(series.times))
        assert series.mem == pytest.approx([OWN_MEM] * len(series.times))


@pytest.fixture
def command(fake, tmp_path):
    config = tmp_path / "crsd.toml"
    config.write_text(f'[agent.proxmox]\nroot = "{tmp_path}/absent"\nrequests_per_second = 1000\n')
    environment = os.environ | {"CRSD_PROXMOX_TOKEN": fake.token_file.read_text()}

    def run(name, *arguments):
        result = crsd(name, "--config", config, *arguments, env=environment)
        assert result.returncode == 0, result.stderr
        assert SECRET not in result.stdout + result.stderr
        return result

    return run


def test_the_first_try(fake, command, tmp_path, version):
    crowd(fake, version)
    fake.privileges = set(AUDITOR)
    source = ("--proxmox", fake.url("pve1"), "--ca-file", fake.root("pve1") / "pve-root-ca.pem")
    (tmp_path / "cluster.json").write_text(command("snapshot", *source).stdout)
    plan = json.loads(command("plan", tmp_path / "cluster.json", "--json").stdout)
    assert plan["imbalance_after"] < plan["imbalance"] / 2
    assert "local_disks is off" in next(entry["reason"] for entry in plan["skipped"] if entry["sid"] == "vm:110")

    command("snapshot", *source, "--history", tmp_path / "week")
    moves = json.loads(command("simulate", tmp_path / "week", "--json").stdout)["moves"]
    assert moves
    assert {move["sid"] for move in moves} <= {f"vm:{vmid}" for vmid in range(100, 106)}
    assert {method for method, _, _ in fake.requests} == {"GET"}


def test_plan_reads_a_saved_reply_and_says_what_it_lacks(fake, command, tmp_path, version):
    crowd(fake, version)
    (tmp_path / "saved.json").write_text(json.dumps({"data": routes.resources(fake, {})}))
    result = command("plan", tmp_path / "saved.json")
    assert "HA rules" in result.stdout + result.stderr
    assert "vm:10" in result.stdout


def test_a_snapshot_says_that_ha_is_disarmed(fake, remote):
    fake.add("vm:100", "pve1", ha={})
    fake.disarm = "freeze"
    cluster, notes = remote.snapshot()
    assert cluster.guests[0].blockers == ("HA, which is disarmed (arm it again)",)
    assert notes == ["HA is disarmed in freeze mode, so none of its guests can move"]


@both_versions
def test_a_snapshot_has_the_pressure_that_version_9_records(fake, remote, version):
    fake.nodes["pve1"].cpu_pressure, fake.nodes["pve1"].memory_pressure = 45.5, 3
    assert remote.snapshot()[0].nodes[0].pressure == (Pressure(45.5, 3) if version == "9.2" else None)
