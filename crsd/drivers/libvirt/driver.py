"""The driver itself."""

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from crsd.drivers.libvirt.diagnose import diagnose
from crsd.drivers.libvirt.host.capabilities import free_huge_pages
from crsd.drivers.libvirt.host.watch import HostWatch
from crsd.drivers.libvirt.library import load_library
from crsd.drivers.libvirt.link import LibvirtLink
from crsd.drivers.libvirt.load import SHORTEST_SPAN_S, Counters, LoadMeter
from crsd.drivers.libvirt.migration.peer import PeerMigration
from crsd.drivers.libvirt.migration.stranded import StrandedGuests
from crsd.drivers.libvirt.reading import DomainReader, unread_images, with_chains
from crsd.model.hypervisor import Finding, MigrationSpec, Outcome, Sample
from crsd.model.moves import Reason
from crsd.model.series import Series
from crsd.model.survey import Survey
from crsd.settings.schema import Settings

_PEERS_PATIENCE_S = 1.0


class LibvirtDriver:
    """A QEMU/KVM host behind libvirtd. See `Driver` for what each method promises."""

    def __init__(self, settings: Settings) -> None:
        self._libvirt = load_library()
        self._settings = settings
        self._shared_paths = settings.agent.libvirt.shared_paths
        self._link = LibvirtLink(settings.agent.libvirt.uri)
        self._watch = HostWatch(settings.agent.libvirt)
        self._meter = LoadMeter(settings.node, settings.agent)
        self._stranded = StrandedGuests(settings, _PEERS_PATIENCE_S)
        self._sampling = threading.Lock()
        self._starting = threading.Lock()
        self._leaving: dict[str, MigrationSpec] = {}

    def sample(self) -> Sample:
        with self._sampling:
            if not self._meter.primed:
                self._meter.sample(self._read())
                time.sleep(SHORTEST_SPAN_S)
            # A migration that ends during the reading may still show in it.
            leaving = self._leaving.copy()
            reading = self._read()
            leaving |= self._leaving.copy()
            sample = self._meter.sample(reading, leaving)
            stranded = self._stranded.find(reading.domains, leaving)
            targets = self._stranded.leaving(reading.domains) | {sid: own.target for sid, own in leaving.items()}
            with self._starting:
                self._stranded.forget_settled(reading.domains, {*stranded, *leaving, *self._leaving})
        return replace(
            sample,
            guests=tuple(replace(guest, stranded=stranded.get(guest.sid)) for guest in sample.guests),
            leaving={guest.sid: targets[guest.sid] for guest in sample.guests if guest.sid in targets},
        )

    def _read(self) -> Counters:
        reading = self._link.ask(self._counters)
        host = self._watch.host()
        chains = self._watch.chains(unread_images(reading.domains))
        free_pages = self._link.ask(lambda connection: free_huge_pages(connection, host)) if host.huge_pages else {}
        domains = with_chains(reading.domains, chains, self._shared_paths)
        return replace(reading, domains=domains, host=host, free_pages=free_pages)

    def _counters(self, connection: Any) -> Counters:
        libvirt = self._libvirt
        return Counters(
            at_s=time.monotonic(),
            domains=tuple(DomainReader(connection, self._shared_paths).domains()),
            cores=connection.getInfo()[2],
            cpu=connection.getCPUStats(libvirt.VIR_NODE_CPU_STATS_ALL_CPUS),
            memory=connection.getMemoryStats(libvirt.VIR_NODE_MEMORY_STATS_ALL_CELLS),
        )

    def migrate(self, migration: MigrationSpec) -> Outcome:
        with self._starting:
            if self._leaving.setdefault(migration.sid, migration) is not migration:
                return Outcome("refused", f"{migration.sid} is already migrating", Reason.MIGRATING)
        try:
            with contextlib.closing(PeerMigration(self._settings, migration)) as peer_migration:
                return peer_migration.migrate(self._watch)
        finally:
            self._leaving.pop(migration.sid, None)

    def recover(self, migration: MigrationSpec) -> Outcome:
        with contextlib.closing(PeerMigration(self._settings, migration)) as peer_migration:
            return peer_migration.recover()

    def survey(self, *, thorough: bool) -> Survey:
        """A domain that is paused, or still arriving, is active too."""
        active = self._libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE
        names = self._link.ask(lambda connection: [domain.name() for domain in connection.listAllDomains(active)])
        return Survey(guests=tuple(f"vm:{name}" for name in names))

    def history(self) -> Iterator[Series]:
        """libvirt keeps no history."""
        return iter(())

    def diagnose(self) -> list[Finding]:
        return list(diagnose(self._settings, self._link, self._watch))

    def close(self) -> None:
        self._link.close()
        self._watch.close()
