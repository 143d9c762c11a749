"""One domain at one moment, and what that means for crsd. The numbers are fixed by libvirt's ABI."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from crsd.drivers.libvirt.definition import Definition
from crsd.drivers.libvirt.domainxml.disks import Disk
from crsd.drivers.libvirt.host.storage import Place
from crsd.model.cluster import GuestState

MIGRATE_LOCK = "migrate"


class DomainState(IntEnum):
    NONE = 0
    RUNNING = 1
    BLOCKED = 2
    PAUSED = 3
    SHUTTING_DOWN = 4
    SHUT_OFF = 5
    CRASHED = 6
    SUSPENDED = 7


class Operation(IntEnum):
    UNKNOWN = 0
    START = 1
    SAVE = 2
    RESTORE = 3
    MIGRATION_IN = 4
    MIGRATION_OUT = 5
    SNAPSHOT = 6
    SNAPSHOT_REVERT = 7
    DUMP = 8
    BACKUP = 9
    SNAPSHOT_DELETE = 10

    @classmethod
    def _missing_(cls, value: object) -> "Operation":
        return cls.UNKNOWN


STARTING_UP = (DomainState.PAUSED, 11)
PAUSED_FOR_MIGRATION = (DomainState.PAUSED, 2)
POST_COPY_FAILED = ((DomainState.PAUSED, 13), (DomainState.RUNNING, 11))
"""The source's half of the guest, and the target's."""
SHUT_OFF_MIGRATED = 4
# A guest that its owner has paused, or that came paused out of a snapshot or at an unknown time, may move as it is.
_PAUSED_AT_REST = (0, 1, 7)
_PAUSE_LOCKS = {
    2: MIGRATE_LOCK,
    3: "save",
    4: "dump",
    5: "I/O error",
    6: "watchdog",
    8: "shutdown",
    9: "snapshot",
    10: "crashed",
    11: "start",
    12: MIGRATE_LOCK,
    13: MIGRATE_LOCK,
}
_STATE_LOCKS = {
    DomainState.SHUTTING_DOWN: "shutdown",
    DomainState.CRASHED: "crashed",
    DomainState.SUSPENDED: "suspended",
}


@dataclass(frozen=True, slots=True)
class DomainJob:
    """A long operation of libvirt's on a domain."""

    operation: Operation
    elapsed_s: float = 0.0
    throttle: int = 0
    """The percentage of its CPU time that QEMU takes from the guest, so that the migration can end."""


@dataclass(frozen=True, slots=True)
class Domain:
    name: str
    uuid: str
    id: int
    """Changes at each start, and is -1 while the domain is stopped."""
    state: int
    reason: int
    definition: Definition
    persistent: bool = True
    job: DomainJob | None = None
    unresponsive: bool = False
    saved: bool = False
    snapshots: int = 0
    checkpoints: int = 0
    disks: tuple[Disk, ...] = ()
    """Those of its definition, with the paths of volumes and the backing files that could be found."""
    places: Mapping[str, Place] = field(default_factory=dict)
    stats: Mapping[str, int] = field(default_factory=dict)

    @property
    def sid(self) -> str:
        return f"vm:{self.name}"

    @property
    def active(self) -> bool:
        return self.state != DomainState.SHUT_OFF

    @property
    def guest_state(self) -> GuestState:
        """A paused guest holds its memory and migrates live, so it counts as running.

        One whose QEMU is only starting does not: it may be about to receive a guest that runs elsewhere.
        """
        return "running" if self.active and (self.state, self.reason) != STARTING_UP else "stopped"

    @property
    def arriving(self) -> bool:
        """Whether this is the target's copy of a guest that is still on another node."""
        if self.torn:
            return False
        if self.job:
            return self.job.operation == Operation.MIGRATION_IN
        return not self.persistent and self.guest_state == "stopped"

    @property
    def departed(self) -> bool:
        """Whether this is only the definition that a guest left behind when it migrated."""
        return not self.active and self.reason == SHUT_OFF_MIGRATED

    @property
    def torn(self) -> bool:
        """Whether a post-copy migration has broken off, with the guest's memory partly on each node."""
        return (self.state, self.reason) in POST_COPY_FAILED

    @property
    def abandoned(self) -> bool:
        """Whether it is paused for a migration that has ended."""
        return (self.state, self.reason) == PAUSED_FOR_MIGRATION and self.job is None and not self.unresponsive

    @property
    def leaving(self) -> bool:
        return self.job is not None and self.job.operation == Operation.MIGRATION_OUT

    @property
    def lock(self) -> str:
        """What keeps it from moving for the moment."""
        if self.torn or (self.job and self.job.operation in (Operation.MIGRATION_OUT, Operation.MIGRATION_IN)):
            return MIGRATE_LOCK
        if self.job:
            return self.job.operation.name.lower().replace("_", " ").replace("unknown", "busy")
        if self.state == DomainState.PAUSED and self.reason not in _PAUSED_AT_REST:
            return _PAUSE_LOCKS.get(self.reason, "paused by an error")
        if self.unresponsive:
            return "unresponsive"
        if self.definition.has_block_job:
            return "block job"
        return next((lock for state, lock in _STATE_LOCKS.items() if state == self.state), "")

    def place(self, file: str) -> Place:
        """Where one of its files is."""
        return self.places.get(file, Place("unknown"))
