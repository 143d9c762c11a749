from pathlib import Path

import pytest

from crsd.drivers.libvirt.storage import Mounts

MOUNTS = r"""/dev/sda1 / ext4 rw 0 0
udev /dev devtmpfs rw 0 0
tmpfs /dev/shm tmpfs rw 0 0
auto /mnt/nfs autofs rw 0 0
filer:/vm /mnt/nfs nfs4 rw 0 0
/dev/sdc /mnt/nfs/scratch xfs rw 0 0
ceph /mnt/two\040words ceph rw 0 0
moose /mnt/moose fuse.mfs rw 0 0
lustre /mnt/lustre lustre rw 0 0
"""
DEVICES = {
    "sda": ("pci0000:00/0000:00:1f.2/ata1/host0/block/sda", []),
    "sdb": ("platform/host3/session1/block/sdb", []),
    "nvme0n1": ("pci0000:00/0000:01:00.0/nvme/nvme0/nvme0n1", []),
    "dm-0": ("virtual/block/dm-0", ["sda"]),
    "dm-1": ("virtual/block/dm-1", ["sdb"]),
    "dm-2": ("virtual/block/dm-2", ["drbd0"]),
    "drbd0": ("virtual/block/drbd0", ["sda"]),
}
LINKS = {
    "var/images": "/mnt/nfs/images",
    "var/loop": "loop",
    "dev/own/a": "../dm-0",
    "dev/san/a": "../dm-1",
    "mnt/nfs/unread": "/var",
}


@pytest.fixture
def storage(tmp_path):
    def at(path):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        return tmp_path / path

    at("proc/self/mounts").write_text(MOUNTS)
    for name, (place, parts) in DEVICES.items():
        at(f"sys/devices/{place}/slaves").mkdir()
        at(f"sys/class/block/{name}").symlink_to(f"../../devices/{place}")
        for part in parts:
            at(f"sys/devices/{place}/slaves/{part}").touch()
    for path, target in LINKS.items():
        at(path).symlink_to(target)
    return Mounts([Path("/mnt/lustre")], tmp_path)


@pytest.mark.parametrize(
    ("disk", "reach"),
    [
        ("/var/lib/a.qcow2", "local"),
        ("/mnt/nfs/a.qcow2", "shared"),
        ("/mnt/nfs2/a.qcow2", "local"),
        ("/mnt/nfs/scratch/a.qcow2", "local"),
        ("/mnt/nfs/../a.qcow2", "local"),
        ("/mnt/nfs/unread/a.qcow2", "shared"),
        ("/mnt/two words/a", "shared"),
        ("/mnt/moose/a", "unknown"),
        ("/mnt/lustre/a", "shared"),
        ("/var/images/a.qcow2", "shared"),
        ("/var/loop/a", "local"),
        ("/dev/shm/a", "local"),
        ("/dev/sda", "local"),
        ("/dev/nvme0n1", "local"),
        ("/dev/own/a", "local"),
        ("/dev/zvol/tank/a", "local"),
        ("/dev/san/a", "shared"),
        ("/dev/dm-2", "shared"),
    ],
)
def test_reach(storage, disk, reach):
    assert storage.reach(disk) == reach


def test_without_a_mount_table_no_file_is_taken_for_shared(tmp_path):
    assert Mounts(root=tmp_path).reach("/mnt/nfs/a") == "unknown"
