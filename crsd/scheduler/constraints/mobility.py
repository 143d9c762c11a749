"""Checks on whether a guest may leave its node at all."""

from crsd.model.cluster import Automation, Guest
from crsd.model.locks import locked
from crsd.model.moves import Reason, Refusal
from crsd.model.words.text import listed
from crsd.scheduler.constraints.context import Context
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.leader_state import Wait

_STATED_WAITS = {
    "cooldown": Wait(Refusal(Reason.COOLDOWN, "it moved a short while ago", "limits.cooldown")),
    "backoff": Wait(Refusal(Reason.BACKOFF, "it waits after a migration that failed", "limits.backoff")),
    "parked": Wait(Refusal(Reason.PARKED, "it is parked until `crsd retry`", "limits.max_attempts")),
}
"""By a guest's `resting`, which a cluster file gives in place of a ledger."""


def why_immovable(context: Context, assignment: Assignment, guest: Guest, overrides: Overrides) -> Refusal | None:
    """Why the guest may not leave its node, the most lasting reason first."""
    return (
        _out_of_reach(context, assignment, guest)
        or _kept_in_place(context, guest, overrides)
        or _has_to_wait(context, guest, overrides)
    )


def suspects(context: Context) -> set[str]:
    """The running guests on nodes in service that a check here might stop. Balancing asks about no others."""
    index = context.index
    sids = {
        sid
        for sid, guest in index.guests.items()
        if guest.lock or guest.blockers or guest.resting or guest.stranded or guest.automation != "auto"
    }
    if not context.limits.move_containers:
        sids.update(index.containers)
    state = context.leader_state
    return sids.union(state.waits, state.pins, state.dismissed, index.rulebook.automation, index.rulebook.unsatisfiable)


def _out_of_reach(context: Context, assignment: Assignment, guest: Guest) -> Refusal | None:
    index = context.index
    if guest.sid in assignment.in_transit:
        return Refusal(Reason.MIGRATING, f"it is on its way to {index.names[assignment.node_of(guest.sid)]}")
    if index.nodes[index.number[guest.node]].state == "offline":
        return Refusal(Reason.NODE_UNAVAILABLE, f"its node {guest.node} is offline")
    if guest.state == "unknown":
        return Refusal(Reason.UNKNOWN_STATE, "its state is unknown")
    if guest.stranded:
        return Refusal(Reason.STRANDED, f"{guest.stranded.problem}; `crsd doctor` says how to bring it back")
    return None


def _kept_in_place(context: Context, guest: Guest, overrides: Overrides) -> Refusal | None:
    level, origin = _automation(context, guest)
    if level == "never":
        return Refusal(Reason.AUTOMATION, "it is set never to be moved", origin)
    if guest.blockers:
        return Refusal(Reason.BLOCKED, f"it is tied to its node by {listed(guest.blockers)}")
    if contradiction := context.index.rulebook.unsatisfiable.get(guest.sid):
        return contradiction
    row = WORK_TABLE[overrides.work]
    if not row.passes_pins(overrides.makes_room):
        if level == "drain-only":
            return Refusal(Reason.AUTOMATION, "it is set to move only when its node is drained", origin)
        if pin := context.leader_state.pins.get(guest.sid):
            return pin
    if guest.restarts_when_moved and not context.limits.move_containers and (overrides.makes_room or not row.restarts):
        return Refusal(Reason.CONTAINER, "a container restarts when it is moved", "limits.move_containers")
    return None


def _automation(context: Context, guest: Guest) -> tuple[Automation, str]:
    """The guest's strictest level, and where it was set."""
    configured = context.index.rulebook.automation.get(guest.sid)
    if configured is None or guest.automation == "never":
        return guest.automation, "automation"
    return configured


def _has_to_wait(context: Context, guest: Guest, overrides: Overrides) -> Refusal | None:
    if guest.lock:
        return locked(guest.lock)
    wait = context.leader_state.waits.get(guest.sid) or (guest.resting and _STATED_WAITS[guest.resting])
    if not wait:
        return None
    if wait.refusal.reason is Reason.COOLDOWN:
        cooldown = WORK_TABLE[overrides.work].cooldown
        if overrides.begun or cooldown == "ignored":
            return None
        if cooldown == "quarter" and not (wait.by_hand and overrides.is_preference):
            return None if wait.quarter_over else wait.quarter or wait.refusal
    return wait.refusal
