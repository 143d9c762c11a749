"""The driver itself."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from crsd.drivers.libvirt.diagnose import describe_host, diagnose
from crsd.drivers.libvirt.library import load_library
from crsd.drivers.libvirt.link import LibvirtLink
from crsd.drivers.libvirt.load import SHORTEST_SPAN_S, Counters, LoadMeter
from crsd.drivers.libvirt.migration import PeerMigration
from crsd.drivers.libvirt.reading import DomainReader
from crsd.model.hypervisor import Finding, MigrationSpec, Outcome, Sample
from crsd.model.moves import Reason
from crsd.model.series import Series
from crsd.settings.schema import Settings


class LibvirtDriver:
    """A QEMU/KVM host behind libvirtd. See `Driver` for what each method promises."""

    def __init__(self, settings: Settings) -> None:
        self._libvirt = load_library()
        self._settings = settings
        self._link = LibvirtLink(settings.agent.libvirt.uri)
        self._meter = LoadMeter(settings.node, settings.agent.migration.local_disks)
        self._vendor: str | None = None
        self._sampling = threading.Lock()
        self._leaving: dict[str, MigrationSpec] = {}

    def sample(self) -> Sample:
        with self._sampling:
            if not self._meter.primed:
                self._meter.sample(self._link.ask(self._read))
                time.sleep(SHORTEST_SPAN_S)
            return self._meter.sample(self._link.ask(self._read), self._leaving.copy())

    def _read(self, connection: Any) -> Counters:
        libvirt = self._libvirt
        if self._vendor is None:
            self._vendor = describe_host(connection).vendor
        return Counters(
            at_s=time.monotonic(),
            domains=tuple(DomainReader(connection, self._settings.agent.libvirt.shared_paths).domains()),
            cores=connection.getInfo()[2],
            vendor=self._vendor,
            cpu=connection.getCPUStats(libvirt.VIR_NODE_CPU_STATS_ALL_CPUS),
            memory=connection.getMemoryStats(libvirt.VIR_NODE_MEMORY_STATS_ALL_CELLS),
        )

    def migrate(self, migration: MigrationSpec) -> Outcome:
        if self._leaving.setdefault(migration.sid, migration) is not migration:
            return Outcome("refused", f"{migration.sid} is already migrating", Reason.MIGRATING)
        try:
            with contextlib.closing(PeerMigration(self._settings, migration)) as peer_migration:
                return peer_migration.migrate()
        finally:
            self._leaving.pop(migration.sid, None)

    def recover(self, migration: MigrationSpec) -> Outcome:
        with contextlib.closing(PeerMigration(self._settings, migration)) as peer_migration:
            return peer_migration.recover()

    def history(self) -> Iterator[Series]:
        """libvirt keeps no history."""
        return iter(())

    def diagnose(self) -> list[Finding]:
        return list(diagnose(self._settings, self._link))

    def close(self) -> None:
        self._link.close()
