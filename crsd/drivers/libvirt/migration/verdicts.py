"""Whether a migration may start, and how one has ended: both judged by where the guest is."""

from collections.abc import Sequence

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.domain import MIGRATE_LOCK, Domain
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason

_FULL_DISK = ("No space left on device", "Disk quota exceeded", "Not enough space left in storage pool")

TargetView = Domain | DriverError | None
"""The target's domain of the guest's name, None if it has none, or why it cannot be asked."""


def refusal(migration: MigrationSpec, here: Domain | None, blockers: Sequence[str] = ()) -> Outcome | None:
    """Why the guest cannot leave, if it cannot."""
    sid = migration.sid
    if here is None:
        return Outcome("refused", f"{sid} is not on this node", Reason.ABSENT)
    if here.arriving or here.lock == MIGRATE_LOCK:
        return Outcome("refused", f"{sid} is already migrating", Reason.MIGRATING)
    if here.lock:
        return Outcome("refused", f"{sid} is locked ({here.lock})", Reason.LOCKED)
    if here.guest_state != migration.state:
        return Outcome("refused", f"{sid} is {here.guest_state}, not {migration.state}", Reason.UNKNOWN_STATE)
    if blockers:
        return Outcome("refused", f"{sid} is tied to this node by {', '.join(blockers)}", Reason.BLOCKED)
    return None


def clash(migration: MigrationSpec, there: TargetView) -> Outcome | None:
    """A refusal if a stopped guest would replace the definition of one that runs on the target. libvirt allows that."""
    if isinstance(there, Domain) and there.active:
        return Outcome("refused", f"{migration.sid} already runs on {migration.target}", Reason.FROZEN)
    return None


def overwriting(
    migration: MigrationSpec, here: Domain, copied: Sequence[str], there: Sequence[Domain]
) -> Outcome | None:
    """A refusal if a disk would be copied over a file of another guest on the target. libvirt allows that."""
    paths = {disk.path for disk in here.disks if disk.target in copied}
    for other in there:
        files = {file for disk in other.disks for file in (disk.path, *disk.backing)}
        if other.uuid != here.uuid and (common := paths & files):
            detail = f"copying {min(common)} to {migration.target} would overwrite a disk of {other.sid}; rename one"
            return Outcome("refused", detail, Reason.NOT_ALLOWED)
    return None


def excused(failure: Outcome, *, unreachable: bool) -> Outcome:
    """A failure as a refusal, if it was the target's doing. `unreachable`: libvirtd could not connect to it."""
    if unreachable:
        return Outcome("refused", f"the target's libvirtd cannot be reached: {failure.detail}", Reason.NODE_UNAVAILABLE)
    # libvirt passes on QEMU's words, which are not translated, under one code for all of them.
    if any(words in failure.detail for words in _FULL_DISK):
        return Outcome("refused", f"a disk is full: {failure.detail}", Reason.STORAGE)
    return failure


def has_stayed(migration: MigrationSpec, here: Domain | None) -> bool:
    """Whether the guest is still on the source as it was. Then the target need not be asked."""
    return here is not None and here.guest_state == migration.state and here.lock != MIGRATE_LOCK


def outcome(migration: MigrationSpec, here: Domain | None, there: TargetView, error: str | None) -> Outcome:
    """Judge a migration that no longer runs. `error` is '' if libvirt reported success, and None if no answer came."""
    sid, target = migration.sid, migration.target
    if has_stayed(migration, here):
        return Outcome("failed", error or f"the migration was interrupted, and {sid} is still on the source")
    cause = f" ({error})" if error else ""
    if here and here.active and migration.state == "running":
        return Outcome("unknown", f"{sid} was left paused on the source{cause}")
    if isinstance(there, DriverError):
        if error == "":
            # A peer-to-peer migration reports success only once the target's libvirtd has confirmed the guest.
            return Outcome("succeeded")
        return Outcome("unknown", f"{sid} has left or stopped{cause}, and {target} cannot be asked: {there}")
    if here and there and here.uuid != there.uuid:
        there = None
    if there and there.guest_state == migration.state and not there.arriving and there.lock != MIGRATE_LOCK:
        return Outcome("succeeded")
    if here and not here.departed and not (there and there.active):
        return Outcome("failed", f"{sid} is now {here.guest_state} on the source{cause}")
    return Outcome("unknown", f"{sid} is {migration.state} neither on the source nor on {target}{cause}")
