"""Tells storage that other nodes can reach from storage that only this node has."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from crsd.drivers.libvirt.host.blocks import BlockDevices, Reach, is_numbered_at_boot, kernel_text

_SHARED_TO_LIBVIRT = {"nfs", "nfs4", "cifs", "smb3", "ceph", "gfs2", "ocfs2", "gpfs", "afs", "acfs", "beegfs"} | {
    "fuse.glusterfs",
    "fuse.quobyte",
}
_SHARED = _SHARED_TO_LIBVIRT | {"fuse.ceph-fuse"}
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "tmpfs", "devtmpfs", "overlay"}
_MAX_LINKS = 40


@dataclass(frozen=True, slots=True)
class Place:
    """Where a file or a device is."""

    reach: Reach
    storage: str = ""
    """If it is shared: the name under which the nodes that can reach it offer it."""
    doubted: bool = False
    """It is shared, but libvirt takes it for local, and refuses a live migration unless that is forced."""
    unstable: bool = False
    """It is shared, but its path may lead to another device on another node."""


class Mounts:
    """This node's mounts and block devices as they are now. No method touches a network file system."""

    def __init__(self, shared_paths: Iterable[Path] = (), root: Path = Path("/")) -> None:
        self._declared = tuple(shared_paths)
        self._root = root
        self._devices = BlockDevices(root)
        self._mounts: dict[Path, str] = {}
        self._automounts: set[Path] = set()
        self._places: dict[str, Place] = {}
        for _, point, kind, *_ in (line.split(" ") for line in kernel_text(root / "proc/self/mounts").splitlines()):
            path = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point))
            self._mounts[path] = kind
            if kind == "autofs" and not path.is_relative_to("/proc"):
                self._automounts.add(path)

    def place(self, file: str) -> Place:
        """Who can reach this file or device."""
        if file not in self._places:
            self._places[file] = self._place(file)
        return self._places[file]

    def shared_folders(self) -> dict[str, Path | None]:
        """The file storage that this node offers, each with the folder that shows whether it is alive."""
        # A look at an automount would mount it.
        found: dict[str, Path | None] = dict.fromkeys(map(str, self._automounts))
        for point, kind in self._mounts.items():
            if kind in _SHARED:
                found[self._name_of(point)] = None if self._automount(point) else point
            elif kind not in _LOCAL and kind != "autofs" and any(self._overlap(point, own) for own in self._declared):
                found[self._name_of(point)] = point
        for declared in self._declared:
            found.setdefault(str(declared), None if declared.is_relative_to("/dev") else declared)
        return found

    def shared_devices(self) -> set[str]:
        """The block storage that this node offers."""
        return self._devices.shared()

    def _place(self, file: str) -> Place:
        path = self._resolve(Path(file))
        declared = next(
            (own for own in self._declared if path.is_relative_to(own) or Path(file).is_relative_to(own)), None
        )
        if path.is_relative_to("/dev") and not path.is_relative_to("/dev/shm"):
            return Place("shared", str(declared)) if declared else self._place_of_device(file, path)
        point = self._mount_point(path)
        kind = self._mounts.get(point, "")
        if kind in _SHARED:
            return Place("shared", self._name_of(point), doubted=kind not in _SHARED_TO_LIBVIRT)
        if declared:
            return Place("shared", str(declared) if kind in _LOCAL or not kind else self._name_of(point), doubted=True)
        return Place("local" if kind in _LOCAL else "unknown")

    def _place_of_device(self, file: str, path: Path) -> Place:
        if file.startswith("/dev/zvol/"):
            return Place("local")
        name = self._devices.named(path)
        if (reach := self._devices.reach(name)) != "shared":
            return Place(reach)
        return Place("shared", self._devices.identity(name), unstable=is_numbered_at_boot(file))

    def _name_of(self, point: Path) -> str:
        """An idle node has not mounted what lies below an automount, so that goes by the automount's name."""
        if automount := self._automount(point):
            return str(automount)
        kind = self._mounts[point]
        # The kind tells a declared folder from the empty one that is left where the mount is missing.
        return str(point) if kind in _SHARED else f"{point} ({kind})"

    def _automount(self, point: Path) -> Path | None:
        return next((place for place in (point, *point.parents) if place in self._automounts), None)

    def _overlap(self, point: Path, declared: Path) -> bool:
        path = self._resolve(declared)
        return point.is_relative_to(path) or point == self._mount_point(path)

    def _mount_point(self, path: Path) -> Path:
        return next((place for place in (path, *path.parents) if place in self._mounts), Path("/"))

    def _resolve(self, path: Path) -> Path:
        """Follow symbolic links, but only on local file systems: a look at a dead NFS server would never return."""
        done = Path("/")
        left = list(path.parts)
        links = 0
        while left:
            done = Path(os.path.normpath(done / left.pop(0)))
            if self._mounts.get(self._mount_point(done)) in _LOCAL and links < _MAX_LINKS:
                try:
                    link = (self._root / done.relative_to(done.anchor)).readlink()
                except OSError:
                    continue
                done = done.parent
                left = [*link.parts, *left]
                links = links + 1
        return done
