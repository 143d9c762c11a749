"""What the fuzzer tries. Each target takes bytes, and may reject them only in the way that its parser promises."""

import contextlib
import json
import math
import random
import tempfile
from pathlib import Path

from crsd.drivers.proxmox.ha.manager import HaConfig
from crsd.drivers.proxmox.stats.entries import guest_from, node_from
from crsd.drivers.proxmox.stats.rrd import parse_rrd
from crsd.files.cluster_file import dump_cluster, load_cluster, parse_cluster
from crsd.files.trace import read_trace
from crsd.model import units
from crsd.model.errors import InputError
from crsd.protocol.agent import Info
from crsd.protocol.codec import MessageError, decode, encode
from crsd.protocol.topics import Topics
from crsd.scheduler.whole_plan import plan
from crsd.settings.load import load_settings
from tests.fuzz.conversation import converse

TOPICS = Topics("c")
NODES = ("a", "b", "c")


@contextlib.contextmanager
def _file(name, data):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        path.write_bytes(data)
        yield path


def message(data):
    topic, _, payload = data.partition(b"\n")
    with contextlib.suppress(MessageError):
        envelope = decode(TOPICS, TOPICS.prefix + topic.decode(errors="replace"), payload)
        assert decode(TOPICS, TOPICS.of(envelope), encode(envelope.message)) == envelope


def unit(data):
    text = data.decode(errors="replace")
    for parse, most in ((units.parse_duration, units.MAX_SECONDS), (units.parse_size, 2**62), (units.parse_share, 1)):
        with contextlib.suppress(ValueError):
            assert 0 <= parse(text) <= most


def rrd(data):
    """Whatever is read from a line must also fit into a report."""
    rows = parse_rrd(data, ["a"], ["vm:100"])
    node = node_from("a", rows.get("a", {})) or node_from("a", {"maxcpu": 1, "maxmem": 1, "mem": 1})
    info = Info(revision="0", interval_s=10, node=node, guests=(guest_from("vm:100", "a", rows.get("vm:100", {})),))
    decode(TOPICS, f"{TOPICS.prefix}node/a/info", encode(info))


def ha_rules(data):
    """Each line is one row, as `key=value` pairs between spaces. The rules must also fit into a report."""
    rows = [dict(pair.partition("=")[::2] for pair in line.split(" ")) for line in data.decode("latin-1").split("\n")]
    resources = [{"sid": f"vm:10{n}", "group": "g" if n > 3 else ""} for n in range(6)]
    config = HaConfig(resources, [row for row in rows if "group" in row], [row for row in rows if "rule" in row], NODES)
    rules = config.rules_for({row["sid"]: NODES[n % 3] for n, row in enumerate(resources)})
    info = Info(revision="0", interval_s=10, node=node_from("a", {"maxcpu": 1, "maxmem": 1, "mem": 1}), rules=rules)
    decode(TOPICS, f"{TOPICS.prefix}node/a/info", encode(info))


def trace(data):
    with _file("trace.csv", data) as path, contextlib.suppress(InputError):
        read = read_trace(path, ["vm:1", "vm:2", "node:a"])
        assert all(math.isfinite(x) and x >= 0 for x in (*read.times, *read.stats.ravel()))
        assert sorted(read.times) == list(read.times)


def cluster_file(data):
    """A cluster that is accepted can be written, read again and planned."""
    with _file("cluster.json" if data.startswith(b"{") else "cluster.toml", data) as path:
        try:
            cluster = load_cluster(path)
        except InputError:
            return
    assert parse_cluster(json.loads(json.dumps(dump_cluster(cluster)))) == cluster
    with contextlib.suppress(InputError):
        assert math.isfinite(plan(cluster).imbalance_after)


def configuration(data):
    with _file("crsd.toml", data) as path, contextlib.suppress(InputError):
        load_settings(path)


_CLUSTER = {
    "nodes": [{"name": "a", "maxcpu": 8, "maxmem": "32GiB", "cpu": 7.5}, {"name": "b", "maxcpu": 8, "maxmem": 2**35}],
    "guests": [
        {"sid": "vm:1", "node": "a", "maxcpu": 4, "maxmem": "8GiB", "cpu": 3.5, "tags": ["crsd-pin-b"]},
        {"sid": "ct:2", "node": "a", "maxcpu": 0, "maxmem": 1024, "state": "stopped", "migrating_to": "b"},
    ],
    "rules": [{"type": "nodes", "guests": ["ct:2"], "nodes": {"a": 1}}, {"type": "apart", "guests": ["vm:1", "ct:2"]}],
}

TARGETS = {
    message: (
        b'leader/leader-a/lease\n{"v":1,"epoch":3,"boot":"b","seq":1,"claim":true}',
        b'node/n%2F1/stats\n{"boot":"b","seq":1,"clock_s":1.5,"guest_cpu":[0.5],"guest_mem":[9],"guest_memhost":[0]}',
        b'leader/leader-a/command/n1\n{"step":"admit","id":"1-a","epoch":1,"boot":"b","memory":{"vm:1":5}}',
        b'operator/operator-o/request\n{"id":"s-1","verb":"drain","nodes":["a"],"ceiling":0.95}',
    ),
    converse: tuple(random.Random(seed).randbytes(160) for seed in range(8)),
    unit: (b"1h30m", b"8.5 GiB", b"85%", b"0.9"),
    rrd: (
        b"pve2-node/a:100::1700000000:0.5:16:0.25:0:68719476736:1073741824:0:0:9:1:5:5\n"
        b"pve-vm-9.0/100:50:web:running:0:1700000000:4:0.5:8589934592:4294967296:9:0:1:1:1:1:5e9:0:0:0:0:0:0\n",
    ),
    ha_rules: (
        b"rule=r type=node-affinity resources=vm:100,vm:101 nodes=a:2,b strict=1\n"
        b"rule=s type=resource-affinity affinity=positive resources=vm:102,vm:103\n"
        b"rule=t type=resource-affinity affinity=negative resources=vm:103,vm:104\n"
        b"group=g nodes=a,c restricted=0 nofailback=1",
    ),
    trace: (
        b"time,id,cpu,mem,memhost\n0,vm:1,0.5,1073741824,\n300,node:a,1e-1,2000,2100\n",
        b'time;id;cpu;mem;memhost\r\n2024-01-01T00:00:00Z;"vm:2";1,5;1.000;\r\n',
    ),
    cluster_file: (json.dumps(_CLUSTER).encode(), b'[[nodes]]\nname = "a"\nmaxcpu = 1\nmaxmem = "1GiB"\n'),
    configuration: (
        b'[mqtt]\nbrokers = ["mqtts://[::1]:8883"]\n[agent]\nlisten = "127.0.0.1:9741"\n'
        b'[limits]\nblackout = ["Mon-Fri 01:00-04:00"]\ntimezone = "UTC"\n[leader.etcd]\nendpoints = ["http://e:1"]\n',
    ),
}
"""Each target, with the inputs that the fuzzer starts from."""
