"""A host's networks and bridges, and whether each leads to other nodes."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, fromstring

from crsd.drivers.libvirt.host.facts import Offers
from crsd.drivers.libvirt.library import load_library

_GUESTS_PORT = re.compile(r"(vnet|macvtap|tap)\d.*|.*-nic")
_ISLANDS = {
    "nat": "is behind its host's NAT",
    "route": "is routed through its host",
    "open": "is routed through its host",
    "none": "is isolated on its host",
}


def read_networks(connection: Any, root: Path | None) -> tuple[Offers, dict[str, str]]:
    """What it offers, and a description of each network or bridge that ends at this host."""
    error_type = load_library().libvirtError
    unseen: dict[str, str] = {}
    links: dict[str, bool] = {}
    try:
        links = _links_in_sysfs(root) if root else _links_of_libvirt(connection)
    except error_type as error:
        unseen = dict.fromkeys(("interface", "uplink"), str(error))
    labels = {f"interface:{name}" for name in links} | {f"uplink:{name}" for name in links if links[name]}
    islands = {
        f"interface:{name}": f"its bridge {name} has no port to other nodes" for name in links if not links[name]
    }
    try:
        found = [(own.name(), own.isActive(), fromstring(own.XMLDesc())) for own in connection.listAllNetworks()]
    except error_type as error:
        found = []
        unseen |= dict.fromkeys(("network", "uplink"), str(error))
    for name, active, network in found:
        if active:
            labels.add(f"network:{name}")
        if island := _island(network, links):
            islands[f"network:{name}"] = f"its network {name} {island}"
        elif active and ("interface" in unseen or _bridge(network) in ("", *links)):
            labels.add(uplink_of(f"network:{name}"))
    return Offers(frozenset(labels), unseen), islands


def uplink_of(attachment: str) -> str:
    """The label which says that a network or an interface leads to other nodes."""
    kind, _, name = attachment.partition(":")
    return f"uplink:network {name}" if kind == "network" else f"uplink:{name}"


def _bridge(network: Element) -> str:
    return next((bridge.get("name", "") for bridge in network.iterfind("bridge")), "")


def _island(network: Element, links: Mapping[str, bool]) -> str:
    mode = next((forward.get("mode", "nat") for forward in network.iterfind("forward")), "none")
    connected = links.get(_bridge(network))
    # An isolated network whose bridge was given a port, such as a VXLAN, does span nodes.
    if mode in _ISLANDS and not (mode == "none" and connected):
        return _ISLANDS[mode]
    return "is on a bridge with no port to other nodes" if connected is False else ""


def _links_in_sysfs(root: Path) -> dict[str, bool]:
    """For each interface, whether it leads off the host. Only for a Linux bridge can that be seen not to be so."""
    folder = root / "sys/class/net"

    def is_a_guests(name: str) -> bool:
        return _GUESTS_PORT.fullmatch(name) is not None or (folder / name / "tun_flags").exists()

    return {
        link.name: not (link / "bridge").exists() or not all(is_a_guests(port.name) for port in link.glob("brif/*"))
        for link in folder.glob("*")
        if not is_a_guests(link.name) and not link.name.startswith("veth")
    }


def _links_of_libvirt(connection: Any) -> dict[str, bool]:
    links = {}
    for interface in connection.listAllInterfaces():
        try:
            bridge = fromstring(interface.XMLDesc()).find("bridge")
        except load_library().libvirtError:
            # libvirt fails to describe some kinds of port, which shows that there is one.
            bridge = None
        ports = () if bridge is None else (port.get("name", "") for port in bridge.iterfind("interface"))
        links[interface.name()] = bridge is None or not all(map(_GUESTS_PORT.fullmatch, ports))
    return {name: connected for name, connected in links.items() if not _GUESTS_PORT.fullmatch(name)}
