"""What a domain asks of its host's CPU, memory, networks and QEMU."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from crsd.model.words.units import KIB

DEFAULT_PAGE = 0
"""Stands for the host's default size of huge page."""

_PINNED = {
    "threads": ("cpuset", ("vcpu", "cputune/*")),
    "numa-nodes": ("nodeset", ("numatune/*",)),
}
_BUILT_IN = {
    "graphics": ("devices/graphics", "type"),
    "video": ("devices/video/model", "type"),
    "tpm": ("devices/tpm/backend", "type"),
    "security": ("seclabel", "model"),
}
_PREALLOCATING = (
    "memoryBacking/locked",
    "memoryBacking/allocation[@mode='immediate']",
    "devices/*/teaming[@type='transient']",
)


@dataclass(frozen=True, slots=True)
class CpuModel:
    """A named CPU model, with the features that are added to it and taken from it."""

    name: str
    added: frozenset[str] = frozenset()
    removed: frozenset[str] = frozenset()


def cpu_model(cpu: Element | None) -> CpuModel | None:
    """The model in a <cpu>, or in the <mode> of a host's capabilities."""
    if cpu is None or not (name := cpu.findtext("model", "").strip()):
        return None
    policies = {feature.get("name", ""): feature.get("policy", "require") for feature in cpu.iterfind("feature")}
    return CpuModel(
        name,
        added=frozenset(feature for feature, policy in policies.items() if policy == "require"),
        removed=frozenset(feature for feature, policy in policies.items() if policy in ("disable", "forbid")),
    )


def needs(domain: Element) -> Iterator[str]:
    """The needs that follow from the XML alone."""
    yield f"hypervisor:{domain.get('type')}"
    yield from (f"arch:{os_type.get('arch')}" for os_type in domain.iterfind("os/type[@arch]"))
    for kind, (attribute, paths) in _PINNED.items():
        sets = [element.get(attribute, "") for path in paths for element in domain.iterfind(path)]
        if kind == "numa-nodes":
            sets += [mask.text or "" for mask in domain.iterfind("devices/memory/source/nodemask")]
        if numbers := _members(",".join(sets)):
            yield f"{kind}:{max(numbers) + 1}"
    for secret in domain.iterfind("devices//secret"):
        yield f"secret:{secret.get('uuid') or secret.get('usage')}"
    for path, kind, attribute in (
        ("devices/tpm/backend/encryption", "secret", "secret"),
        ("devices/interface/filterref", "filter", "filter"),
        ("devices/graphics/listen", "network", "network"),
    ):
        yield from (f"{kind}:{element.get(attribute)}" for element in domain.iterfind(f"{path}[@{attribute}]"))


def built_ins(domain: Element) -> Iterator[str]:
    """The needs that a host's capabilities should list. An emulator of the guest's own may have more than they do."""
    yield from (f"machine:{os_type.get('machine')}" for os_type in domain.iterfind("os/type[@machine]"))
    for name, (path, attribute) in _BUILT_IN.items():
        yield from (f"device:{name} {element.get(attribute)}" for element in domain.iterfind(path))


def attachments(domain: Element) -> Iterator[str]:
    """What its network cards are plugged into: libvirt's networks, and the host's own bridges and interfaces."""
    for interface in domain.iterfind("devices/interface"):
        for source in interface.iterfind("source"):
            # A running guest shows both its network and the bridge behind that, which may differ on a target.
            if network := source.get("network"):
                yield f"network:{network}"
            elif interface.get("type") in ("bridge", "direct"):
                yield f"interface:{source.get('bridge') or source.get('dev')}"


def huge_pages(domain: Element) -> dict[int, int]:
    """The bytes of its memory that lie in huge pages, by the size of a page. libvirt prints all sizes in KiB."""
    found: dict[int, int] = {}
    cells = {int(cell.get("id", 0)): int(cell.get("memory", 0)) for cell in domain.iterfind("cpu/numa/cell")}
    modules = [module for module in domain.iterfind("devices/memory") if module.get("model") in ("dimm", "virtio-mem")]
    sizes = [int(module.findtext("target/size", "0")) for module in modules]
    cells = cells or {0: int(domain.findtext("memory") or 0) - sum(sizes)}
    parts = [(_page_of(domain, cell), kib) for cell, kib in cells.items()]
    for module, kib in zip(modules, sizes, strict=True):
        own = module.findtext("source/pagesize")
        parts.append((int(own) * KIB if own else _page_of(domain, int(module.findtext("target/node", "0"))), kib))
    for page, kib in parts:
        if page is not None:
            found[page] = found.get(page, 0) + kib * KIB
    return found


def is_preallocated(domain: Element) -> bool:
    """Whether a host sets all of its memory aside as its QEMU starts."""
    return any(domain.find(path) is not None for path in _PREALLOCATING)


def _page_of(domain: Element, cell: int) -> int | None:
    """The size of the pages that back one of the guest's NUMA cells. None if nothing is said of it."""
    backing = domain.find("memoryBacking/hugepages")
    if backing is None:
        return None
    pages = [page for page in backing if cell in _members(page.get("nodeset", ""))]
    pages += [page for page in backing if "nodeset" not in page.attrib]
    if pages:
        return int(pages[0].get("size", 0)) * KIB
    return None if len(backing) else DEFAULT_PAGE


def _members(ranges: str) -> set[int]:
    """The numbers in a set such as '1-4,^3,6'."""
    members: set[int] = set()
    for excluded, first, last in re.findall(r"(\^?)(\d+)(?:-(\d+))?", ranges):
        numbers = set(range(int(first), int(last or first) + 1))
        members = members - numbers if excluded else members | numbers
    return members
