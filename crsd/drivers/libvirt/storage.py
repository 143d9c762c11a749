"""Tells storage that other nodes can reach from storage that only this node has."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from crsd.files.text import to_text

Reach = Literal["shared", "local", "unknown"]

_SHARED = {"nfs", "nfs4", "cifs", "smb3", "ceph", "gfs2", "ocfs2", "gpfs", "afs", "acfs", "beegfs"} | {
    f"fuse.{name}" for name in ("glusterfs", "ceph-fuse", "quobyte")
}
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "tmpfs", "devtmpfs", "overlay"}
_LOCAL_DEVICE = re.compile(r"/(ata|usb)\d+/|/pci[^/]*/.*/nvme/|/virtual/block/(zd|loop|ram|zram)\d")
_MAX_LINKS = 40


class Mounts:
    """This node's mounts and block devices as they are now."""

    def __init__(self, shared_paths: Iterable[Path] = (), root: Path = Path("/")) -> None:
        self._declared = tuple(shared_paths)
        self._root = root
        self._mounts: dict[Path, str] = {}
        try:
            table = to_text((root / "proc/self/mounts").read_bytes())
        except OSError:
            table = ""
        for _, point, kind, *_ in (line.split(" ") for line in table.splitlines()):
            self._mounts[Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point))] = kind

    def reach(self, disk: str) -> Reach:
        """Who can reach this file or device."""
        path = self._resolve(Path(disk))
        if any(form.is_relative_to(shared) for shared in self._declared for form in (Path(disk), path)):
            return "shared"
        if path.is_relative_to("/dev") and not path.is_relative_to("/dev/shm"):
            # Like libvirt, take a block device for a SAN's unless it is plainly not.
            return "local" if disk.startswith("/dev/zvol/") or self._is_local_device(path.name) else "shared"
        kind = self._file_system(path)
        return "shared" if kind in _SHARED else "local" if kind in _LOCAL else "unknown"

    def _file_system(self, path: Path) -> str:
        return next((self._mounts[place] for place in (path, *path.parents) if place in self._mounts), "")

    def _resolve(self, path: Path) -> Path:
        """Follow symbolic links, but only on local file systems: a look at a dead NFS server would never return."""
        done = Path("/")
        left = list(path.parts)
        links = 0
        while left:
            done = Path(os.path.normpath(done / left.pop(0)))
            if self._file_system(done) in _LOCAL and links < _MAX_LINKS:
                try:
                    link = (self._root / done.relative_to(done.anchor)).readlink()
                except OSError:
                    continue
                done = done.parent
                left = [*link.parts, *left]
                links = links + 1
        return done

    def _is_local_device(self, name: str) -> bool:
        device = self._root / "sys/class/block" / name
        if name.startswith("drbd"):
            return False
        parts = [part.name for part in (device / "slaves").glob("*")]
        return any(map(self._is_local_device, parts)) or bool(_LOCAL_DEVICE.search(os.path.realpath(device)))
