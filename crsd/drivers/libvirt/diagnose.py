"""The checks behind `crsd doctor` on a libvirt node."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.demands import demands
from crsd.drivers.libvirt.domain import Domain
from crsd.drivers.libvirt.host.facts import Host
from crsd.drivers.libvirt.host.watch import HostWatch
from crsd.drivers.libvirt.link import PEER_ANSWER_S, LibvirtLink, peer_uri, spawn
from crsd.drivers.libvirt.migration.stranded import StrandedGuests, known_peers
from crsd.drivers.libvirt.reading import DomainReader, unread_images, with_chains
from crsd.model.hypervisor import Finding
from crsd.model.words.text import count
from crsd.settings.schema import Settings

_GUESTS_SHOWN = 5
_UNIT_FOLDERS = ("etc/systemd/system", "usr/lib/systemd/system", "lib/systemd/system")
_UNSEEN = {
    "cpu-model": ("CPU models and devices", "virtqemud"),
    "network": ("networks", "virtnetworkd"),
    "interface": ("bridges and interfaces", "virtinterfaced"),
    "storage": ("storage", "virtstoraged"),
    "secret": ("secrets", "virtsecretd"),
    "filter": ("network filters", "virtnwfilterd"),
}


@dataclass(frozen=True, slots=True)
class HostInfo:
    """What a libvirtd says of itself."""

    hypervisor: str
    version: str
    hostname: str
    uuid: str


def describe_host(connection: Any) -> HostInfo:
    host = fromstring(connection.getCapabilities())
    version = connection.getLibVersion()
    return HostInfo(
        hypervisor=connection.getType(),
        version=f"{version // 1_000_000}.{version // 1000 % 1000}.{version % 1000}",
        hostname=connection.getHostname(),
        uuid=host.findtext("host/uuid") or "",
    )


def start_command(root: Path = Path("/")) -> str:
    """How to start this host's libvirt. Starting the single daemon would stop the modular ones."""
    enabled = any(root.glob("etc/systemd/system/*.wants/virtqemud*"))
    installed = {unit.name for folder in _UNIT_FOLDERS for unit in (root / folder).glob("*virt*d.service")}
    modular = enabled or ("virtqemud.service" in installed and "libvirtd.service" not in installed)
    return f"systemctl start {'virtqemud.socket' if modular else 'libvirtd'}"


def diagnose(settings: Settings, link: LibvirtLink, watch: HostWatch) -> Iterator[Finding]:
    options = settings.agent.libvirt
    try:
        host = link.ask(describe_host)
        if host.hypervisor != "QEMU":
            fix = 'set agent.libvirt.uri to a QEMU host, such as "qemu:///system"'
            yield Finding("libvirt", "error", f"{link} runs {host.hypervisor}, and crsd needs QEMU", fix)
            return
        domains = link.ask(lambda connection: DomainReader(connection, options.shared_paths).domains())
        facts = watch.host(afresh=True)
    except DriverError as error:
        fix = f"run `{start_command()}`, put crsd's user in the group libvirt, and check agent.libvirt.uri"
        yield Finding("libvirt", "error", str(error), fix)
        return
    yield Finding("libvirt", "ok", f"{link} is version {host.version}, with {count(len(domains), 'guest')}")

    if host.hostname.startswith("localhost"):
        fix = "run `hostnamectl set-hostname NAME`, or set migration_host in /etc/libvirt/qemu.conf"
        yield Finding("libvirt host name", "warning", f"peers cannot send guests to {host.hostname!r}", fix)

    peers = known_peers(settings)
    checks = [spawn(functools.partial(_check_peer, settings, host, peer)) for peer in peers]
    yield from (check.result() for check in checks)
    if not peers:
        detail = f"not checked, as the configuration names none; migrations go to {LibvirtLink(options.peer_uri)}"
        yield Finding("libvirt peers", "ok", detail)

    for sid, stranding in StrandedGuests(settings, PEER_ANSWER_S).find(domains).items():
        yield Finding(f"libvirt guest {sid}", "error", stranding.problem, "\n".join(stranding.commands))
    if os.access(settings.state_dir, os.F_OK) and not os.access(settings.state_dir, os.R_OK):
        detail = (
            f"not checked for definitions that a migration left behind, as this user cannot read {settings.state_dir}"
        )
        yield Finding("libvirt leftovers", "ok", detail)
    yield from _check_sight(facts)
    chains = watch.chains(unread_images(domains), afresh=True)
    yield from _check_guests(settings, with_chains(domains, chains, options.shared_paths), facts)


def _check_sight(host: Host) -> Iterator[Finding]:
    for kind, (things, daemon) in _UNSEEN.items():
        if cause := host.offers.unseen.get(kind):
            detail = f"crsd cannot see this node's {things}, so sending it a guest that needs one is a risk: {cause}"
            fix = f"let crsd's user list them; with modular daemons, run `systemctl enable --now {daemon}.socket`"
            if "find any emulator" in cause:
                fix = "install QEMU, such as with `apt install qemu-system-x86`"
            yield Finding(f"libvirt {things}", "warning", detail, fix)


def _check_guests(settings: Settings, domains: Sequence[Domain], host: Host) -> Iterator[Finding]:
    found = {domain.sid: demands(domain, host, settings.agent) for domain in domains}
    risky = {sid: own.objections for sid, own in found.items() if own.objections and not own.blockers}
    if risky:
        causes = [f"{sid}: {', '.join(f'{own.cause} [{own.risk}]' for own in risky[sid])}" for sid in risky]
        detail = f"{count(len(risky), 'guest')} can leave this node only at a risk: {_some(causes)}"
        yield Finding(
            "libvirt risks", "warning", detail, "`crsd explain SID` gives the way out, or the tag that accepts it"
        )
    if tied := [f"{sid}: {', '.join(own.blockers)}" for sid, own in found.items() if own.blockers]:
        detail = f"{count(len(tied), 'guest')} cannot leave this node: {_some(tied)}"
        yield Finding("libvirt guests", "warning", detail, "the way out of each is in its parentheses")


def _some(entries: Sequence[str]) -> str:
    return "; ".join(entries[:_GUESTS_SHOWN]) + ("; ..." if len(entries) > _GUESTS_SHOWN else "")


def _check_peer(settings: Settings, own: HostInfo, node: str) -> Finding:
    check = f"libvirt peer {node}"
    if (uri := peer_uri(settings.agent.libvirt, node)) is None:
        return Finding(check, "error", f"{node!r} is not a host name", "give its URI in [agent.libvirt.peers]")
    with contextlib.closing(LibvirtLink(uri)) as link:
        try:
            host = link.ask(describe_host, PEER_ANSWER_S)
        except DriverError as error:
            fix = (
                "let libvirtd listen there (virtproxyd, with modular daemons), and make `virsh -c URI version` work"
                " here both as root and as crsd's user"
            )
            return Finding(check, "error", f"{error}; so crsd cannot check that node just before a migration", fix)
    if host.uuid == own.uuid:
        fix = "correct its URI; or, if the nodes are clones, give each its own host_uuid in /etc/libvirt/libvirtd.conf"
        return Finding(check, "error", f"{link} has this node's host UUID, so libvirt refuses to migrate to it", fix)
    return Finding(check, "ok", f"{link} is version {host.version}")
