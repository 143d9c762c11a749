"""Damaged lines and replies cost what they concern, and no more."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from pydantic import TypeAdapter

from crsd.drivers.proxmox.ha.manager import HaConfig, HaStatus
from crsd.drivers.proxmox.inventory.guests import needs_from_config, with_preconditions
from crsd.drivers.proxmox.inventory.nodes import host_from, storages_from
from crsd.drivers.proxmox.stats.history import guest_points, series
from crsd.drivers.proxmox.stats.resources import cluster_from_resources
from crsd.drivers.proxmox.stats.rrd import parse_rrd
from crsd.files.cluster_file import is_resources_reply
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import InputError
from crsd.model.series import Series
from tests.drivers.proxmox.helpers import guests_of

OLD = "pve2.3-vm/100:7200:web:running:0:{}:4:0.25:4096:2048:9:0:1:2:3:4"
NEW = "pve-vm-9.0/100:7200:web:running:0:{}:4:0.5:4096:2048:9:0:1:2:3:4:3000:0:0:0:0:0:0"
NODE = {"type": "node", "node": "a", "status": "online", "maxcpu": 8, "maxmem": 1000, "cpu": 0.5, "mem": 400}
GUEST = {
    "type": "qemu",
    "vmid": 100,
    "node": "a",
    "status": "running",
    "maxcpu": 2,
    "maxmem": 100,
    "cpu": 0.5,
    "mem": 50,
}


@pytest.mark.parametrize(
    ("text", "cpu"),
    [
        (f"{NEW.format(1000)}\n{OLD.format(1001)}\n", 0.5),
        (f"{OLD.format(1000)}\n{NEW.format(1000)}\n", 0.5),
        (f"{NEW.format(900)}\n{OLD.format(1000)}\n", 0.25),
        (f"{NEW.format(1000)}:7:later\n", 0.5),
        (f"\xff\x00\npve-vm-10.0/100:1\n\n{NEW.format(1000)}\n", 0.5),
        (NEW.format(1000), None),
        (f"{NEW.format(1000)[:60]}\n", None),
        (f"{NEW.format(1000)[:52]}{NEW.format(1000).replace('/100', '/101')}\n", None),
        (f"{NEW.format('U')}\n", None),
        (f"{NEW.format(1000).replace('0.5', 'nan')}\n", None),
    ],
    ids=["new", "new-last", "left-behind", "extra", "noise", "cut", "short", "spliced", "undated", "nan"],
)
def test_which_line_counts(text, cpu):
    assert parse_rrd(text.encode("latin-1"), [], ["vm:100"]).get("vm:100", {}).get("cpu") == cpu


@pytest.mark.parametrize(
    ("data", "is_reply"),
    [([], True), ({"data": [NODE]}, True), ({"data": None}, True), ({"nodes": []}, False), ({}, False), (3, False)],
)
def test_a_reply_is_told_from_a_cluster_file(data, is_reply):
    assert is_resources_reply(data) is is_reply


def test_numbers_may_be_strings_and_the_wrapper_may_be_missing():
    as_text = [{key: str(value) for key, value in row.items()} for row in (NODE, GUEST)]
    cluster = Cluster((Node("a", 8, 1000, 4, 400),), (Guest("vm:100", "a", 2, 100, 1, 50),))
    assert cluster_from_resources({"data": as_text})[0] == cluster_from_resources([NODE, GUEST])[0] == cluster


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"data": None}, "lists no node"),
        ([GUEST], "lists no node"),
        ([{"type": "node", "node": "a", "status": "online"}], "Sys.Audit"),
    ],
)
def test_a_reply_without_nodes_stats_says_how_to_get_them(data, words):
    with pytest.raises(InputError, match=rf"^saved\.json: .*{words}.*pvesh get"):
        cluster_from_resources(data, "saved.json")


def test_each_gap_is_named():
    rows = [
        NODE | {"hastate": "maintenance"},
        {"type": "node", "node": "b", "status": "offline", "maxcpu": 8, "maxmem": 1000},
        {"type": "pool", "id": "/pool/x"},
        "noise",
        GUEST,
        GUEST,
        GUEST | {"vmid": "x"},
        GUEST | {"vmid": 101, "node": "b"},
        GUEST | {"vmid": 102, "maxmem": "lots"},
        GUEST | {"vmid": 103, "hastate": "error", "memhost": 60},
        GUEST | {"vmid": 104, "status": "io-error", "memhost": 60},
    ]
    cluster, lacks = cluster_from_resources(rows)
    assert [node.state for node in cluster.nodes] == ["maintenance", "offline"]
    assert [guest.state for guest in cluster.guests] == ["running", "unknown", "unknown", "running", "running"]
    assert guests_of(cluster)["vm:103"].blockers == ("the HA state error (see ha-manager status)",)
    assert guests_of(cluster)["vm:104"].blockers == ("the run state io-error (resume or stop it)",)
    for words in (
        "stats for b",
        "stats for 2 guests",
        "2 guest rows",
        "for 1 VM",
        "HA rules",
        "local disks",
        "ZFS",
    ):
        assert sum(words in sentence for sentence in lacks) == 1, words


SCALARS = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text(max_size=6)
WORDS = st.sampled_from(["x" * 300, "1e400", "a:b,size=9Z", "vm:1,vm:2", "a:1e30", "node-affinity", "storage", "/x"])
VALUES = st.recursive(SCALARS | WORDS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner))
KEYS = """type node vmid id status maxcpu maxmem cpu mem memhost uptime name tags lock template hastate time scsi0 net0
usb0 lxc vga cores sockets hookscript local_resources local_disks mapped-resources not_allowed_nodes cpuinfo pveversion
rule resources nodes affinity sid group service_status node_status node_request disarm storage shared
cpu args affinity numa0 cicustom machine rng0 bridge_vids mtu"""
DAMAGE = st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=5)


@examples(max_examples=300, deadline=None, derandomize=True, database=None)
@given(DAMAGE)
def test_no_value_in_a_reply_causes_a_crash_or_an_invalid_cluster(damage):
    with contextlib.suppress(InputError):
        cluster = cluster_from_resources([NODE | {"node": "b"}, NODE | damage, GUEST | damage])[0]
        assert CLUSTERS.validate_python(CLUSTERS.dump_python(cluster)) == cluster
    recorded = series("vm:100", guest_points([GUEST | {"time": 5} | damage]))
    assert SERIES.validate_python(SERIES.dump_python(recorded)) == recorded
    needs = with_preconditions(needs_from_config("vm:100", damage, running=True), damage)
    assert all(len(label) <= 255 for label in (*needs.tags, *needs.devices, needs.lock, needs.cpu.model))
    host_from(damage, [damage])
    storages_from([{"type": "storage"} | damage])
    HaStatus.parse(damage)
    rule = {"type": "node-affinity", "resources": "vm:1", "nodes": "a"} | damage
    rules = HaConfig([{"sid": "vm:1"}, damage], [damage], [rule], ["a", "b"]).rules_for({"vm:1": "a"})
    assert CLUSTERS.validate_python(CLUSTERS.dump_python(Cluster((), (), rules))).rules == rules


CLUSTERS, SERIES = TypeAdapter(Cluster), TypeAdapter(Series)
