"""The fake cluster's nodes and guests, and the files of /etc/pve that show them."""

import itertools
import json
import threading
import time
from dataclasses import dataclass, field

from crsd.model.words.units import GIB, TIB

FLAGS = "fpu lm cx16 lahf_lm pni popcnt sse4_1 sse4_2 ssse3 aes abm avx avx2 bmi1 bmi2 f16c fma movbe xsave svm"
OWN_CPU, OWN_MEM = 0.25, 2 * GIB


@dataclass
class FakeNode:
    name: str
    release: int
    maxcpu: int = 16
    maxmem: int = 64 * GIB
    arcsize: int = 0
    online: bool = True
    ha_state: str = "online"
    model: str = "AMD EPYC 7302"
    vendor: str = "AuthenticAMD"
    flags: str = FLAGS
    bridges: tuple = ("vmbr0",)
    storages: dict = field(default_factory=lambda: dict.fromkeys(("ceph", "local", "local-lvm", "tank"), TIB))
    """Free bytes on each active storage."""
    sockets: int = 1
    bridge_options: dict = field(default_factory=dict)
    machines: tuple = ("9.2", "9.2+pve1", "10.0", "10.0+pve1")
    cpu_pressure: float = 0.0
    memory_pressure: float = 0.0
    uptime: int = 86400
    address: str = ""


@dataclass
class FakeGuest:
    sid: str
    node: str
    config: dict
    cores: int
    cpu: float
    mem: int
    status: str
    pid: int = 0
    started: float = 0.0
    version: int = 0
    ha: dict | None = None
    ha_state: str = "started"
    ha_target: str = ""
    script: list = field(default_factory=list)
    """How its next migrations go: see `workers.py`."""
    preconditions: dict = field(default_factory=dict)
    pool: str = ""
    machine: str = "pc-i440fx-9.2+pve1"
    resident: int = 0
    snapshots: dict = field(default_factory=dict)
    """By name: how its configuration differs."""

    @property
    def vmid(self):
        return int(self.sid[3:])

    @property
    def kind(self):
        return "lxc" if self.sid.startswith("ct:") else "qemu"

    @property
    def running(self):
        return self.status != "stopped"

    @property
    def maxmem(self):
        return int(self.config["memory"]) << 20

    @property
    def uptime(self):
        return int(time.time() - self.started) if self.running else 0


class State:
    STORAGES = (("ceph", "rbd", 1), ("local", "dir", 0), ("local-lvm", "lvmthin", 0), ("tank", "zfspool", 0))

    def __init__(self, nodes, release):
        self.lock = threading.RLock()
        self.release = release
        self.nodes = {name: FakeNode(name, release) for name in nodes}
        self.guests = {}
        self.quorate = True
        self.rules, self.groups, self.replication = [], [], []
        self.ha_commands, self.disarm, self.crs = [], None, ""
        self.disarm_state, self.other_commands = "disarmed", ""
        self.backups, self.zones, self.vnets, self.cpu_models = [], [], [], []
        self.ceph, self.qdevice, self.corosync = None, "", ""
        self.counter = itertools.count(1000)

    def add(self, sid, node, *, cpu=0.5, mem=2 * GIB, status="running", ha=None, **config):
        """A guest on shared storage. Further keywords go into its configuration, where None takes a key out."""
        own = {"name": f"guest{sid[3:]}", "cores": 4, "memory": str(max(4096, mem >> 20))}
        own |= {"net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0"}
        own |= {"rootfs" if sid.startswith("ct:") else "scsi0": f"ceph:vm-{sid[3:]}-disk-0,size=8G"}
        config = {key: value for key, value in (own | config).items() if value is not None}
        guest = FakeGuest(sid, node, config, config.get("cores", self.nodes[node].maxcpu), cpu, mem, status, ha=ha)
        guest.pid, guest.started, guest.version = next(self.counter), time.time() - 3600, next(self.counter)
        self.guests[sid] = guest
        return guest

    def configure(self, sid, **changes):
        guest = self.guests[sid]
        guest.config = {key: value for key, value in (guest.config | changes).items() if value is not None}
        guest.version = next(self.counter)

    def start(self, sid):
        guest = self.guests[sid]
        guest.status, guest.pid, guest.started = "running", next(self.counter), time.time()

    def is_managed(self, guest):
        return guest.ha is not None and guest.ha.get("state") != "ignored" and self.disarm != "ignore"

    def partners(self, sid, affinity):
        rules = [rule for rule in self.rules if rule["type"] == "resource-affinity" and rule["affinity"] == affinity]
        lists = [rule["resources"].split(",") for rule in rules]
        return sorted({other for members in lists if sid in members for other in members} - {sid})

    def node_use(self, node):
        """The share of its CPU, and its bytes."""
        guests = [guest for guest in self.guests.values() if guest.node == node.name and guest.running]
        cpu = min(1.0, (OWN_CPU + sum(guest.cpu for guest in guests)) / node.maxcpu)
        return cpu, OWN_MEM + node.arcsize + sum(guest.mem for guest in guests)

    def ha_resources(self):
        return [{"sid": sid, "type": sid[:2], **guest.ha} for sid, guest in self.guests.items() if guest.ha is not None]

    def manager_status(self):
        services = {
            sid: {"node": guest.node, "state": guest.ha_state, "running": 1, "uid": "x" * 22}
            | ({"target": guest.ha_target} if guest.ha_state == "migrate" else {})
            for sid, guest in self.guests.items()
            if guest.ha is not None and guest.ha.get("state") != "ignored"
        }
        if not services and all(node.ha_state == "online" for node in self.nodes.values()):
            return {"node_status": {}}
        status = {"node_status": {name: node.ha_state for name, node in self.nodes.items()}, "service_status": services}
        status |= {"disarm": {"mode": self.disarm, "state": self.disarm_state}} if self.disarm else {}
        return status | {"master_node": next(iter(self.nodes)), "timestamp": int(time.time())}

    def files(self, own):
        """The files of one node's /etc/pve, but for .rrd."""
        nodelist = {name: {"id": n, "online": int(node.online)} for n, (name, node) in enumerate(self.nodes.items(), 1)}
        for name, node in self.nodes.items():
            nodelist[name] |= {"ip": node.address} if node.address else {}
        cluster = {"name": "test", "version": 3, "nodes": len(nodelist), "quorate": int(self.quorate)}
        ids = {g.vmid: {"node": g.node, "type": g.kind, "version": g.version} for g in self.guests.values()}
        resources = [{"type": row["type"], "id": row["sid"][3:]} | row for row in self.ha_resources()]
        return {
            ".members": json.dumps({"nodename": own, "version": 7, "cluster": cluster, "nodelist": nodelist}),
            ".vmlist": json.dumps({"version": 1} | ({"ids": ids} if ids else {})),
            "datacenter.cfg": "keyboard: en-us\n" + (f"crs: {self.crs}\n" if self.crs else ""),
            "corosync.conf": self.corosync,
            "ha/resources.cfg": _sections(resources, "id"),
            "ha/groups.cfg": _sections([{"type": "group"} | group for group in self.groups], "group"),
            "ha/rules.cfg": _sections(self.rules, "rule"),
            "ha/manager_status": json.dumps(self.manager_status()),
            "ha/crm_commands": "".join(f"migrate {sid} {target}\n" for sid, target in self.ha_commands)
            + self.other_commands,
        }

    def rrd_lines(self, now):
        """One round of pvestatd on every online node, by key."""
        lines = {}
        for name, node in self.nodes.items():
            if node.online:
                cpu, mem = self.node_use(node)
                old = [86400, "", now, 0.4, node.maxcpu, cpu, 0.001, node.maxmem, mem, GIB, 0, TIB, GIB, 12345, 67890]
                new = [*old, node.maxmem - mem, node.arcsize, node.cpu_pressure, 7.5, 6.5, node.memory_pressure, 0.25]
                lines |= {f"pve-node-9.0/{name}": new} if node.release >= 9 else {f"pve2-node/{name}": old}
        for guest in self.guests.values():
            if not self.nodes[guest.node].online:
                continue
            # A process's first sample of CPU use is 0.
            first = time.time() - guest.started < 0.3
            cpu, mem = (0 if first else guest.cpu / guest.cores, guest.mem) if guest.running else ("U", "U")
            head = [guest.uptime, guest.config["name"], guest.status, guest.config.get("template", 0), now, guest.cores]
            counters = [2684665593, 1535187842, 1756802758, 20200038400] if guest.running else ["U"] * 4
            if self.nodes[guest.node].release < 9:
                lines[f"pve2.3-vm/{guest.vmid}"] = [*head, cpu, guest.maxmem, mem, 8 * GIB, 0, *counters]
            else:
                inside, host = (mem * 3 // 4, mem) if guest.running and guest.kind == "qemu" else (mem, "U")
                tail = [*counters, host, *["0.00" if guest.running else "U"] * 6]
                lines[f"pve-vm-9.0/{guest.vmid}"] = [*head, cpu, guest.maxmem, inside, 8 * GIB, 0, *tail]
        return {key: ":".join(map(str, values)) for key, values in lines.items()}


def _sections(rows, name):
    def body(row):
        return "".join(f"\t{key} {value}\n" for key, value in row.items() if key not in (name, "type", "sid"))

    return "\n".join(f"{row['type']}: {row[name]}\n{body(row)}" for row in rows)
