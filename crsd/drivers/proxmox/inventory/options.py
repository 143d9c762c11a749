"""Every option of qm.conf and pct.conf, and how it can tie a guest to its node.

The table follows qemu-server 9.2.6 and pve-container 6.1.10, and holds the options of version 8 too. A number at the
end of a key is written as '#'. What the table lacks is not taken for harmless: see `unjudged`.
"""

import re
from collections.abc import Iterator, Mapping
from enum import Enum
from typing import NamedTuple

from crsd.drivers.proxmox.values import Row, items, properties, text


class OptionTie(Enum):
    HARMLESS = "means the same on every node"
    LOCK = "keeps the guest from being moved while it is set"
    VOLUME = "names a volume or a path, which the target must reach or be sent"
    SNAPSHOTS = "shows snapshots, which not every storage can copy"
    FILE = "names a snippet, which nothing copies"
    NETWORK = "needs a bridge that leads to the same network"
    DEVICE = "can hand the guest a part of its host"
    LIVE = "can rule out a live migration"
    CPU = "needs CPU features"
    THREADS = "needs so many of the host's threads or NUMA nodes, or certain ones"
    MEMORY = "makes the target set all of the guest's memory aside"
    MACHINE = "needs a QEMU that knows the machine version"
    RAW = "is handed to QEMU or LXC unread"


class Option(NamedTuple):
    tie: OptionTie = OptionTie.HARMLESS
    parts: Mapping[str, OptionTie] | None = None
    """The sub-properties, if its value is a property string."""


def _made_of(tie: OptionTie, binding: str, harmless: str = "", **others: OptionTie) -> Option:
    parts = dict.fromkeys(binding.split(), tie) | dict.fromkeys(harmless.split(), OptionTie.HARMLESS)
    return Option(tie, parts | others)


def _harmless(parts: str) -> Option:
    return _made_of(OptionTie.HARMLESS, "", parts)


_PLAIN = """acpi allow-ksm autostart balloon bios bootdisk cipassword citype ciupgrade ciuser cloudinit cmode console
    cpulimit cpuunits debug description digest entrypoint env freeze hostname hotplug keephugepages keyboard localtime
    migrate_downtime migrate_speed name nameserver numa onboot ostype protection reboot running-nets-host-mtu runningcpu
    scsihw searchdomain shares snapstate snaptime sshkeys startdate swap tablet tags tdf template timezone tty
    unprivileged vcpus vmgenid vmstatestorage"""
_DRIVE_TUNING = """aio backup bps bps_max_length bps_rd bps_rd_length bps_rd_max_length bps_wr bps_wr_length
    bps_wr_max_length cache cyls detect_zeroes discard heads iops iops_max iops_max_length iops_rd iops_rd_length
    iops_rd_max iops_rd_max_length iops_wr iops_wr_length iops_wr_max iops_wr_max_length iothread mbps mbps_max mbps_rd
    mbps_rd_max mbps_wr mbps_wr_max model product queues rerror ro scsiblock secs serial ssd trans vendor werror wwn"""
_NIC_TUNING = """e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e firewall gw gw6 host-managed hwaddr i82551
    i82557b i82559er ip ip6 macaddr model name ne2k_isa ne2k_pci pcnet queues rate rtl8139 type virtio vmxnet3"""
_PCI_TUNING = "device-id driver legacy-igd mdev pcie rombar romfile sub-device-id sub-vendor-id vendor-id x-vga"
_DRIVE = _made_of(
    OptionTie.VOLUME, "file format media replicate shared size volume", _DRIVE_TUNING, snapshot=OptionTie.LIVE
)
_MOUNT = _made_of(
    OptionTie.VOLUME, "replicate shared size volume", "acl backup idmap keepattrs mountoptions mp quota ro"
)
_MACHINE_TUNING = "aw-bits enable-s3 enable-s4 viommu"

OPTIONS: Mapping[str, Option] = {
    **dict.fromkeys(_PLAIN.split(), Option()),
    "agent": _harmless("enabled freeze-fs freeze-fs-on-backup fstrim_cloned_disks guest-fsfreeze type"),
    "audio#": _harmless("device driver"),
    "boot": _harmless("legacy order"),
    "features": _harmless("force_rw_sys fuse keyctl mknod mount nesting"),
    "ipconfig#": _harmless("gw gw6 ip ip6"),
    "memory": _harmless("current"),
    "meta": _harmless("creation-qemu ctime"),
    "runningmachine": _harmless(f"type {_MACHINE_TUNING}"),
    "smbios#": _harmless("base64 family manufacturer product serial sku uuid version"),
    "spice_enhancements": _harmless("foldersharing videostreaming"),
    "startup": _harmless("down order up"),
    "watchdog": _harmless("action model"),
    "lock": Option(OptionTie.LOCK),
    **dict.fromkeys(("cdrom", "ide#", "sata#", "scsi#", "virtio#"), _DRIVE),
    **dict.fromkeys(("rootfs", "mp#"), _MOUNT),
    "efidisk#": _made_of(OptionTie.VOLUME, "file format size volume", "efitype ms-cert pre-enrolled-keys"),
    "tpmstate#": _made_of(OptionTie.VOLUME, "file format size volume", "version"),
    "unused#": _made_of(OptionTie.VOLUME, "file volume"),
    "vmstate": Option(OptionTie.VOLUME),
    "parent": Option(OptionTie.SNAPSHOTS),
    "cicustom": _made_of(OptionTie.FILE, "meta network user vendor"),
    "hookscript": Option(OptionTie.FILE),
    "net#": _made_of(OptionTie.NETWORK, "bridge host-tunnel link_down mtu tag trunks", _NIC_TUNING),
    "dev#": _made_of(OptionTie.DEVICE, "path", "deny-write gid mode uid"),
    "hostpci#": _made_of(OptionTie.DEVICE, "host mapping", _PCI_TUNING),
    "ivshmem": _made_of(OptionTie.DEVICE, "size", "name"),
    "parallel#": Option(OptionTie.DEVICE),
    "serial#": Option(OptionTie.DEVICE),
    "usb#": _made_of(OptionTie.DEVICE, "host mapping", "usb3"),
    "virtiofs#": _made_of(OptionTie.DEVICE, "dirid", "cache direct-io expose-acl expose-xattr"),
    "rng#": _made_of(OptionTie.DEVICE, "source", "max_bytes period"),
    "amd-sev": _made_of(OptionTie.LIVE, "type", "allow-smt kernel-hashes no-debug no-key-sharing"),
    "intel-tdx": _made_of(OptionTie.LIVE, "type", "attestation vsock-cid vsock-port"),
    "vga": _made_of(OptionTie.LIVE, "clipboard type", "memory"),
    "cpu": _made_of(
        OptionTie.CPU, "cputype flags guest-phys-bits phys-bits", "hidden hv-vendor-id level reported-model"
    ),
    **dict.fromkeys(("arch", "kvm"), Option(OptionTie.CPU)),
    **dict.fromkeys(("affinity", "cores", "smp", "sockets"), Option(OptionTie.THREADS)),
    "numa#": _made_of(OptionTie.THREADS, "hostnodes", "cpus memory policy"),
    "hugepages": Option(OptionTie.MEMORY),
    "machine": _made_of(OptionTie.MACHINE, "type", _MACHINE_TUNING),
    **dict.fromkeys(("args", "lxc"), Option(OptionTie.RAW)),
}

# Raw LXC keys that name nothing of the host, or whose values `guests.py` reads. An id map needs the target's subuid.
_JUDGED_LXC = re.compile(
    r"""lxc\.(apparmor\.(allow_\w+|raw) | arch | autodev | cap\.\w+ | environment(\.\w+)? | group | hook\.version
    | init\.\w+ | kmsg | log\.level | mount\.(auto|entry) | (prlimit|signal|start|sysctl)\..+ | [pt]ty\.max | uts\.name
    | cgroup2?\.(cpu|cpuset|devices|memory|pids)\..+)""",
    re.VERBOSE,
)
_STOCK_PROFILES = ("unconfined", "generated", "unchanged")
# QEMU arguments that only show the guest some text.
_JUDGED_ARGS = re.compile(r"\s*((-smbios\s+type=|-fw_cfg\s+name=)(?!\S*(file|path)=)\S+\s*|-uuid\s+\S+\s*)*")


def option_name(key: str) -> str:
    """'scsi#' for 'scsi12'."""
    stem = key.rstrip("0123456789")
    return key if stem == key else f"{stem}#"


def keys_of(config: Row, tie: OptionTie) -> list[str]:
    """The keys of a configuration that can tie the guest in this way."""
    return sorted(key for key in config if OPTIONS.get(option_name(key), Option()).tie is tie)


def raw_lxc(config: Row) -> list[tuple[str, str]]:
    """A container's raw LXC keys, with their values."""
    return [(text(entry[0]), text(entry[1])) for entry in map(items, items(config.get("lxc"))) if len(entry) == 2]


def unjudged(config: Row) -> Iterator[str]:
    """The options, sub-properties and raw settings of which crsd cannot tell whether they tie the guest."""
    for key in sorted(config):
        option = OPTIONS.get(option_name(key))
        if option is None:
            yield text(key)
        elif option.parts is not None:
            yield from (
                text(f"{part} of {key}") for part in properties(config[key]) if part and part not in option.parts
            )
    if not _JUDGED_ARGS.fullmatch(str(config.get("args", ""))):
        yield "args"
    for key, value in raw_lxc(config):
        if not (_JUDGED_LXC.fullmatch(key) or (key == "lxc.apparmor.profile" and value in _STOCK_PROFILES)):
            yield key
