"""A guest's volumes, and which of them Proxmox can take to another node."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from crsd.drivers.proxmox.values import Row, flag, number, text
from crsd.model.words.units import parse_size

_COPYABLE_TYPES = ("btrfs", "dir", "lvm", "lvmthin", "zfspool")
_BASE = re.compile(r"base(?:vol)?-\d+-[^/]+")
_OWNER = re.compile(r"(?:vm|base|subvol|basevol)-(\d+)-[^/]*$")
TO_SHARED = "move it to shared storage"


@dataclass(frozen=True, slots=True)
class PveStorage:
    shared: bool
    type: str
    free: Mapping[str, int]
    """Free bytes on each node where it is active. Proxmox itself checks only where it is configured."""


@dataclass(frozen=True, slots=True)
class Volume:
    drive: str
    storage: str
    kind: Literal["disk", "ISO image", "cloud-init drive", "hook script", "cloud-init file"] = "disk"
    size: int = 0
    replicate: bool = True
    name: str = ""
    """Without the storage, such as 'vm-100-disk-0'."""
    snapshot: str = ""
    """The snapshots that refer to it, if nothing else does."""

    @property
    def is_snippet(self) -> bool:
        return self.kind in ("hook script", "cloud-init file")

    @property
    def base(self) -> tuple[str, str] | None:
        """The storage and name of the base image that it is, or that it is a linked clone of."""
        found = _BASE.search(self.name)
        return found and (self.storage, found[0])

    @property
    def is_clone(self) -> bool:
        """Whether it rests on a base image. A clone on LVM-thin does not, and has a plain name."""
        return bool(_BASE.search(self.name.rpartition("/")[0]))

    def __str__(self) -> str:
        where = f" in the snapshot {self.snapshot}" if self.snapshot else ""
        return f"the local {self.kind} {self.drive} on {self.storage}{where}"


def source_of(drive: Row) -> str:
    """A drive's volume id, or its path on the host."""
    return text(drive.get("volume") or drive.get("file"))


def volume_from(key: str, drive: Row, snapshot: str = "") -> Volume | None:
    """The volume of a drive, unless it has none or is a path on the host."""
    storage, colon, name = source_of(drive).partition(":")
    if not (colon and storage) or storage.startswith("/"):
        return None
    key = sys.intern(key)
    storage = sys.intern(storage)
    if key in ("hookscript", "cicustom"):
        return Volume(key, storage, "hook script" if key == "hookscript" else "cloud-init file", name=name)
    if re.search(r"vm-\d+-cloudinit|^cloudinit$", name):
        return Volume(key, storage, "cloud-init drive")
    if drive.get("media") == "cdrom" or key == "cdrom":
        return Volume(key, storage, "ISO image", snapshot=snapshot)
    try:
        size = int(number(drive.get("size", 0)) or parse_size(drive.get("size")))
    except ValueError:
        size = 0
    return Volume(key, storage, "disk", size, flag(drive.get("replicate"), True), name, snapshot)


def why_not_copied(volume: Volume, storage: PveStorage, vmid: str, *, has_clones: bool) -> tuple[str, str] | None:
    """Why Proxmox refuses to copy a local disk whatever it is asked, and the way out."""
    if storage.type not in _COPYABLE_TYPES:
        return f"{volume}, since Proxmox copies nothing from a storage of the type {storage.type}", TO_SHARED
    if volume.is_clone:
        return f"{volume}, which is a linked clone", "make a full copy of it, by moving it to another storage"
    if has_clones:
        return f"{volume}, on which linked clones rest", "move the clones' disks to another storage"
    if (owner := _OWNER.search(volume.name)) and owner[1] != vmid:
        return f"{volume}, which belongs to guest {owner[1]}", "reassign or detach it"
    return None


def copies_snapshots(volume: Volume, storage: PveStorage, *, is_container: bool) -> bool:
    """Whether Proxmox can copy a local disk that has snapshots, while its guest is stopped."""
    in_qcow2 = volume.name.endswith(".qcow2") and storage.type == "dir"
    return storage.type in ("zfspool", "btrfs") or (in_qcow2 and not is_container)
