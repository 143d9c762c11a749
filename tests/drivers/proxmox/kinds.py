"""One guest on pve1 for each kind of harmful move. pve2 is like pve1, and pve3 differs in many ways."""

from typing import NamedTuple

from tests.drivers.proxmox.fake.state import FLAGS


class Kind(NamedTuple):
    verdict: str
    """Of a move to pve3: 'safe', a risk, 'impossible', or for a guest that can go nowhere 'blocked' or 'locked'."""
    words: str
    config: dict
    attributes: dict | None = None


def nic(options):
    return {"net0": f"virtio=BC:24:11:00:00:01,{options}"}


SNAPSHOT = {"parent": "old"}
STOPPED = {"status": "stopped"}
KINDS = {
    "vm:100": Kind("safe", "", {"cpu": "x86-64-v2-AES", "args": "-smbios type=0,vendor=x"}),
    "vm:101": Kind("impossible", "CPU feature avx512f", {"cpu": "Skylake-Server-noTSX-IBRS"}),
    "vm:102": Kind("impossible", "CPU feature md_clear", {"cpu": "kvm64,flags=+md-clear"}),
    "vm:103": Kind("cpu-flags", "lacks avx512f, md_clear", {"cpu": "host"}),
    "vm:104": Kind("impossible", "CPU feature avx512f", {"cpu": "custom-wide"}),
    "vm:105": Kind("safe", "", {"cpu": "custom-narrow"}),
    "vm:106": Kind("unseen", "CPU type Futurelake", {"cpu": "Futurelake"}),
    "vm:107": Kind("impossible", "machine version pc-q35-11.0", {}, {"machine": "pc-q35-11.0+pve0"}),
    "vm:108": Kind("impossible", "48 CPU threads", {"affinity": "0,40-47"}),
    "vm:109": Kind("impossible", "2 NUMA nodes", {"numa0": "cpus=0-3,hostnodes=0-1,policy=bind"}),
    "vm:110": Kind("network", "no port on the target", nic("bridge=half")),
    "vm:111": Kind("network", "no port on its node", nic("bridge=other")),
    "ct:112": Kind("network", "simple SDN zone", {"net0": "name=eth0,bridge=nat"}),
    "vm:113": Kind("network", "VLAN 30", nic("bridge=trunk,tag=30")),
    "vm:114": Kind("network", "MTU of only 1500", nic("bridge=jumbo")),
    "vm:115": Kind("network", "QEMU's own NAT", nic("firewall=0")),
    "vm:116": Kind("backup", "by-vmid runs on pve1 alone", {}),
    "ct:117": Kind("backup", "by-pool runs on pve1 alone", {}, {"pool": "gold/db"}),
    "vm:118": Kind("safe", "", {}, {"pool": "silver"}),
    "vm:119": Kind("locked", "backup", {}),
    "vm:120": Kind("file", "local:snippets/a.sh", {"hookscript": "local:snippets/a.sh"}),
    "vm:121": Kind("file", "local:snippets/n.yml", {"cicustom": "user=ceph:snippets/u,network=local:snippets/n.yml"}),
    "vm:122": Kind("unseen", "its args", {"args": "-chardev file,id=x,path=/opt/x"}),
    "vm:123": Kind("unseen", "novel of scsi1, warp", {"warp": "9", "scsi1": "ceph:vm-123-disk-1,novel=1"}),
    "ct:124": Kind("unseen", "lxc.idmap", {"lxc": [["lxc.idmap", "u 0 5 1"], ["lxc.cap.drop", ""]]}),
    "vm:125": Kind("unseen", "/dev/hwrng", {"rng0": "source=/dev/hwrng"}),
    "vm:126": Kind("blocked", "virtio-gl", {"vga": "virtio-gl,memory=64"}),
    "vm:127": Kind("blocked", "snapshot=1 of scsi1", {"scsi1": "ceph:vm-127-disk-1,snapshot=1"}),
    "vm:128": Kind(
        "blocked", "is a linked clone", {"scsi0": "local:129/base-129-disk-0.qcow2/128/vm-128-disk-0.qcow2"}
    ),
    "vm:129": Kind("blocked", "clones rest", {"scsi0": "local:129/base-129-disk-0.qcow2", "template": 1}, STOPPED),
    "vm:130": Kind("safe", "", {"scsi0": "local-lvm:base-130-disk-0,size=1G", "template": 1}, STOPPED),
    "ct:131": Kind("blocked", "snapshots of", {"rootfs": "local-lvm:vm-131-disk-0"} | SNAPSHOT),
    "vm:132": Kind("blocked", "snapshots of", {"scsi0": "local:132/vm-132-disk-0.raw"} | SNAPSHOT, STOPPED),
    "vm:133": Kind("safe", "", {"scsi0": "local:133/vm-133-disk-0.qcow2"} | SNAPSHOT, STOPPED),
    "vm:134": Kind("blocked", "belongs to guest 999", {"scsi1": "tank:vm-999-disk-0"}),
    "vm:135": Kind("safe", "", {"hugepages": "2"}),
    "vm:136": Kind("unseen", "host-tunnel", nic("bridge=vmbr0,host-tunnel=1")),
}


def populate(fake):
    for node in fake.nodes.values():
        node.bridges, node.maxmem = ("vmbr0", "half", "other", "trunk", "jumbo"), 16 * node.maxmem
    for name in ("pve1", "pve2"):
        node = fake.nodes[name]
        node.flags, node.maxcpu, node.sockets = f"{FLAGS} avx512f md_clear hwp", 64, 2
        node.machines += ("11.0",)
        node.bridge_options = {"other": {"bridge_ports": ""}, "jumbo": {"mtu": "9000"}}
    fake.nodes["pve3"].bridge_options = {
        "half": {"type": "OVSBridge"},
        "trunk": {"bridge_vlan_aware": 1, "bridge_vids": "2-20 40"},
    }
    fake.zones, fake.vnets = [{"zone": "lone", "type": "simple"}], [{"vnet": "nat", "zone": "lone"}]
    fake.cpu_models = [
        {"cputype": "custom-wide", "reported-model": "Haswell", "flags": "+avx512f"},
        {"cputype": "custom-narrow", "reported-model": "Skylake-Server", "flags": "-avx512f"},
    ]
    fake.backups = [
        {"id": "by-vmid", "node": "pve1", "vmid": "116,118"},
        {"id": "by-pool", "node": "pve1", "pool": "gold/db"},
        {"id": "there", "node": "pve3", "all": 1, "exclude": "116,117"},
        {"id": "off", "vmid": "116", "enabled": 0},
    ]
    log = [
        "INFO: starting new backup job: vzdump 100 119 --mode snapshot",
        "INFO: Finished Backup of VM 100 (00:01:00)",
    ]
    fake.workers.record("pve1", "vzdump", log=log)
    fake.workers.record("pve3", "vzdump", log=["INFO: starting new backup job: vzdump 900 901"])
    for sid, kind in KINDS.items():
        vars(fake.add(sid, "pve1", cpu=0.05)).update(kind.attributes or {})
        fake.configure(sid, **kind.config)
