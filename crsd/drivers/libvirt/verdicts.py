"""Whether a migration may start, and how one has ended: both judged by where the guest is."""

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.domain import MIGRATE_LOCK, Domain
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason

TargetView = Domain | DriverError | None
"""The target's domain of the guest's name, None if it has none, or why it cannot be asked."""


def refusal(migration: MigrationSpec, here: Domain | None, copy_local_disks: bool) -> Outcome | None:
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
    if blockers := here.blockers(copy_local_disks):
        return Outcome("refused", f"{sid} is tied to this node by {', '.join(blockers)}", Reason.BLOCKED)
    return None


def clash(migration: MigrationSpec, there: TargetView) -> Outcome | None:
    """A refusal if a stopped guest would replace the definition of one that runs on the target. libvirt allows that."""
    if isinstance(there, Domain) and there.active:
        return Outcome("refused", f"{migration.sid} already runs on {migration.target}", Reason.FROZEN)
    return None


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
        return Outcome(
            "unknown",
            f"{sid} was left paused on the source{cause}: if it runs on {target}, `virsh destroy` and "
            "`virsh undefine` it on the source; otherwise `virsh resume` it there",
        )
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
