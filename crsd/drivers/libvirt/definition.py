"""What a domain's XML says about moving it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element, fromstring

TAGS_NAMESPACE = "urn:crsd:tags:1"
MAX_TAGS, MAX_LABEL = 64, 255

_HOST_CPU_MODES = ("host-passthrough", "host-model", "maximum")
_HOST_DEVICES = {
    "devices/filesystem": "a folder shared from the host",
    "devices/tpm/backend[@type='passthrough']": "the host's TPM",
    "devices/input[@type='passthrough']": "an input device of the host",
    "devices/input[@type='evdev']": "an input device of the host",
    "devices/serial[@type='dev']": "a serial port of the host",
    "devices/parallel[@type='dev']": "a parallel port of the host",
    "devices/smartcard[@mode='host']": "the host's smart card",
    "devices/shmem": "memory shared with the host",
    "devices/memory[@model='nvdimm']": "an NVDIMM of the host",
}
_LIVE_ONLY = {
    "launchSecurity": "encrypted memory",
    "cpu[@migratable='off']": "a CPU that is marked as not migratable",
    "devices/graphics/gl[@enable='yes']": "3D graphics on the host's GPU",
    "devices/video/model/acceleration[@accel3d='yes']": "3D graphics on the host's GPU",
}


@dataclass(frozen=True, slots=True)
class Disk:
    """A writable disk that is not on the network: a path, or a volume of a storage pool."""

    target: str
    path: str = ""
    pool: str = ""
    volume: str = ""


@dataclass(frozen=True, slots=True)
class Definition:
    vcpus: int
    maxmem: int
    cpu_model: str
    tags: tuple[str, ...]
    disks: tuple[Disk, ...]
    nvram: str
    """The file of its UEFI variables, if it has one."""
    blockers: tuple[str, ...]
    """What ties it to this node, wherever its disks are."""


def parse_definition(xml: str, stored_xml: str = "", *, active: bool) -> Definition:
    """Read a domain. A running one that is persistent also has a stored definition, which may differ."""
    domain = fromstring(xml)
    stored = fromstring(stored_xml) if stored_xml else domain
    vcpu = domain.find("vcpu")
    nvram = domain.find("os/nvram/source[@file]")
    return Definition(
        vcpus=1 if vcpu is None else int(vcpu.get("current") or vcpu.text or 1),
        maxmem=int(domain.findtext("memory") or 0) * 1024,
        # libvirt spells a host model out as a named one when the guest starts.
        cpu_model="host" if _has_host_cpu(domain) or _has_host_cpu(stored) else _label(domain.findtext("cpu/model")),
        # Editing one copy of the metadata leaves the other alone. A tag in either counts, so none is overlooked.
        tags=tuple(dict.fromkeys([*_tags(domain), *_tags(stored)]))[:MAX_TAGS],
        disks=tuple(_disks(domain)),
        nvram=(domain.findtext("os/nvram") or "").strip() if nvram is None else nvram.attrib["file"],
        blockers=tuple(dict.fromkeys(_blockers(domain, active))),
    )


def _label(text: str | None) -> str:
    return (text or "").strip()[:MAX_LABEL]


def _has_host_cpu(domain: Element) -> bool:
    return any(cpu.get("mode") in _HOST_CPU_MODES for cpu in domain.iterfind("cpu"))


def _tags(domain: Element) -> Iterator[str]:
    for tags in domain.iterfind(f"metadata/{{{TAGS_NAMESPACE}}}*"):
        yield from map(_label, re.findall(r"[^\s,;]+", " ".join(tags.itertext())))


def _disks(domain: Element) -> Iterator[Disk]:
    for disk in domain.iterfind("devices/disk"):
        source = disk.find("source")
        target = disk.find("target")
        if source is None or target is None or disk.find("readonly") is not None:
            continue
        if path := source.get("file") or source.get("dev") or source.get("dir"):
            yield Disk(target.get("dev", ""), path)
        elif disk.get("type") == "volume":
            yield Disk(target.get("dev", ""), pool=source.get("pool", ""), volume=source.get("volume", ""))


def _blockers(domain: Element, active: bool) -> Iterator[str]:
    for device in [*domain.iterfind("devices/hostdev"), *domain.iterfind("devices/interface[@type='hostdev']")]:
        # QEMU unplugs the fast half of a failover pair for the migration, and plugs in the target's.
        if device.find("teaming[@type='transient']") is None:
            yield f"a host device ({device.get('type') if device.tag == 'hostdev' else 'network'})"
    if domain.find("devices/disk[@type='nvme']") is not None:
        yield "a host device (nvme)"
    ties = _HOST_DEVICES | _LIVE_ONLY if active else _HOST_DEVICES
    yield from (blocker for path, blocker in ties.items() if domain.find(path) is not None)
    if active:
        invariant = domain.find("cpu/feature[@name='invtsc'][@policy='require']") is not None
        if invariant and domain.find("clock/timer[@name='tsc'][@frequency]") is None:
            yield "an invariant TSC without a fixed frequency"
    elif domain.find("devices/tpm/backend[@type='emulator']") is not None:
        yield "TPM state, which moves only while the guest runs"
