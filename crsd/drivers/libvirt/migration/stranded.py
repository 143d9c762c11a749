"""Finds the guests that a failed migration has stranded on this node."""

import contextlib
import functools
from collections.abc import Collection, Iterable
from typing import Any

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.cached import Cached
from crsd.drivers.libvirt.domain import MIGRATE_LOCK, Domain
from crsd.drivers.libvirt.library import load_library
from crsd.drivers.libvirt.link import PEER_ANSWER_S, LibvirtLink, peer_uri, without_password
from crsd.drivers.libvirt.migration.notes import Notes
from crsd.drivers.libvirt.migration.rescue import Copy, Rescue
from crsd.drivers.libvirt.migration.verdicts import TargetView
from crsd.drivers.libvirt.reading import DomainReader
from crsd.model.cluster import Stranding
from crsd.settings.schema import Settings

ASK_AGAIN_S = 5.0


def known_peers(settings: Settings) -> list[str]:
    """The other nodes that the configuration names."""
    return sorted({*settings.agent.libvirt.peers, *settings.nodes} - {settings.node})


def rescue_of(settings: Settings, domain: Domain) -> Rescue:
    """The judge for a guest on this node."""
    keep = "--keep-nvram --keep-tpm" if hasattr(load_library(), "VIR_DOMAIN_UNDEFINE_KEEP_TPM") else "--keep-nvram"
    return Rescue(settings.node, without_password(settings.agent.libvirt.uri), domain, keep)


def copy_on(settings: Settings, node: str, view: TargetView, domain: Domain) -> Copy:
    """What a peer has of this guest. A namesake is another guest."""
    uri = without_password(peer_uri(settings.agent.libvirt, node) or "")
    return Copy(node, uri, None if isinstance(view, Domain) and view.uuid != domain.uuid else view)


class StrandedGuests:
    """Asks the peers only about a guest that looks stranded, and waits for them only the first time."""

    def __init__(self, settings: Settings, patience_s: float) -> None:
        self._settings = settings
        self._patience_s = patience_s
        self._notes = Notes(settings.state_dir)
        self._views: dict[tuple[str, str], Cached[tuple[TargetView]]] = {}

    def find(self, domains: Iterable[Domain], moving: Collection[str] = ()) -> dict[str, Stranding]:
        """By sid. `moving` are the guests whose migration this agent is still carrying out."""
        targets = self._notes.targets()
        suspects = [
            (domain, targets.get(domain.uuid))
            for domain in domains
            if domain.sid not in moving
            and (domain.torn or domain.abandoned or (domain.uuid in targets and not domain.active))
        ]
        asked = [(domain.name, node) for domain, target in suspects for node in self._nodes_to_ask(target)]
        self._views = {key: self._views.get(key) or self._begin_asking(*key) for key in asked}
        found = {domain.sid: self._judge(domain, target) for domain, target in suspects}
        return {sid: stranding for sid, stranding in found.items() if stranding}

    def leaving(self, domains: Iterable[Domain]) -> dict[str, str]:
        """The target of each guest that is leaving in a migration of crsd's. libvirt does not tell that of others."""
        targets = self._notes.targets()
        return {domain.sid: targets[domain.uuid] for domain in domains if domain.leaving and targets.get(domain.uuid)}

    def forget_settled(self, domains: Iterable[Domain], unsettled: Collection[str]) -> None:
        """Drop the notes of the guests that are gone, or here and well."""
        kept = {own.uuid for own in domains if own.sid in unsettled or own.lock in (MIGRATE_LOCK, "unresponsive")}
        for uuid in self._notes.targets().keys() - kept:
            self._notes.remove(uuid)

    def _nodes_to_ask(self, target: str | None) -> list[str]:
        nodes = [target] if target else known_peers(self._settings)
        return [node for node in nodes if peer_uri(self._settings.agent.libvirt, node)]

    def _begin_asking(self, name: str, node: str) -> Cached[tuple[TargetView]]:
        view = Cached(functools.partial(self._ask, name, node), ASK_AGAIN_S)
        view.get()
        return view

    def _ask(self, name: str, node: str) -> tuple[TargetView]:
        def look(connection: Any) -> Domain | None:
            return DomainReader(connection).domain(name)

        with contextlib.closing(LibvirtLink(peer_uri(self._settings.agent.libvirt, node) or "")) as link:
            try:
                return (link.ask(look, PEER_ANSWER_S),)
            except DriverError as error:
                return (error,)

    def _judge(self, domain: Domain, target: str | None) -> Stranding | None:
        copies = []
        for node in self._nodes_to_ask(target):
            (view,) = self._views[domain.name, node].get(self._patience_s) or (DriverError("no answer yet"),)
            copies.append(copy_on(self._settings, node, view, domain))
        return rescue_of(self._settings, domain).stranding(copies, copies[0] if target and copies else None)
