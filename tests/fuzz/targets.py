"""What the fuzzer tries. Each target takes bytes, and may reject them only in the way that its parser promises."""

import contextlib
import functools
import json
import math
import random
import tempfile
import zlib
from pathlib import Path
from xml.etree.ElementTree import ParseError

from crsd.client.offline import read_cluster
from crsd.daemon.store import Store
from crsd.drivers.libvirt.definition import parse_definition
from crsd.drivers.proxmox.files import parse_ha_config
from crsd.drivers.proxmox.ha.manager import HaConfig
from crsd.drivers.proxmox.inventory.guests import needs_from_config
from crsd.drivers.proxmox.stats.entries import guest_from, node_from
from crsd.drivers.proxmox.stats.rrd import parse_rrd
from crsd.files.cluster_file import dump_cluster, load_cluster, parse_cluster
from crsd.files.scenario import load_scenario
from crsd.files.trace import read_trace
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words import options, units
from crsd.model.words.doubts import warnings_to
from crsd.protocol.agent import Info
from crsd.protocol.codec import MessageError, decode, encode
from crsd.protocol.ledger import Ledger
from crsd.protocol.topics import Topics
from crsd.replay.run import replay
from crsd.scheduler.state.history import History
from crsd.scheduler.whole_plan import plan
from crsd.settings.blackout import active_blackout
from crsd.settings.load import load_settings
from tests.fuzz.conversation import Listening, converse
from tests.fuzz.shaped import altered

TOPICS = Topics("c")
NODES = ("a", "b", "c")


@contextlib.contextmanager
def _file(name, data):
    with tempfile.TemporaryDirectory() as folder, warnings_to(str):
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
    _read_back_and_plan(cluster)


def _read_back_and_plan(cluster):
    with warnings_to(str):
        assert parse_cluster(json.loads(json.dumps(dump_cluster(cluster)))) == cluster
    with contextlib.suppress(InputError):
        assert math.isfinite(plan(cluster).imbalance_after)


def configuration(data):
    with _file("crsd.toml", data) as path, contextlib.suppress(InputError):
        load_settings(path)


def _json_or_altered(document, data):
    """Input that begins like JSON is the document. Any other says how to alter a good one."""
    return data if data.startswith((b"{", b"[")) else json.dumps(altered(document, data)).encode()


def cluster_values(data):
    cluster_file(_json_or_altered(_CLUSTER, data))


def resources(data):
    """A saved reply of /cluster/resources."""
    with _file("reply.json", _json_or_altered(_RESOURCES, data)) as path:
        try:
            cluster, _ = read_cluster(path)
        except InputError:
            return
    _read_back_and_plan(cluster)


def scenario(data):
    """A scenario.json that is accepted can be replayed."""
    with _file("scenario.json", _json_or_altered(_CONDITIONS, data)) as path, contextlib.suppress(InputError):
        path.with_name("cluster.json").write_text(json.dumps(_CLUSTER))
        path.with_name("trace.csv").write_text("time,id,cpu,mem,memhost\n0,vm:1,1,1e9,\n300,vm:1,3,2e9,\n")
        read = load_scenario(path.parent)
        assert math.isfinite(replay(read, None).score.overload)
        active_blackout(["Mon"], "Pacific/Kiritimati", read.start_s + read.duration_s)


def option(data):
    for parse in (options.parse_cores, options.parse_memory, options.parse_ceiling):
        with contextlib.suppress(InputError), warnings_to(str):
            assert 0 <= options.option_value("--x", parse, data.decode(errors="replace")) <= units.MAX_BYTES


def guest_config(data):
    """A Proxmox guest's configuration, as `key: value` lines. Nothing in it may raise."""
    config = dict(line.partition(": ")[::2] for line in data.decode(errors="replace").split("\n"))
    for sid in ("vm:100", "ct:100"):
        for running in (False, True):
            needs_from_config(sid, config, running)


def ha_files(data):
    """HA's resources, groups and rules, with a NUL between them."""
    texts = [*data.decode(errors="replace").split("\0"), "", ""]
    parse_ha_config(*texts[:3], NODES).rules_for({"vm:100": "a", "vm:101": "b"})


def domain_xml(data):
    """libvirt writes this itself, so only what is not XML, or has no number where one belongs, may be refused."""
    try:
        definition = parse_definition(data.decode(errors="replace"), active=bool(len(data) % 2))
    except ParseError:
        return
    except ValueError as error:
        if "int()" not in str(error):
            raise
    else:
        assert all(len(label) <= 255 for label in (*definition.tags, definition.cpu_model))


def _stored(chunks, load):
    with _file("state.db", b"") as path, contextlib.suppress(InputError, UnavailableError):
        assert Store(path).save(chunks) == ""
        return load(Store(path))
    return None


@functools.cache
def _ledger():
    return Listening().received["ledger"][-1].message.model_dump(mode="json")


def stored_ledger(data):
    """What opens can be stored again."""
    if ledger := _stored([_json_or_altered(_ledger(), data)], lambda store: store.load_document(Ledger)):
        assert Ledger.from_json(encode(ledger)) == ledger


def _record(history, start_s):
    with warnings_to(str):
        cluster = parse_cluster(_CLUSTER)
    for step in range(4):
        history.record(cluster, start_s + 500 * step)
    return history


def stored_history(data):
    """A history whose header is altered under a good checksum is refused, or works."""
    header, *rest = _record(History(), 1.8e9).dump()
    whole = json.loads(header[4:]) | {"as_written": None}
    # The unused slots and columns would take nearly all of the changes.
    part = whole | {key: whole[key][:5] for key in ("ids", "absent")} | {"numbers": [n[:5] for n in whole["numbers"]]}
    part = altered(part, data)
    with contextlib.suppress(TypeError, LookupError):
        for key in ("ids", "absent"):
            part[key] += whole[key][5:]
        for ring in (0, 1):
            part["numbers"][ring] += whole["numbers"][ring][5:]
    content = json.dumps(part).encode()
    if history := _stored([zlib.crc32(content).to_bytes(4) + content, *rest], lambda store: store.load(History.load)):
        _record(history, 1.8e9 + 3000).moments(history.ids(), 10)
        assert all(len(history.series(id).times) < 1000 for id in history.ids())
        assert History.load(history.dump()).ids() == history.ids()


_SCRIPTS = (b"", *(b"\0" + random.Random(seed).randbytes(5) for seed in range(4)))
_CONDITIONS = {"format": 1, "duration": "1h", "bandwidth": 1e9, "failing": ["vm:1"], "start": "2025-03-01T00:00:00Z"}
_SIZED = {"node": "a", "maxcpu": 8, "maxmem": 2**35, "mem": 2**32, "cpu": 0.5, "hastate": "started"}
_RESOURCES = [
    _SIZED | {"type": "node", "status": "online"},
    _SIZED | {"type": "node", "node": "b"},
    _SIZED | {"type": "qemu", "vmid": 100, "status": "running", "tags": "a;crsd-pin-b", "name": "web", "lock": ""},
    _SIZED | {"type": "lxc", "id": "lxc/101", "status": "stopped", "template": 0, "uptime": 5},
]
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
    cluster_values: _SCRIPTS,
    resources: (*_SCRIPTS, json.dumps(_RESOURCES).encode()),
    scenario: (*_SCRIPTS, json.dumps(_CONDITIONS).encode()),
    stored_ledger: (*_SCRIPTS, b'{"v":1}'),
    stored_history: _SCRIPTS,
    option: (b"4", b"8GiB", b"95%", b"17179869184"),
    guest_config: (
        b"cpu: host,flags=+aes\nscsi0: local-lvm:vm-100-disk-0,size=32G\nide2: local:iso/a.iso,media=cdrom\n"
        b"net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,tag=5\nhostpci0: 0000:01:00\ntags: a;b\nmemory: 2048\ncores: 2\n"
        b"numa0: cpus=0-1,hostnodes=0-1\naffinity: 0-3\nmachine: pc-q35-8.1\nhugepages: 2\nusb0: host=1-2\nsockets: 1",
        b"rootfs: tank:subvol-100-disk-0,size=8G\nmp0: /srv,mp=/srv,shared=1\narch: amd64\ndev0: /dev/null",
    ),
    ha_files: (
        b"vm: 100\n\tgroup g\n\nvm: 101\n\tstate started\n\0group: g\n\tnodes a:2,b\n\trestricted 1\n\0"
        b"resource-affinity: s\n\taffinity negative\n\tresources vm:100,vm:101\n",
    ),
    domain_xml: (
        b"<domain><memory>1048576</memory><vcpu current='1'>2</vcpu><cpu mode='custom'><model>qemu64</model></cpu>"
        b"<metadata><t:tags xmlns:t='urn:crsd:tags:1'>a;b</t:tags></metadata><os><nvram>/n</nvram></os><devices>"
        b"<disk type='file'><source file='/d'/><target dev='vda'/></disk><hostdev type='pci'/></devices></domain>",
    ),
    configuration: (
        b'[mqtt]\nbrokers = ["mqtts://[::1]:8883"]\n[agent]\nlisten = "127.0.0.1:9741"\n'
        b'[limits]\nblackout = ["Mon-Fri 01:00-04:00"]\ntimezone = "UTC"\n[leader.etcd]\nendpoints = ["http://e:1"]\n',
    ),
}
"""Each target, with the inputs that the fuzzer starts from."""
