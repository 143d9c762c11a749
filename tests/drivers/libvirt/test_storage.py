from pathlib import Path

import pytest

from crsd.drivers.libvirt.host.storage import Mounts, Place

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
    "sdc": ("pci0000:00/0000:03:00.0/host0/target0:2:0/0:2:0:0/block/sdc", []),
    "sdb1": ("platform/host3/session1/block/sdb/sdb1", []),
    "sdd": ("pci0000:00/0000:04:00.0/host5/rport-5:0-1/target5:0:0/block/sdd", []),
    "dm-3": ("virtual/block/dm-3", ["sda"]),
    "dm-4": ("virtual/block/dm-4", ["sdb1", "sdd"]),
    "dm-5": ("virtual/block/dm-5", ["sdb", "sdc"]),
}
FILES = {
    "sys/class/block/dm-3/dm/name": "my--vg-vm--1",
    "sys/class/block/dm-4/dm/name": "fabric-vm",
    "sys/class/block/dm-5/dm/name": "mixed-vm",
    "sys/class/block/sdb1/partition": "1",
    "sys/class/block/sdd/dev": "8:48",
    "sys/class/block/sdd/device/wwid": "naa.6001",
    "run/udev/data/b8:48": "S:disk/by-id/wwn-0x6001\nE:ID_BUS=scsi",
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
    for path, text in FILES.items():
        at(path).write_text(text)
    return Mounts([Path("/srv/exported"), Path("/mnt/lustre")], tmp_path)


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
        # These have no link in /dev, as under PrivateDevices=yes.
        ("/dev/my-vg/vm-1", "local"),
        ("/dev/mapper/my--vg-vm--1", "local"),
        ("/dev/fabric/vm", "shared"),
        ("/dev/disk/by-id/wwn-0x6001", "shared"),
        ("/dev/mixed/vm", "unknown"),
        ("/dev/inactive/vm", "unknown"),
        ("/dev/sdc", "unknown"),
    ],
)
def test_reach(storage, disk, reach):
    assert storage.place(disk).reach == reach


def test_without_a_mount_table_no_file_is_taken_for_shared(tmp_path):
    assert Mounts(root=tmp_path).place("/mnt/nfs/a").reach == "unknown"


@pytest.mark.parametrize(
    ("disk", "place"),
    [
        ("/var/images/a", Place("shared", "/mnt/nfs")),
        ("/mnt/two words/a", Place("shared", "/mnt/two words")),
        ("/mnt/lustre/a", Place("shared", "/mnt/lustre (lustre)", doubted=True)),
        ("/srv/exported/a", Place("shared", "/srv/exported", doubted=True)),
        ("/dev/disk/by-id/wwn-0x6001", Place("shared", "naa.6001")),
        ("/dev/sdd", Place("shared", "naa.6001", unstable=True)),
    ],
)
def test_a_node_offers_the_shared_storage_that_its_guests_need(storage, disk, place):
    assert storage.place(disk) == place
    assert place.storage in {*storage.shared_folders(), *storage.shared_devices()}


def test_a_volume_of_the_same_name_on_another_lun_is_other_storage(storage, tmp_path):
    before = storage.place("/dev/fabric/vm").storage
    (tmp_path / "sys/class/block/dm-4/dm/uuid").write_text("LVM-other")
    assert before not in Mounts(root=tmp_path).shared_devices()


def test_an_idle_automount_is_offered_but_a_missing_mount_is_not(storage, tmp_path):
    (tmp_path / "proc/self/mounts").write_text("/dev/sda1 / ext4 rw 0 0\nauto /mnt/nfs autofs rw 0 0\n")
    offered = Mounts([Path("/mnt/lustre")], tmp_path).shared_folders()
    assert [storage.place(disk).storage in offered for disk in ("/mnt/nfs/a", "/mnt/lustre/a")] == [True, False]
