"""A host's storage pools, and the files behind disk images. These calls can hang on dead storage."""

import contextlib
import os
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

from crsd.drivers.libvirt.host.facts import Offers, Pools, pool_label
from crsd.drivers.libvirt.host.storage import Mounts
from crsd.drivers.libvirt.library import load_library

MAX_FILES = 256
"""How many of its local files a node offers. ISO images come first."""

_MAX_CHAIN = 64
_QCOW2_HEADER = struct.Struct(">4sIQI52xQ")
_QCOW2_DATA_FILE = 4


def read_pools(connection: Any, mounts: Mounts, *, this_machine: bool = False) -> Pools:
    """The active pools, and the files in those that are local folders."""
    libvirt = load_library()
    labels: set[str] = set()
    free: dict[str, int] = {}
    sizes: dict[str, int] = {}
    try:
        for pool in connection.listAllStoragePools(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE):
            labels.add(f"storage:pool {pool.name()}")
            described = fromstring(pool.XMLDesc())
            folder = described.findtext("target/path", "")
            if described.get("type") not in ("dir", "fs") or mounts.place(folder).reach != "local":
                continue
            labels.add(pool_label(folder))
            free[folder] = int(described.findtext("available", "0"))
            # libvirt's figure is that of the pool's last refresh.
            with contextlib.suppress(OSError):
                free[folder] = min(free[folder], shutil.disk_usage(folder).free) if this_machine else free[folder]
            for volume in pool.listAllVolumes():
                # The pool still lists a file that was deleted.
                with contextlib.suppress(libvirt.libvirtError):
                    sizes[volume.path()] = volume.info()[1]
    except libvirt.libvirtError as error:
        return Pools(Offers(unseen={"storage": str(error)}))
    files = sorted(sizes, key=lambda path: (not path.lower().endswith(".iso"), path))[:MAX_FILES]
    return Pools(Offers(frozenset(labels | {f"file:{path}" for path in files})), free, sizes)


def backing_chain(connection: Any, image: str, is_alive: Callable[[str], bool]) -> tuple[str, ...] | None:
    """The files below an image, or None if they cannot be seen."""
    chain: list[str] = []
    while len(chain) < _MAX_CHAIN and is_alive(image):
        below = _backing_in_header(image)
        below = _backing_in_pool(connection, image) if below is None else below
        if below is None or ":" in below.partition("/")[0]:
            # Unreadable, or a protocol such as nbd: or json:, which may lead anywhere.
            return None
        if not below:
            return tuple(chain)
        image = os.path.normpath(Path(image).parent / below)
        chain.append(image)
    return None


def _backing_in_header(image: str) -> str | None:
    """The name of the backing file in a qcow2 image, or '' if it has none."""
    try:
        with Path(image).open("rb") as file:
            header = file.read(_QCOW2_HEADER.size).ljust(_QCOW2_HEADER.size, b"\0")
            magic, version, offset, length, features = _QCOW2_HEADER.unpack(header)
            if magic != b"QFI\xfb":
                return None if magic in (b"QED\0", b"KDMV", b"# Di") else ""
            if version > 2 and features & _QCOW2_DATA_FILE:
                return "data-file:"
            file.seek(offset)
            return os.fsdecode(file.read(min(length, 1024))) if offset else ""
    except (OSError, ValueError, OverflowError):
        return None


def _backing_in_pool(connection: Any, image: str) -> str | None:
    try:
        return fromstring(connection.storageVolLookupByPath(image).XMLDesc()).findtext("backingStore/path", "")
    except load_library().libvirtError:
        return None
