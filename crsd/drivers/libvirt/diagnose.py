"""The checks behind `crsd doctor` on a libvirt node."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import fromstring

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.link import LibvirtLink, spawn
from crsd.drivers.libvirt.migration import PEER_ANSWER_S, peer_uri
from crsd.drivers.libvirt.reading import DomainReader
from crsd.model.hypervisor import Finding
from crsd.model.text import count
from crsd.settings.schema import Settings

_GUESTS_SHOWN = 5


@dataclass(frozen=True, slots=True)
class HostInfo:
    """What a libvirtd says of itself."""

    hypervisor: str
    version: str
    hostname: str
    uuid: str
    vendor: str


def describe_host(connection: Any) -> HostInfo:
    host = fromstring(connection.getCapabilities())
    version = connection.getLibVersion()
    return HostInfo(
        hypervisor=connection.getType(),
        version=f"{version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}",
        hostname=connection.getHostname(),
        uuid=host.findtext("host/uuid") or "",
        vendor=host.findtext("host/cpu/vendor") or "",
    )


def diagnose(settings: Settings, link: LibvirtLink) -> Iterator[Finding]:
    options = settings.agent.libvirt
    try:
        host = link.ask(describe_host)
        if host.hypervisor != "QEMU":
            fix = 'set agent.libvirt.uri to a QEMU host, such as "qemu:///system"'
            yield Finding("libvirt", "error", f"{link} runs {host.hypervisor}, and crsd needs QEMU", fix)
            return
        domains = link.ask(lambda connection: DomainReader(connection, options.shared_paths).domains())
    except DriverError as error:
        fix = "run `systemctl start libvirtd`, put crsd's user in the group libvirt, and check agent.libvirt.uri"
        yield Finding("libvirt", "error", str(error), fix)
        return
    yield Finding("libvirt", "ok", f"{link} is version {host.version}, with {count(len(domains), 'guest')}")

    if host.hostname.startswith("localhost"):
        fix = "run `hostnamectl set-hostname NAME`, or set migration_host in /etc/libvirt/qemu.conf"
        yield Finding("libvirt host name", "warning", f"peers cannot send guests to {host.hostname!r}", fix)

    peers = sorted({*options.peers, *settings.nodes} - {settings.node})
    checks = [spawn(functools.partial(_check_peer, settings, host, peer)) for peer in peers]
    yield from (check.result() for check in checks)
    if not peers:
        detail = f"not checked, as the configuration names none; migrations go to {LibvirtLink(options.peer_uri)}"
        yield Finding("libvirt peers", "ok", detail)

    tied = [
        f"{domain.sid} ({', '.join(blockers)})"
        for domain in domains
        if (blockers := domain.blockers(settings.agent.migration.local_disks))
    ]
    if tied:
        detail = f"{count(len(tied), 'guest')} cannot leave this node: {'; '.join(tied[:_GUESTS_SHOWN])}"
        fix = "put disks on shared storage, or see agent.libvirt.shared_paths and agent.migration.local_disks"
        yield Finding("libvirt guests", "warning", detail + ("; ..." if len(tied) > _GUESTS_SHOWN else ""), fix)


def _check_peer(settings: Settings, own: HostInfo, node: str) -> Finding:
    check = f"libvirt peer {node}"
    if (uri := peer_uri(settings.agent.libvirt, node)) is None:
        return Finding(check, "error", f"{node!r} is not a host name", "give its URI in [agent.libvirt.peers]")
    with contextlib.closing(LibvirtLink(uri)) as link:
        try:
            host = link.ask(describe_host, PEER_ANSWER_S)
        except DriverError as error:
            fix = "let libvirtd listen there, and make `virsh -c URI version` work here both as root and as crsd's user"
            return Finding(check, "error", str(error), fix)
    if host.uuid == own.uuid:
        fix = "correct its URI; or, if the nodes are clones, give each its own host_uuid in /etc/libvirt/libvirtd.conf"
        return Finding(check, "error", f"{link} has this node's host UUID, so libvirt refuses to migrate to it", fix)
    return Finding(check, "ok", f"{link} is version {host.version}")
