"""The calls that read domains from libvirtd, chosen so that none waits for a migration or a busy QEMU."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from crsd.drivers.libvirt.definition import parse_definition
from crsd.drivers.libvirt.domain import (
    PAUSED_FOR_MIGRATION,
    STARTING_UP,
    Domain,
    DomainJob,
    DomainState,
    Operation,
)
from crsd.drivers.libvirt.domainxml.disks import Disk
from crsd.drivers.libvirt.host.storage import Mounts
from crsd.drivers.libvirt.host.watch import Chains
from crsd.drivers.libvirt.library import load_library

_STUCK_MS = 5000


class DomainReader:
    """Reads the domains of one connection. Its methods raise libvirt's own errors."""

    def __init__(self, connection: Any, shared_paths: Iterable[Path] = ()) -> None:
        self._libvirt = libvirt = load_library()
        self._connection = connection
        self._storage = Mounts(shared_paths)
        self._wanted = libvirt.VIR_DOMAIN_STATS_STATE | libvirt.VIR_DOMAIN_STATS_CPU_TOTAL
        self._wanted |= libvirt.VIR_DOMAIN_STATS_BALLOON
        # Without this, an incoming migration holds up the statistics of all domains for 30 s.
        self._no_wait = libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT

    def domains(self) -> list[Domain]:
        found = []
        for handle, stats in self._connection.getAllDomainStats(self._wanted, self._no_wait):
            with self._unless_gone():
                found.append(self._read(handle, stats))
        return found

    def domain(self, name: str) -> Domain | None:
        """The domain of this name, without statistics, or None if there is none."""
        with self._unless_gone():
            handle = self._connection.lookupByName(name)
            state, reason = handle.state()
            return self._read(handle, {"state.state": state, "state.reason": reason})
        return None

    def job(self, name: str) -> DomainJob | None:
        """The job of the domain of this name, and nothing else about it."""
        with self._unless_gone():
            return self._work(self._connection.lookupByName(name))[0]
        return None

    @contextlib.contextmanager
    def _unless_gone(self) -> Iterator[None]:
        try:
            yield
        except self._libvirt.libvirtError as error:
            if error.get_error_code() != self._libvirt.VIR_ERR_NO_DOMAIN:
                raise

    def _read(self, handle: Any, stats: dict[str, int]) -> Domain:
        libvirt = self._libvirt
        job = None
        unresponsive = False
        state = stats["state.state"]
        reason = stats["state.reason"]
        # While QEMU starts, a question about the job would wait until it has.
        if state != DomainState.SHUT_OFF and (state, reason) != STARTING_UP:
            job, unresponsive = self._work(handle)
            # Asked after the job, so that a migration which ends in between is not taken for one that is stuck.
            state, reason = handle.state()
        if job is None and (state, reason) == PAUSED_FOR_MIGRATION:
            # Nor is one that has begun in between.
            job, unresponsive = self._work(handle)
            state, reason = handle.state()
        active = state != DomainState.SHUT_OFF
        persistent = bool(handle.isPersistent())
        stored_xml = handle.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE) if active and persistent else ""
        definition = parse_definition(handle.XMLDesc(), stored_xml, active=active)
        disks = tuple(map(self._with_path, definition.disks))
        files = [*definition.files, definition.nvram, *(file for disk in disks for file in (disk.path, *disk.backing))]
        return Domain(
            name=handle.name(),
            uuid=handle.UUIDString(),
            id=handle.ID(),
            state=state,
            reason=reason,
            definition=definition,
            persistent=persistent,
            job=job,
            unresponsive=unresponsive,
            saved=not active and bool(handle.hasManagedSaveImage()),
            snapshots=handle.snapshotNum(),
            checkpoints=len(handle.listAllCheckpoints()),
            disks=disks,
            places={file: self._storage.place(file) for file in files if file},
            stats=stats,
        )

    def _work(self, handle: Any) -> tuple[DomainJob | None, bool]:
        """The domain's job, and whether its QEMU has stopped answering."""
        libvirt = self._libvirt
        try:
            control, _, busy_ms = handle.controlInfo()
            if control == libvirt.VIR_DOMAIN_CONTROL_ERROR or busy_ms > _STUCK_MS:
                return None, True
            job = handle.jobStats()
        except libvirt.libvirtError as error:
            # Only the source of a migration has its statistics; the target says that they are not supported.
            if error.get_error_code() == libvirt.VIR_ERR_OPERATION_UNSUPPORTED:
                return DomainJob(Operation.MIGRATION_IN), False
            # "Invalid" means that the domain has just stopped. One guest's error must not cost the whole sample.
            return None, error.get_error_code() != libvirt.VIR_ERR_OPERATION_INVALID
        if job["type"] == libvirt.VIR_DOMAIN_JOB_NONE:
            return None, False
        elapsed_s = job.get("time_elapsed", 0) / 1000
        return DomainJob(Operation(job.get("operation", 0)), elapsed_s, job.get("auto_converge_throttle", 0)), False

    def _with_path(self, disk: Disk) -> Disk:
        if not disk.pool:
            return disk
        try:
            path = self._connection.storagePoolLookupByName(disk.pool).storageVolLookupByName(disk.volume).path()
        except self._libvirt.libvirtError:
            return disk
        # The volumes of Ceph, Gluster and direct iSCSI pools have names instead of paths.
        return replace(disk, volume="", path=path if path.startswith("/") else "")


def unread_images(domains: Iterable[Domain]) -> frozenset[str]:
    """The images that may have a backing file which no XML shows. Only a running guest's has the whole chain."""
    return frozenset(_last_file(disk) for domain in domains for disk in domain.disks if disk.open_ended) - {""}


def with_chains(domains: Sequence[Domain], chains: Chains, shared_paths: Iterable[Path]) -> tuple[Domain, ...]:
    """The domains, with the backing files that were found below their images."""
    if not chains:
        return tuple(domains)
    mounts = Mounts(shared_paths)

    def completed(disk: Disk) -> Disk:
        below = chains.get(_last_file(disk)) if disk.open_ended else None
        return disk if below is None else replace(disk, backing=disk.backing + below, open_ended=False)

    found = []
    for domain in domains:
        disks = tuple(map(completed, domain.disks))
        places = {file: mounts.place(file) for disk in disks for file in disk.backing}
        found.append(replace(domain, disks=disks, places={**domain.places, **places}))
    return tuple(found)


def _last_file(disk: Disk) -> str:
    return disk.backing[-1] if disk.backing else disk.path
