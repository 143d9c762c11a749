"""What a domain's XML says about moving it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from xml.etree.ElementTree import Element, fromstring

from crsd.drivers.libvirt.domainxml import disks, resources
from crsd.drivers.libvirt.domainxml.elements import Tie
from crsd.drivers.libvirt.domainxml.ties import ties

TAGS_NAMESPACE = "urn:crsd:tags:1"
MAX_TAGS, MAX_LABEL = 64, 255

_HOST_CPU_MODES = ("host-passthrough", "host-model", "maximum")


@dataclass(frozen=True, slots=True)
class Definition:
    vcpus: int
    maxmem: int
    hypervisor: str
    cpu_model: str
    named_cpu: resources.CpuModel | None
    tags: tuple[str, ...]
    disks: tuple[disks.Disk, ...]
    files: tuple[str, ...]
    nvram: str
    ties: tuple[Tie, ...]
    """What binds it to this node, wherever its disks are."""
    needs: tuple[str, ...]
    built_ins: tuple[str, ...]
    attachments: tuple[str, ...]
    huge_pages: Mapping[int, int]
    preallocated: bool
    has_block_job: bool


@lru_cache(maxsize=512)
def parse_definition(xml: str, stored_xml: str = "", *, active: bool) -> Definition:
    """Read a domain. A running one that is persistent also has a stored definition, which may differ."""
    domain = fromstring(xml)
    stored = fromstring(stored_xml) if stored_xml else domain
    vcpu = domain.find("vcpu")

    def of_both(read: Callable[[Element], Iterable[str]]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*read(domain), *read(stored)]))

    return Definition(
        vcpus=1 if vcpu is None else int(vcpu.get("current") or vcpu.text or 1),
        maxmem=int(domain.findtext("memory") or 0) * 1024,
        hypervisor=domain.get("type", ""),
        cpu_model=_cpu_model(domain, stored),
        named_cpu=None if _has_host_cpu(domain) else resources.cpu_model(domain.find("cpu")),
        # Editing one copy of the metadata leaves the other alone. A tag in either counts, so none is overlooked.
        tags=of_both(_tags)[:MAX_TAGS],
        disks=disks.disks(domain, stored),
        files=of_both(disks.files),
        nvram=disks.nvram(domain),
        ties=ties(domain, stored, active=active),
        needs=of_both(resources.needs),
        built_ins=of_both(resources.built_ins),
        attachments=of_both(resources.attachments),
        huge_pages=resources.huge_pages(domain),
        preallocated=resources.is_preallocated(domain),
        has_block_job=domain.find("devices/disk/mirror") is not None,
    )


def _cpu_model(domain: Element, stored: Element) -> str:
    if _has_host_cpu(domain):
        return "host"
    # libvirt spells a host model out as a named one when the guest starts.
    return "host-model" if _has_host_cpu(stored) else _label(domain.findtext("cpu/model"))


def _label(text: str | None) -> str:
    return (text or "").strip()[:MAX_LABEL]


def _has_host_cpu(domain: Element) -> bool:
    return any(cpu.get("mode") in _HOST_CPU_MODES for cpu in domain.iterfind("cpu"))


def _tags(domain: Element) -> Iterator[str]:
    for tags in domain.iterfind(f"metadata/{{{TAGS_NAMESPACE}}}*"):
        yield from map(_label, re.findall(r"[^\s,;]+", " ".join(tags.itertext())))
