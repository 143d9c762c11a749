"""Applies the tables of elements to one domain."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

from crsd.drivers.libvirt.domainxml.elements import CHARACTER_DEVICES, CHILDREN, DETAILS, TYPES, Judgement, Tie

_LIBVIRTS_FOLDERS = ("/var/lib/libvirt", "/var/log/libvirt", "/run/libvirt", "/var/run/libvirt")
_ANY_HOSTS_ADDRESSES = ("", "0.0.0.0", "::", "127.0.0.1", "::1", "localhost")


def ties(live: Element, stored: Element, *, active: bool) -> tuple[Tie, ...]:
    """All that binds a guest in its present state. Its stored definition counts too, as that starts it next time."""
    state = "running" if active else "stopped"
    found = [tie for tie in _ties(live) if tie.only in ("", state)]
    if stored is not live:
        found += [tie for tie in _ties(stored) if not tie.only]
    # Only the stored definition tells the guest's own address from the default in qemu.conf.
    if stored is not live or not active:
        found += _fixed_addresses(stored)
    return tuple(dict.fromkeys(found))


def _ties(domain: Element) -> Iterator[Tie]:
    yield from (judgement for judgement in _judgements(domain) if isinstance(judgement, Tie))
    yield from (tie for path, tie in DETAILS.items() if domain.find(path) is not None)
    yield from _host_paths(domain)
    invariant = domain.find("cpu/feature[@name='invtsc'][@policy='require']") is not None
    if invariant and domain.find("clock/timer[@name='tsc'][@frequency]") is None:
        yield Tie("an invariant TSC without a fixed frequency", "give its tsc timer one", only="running")
    partition = domain.findtext("resource/partition", "/machine")
    if partition != "/machine":
        yield Tie(f"the resource partition {partition} of its host", "remove it", "unseen")


def _judgements(domain: Element) -> Iterator[Judgement]:
    for parent, known in CHILDREN.items():
        for child in domain.iterfind(f"{parent}/*"):
            yield known.get(child.tag) or _unknown(f"<{child.tag.rpartition('}')[2]}>")
    for (path, attribute), known in TYPES.items():
        for element in domain.iterfind(f"{path}[@{attribute}]"):
            kind = element.attrib[attribute]
            # QEMU unplugs the fast half of a failover pair for the migration, and plugs in the target's.
            if element.find("teaming[@type='transient']") is None:
                yield known.get(kind) or _unknown(f"<{element.tag} {attribute}='{kind}'>")
            elif element.find("source/address") is not None:
                yield Tie("a failover card at a PCI address of its host", "take it from a network's pool", "unseen")


def _unknown(element: str) -> Tie:
    return Tie(f"{element}, which crsd does not know", "check that it works on every node", "unseen")


def _host_paths(domain: Element) -> Iterator[Tie]:
    """Character devices that end in a file or a socket. Every host has libvirt's own folders."""
    for device in (found for name in CHARACTER_DEVICES for found in domain.iterfind(f"devices/{name}")):
        paths = [log.get("file", "") for log in device.iterfind("log")]
        if device.get("type") in ("file", "unix"):
            paths += [source.get("path", "") for source in device.iterfind("source")]
        for path in filter(None, paths):
            if not any(map(PurePosixPath(path).is_relative_to, _LIBVIRTS_FOLDERS)):
                yield Tie(f"a character device at {path} on its host", "put that in a folder of libvirt's", "file")


def _fixed_addresses(stored: Element) -> Iterator[Tie]:
    for listen in stored.iterfind("devices/graphics/listen[@type='address']"):
        if (address := listen.get("address", "")) not in _ANY_HOSTS_ADDRESSES:
            yield Tie(f"a console on its host's address {address}", "set the address in qemu.conf instead", "unseen")
