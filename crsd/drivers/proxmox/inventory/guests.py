"""What a guest needs from its node, read from its configuration and from Proxmox's own preconditions."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from crsd.drivers.proxmox.api import ApiError, ReadApi, optional_rows
from crsd.drivers.proxmox.inventory.cpu import VirtualCpu
from crsd.drivers.proxmox.inventory.networks import Nic
from crsd.drivers.proxmox.inventory.options import OptionTie, keys_of, raw_lxc, unjudged
from crsd.drivers.proxmox.inventory.volumes import Volume, source_of, volume_from
from crsd.drivers.proxmox.stats.run_state import read_status
from crsd.drivers.proxmox.values import (
    Row,
    flag,
    guest_path,
    items,
    number,
    properties,
    ranges,
    rows,
    shared,
    table,
    text,
    words,
)

_CLIPBOARD = "clipboard=vnc"
# Every host has these, so a guest that is handed one starts anywhere.
_COMMON_DEVICES = ("/dev/net/tun", "/dev/net", "/dev/fuse", "/dev/random", "/dev/urandom")
_HARDWARE_RNG = "/dev/hwrng"
_CPU_IN_ARGS = re.compile(r"(?:^|\s)-cpu\s+['\"]?([\w.-]+)")


@dataclass(frozen=True, slots=True)
class Needs:
    tags: tuple[str, ...] = ()
    lock: str = ""
    is_template: bool = False
    cpu: VirtualCpu = field(default_factory=VirtualCpu)
    emulated: bool = False
    """Whether QEMU emulates its CPU, which then needs nothing of the host's."""
    threads: int = 0
    """The threads that a host must have to start it."""
    pinned_threads: int = 0
    numa_nodes: int = 0
    """How many the host must have for all of those that the guest is bound to."""
    unlimited: bool = False
    """Whether it is a container that may use all of its host's CPU."""
    hugepages: str = ""
    pins_memory: bool = False
    machine: str = ""
    """The machine version that it runs, or else the one in its configuration."""
    devices: tuple[str, ...] = ()
    """What ties it to its node."""
    live_devices: tuple[str, ...] = ()
    """What ties it to its node while it runs."""
    hardware: tuple[str, ...] = ()
    """What another host may have too, though the API does not show it."""
    volumes: tuple[Volume, ...] = ()
    nics: tuple[Nic, ...] = ()
    has_snapshots: bool = False
    unjudged: tuple[str, ...] = ()
    unfit_nodes: tuple[tuple[str, str], ...] = ()
    """Nodes, each with what Proxmox's preconditions say that it lacks."""


def read_needs(api: ReadApi, node: str, sid: str, running: bool, *, with_machine: bool = False) -> Needs:
    """A guest's needs, with as few requests as its configuration allows. VM.Audit is enough for this."""
    needs = read_config(api, node, sid, running)
    if sid.startswith("ct:"):
        return needs
    if running and with_machine:
        needs = replace(needs, machine=read_status(api, node, sid).machine or needs.machine)
    # The preconditions are costly, tell more only of devices and snapshots, and are refused for a locked guest.
    if needs.lock or not (needs.devices or needs.live_devices or needs.has_snapshots):
        return needs
    try:
        return with_preconditions(needs, read_preconditions(api, node, sid))
    except ApiError as error:
        if error.status != 403:
            raise
    return with_snapshots(api, node, sid, needs) if needs.has_snapshots else needs


def read_config(api: ReadApi, node: str, sid: str, running: bool) -> Needs:
    """A guest's needs by its present configuration, pending changes left out."""
    return needs_from_config(sid, table(api.get(f"{guest_path(node, sid)}/config", current=1)), running)


def read_preconditions(api: ReadApi, node: str, sid: str) -> Row:
    """Proxmox's own objections to moving a guest. This needs VM.Migrate."""
    try:
        return table(api.get(f"{guest_path(node, sid)}/migrate"))
    except ApiError as error:
        # Version 8 has none for containers.
        if error.status == 501:
            return {}
        raise


def with_snapshots(api: ReadApi, node: str, sid: str, needs: Needs) -> Needs:
    """A guest's needs with the volumes of its snapshots, at one request for each."""
    path = guest_path(node, sid)
    for name in (text(row.get("name")) for row in optional_rows(api, f"{path}/snapshot") or ()):
        if name != "current":
            drives = _drives(table(api.get(f"{path}/config", snapshot=name)))
            needs = _with_volumes(needs, [volume_from(key, drive, name) for key, drive in drives.items()])
            needs = replace(needs, has_snapshots=True)
    return needs


def needs_from_config(sid: str, config: Row, running: bool) -> Needs:
    """A guest's needs by its configuration alone."""
    drives = _drives(config)
    snippets = [("cicustom", volid) for volid in properties(config.get("cicustom")).values()]
    volumes = [volume_from(key, drive) for key, drive in drives.items()]
    volumes += [
        volume_from(key, {"file": volid}) for key, volid in (("hookscript", config.get("hookscript")), *snippets)
    ]
    needs = Needs(
        tags=shared(words(config.get("tags"))),
        lock=text(config.get("lock")),
        is_template=flag(config.get("template")),
        devices=(*_devices(config), *_host_paths(config, drives)),
        volumes=tuple(filter(None, volumes)),
        nics=shared(tuple(dict.fromkeys(Nic.parse(config[key]) for key in keys_of(config, OptionTie.NETWORK)))),
        has_snapshots="parent" in config,
        unjudged=tuple(dict.fromkeys(unjudged(config))),
    )
    return _of_container(needs, config) if sid.startswith("ct:") else _of_vm(needs, config, drives, running)


def with_preconditions(needs: Needs, reply: Row) -> Needs:
    """A VM's needs, corrected by what only Proxmox knows: device mappings, and the disks of snapshots."""
    running = flag(reply.get("running"))
    mapped = table(reply.get("mapped-resource-info"))
    named = {text(device) for device in items(reply.get("local_resources"))}
    for device in map(text, items(reply.get("mapped-resources"))):
        if running and not flag(table(mapped.get(device)).get("live-migration")):
            named.add(device)
    # Proxmox has the last word on the clipboard and on mapped PCI devices, which some versions can move.
    live = tuple(device for device in needs.live_devices if device != _CLIPBOARD or device in named)
    named |= set(needs.devices) - {device for device in mapped if device.startswith("hostpci")}

    unfit = []
    for node, lacks in table(reply.get("not_allowed_nodes")).items():
        if storages := items(table(lacks).get("unavailable_storages")):
            unfit.append((text(node), f"lacks the storage {text(storages[0])}"))
        elif devices := items(table(lacks).get("unavailable-resources")):
            unfit.append((text(node), f"has no mapping for {text(devices[0])}"))
    disks = [_local_disk(disk) for disk in rows(reply.get("local_disks")) if not flag(disk.get("is_cloudinit"))]
    return replace(
        _with_volumes(needs, disks),
        devices=tuple(sorted(named - {"", *live})),
        live_devices=live,
        unfit_nodes=tuple(unfit),
    )


def _local_disk(disk: Row) -> Volume | None:
    drive = {"volume": disk.get("volid"), "media": "cdrom" if flag(disk.get("cdrom")) else ""}
    in_use = flag(disk.get("is_attached")) or flag(disk.get("is_unused"))
    snapshots = "" if in_use else text(", ".join(sorted(table(disk.get("referenced_in_snapshot")))))
    return volume_from(text(disk.get("drivename")) or "snapshot", drive, snapshots)


def _with_volumes(needs: Needs, more: list[Volume | None]) -> Needs:
    known = {(volume.storage, volume.kind, volume.name) for volume in needs.volumes}
    added = (volume for volume in more if volume and (volume.storage, volume.kind, volume.name) not in known)
    return replace(needs, volumes=(*needs.volumes, *added))


def _of_container(needs: Needs, config: Row) -> Needs:
    cpusets = {key.rpartition(".cpuset.")[2]: value for key, value in raw_lxc(config)}
    return replace(
        needs,
        unlimited=not (number(config.get("cores")) or number(config.get("cpulimit"))),
        pinned_threads=_enough_for(cpusets.get("cpus")),
        numa_nodes=_enough_for(cpusets.get("mems")),
    )


def _of_vm(needs: Needs, config: Row, drives: Mapping[str, Row], running: bool) -> Needs:
    cpu = VirtualCpu.parse(config.get("cpu"))
    if overridden := _CPU_IN_ARGS.findall(str(config.get("args", ""))):
        cpu = VirtualCpu(text(overridden[-1]))
    sockets = number(config.get("sockets")) or number(config.get("smp")) or 1
    bound = (properties(config[key]).get("hostnodes") for key in keys_of(config, OptionTie.THREADS))
    display = properties(config.get("vga"), "type")
    special = [key for key in ("amd-sev", "intel-tdx") if key in config]
    special += ["virtio-gl"] if display.get("type") == "virtio-gl" else []
    # The writes to such a drive are in a temporary file on the host.
    live = [*special, *(f"snapshot=1 of {key}" for key, drive in drives.items() if flag(drive.get("snapshot")))]
    live += [_CLIPBOARD] if display.get("clipboard") == "vnc" else []
    hardware = [f"for {name}" for name in special]
    offloads = (flag(properties(config[key]).get("host-tunnel")) for key in keys_of(config, OptionTie.NETWORK))
    hardware += ["for host-tunnel"] if any(offloads) else []
    hardware += [_HARDWARE_RNG] if properties(config.get("rng0"), "source").get("source") == _HARDWARE_RNG else []
    return replace(
        needs,
        cpu=shared(cpu),
        emulated=not flag(config.get("kvm"), True),
        threads=int(min(sockets, 1e3) * min(number(config.get("cores")) or 1, 1e6)),
        pinned_threads=_enough_for(config.get("affinity")),
        numa_nodes=max(map(_enough_for, bound), default=0),
        hugepages=text(config.get("hugepages")),
        pins_memory=any(key.startswith("hostpci") for key in config),
        machine=text(properties(config.get("machine"), "type").get("type")),
        live_devices=tuple(live) if running else (),
        hardware=tuple(hardware),
    )


def _enough_for(numbers: object) -> int:
    return max((last + 1 for _, last in ranges(numbers)), default=0)


def _drives(config: Row) -> dict[str, Row]:
    return {key: properties(config[key], "volume") for key in keys_of(config, OptionTie.VOLUME)}


def _devices(config: Row) -> Iterator[str]:
    for key in keys_of(config, OptionTie.DEVICE):
        device = properties(config[key], "host")
        source = text(device.get("host") or device.get("path"))
        if not (key.startswith("rng") or source.lower() in ("spice", "socket") or source in _COMMON_DEVICES):
            yield text(key)


def _host_paths(config: Row, drives: Mapping[str, Row]) -> Iterator[str]:
    for key, drive in drives.items():
        if source_of(drive) == "cdrom" or (source_of(drive).startswith("/") and not flag(drive.get("shared"))):
            yield text(f"{key} ({source_of(drive)} of the host)")
    # Proxmox does not look at raw LXC options: it would move the container, which then could not start.
    for key, value in raw_lxc(config):
        source = value.partition(" ")[0]
        if key == "lxc.mount.entry" and source.startswith("/") and source not in _COMMON_DEVICES:
            yield text(f"lxc.mount.entry ({source} of the host)")
