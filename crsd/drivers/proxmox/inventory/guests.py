"""What a guest needs from its node, read from its configuration and from Proxmox's own preconditions."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from crsd.drivers.proxmox.api import ApiError, ReadApi
from crsd.drivers.proxmox.values import Row, flag, guest_path, items, number, properties, rows, table, text, words
from crsd.model.units import parse_size

_DRIVE = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused|mp)\d+|rootfs|vmstate")
_NET = re.compile(r"net\d+")
_DEVICE = re.compile(r"(hostpci|usb|serial|parallel|virtiofs|dev)\d+|ivshmem|amd-sev|intel-tdx")
_ONLY_WHILE_RUNNING = ("amd-sev", "intel-tdx")
_CLIPBOARD = "clipboard=vnc"
# Every host has these, so a container that is handed one starts anywhere.
_COMMON_DEVICES = ("/dev/net/tun", "/dev/net", "/dev/fuse")


@dataclass(frozen=True, slots=True)
class Volume:
    drive: str
    storage: str
    kind: Literal["disk", "ISO image", "cloud-init drive", "hook script"] = "disk"
    size: int = 0
    replicate: bool = True


@dataclass(frozen=True, slots=True)
class Needs:
    tags: tuple[str, ...] = ()
    lock: str = ""
    cpu_model: str = ""
    threads: int = 0
    """The threads that a host must have to start it."""
    unlimited: bool = False
    """Whether it is a container that may use all of its host's CPU."""
    devices: tuple[str, ...] = ()
    """What ties it to its node."""
    volumes: tuple[Volume, ...] = ()
    bridges: tuple[str, ...] = ()
    has_snapshots: bool = False
    unfit_nodes: Mapping[str, str] = field(default_factory=dict)
    """By node: what Proxmox's preconditions say that it lacks."""


def read_needs(api: ReadApi, node: str, sid: str, running: bool) -> Needs:
    """A guest's needs by its present configuration, pending changes left out. VM.Audit is enough for this."""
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


def needs_from_config(sid: str, config: Row, running: bool) -> Needs:
    """A guest's needs by its configuration alone."""
    drives = {key: properties(config[key], "volume") for key in sorted(config) if _DRIVE.fullmatch(key)}
    bridges = {text(properties(config[key]).get("bridge")) for key in config if _NET.fullmatch(key)}
    volumes = [volume for key, drive in drives.items() if (volume := _volume(key, drive))]
    if script := _storage_of(config.get("hookscript")):
        volumes.append(Volume("hookscript", script, "hook script"))
    needs = Needs(
        tags=words(config.get("tags")),
        lock=text(config.get("lock")),
        devices=(*_devices(config, running), *_host_paths(config, drives)),
        volumes=tuple(volumes),
        bridges=tuple(sorted(bridges - {""})),
        has_snapshots="parent" in config,
    )
    if sid.startswith("ct:"):
        return replace(needs, unlimited=not (number(config.get("cores")) or number(config.get("cpulimit"))))
    model = text(properties(config.get("cpu"), "cputype").get("cputype")) or "kvm64"
    threads = min(number(config.get("sockets")) or 1, 1e3) * min(number(config.get("cores")) or 1, 1e6)
    return replace(needs, cpu_model=model, threads=int(threads))


def with_preconditions(needs: Needs, reply: Row) -> Needs:
    """A VM's needs, corrected by what only Proxmox knows: device mappings, and the disks of snapshots."""
    running = flag(reply.get("running"))
    mapped = table(reply.get("mapped-resource-info"))
    named = {text(device) for device in items(reply.get("local_resources"))}
    for device in map(text, items(reply.get("mapped-resources"))):
        if running and not flag(table(mapped.get(device)).get("live-migration")):
            named.add(device)
    # Proxmox has the last word on the clipboard and on mapped PCI devices, which some versions can move.
    named |= set(needs.devices) - {_CLIPBOARD, *(device for device in mapped if device.startswith("hostpci"))}

    known = {volume.storage for volume in needs.volumes if volume.kind != "cloud-init drive"}
    more = (
        _volume(
            text(disk.get("drivename")) or "snapshot",
            {"volume": disk.get("volid"), "media": "cdrom" if flag(disk.get("cdrom")) else ""},
        )
        for disk in rows(reply.get("local_disks"))
        if not flag(disk.get("is_cloudinit"))
    )
    volumes = tuple(volume for volume in more if volume and volume.storage not in known)

    unfit = {}
    for node, lacks in table(reply.get("not_allowed_nodes")).items():
        if storages := items(table(lacks).get("unavailable_storages")):
            unfit[node] = f"lacks the storage {text(storages[0])}"
        elif devices := items(table(lacks).get("unavailable-resources")):
            unfit[node] = f"has no mapping for {text(devices[0])}"
    return replace(needs, devices=tuple(sorted(named - {""})), volumes=needs.volumes + volumes, unfit_nodes=unfit)


def _source(drive: Row) -> str:
    return text(drive.get("volume") or drive.get("file"))


def _storage_of(volid: object) -> str:
    storage, colon, _ = text(volid).partition(":")
    return storage if colon and not storage.startswith("/") else ""


def _volume(key: str, drive: Row) -> Volume | None:
    if not (storage := _storage_of(_source(drive))):
        return None
    if re.search(r"vm-\d+-cloudinit|:cloudinit$", _source(drive)):
        return Volume(key, storage, "cloud-init drive")
    if drive.get("media") == "cdrom":
        return Volume(key, storage, "ISO image")
    try:
        size = int(number(drive.get("size", 0)) or parse_size(drive.get("size")))
    except ValueError:
        size = 0
    return Volume(key, storage, "disk", size, flag(drive.get("replicate"), True))


def _devices(config: Row, running: bool) -> Iterator[str]:
    for key in sorted(filter(_DEVICE.fullmatch, config)):
        device = properties(config[key], "host")
        source = text(device.get("host") or device.get("path"))
        virtual = source.lower() in ("spice", "socket") or source in _COMMON_DEVICES
        if not virtual and (running or key not in _ONLY_WHILE_RUNNING):
            yield key
    if running and properties(config.get("vga")).get("clipboard") == "vnc":
        yield _CLIPBOARD


def _host_paths(config: Row, drives: Mapping[str, Row]) -> Iterator[str]:
    for key, drive in drives.items():
        if _source(drive) == "cdrom" or (_source(drive).startswith("/") and not flag(drive.get("shared"))):
            yield text(f"{key} ({_source(drive)} of the host)")
    # Proxmox does not look at raw LXC options: it would move the container, which then could not start.
    for entry in map(items, items(config.get("lxc"))):
        if len(entry) == 2 and entry[0] == "lxc.mount.entry":
            source = text(entry[1]).partition(" ")[0]
            if source.startswith("/") and source not in _COMMON_DEVICES:
                yield text(f"lxc.mount.entry ({source} of the host)")
