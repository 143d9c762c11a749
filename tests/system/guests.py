"""The lab's guests: 64 MiB each, booting one sector of machine code, with no need for KVM."""

import hashlib
import struct

from crsd.drivers.libvirt.definition import TAGS_NAMESPACE
from crsd.model.words.units import MIB

FILLED = range(1 * MIB, 33 * MIB, 2 * MIB)
BALLOON_UNUSED, BALLOON_AVAILABLE = 16 * MIB, 60 * MIB

_CODE = {
    # Enters flat protected mode, numbers every page from 1 to 33 MiB starting at the time stamp counter, and halts.
    # No two boots leave the same memory, and a migration has 32 MiB to copy although the guest uses no CPU.
    "idle": "fa 31c0 8ed8 e492 0c02 e692 0f0116707c 0f20c0 0c01 0f22c0 ea1d7c0800"
    "66b81000 8ed8 0f31 bf00001000 8907 40 81c700100000 81ff00001002 72ef f4 ebfd",
    # Like "idle", but numbers 4 MiB of pages again and again, so that a slow migration never catches up.
    "dirty": "fa 31c0 8ed8 e492 0c02 e692 0f0116707c 0f20c0 0c01 0f22c0 ea1d7c0800"
    "66b81000 8ed8 0f31 bf00001000 8907 40 81c700100000 81ff00005000 72ef ebe6",
    # cli; jmp $
    "spin": "fa ebfe",
    # A legacy virtio balloon driver for PCI slot 5, which answers each poll with the records at 0x7d00.
    "balloon": "31c08ed88ec0fcbf0080b90010f3abbaf80c66b80428008066efb2fcb80504efb2f866b810280080"
    "66efb2fced24fc89c38d5712b003ee8d570466b80200000066ef8d570eef8d5708b00866ef8d5712"
    "b007eec7060080007dc60608801e8d5710fba10290403b0602887407a30288b80200eff4ebec",
}


def write_images(folder):
    for kind, code in _CODE.items():
        sector = bytearray(bytes.fromhex(code).ljust(510, b"\0") + b"\x55\xaa")
        if kind in ("idle", "dirty"):
            sector[0x50:0x68] = bytes.fromhex("0000000000000000 ffff0000009acf00 ffff00000092cf00")
            sector[0x70:0x76] = bytes.fromhex("1700 507c0000")
        sector[0x100:0x11E] = struct.pack("<HQHQHQ", 4, BALLOON_UNUSED, 5, BALLOON_AVAILABLE, 6, 24 * MIB)
        (folder / f"{kind}.img").write_bytes(sector.ljust(MIB, b"\0"))


def write_qcow2(file, backing=""):
    """An empty image of 1 MiB, in four clusters: the header, two of reference counts, and the first-level table."""
    cluster = 2**16
    name = str(backing).encode()
    header = struct.pack(
        ">4sIQIIQIIQQIIQ", b"QFI\xfb", 2, 512 if name else 0, len(name), 16, MIB, 0, 1, 3 * cluster, cluster, 1, 0, 0
    )
    backing_format = struct.pack(">II8s", 0xE2792ACA, 3, b"raw") if name else b""
    clusters = [(header + backing_format).ljust(512, b"\0") + name, struct.pack(">Q", 2 * cluster), b"\0\1" * 4, b""]
    file.write_bytes(b"".join(part.ljust(cluster, b"\0") for part in clusters))


def nic_xml(kind, name):
    return f"<interface type='{kind}'><source {kind}='{name}'/><model type='virtio'/><rom enabled='no'/></interface>"


def disk_xml(file, target="vdb", read_only=False, driver="type='raw'"):
    return f"""<disk type='file' device='disk'><driver name='qemu' {driver}/><source file='{file}'/>
        <target dev='{target}' bus='virtio'/>{"<readonly/>" if read_only else ""}</disk>"""


def tags_xml(*tags):
    return f"<metadata><crsd:tags xmlns:crsd='{TAGS_NAMESPACE}'>{' '.join(tags)}</crsd:tags></metadata>"


def domain_xml(name, image, devices="", extra=""):
    return f"""<domain type='qemu'><name>{name}</name><memory unit='MiB'>64</memory><vcpu>1</vcpu>{extra}
      <os><type arch='x86_64' machine='pc'>hvm</type><boot dev='hd'/></os>
      <devices>{disk_xml(image, "vda", read_only=True)}{devices}<controller type='usb' model='none'/>
        <memballoon model='virtio'><stats period='1'/><address type='pci' bus='0' slot='5' function='0'/></memballoon>
      </devices></domain>"""


def _peek(domain, start, size):
    import libvirt

    return domain.memoryPeek(start, size, libvirt.VIR_MEMORY_PHYSICAL)


def has_booted(domain):
    """Whether an idle guest has numbered its last page."""
    first, last = (int.from_bytes(_peek(domain, at, 4), "little") for at in (FILLED.start, FILLED.stop - 4096))
    return (last - first) % 2**32 == (FILLED.stop - FILLED.start) // 4096 - 1


def memory_digest(domain):
    """A hash of all the memory that an idle guest has written."""
    digest = hashlib.sha256()
    for start in FILLED:
        digest.update(_peek(domain, start, FILLED.step))
    return digest.hexdigest()
