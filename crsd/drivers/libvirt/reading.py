"""The calls that read domains from libvirtd, chosen so that none waits for a migration or a busy QEMU."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from crsd.drivers.libvirt.definition import Disk, parse_definition
from crsd.drivers.libvirt.domain import STARTING_UP, Domain, DomainJob, DomainState, Operation
from crsd.drivers.libvirt.library import load_library
from crsd.drivers.libvirt.storage import Mounts, Reach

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
        active = state != DomainState.SHUT_OFF
        persistent = bool(handle.isPersistent())
        stored_xml = handle.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE) if active and persistent else ""
        definition = parse_definition(handle.XMLDesc(), stored_xml, active=active)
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
            unshared_disks={
                disk.target: reach for disk in definition.disks if (reach := self._reach(disk)) != "shared"
            },
            unshared_nvram=bool(definition.nvram) and self._storage.reach(definition.nvram) != "shared",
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
        return DomainJob(Operation(job.get("operation", 0)), job.get("time_elapsed", 0) / 1000), False

    def _reach(self, disk: Disk) -> Reach:
        if disk.path:
            return self._storage.reach(disk.path)
        try:
            path = self._connection.storagePoolLookupByName(disk.pool).storageVolLookupByName(disk.volume).path()
        except self._libvirt.libvirtError:
            return "unknown"
        # The volumes of Ceph, Gluster and direct iSCSI pools have names instead of paths.
        return self._storage.reach(path) if path.startswith("/") else "shared"
