"""Reads what a libvirtd offers, apart from storage. The functions raise libvirt's own errors."""

import contextlib
import re
import socket
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring, tostring
from xml.sax.saxutils import escape

from crsd.drivers.libvirt.domainxml.resources import cpu_model
from crsd.drivers.libvirt.host import networks
from crsd.drivers.libvirt.host.blocks import kernel_text
from crsd.drivers.libvirt.host.facts import Host, Offers, pages_label
from crsd.drivers.libvirt.library import load_library
from crsd.model.words.units import KIB, MIB

_BUILT_IN = {
    "graphics": "devices/graphics/enum[@name='type']/value",
    "video": "devices/video/enum[@name='modelType']/value",
    "tpm": "devices/tpm/enum[@name='backendModel']/value",
}
_PACKAGED_FILES = (
    "usr/bin/kvm",
    "usr/bin/qemu-kvm",
    "usr/bin/qemu-system-*",
    "usr/libexec/qemu-kvm",
    "usr/share/qemu/*vmf*",
    "usr/share/qemu/*.fd",
    "etc/ceph/*.conf",
    *(f"usr/share/{name}/**/*.*" for name in ("OVMF", "ovmf", "AAVMF", "edk2*", "qemu-efi*", "seabios")),
)


def is_this_machine(connection: Any) -> bool:
    """Whether the agent's own /sys and /usr are those of this libvirtd."""
    return bool(connection.getHostname().partition(".")[0] == socket.gethostname().partition(".")[0])


def read_host(connection: Any, root: Path | None = None, models: Mapping[str, frozenset[str]] | None = None) -> Host:
    """A host as its libvirtd shows it, and as its files under `root` do.

    With `models`, the CPU models that were read before, those that are missing from them are read too.
    """
    capabilities = fromstring(connection.getCapabilities())
    arch = capabilities.findtext("host/cpu/arch", "")
    accelerated = capabilities.find(f"guest/arch[@name='{arch}']/domain[@type='kvm']") is not None
    hypervisor = "kvm" if accelerated else "qemu"
    emulator, unseen = _emulator(connection, arch, hypervisor)
    cells = len(capabilities.findall("host/topology/cells/cell")) or 1
    pages = _huge_pages(capabilities)
    labels = {f"threads:{connection.getCPUMap()[0]}", f"numa-nodes:{cells}", *map(pages_label, pages)}
    labels |= {*_emulated(capabilities, emulator, arch)}
    labels |= {f"cpu-flag:{flag}" for flag in _cpu_flags(connection, capabilities, emulator)}
    if root:
        labels |= {f"file:/{file.relative_to(root)}" for pattern in _PACKAGED_FILES for file in root.glob(pattern)}
    links, islands = networks.read_networks(connection, root)
    filters = _listed("filter", lambda: [own.name() for own in connection.listAllNWFilters()])
    secrets = _listed(
        "secret", lambda: [n for own in connection.listAllSecrets() for n in (own.UUIDString(), own.usageID())]
    )
    default_page = re.search(r"^Hugepagesize: +(\d+)", kernel_text(root / "proc/meminfo"), re.M) if root else None
    return Host(
        offers=Offers(frozenset(labels), unseen) | links | filters | secrets,
        vendor=capabilities.findtext("host/cpu/vendor", ""),
        models={} if models is None else _models(connection, emulator, models),
        islands=islands,
        huge_pages=pages,
        cells=cells,
        default_page=int(default_page[1]) * KIB if default_page else 2 * MIB,
    )


def free_huge_pages(connection: Any, host: Host) -> dict[int, int]:
    """For each size of huge page that the host has a pool of, the bytes that are free."""
    free = dict.fromkeys(host.huge_pages, 0)
    for page in free:
        # A NUMA node without memory has no pages to count, and says so with an error.
        for cell in range(host.cells):
            with contextlib.suppress(load_library().libvirtError):
                free[page] += page * connection.getFreePages([page // KIB], cell, 1)[cell][page // KIB]
    return free


def _emulator(connection: Any, arch: str, hypervisor: str) -> tuple[Element, dict[str, str]]:
    """The capabilities of the host's own QEMU, or else the kinds of offer that go unseen for lack of them."""
    try:
        return fromstring(connection.getDomainCapabilities(None, arch, None, hypervisor)), {}
    except load_library().libvirtError as error:
        return Element("domainCapabilities"), dict.fromkeys(("cpu-model", "cpu-flag", "device"), str(error))


def _listed(kind: str, names: Callable[[], Iterable[str | None]]) -> Offers:
    try:
        return Offers(frozenset(f"{kind}:{name}" for name in names() if name))
    except load_library().libvirtError as error:
        return Offers(unseen={kind: str(error)})


def _emulated(capabilities: Element, emulator: Element, arch: str) -> Iterator[str]:
    """What its QEMU can do. The machines of foreign architectures are hundreds, and are left out."""
    for guest in capabilities.iterfind("guest/arch"):
        yield f"arch:{guest.get('name')}"
        yield from (f"hypervisor:{domain.get('type')}" for domain in guest.iterfind("domain"))
        yield from (f"file:{program.text}" for program in guest.iter("emulator"))
        if guest.get("name") == arch:
            yield from (f"machine:{machine.text}" for machine in guest.iter("machine"))
    yield from (f"cpu-model:{model.text}" for model in emulator.iterfind("cpu/mode/model[@usable='yes']"))
    yield from (f"file:{loader.text}" for loader in emulator.iterfind("os/loader/value"))
    for name, path in _BUILT_IN.items():
        yield from (f"device:{name} {value.text}" for value in emulator.iterfind(path))
    for model in capabilities.iterfind("host/secmodel/model"):
        if model.text not in ("none", "dac"):
            yield f"device:security {model.text}"


def _huge_pages(capabilities: Element) -> dict[int, int]:
    pools = Counter[int]()
    for cell in capabilities.iterfind("host/topology/cells/cell"):
        counts = {int(pages.get("size", 0)) * KIB: int(pages.text or 0) for pages in cell.iterfind("pages")}
        # The smallest size is that of ordinary memory.
        pools.update({page: page * counts[page] for page in sorted(counts)[1:]})
    return dict(+pools)


def _cpu_flags(connection: Any, capabilities: Element, emulator: Element) -> frozenset[str]:
    """The features that a guest can be shown; where QEMU does not tell, those of the CPU itself."""
    if model := cpu_model(emulator.find("cpu/mode[@name='host-model']")):
        return (_features(connection, emulator, model.name) | model.added) - model.removed
    cpu = capabilities.find("host/cpu")
    if cpu is None:
        return frozenset()
    return _expanded(connection, tostring(cpu, "unicode")) | {own.get("name", "") for own in cpu.iterfind("feature")}


def _models(connection: Any, emulator: Element, known: Mapping[str, frozenset[str]]) -> dict[str, frozenset[str]]:
    names = [model.text or "" for model in emulator.iterfind("cpu/mode[@name='custom']/model")]
    return {name: known[name] if name in known else _features(connection, emulator, name) for name in names}


def _features(connection: Any, emulator: Element, model: str) -> frozenset[str]:
    return _expanded(connection, f"<cpu><arch>{emulator.findtext('arch')}</arch><model>{escape(model)}</model></cpu>")


def _expanded(connection: Any, cpu_xml: str) -> frozenset[str]:
    """All features of a CPU. libvirt knows them for x86 alone."""
    libvirt = load_library()
    try:
        model = cpu_model(
            fromstring(connection.baselineCPU([cpu_xml], libvirt.VIR_CONNECT_BASELINE_CPU_EXPAND_FEATURES))
        )
    except libvirt.libvirtError:
        if connection.isAlive() != 1:
            raise
        return frozenset()
    return model.added if model else frozenset()
