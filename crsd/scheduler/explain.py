"""Why a guest stays or is about to move, target by target."""

from dataclasses import replace

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.moves import Explanation, Move, Reason, Refusal, Verdict, Work
from crsd.model.needs import objections
from crsd.model.words.lookup import require_guest
from crsd.model.words.names import Names
from crsd.model.words.text import listed
from crsd.scheduler.constraints.barrier import PREFERENCES, BarrierKind
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.policies.base import Policy
from crsd.scheduler.round import Round
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.state.assignment import Assignment, Unit
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.strategies.violations import broken_rules


def explain(round_: Round, policy: Policy, word: str) -> Explanation:
    """What the next round means for the guest with this sid, VMID or name, with hold times taken as elapsed."""
    guests = round_.gate.index.guests
    return Names(guests).explanation(_explain(round_, policy, require_guest(word, guests)))


def _explain(round_: Round, policy: Policy, guest: Guest) -> Explanation:
    gate, index = round_.gate, round_.gate.index
    sid = guest.sid
    rules = tuple(map(describe, index.rulebook.of.get(sid, ())))
    if guest.migrating_to:
        refusal = Refusal(Reason.MIGRATING, f"it is on its way to {guest.migrating_to}")
        return Explanation(sid, guest.node, f"{sid} is migrating to {guest.migrating_to}", refusal, (), rules)

    exposed = round_.view.headroom.exposed() if index.settings.wins_headroom else []
    queue, idle = round_.queue(policy.propose(round_.view), [index.names[node] for node in exposed])
    chains = [(tuple(queue.launched), None), *queue.deferred()]
    planned = ((move, why) for moves, why in chains for move in moves if move.sid == sid)
    move, why = next(planned, (None, None))
    stays = next((entry.refusal for entry in round_.skipped if entry.sid == sid), None)

    assignment = Assignment.at_present(index)
    if move and not WORK_TABLE[move.work].by_policy:
        sids = {mate.sid for mate in assignment.unit(sid, soft=True)}
        overrides = Overrides.of(move, tuple(own for moves, _ in chains for own in moves if own.sid in sids))
    else:
        overrides = _overrides(round_, assignment, guest)
    unit = assignment.unit(sid, soft=not overrides.waived)
    verdicts = _verdicts(round_, policy, assignment, unit, guest, overrides)
    if move:
        return Explanation(sid, guest.node, _intention(move, why), why, verdicts, rules)
    refusal = (
        stays
        or gate.why_stays(assignment, unit, overrides, guest)
        or gate.why_no_target(assignment, unit, overrides)
        or _outranked(verdicts, idle)
    )
    return Explanation(sid, guest.node, f"{sid} stays on {guest.node}: {refusal}", refusal, verdicts, rules)


def _overrides(round_: Round, assignment: Assignment, guest: Guest) -> Overrides:
    """The overrides of the most urgent work that concerns the guest."""
    gate = round_.gate
    draining = round_.gate.leader_state.draining
    if guest.node in draining:
        return Overrides.of_drain(gate.leader_state, guest.node, WORK_TABLE[Work.DRAIN].risks).waiving(PREFERENCES)
    unrepaired = any(entry.sid == guest.sid for entry in round_.skipped)
    if unrepaired and any(guest.sid in rule.guests for rule in broken_rules(assignment)):
        return Overrides(Work.REPAIR, waived=PREFERENCES - {BarrierKind.BROKEN})
    overloaded = gate.overloaded(assignment)[assignment.node_of(guest.sid)]
    *_, easiest = round_.view.overrides(guest.sid, Work.OVERLOAD if overloaded else Work.EVENNESS)
    return easiest


def _verdicts(
    round_: Round, policy: Policy, assignment: Assignment, unit: Unit, guest: Guest, overrides: Overrides
) -> tuple[Verdict, ...]:
    """One for each other node: first those that the gate admits."""
    gate, names = round_.gate, round_.gate.index.names
    stays = gate.why_stays(assignment, unit, overrides, guest)
    barriers = list(gate.barriers(assignment, unit, overrides))
    cpu, mem = Draft(gate, assignment).shares_with(unit)
    admitted, refused = {}, []
    for node in np.delete(np.arange(len(names)), assignment.node_of(guest.sid)).tolist():
        if refusal := next((barrier.why(node) for barrier in barriers if barrier.closed[node]), stays):
            refused.append(Verdict(names[node], refusal.detail, refusal))
        else:
            fits = f"it fits: {names[node]} would be at CPU {cpu[node]:.0%}, memory {mem[node]:.0%}"
            admitted[names[node]] = "; ".join([fits, *_risks(gate.index, unit, node)])

    if not WORK_TABLE[overrides.work].by_policy or not admitted:
        return (*(Verdict(name, detail) for name, detail in admitted.items()), *refused)
    if not_balanced := _not_balanced(round_, unit):
        return (*(Verdict(name, detail, not_balanced) for name, detail in admitted.items()), *refused)
    appraised = policy.appraise(round_.view, tuple(member.sid for member in unit), tuple(admitted))
    verdicts = [replace(verdict, detail=f"{admitted[verdict.target]}; {verdict.detail}") for verdict in appraised]
    return (*sorted(verdicts, key=lambda verdict: verdict.refusal is not None), *refused)


def _risks(index: ClusterIndex, unit: Unit, target: int) -> list[str]:
    """The risks of a move that the gate admits, because a drain takes them or the operator has accepted them."""
    source = index.nodes[index.number[unit[0].node]]
    causes = (own.cause for guest in unit for own in objections(guest, source, index.nodes[target]))
    return [f"it takes a risk: {cause}" for cause in dict.fromkeys(causes)]


def _not_balanced(round_: Round, unit: Unit) -> Refusal | None:
    if all(guest.state != "running" for guest in unit):
        return Refusal(Reason.NO_GAIN, "it is not running, so only a drain or a rule moves it")
    if not round_.gate.in_service[round_.gate.index.number[unit[0].node]]:
        return Refusal(Reason.NODE_UNAVAILABLE, f"{unit[0].node} is in maintenance, and `crsd drain` would empty it")
    return None


def _intention(move: Move, refusal: Refusal | None) -> str:
    if refusal:
        return f"{move.sid} would move to {move.target} ({move.reason}), but {refusal}"
    wait = ", after any hold time" if WORK_TABLE[move.work].by_policy else ""
    return f"{move.sid} is about to move to {move.target} ({move.reason}){wait}"


def _outranked(verdicts: tuple[Verdict, ...], idle: Refusal | None) -> Refusal:
    """Why a guest stays that the gate would let go."""
    if worthwhile := [verdict.target for verdict in verdicts if not verdict.refusal]:
        other = Refusal(Reason.NO_GAIN, f"a move to {listed(worthwhile)} would help, but another move comes first")
        return idle or other
    return verdicts[0].refusal or Refusal(Reason.NO_GAIN, verdicts[0].detail)
