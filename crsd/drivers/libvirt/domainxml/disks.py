"""The disks and other files that a domain names."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from xml.etree.ElementTree import Element

_FILE_TEXTS = ("os/loader", "os/kernel", "os/initrd", "os/dtb", "os/shim", "os/acpi/table", "devices/emulator")
_FILE_ATTRIBUTES = {
    "os/nvram": "template",
    "sysinfo/entry": "file",
    "devices/lease/target": "path",
    "devices/interface/rom": "file",
    "devices/interface/script": "path",
    "devices/disk/source/config": "file",
}


@dataclass(frozen=True, slots=True)
class Disk:
    """A disk with a part that is not on the network: a path, a volume of a storage pool, or a backing file."""

    target: str
    path: str = ""
    pool: str = ""
    volume: str = ""
    """Emptied once its path is known, or that it is on the network."""
    read_only: bool = False
    shareable: bool = False
    cached: bool = True
    """Whether its host's page cache holds its data."""
    attached: bool = True
    """False for one that a running guest gets only at its next start."""
    backing: tuple[str, ...] = ()
    """The other files that make it up."""
    open_ended: bool = False
    """Whether its last file may name a further one, which the XML does not show."""


def disks(live: Element, stored: Element) -> tuple[Disk, ...]:
    """The disks that a guest has, and those that it will have."""
    present = tuple(_disks(live))
    known = {path for disk in present for path in (disk.path, *disk.backing) if path}
    volumes = {(disk.pool, disk.volume) for disk in present if disk.pool}
    later = (
        replace(disk, attached=False)
        for disk in _disks(stored)
        if (disk.path or disk.pool) and disk.path not in known and (disk.pool, disk.volume) not in volumes
    )
    return (*present, *later)


def files(domain: Element) -> Iterator[str]:
    """The files besides disks that QEMU or libvirt opens, on a migration's target too."""
    named = [element.text or "" for path in _FILE_TEXTS for element in domain.iterfind(path)]
    named += [element.get(key, "") for path, key in _FILE_ATTRIBUTES.items() for element in domain.iterfind(path)]
    return (path.strip() for path in named if path.strip().startswith("/"))


def nvram(domain: Element) -> str:
    """The file of its UEFI variables, if it has one."""
    return _path(domain.find("os/nvram/source")) or (domain.findtext("os/nvram") or "").strip()


def _path(source: Element | None) -> str:
    return "" if source is None else source.get("file") or source.get("dev") or source.get("dir") or ""


def _disks(domain: Element) -> Iterator[Disk]:
    for disk in domain.iterfind("devices/disk"):
        source = disk.find("source")
        target = disk.find("target")
        if source is None or target is None or disk.get("type") == "vhostvdpa":
            continue
        driver = next((driver.attrib for driver in disk.iterfind("driver")), {})
        parts = [*disk.iterfind(".//backingStore/source"), *disk.iterfind(".//dataStore/source")]
        found = Disk(
            target.get("dev", ""),
            _path(source),
            source.get("pool", ""),
            source.get("volume", ""),
            read_only=disk.find("readonly") is not None,
            shareable=disk.find("shareable") is not None,
            cached=driver.get("cache") not in ("none", "directsync"),
            backing=tuple(filter(None, map(_path, parts))),
            open_ended=_is_open_ended(disk, driver.get("type", "raw")),
        )
        if found.path or found.pool or found.backing:
            yield found


def _is_open_ended(layer: Element, image_format: str) -> bool:
    below = layer.find("backingStore")
    if below is None:
        return image_format not in ("raw", "iso", "fat") and layer.get("type") != "network"
    # An empty element marks the end of the chain.
    below_format = next((element.get("type", "") for element in below.iterfind("format")), "")
    return len(below) > 0 and _is_open_ended(below, below_format)
