"""The moves that operators have ordered or approved. Each is made as it stands or not at all."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from crsd.model.moves import Chain, Move, Reason, Refusal, Skipped, Work, steps_of
from crsd.model.words.text import show_guest
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.constraints.barrier import PREFERENCES, SOFT
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.search.draft import Draft, Step
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.leader_state import Ordered
from crsd.scheduler.strategies.base import Planning

PASSING = frozenset(
    {
        Reason.MIGRATING,
        Reason.LOCKED,
        Reason.BACKOFF,
        Reason.UNKNOWN_STATE,
        Reason.NODE_UNAVAILABLE,
        Reason.TARGET_RESTING,
        Reason.RESTORING,
        Reason.OVERLOAD,
        Reason.HEADROOM,
    }
)
"""An ordered move waits for these to pass, until it expires. Any other refusal ends it."""


def follow_orders(planning: Planning) -> None:
    """Take the ordered moves that the gate admits."""
    if planning.draft.gate.leader_state.ordered:
        planning.search(_follow_orders)


def _follow_orders(draft: Draft) -> Draft:
    make_ordered(draft)
    return draft


def make_ordered(draft: Draft) -> dict[str, Refusal | None]:
    """Commit the ordered moves. By key: why the others are not made, or None if their guests have arrived."""
    others: dict[str, Refusal | None] = {}
    for key, ordered in draft.gate.leader_state.ordered.items():
        chain = admitted(draft, ordered)
        if isinstance(chain, Refusal) or not chain:
            others[key] = chain if isinstance(chain, Refusal) else None
        else:
            draft.assignment.make(chain)
            draft.planned.update(move.sid for move in chain)
            draft.chains.append(chain)
    return others


def unmade(draft: Draft) -> list[Skipped]:
    """The guests whose ordered moves the gate would refuse for good."""
    orders = draft.gate.leader_state.ordered
    refusals = make_ordered(draft.fork()).items() if orders else ()
    lasting = ((orders[key].moves[0], why) for key, why in refusals if why and why.reason not in PASSING)
    return [Skipped(move.sid, move.source, why) for move, why in lasting]


def admitted(draft: Draft, ordered: Ordered) -> Chain | Refusal:
    """What is left to do of ordered moves, if the gate admits all of it. The draft stays as it is."""
    trial = Draft(draft.gate, draft.assignment.copy())
    chain: list[Move] = []
    for moves in dropwhile(lambda step: _has_arrived(draft, step), steps_of(ordered.moves)):
        step = _step(trial, moves, draft.planned)
        if isinstance(step, Refusal):
            return step
        if refusal := _stays(step, moves[0].sid, ordered.staying):
            return refusal
        trial.apply([step])
        chain += (_as_ordered(move, moves) for move in trial.chain([step], ""))
    if ordered.spares_nodes and (refusal := added_overload(draft.assignment, trial.assignment)):
        return refusal
    keeps_headroom = ordered.keeps_headroom and draft.gate.limits.keep_headroom
    return (keeps_headroom and lost_headroom(draft, tuple(chain))) or tuple(chain)


def lost_headroom(draft: Draft, moves: Chain) -> Refusal | None:
    """The node whose loss would no longer be survived after these moves."""
    headroom = Headroom(draft.gate, draft.assignment)
    legs = headroom.legs(moves)
    return headroom.objection(legs, headroom.after(legs))


def added_overload(before: Assignment, after: Assignment) -> Refusal | None:
    """The node that is worst off, if the cluster is more overloaded than before."""
    added = _excess(after) - _excess(before)
    if added.sum() <= 1e-9:
        return None
    node = int(added.argmax())
    cpu, mem = (share[node] for share in after.shares())
    return Refusal(Reason.OVERLOAD, f"it would overload {after.index.names[node]}: CPU {cpu:.0%}, memory {mem:.0%}")


def _excess(assignment: Assignment) -> Floats:
    high = assignment.index.thresholds
    cpu, mem = assignment.shares()
    excess: Floats = np.maximum(cpu - high.cpu, 0) + np.maximum(mem - high.mem, 0)
    return excess


def _has_arrived(draft: Draft, moves: Chain) -> bool:
    guests = (draft.index.guests.get(move.sid) for move in moves)
    return all(
        guest and guest.node == moves[0].target and not guest.migrating_to and guest.state != "unknown"
        for guest in guests
    )


def _step(trial: Draft, moves: Chain, planned: set[str]) -> Step | Refusal:
    index = trial.index
    first = moves[0]
    if any(move.sid in planned for move in moves):
        return Refusal(Reason.MIGRATING, f"an earlier order moves {first.sid} first")
    # A new leader knows neither the nodes nor the guests of an agent that is down.
    for name in (first.source, first.target):
        if name not in index.number or index.nodes[index.number[name]].state == "offline":
            return Refusal(Reason.NODE_UNAVAILABLE, f"{name} is offline")
    # The advice has weighed all preferences already. A person may pass over soft rules, and no others.
    is_advised = first.work is Work.APPROVED
    overrides = Overrides(first.work, first.ceiling, PREFERENCES if is_advised else SOFT, first.makes_room)
    sids = [move.sid for move in moves]
    if not is_advised and first.sid in index.guests and first.sid not in trial.assignment.in_transit:
        sids = [guest.sid for guest in trial.assignment.unit(first.sid)]
    whole = tuple(replace(first, sid=sid) for sid in sids)
    if refusal := trial.gate.step_refusal(trial.assignment, whole, overrides):
        return refusal
    unit = tuple(index.guests[sid] for sid in sids)
    return Step(unit, index.number[first.source], index.number[first.target], overrides)


def _stays(step: Step, sid: str, staying: Mapping[str, Refusal]) -> Refusal | None:
    mate = next((guest.sid for guest in step.unit if guest.sid in staying), None)
    if mate is None or sid in staying:
        return staying.get(sid)
    return replace(staying[mate], detail=f"it stays together with {mate}, which cannot move: {staying[mate].detail}")


def _as_ordered(move: Move, ordered: Chain) -> Move:
    """A move as the gate has just admitted it, with the words and the author of its order."""
    own = next((own for own in ordered if own.sid == move.sid), None)
    reason = own.reason if own else f"stays together with {show_guest(ordered[0].sid, ordered[0].name)}"
    return replace(move, reason=reason, by=ordered[0].by, order=ordered[0].order)
