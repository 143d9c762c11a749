"""The calls that read domains from libvirtd, chosen so that none waits for a migration or a busy QEMU."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from crsd.drivers.libvirt.definition import Disk, parse_definition
from crsd.drivers.libvirt.domain import PAUSED_STARTING_UP, Domain, Job, Operation, State
from crsd.drivers.libvirt.library import load_library
from crsd.drivers.libvirt.storage import Reach, Storage

T = TypeVar("T")

_STUCK_MS = 5000


class Reader:
    """Reads the domains of one connection. Its methods raise libvirt's own errors."""

    def __init__(self, connection: Any, shared_paths: Iterable[Path] = ()) -> None:
        self._libvirt = libvirt = load_library()
        self._connection = connection
        self._storage = Storage(shared_paths)
        self._wanted = libvirt.VIR_DOMAIN_STATS_STATE | libvirt.VIR_DOMAIN_STATS_CPU_TOTAL
        self._wanted |= libvirt.VIR_DOMAIN_STATS_BALLOON
        # Without this, an incoming migration holds up the statistics of all domains for 30 s.
        self._no_wait = libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT

    def domains(self) -> list[Domain]:
        listed = self._connection.getAllDomainStats(self._wanted, self._no_wait)
        return [domain for handle, stats in listed if (domain := self._read_if_present(handle, stats))]

    def domain(self, name: str) -> Domain | None:
        """The domain of this name, without statistics, or None if there is none."""

        def look_up() -> Domain | None:
            handle = self._connection.lookupByName(name)
            state, reason = handle.state()
            return self._read_if_present(handle, {"state.state": state, "state.reason": reason})

        return self._unless(look_up, None, self._libvirt.VIR_ERR_NO_DOMAIN)

    def _unless(self, call: Callable[[], T], otherwise: T, *codes: int) -> T:
        try:
            return call()
        except self._libvirt.libvirtError as error:
            if error.get_error_code() in codes:
                return otherwise
            raise

    def _read_if_present(self, handle: Any, stats: dict[str, int]) -> Domain | None:
        return self._unless(lambda: self._read(handle, stats), None, self._libvirt.VIR_ERR_NO_DOMAIN)

    def _read(self, handle: Any, stats: dict[str, int]) -> Domain:
        libvirt = self._libvirt
        work: tuple[Job | None, bool] = None, False
        listed_as = stats["state.state"], stats["state.reason"]
        if listed_as[0] != State.SHUT_OFF and listed_as != (State.PAUSED, PAUSED_STARTING_UP):
            # "Invalid" means that the domain has stopped since it was listed.
            work = self._unless(lambda: self._work(handle), work, libvirt.VIR_ERR_OPERATION_INVALID)
        job, unresponsive = work
        # Asked after the job, so that a migration which ends in between is not taken for one that is stuck.
        state, reason = handle.state()
        active, persistent = state != State.SHUT_OFF, bool(handle.isPersistent())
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

    def _work(self, handle: Any) -> tuple[Job | None, bool]:
        """The domain's job, and whether its QEMU has stopped answering."""
        libvirt = self._libvirt
        control, _, busy_ms = handle.controlInfo()
        if control == libvirt.VIR_DOMAIN_CONTROL_ERROR or (
            control != libvirt.VIR_DOMAIN_CONTROL_OK and busy_ms > _STUCK_MS
        ):
            return None, True
        # Only the source of a migration has its statistics; the target says that they are not supported.
        incoming = {"type": libvirt.VIR_DOMAIN_JOB_UNBOUNDED, "operation": Operation.MIGRATION_IN}
        job = self._unless(handle.jobStats, incoming, libvirt.VIR_ERR_OPERATION_UNSUPPORTED)
        if job["type"] == libvirt.VIR_DOMAIN_JOB_NONE:
            return None, False
        return Job(Operation(job.get("operation", 0)), job.get("time_elapsed", 0) / 1000), False

    def _reach(self, disk: Disk) -> Reach:
        if disk.path:
            return self._storage.reach(disk.path)
        try:
            path = self._connection.storagePoolLookupByName(disk.pool).storageVolLookupByName(disk.volume).path()
        except self._libvirt.libvirtError:
            return "unknown"
        # The volumes of Ceph, Gluster and direct iSCSI pools have names instead of paths.
        return self._storage.reach(path) if path.startswith("/") else "shared"
