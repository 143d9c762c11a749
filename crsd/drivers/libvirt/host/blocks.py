"""Block devices, read from sysfs and udev's database, since the agent's own /dev is all but empty."""

import hashlib
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Literal

from crsd.files.text import to_text

Reach = Literal["shared", "local", "unknown"]

# iSCSI, Fibre Channel, NVMe over a fabric, Ceph and DRBD. SAS and RAID controllers serve both kinds, so are in neither.
_SHARED = re.compile(r"/session\d+/|/rport-|/nvme-fabrics/|/block/(rbd|drbd)\d")
_LOCAL = re.compile(r"/(ata|usb)\d+/|/pci[^/]*/.*/nvme/|/virtual/block/(zd|loop|ram|zram)\d")
_NUMBERED_AT_BOOT = re.compile(r"/dev/((sd|vd|xvd)[a-z]+\d*|(dm-|nvme|rbd|nbd)\d\w*)")


def kernel_text(file: Path) -> str:
    """A file of the kernel's or udev's, or '' if it is absent or closed to us."""
    try:
        return to_text(file.read_bytes()).strip()
    except OSError:
        return ""


def is_numbered_at_boot(path: str) -> bool:
    """Whether another node may give this name to another device."""
    return _NUMBERED_AT_BOOT.fullmatch(path) is not None


class BlockDevices:
    """This node's block devices as they are now, by the kernel's names."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folder = root / "sys/class/block"

    def named(self, path: Path) -> str:
        """The device that a path under /dev stands for, or ''."""
        if path.parent == Path("/dev") and (self._folder / path.name).exists():
            return path.name
        # LVM names a volume VG-LV, and doubles each dash of the two names.
        volume = "-".join(part.replace("-", "--") for part in path.parts[2:])
        return self._aliases.get(str(path)) or self._aliases.get(f"/dev/mapper/{volume}", "")

    def reach(self, name: str) -> Reach:
        """A device that is made of others is shared only if all of them are."""
        if not name:
            return "unknown"
        device = self._whole(name)
        if _SHARED.search(str(device)):
            return "shared"
        if _LOCAL.search(str(device)):
            return "local"
        parts = {self.reach(part.name) for part in device.glob("slaves/*")}
        if "/nvme-subsystem/" in str(device):
            transports = {kernel_text(file) for file in device.parent.glob("nvme*/transport")}
            parts = {"local" if transport in ("pcie", "loop") else "shared" for transport in transports}
        return "local" if "local" in parts else "shared" if parts == {"shared"} else "unknown"

    def identity(self, name: str) -> str:
        """A name for a shared device that is the same on each node that has it, and differs for a namesake."""
        device = self._whole(name)
        if mapped := kernel_text(device / "dm/name"):
            uuid = hashlib.sha256(kernel_text(device / "dm/uuid").encode()).hexdigest()[:8]
            return f"/dev/mapper/{mapped} ({uuid})"
        wwid = kernel_text(device / "wwid") or kernel_text(device / "device/wwid")
        images = (path for path, own in self._aliases.items() if own == device.name and path.startswith("/dev/rbd/"))
        return wwid or next(images, f"/dev/{device.name}")

    def shared(self) -> set[str]:
        """The identity of each device that other nodes may have too."""
        return {self.identity(device.name) for device in self._folder.glob("*") if self.reach(device.name) == "shared"}

    def _whole(self, name: str) -> Path:
        """A device's folder in sysfs; for a partition, that of its disk."""
        device = Path(os.path.realpath(self._folder / name))
        return device.parent if (device / "partition").exists() else device

    @cached_property
    def _aliases(self) -> dict[str, str]:
        aliases: dict[str, str] = {}
        for device in self._folder.glob("*"):
            record = kernel_text(self._root / f"run/udev/data/b{kernel_text(device / 'dev')}")
            aliases |= {f"/dev/{link}": device.name for link in re.findall(r"^S:(.+)", record, re.M)}
            if mapped := kernel_text(device / "dm/name"):
                aliases[f"/dev/mapper/{mapped}"] = device.name
        return aliases
