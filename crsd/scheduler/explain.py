"""Why a guest stays or is about to move, target by target."""

from dataclasses import replace

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.moves import Explanation, Move, Reason, Refusal, Verdict, Work
from crsd.scheduler.agenda import Agenda
from crsd.scheduler.candidates import overloaded
from crsd.scheduler.lookup import require_guest
from crsd.scheduler.mover import Effort, Mover
from crsd.scheduler.policy import Policy
from crsd.scheduler.repair import broken_rules
from crsd.scheduler.rules.names import describe, listed
from crsd.scheduler.survey import Layout, Unit
from crsd.scheduler.terms import PREFERENCES, Kind, Terms


def explain(agenda: Agenda, policy: Policy, sid: str) -> Explanation:
    """What the next round means for one guest, with hold times taken as elapsed."""
    gate, survey = agenda.gate, agenda.gate.survey
    guest = require_guest(sid, survey.guests)
    rules = tuple(map(describe, survey.rulebook.of.get(sid, ())))
    if guest.migrating_to:
        refusal = Refusal(Reason.MIGRATING, f"it is on its way to {guest.migrating_to}")
        return Explanation(sid, guest.node, f"{sid} is migrating to {guest.migrating_to}", refusal, (), rules)

    dispatch, idle = agenda.dispatch(policy.propose(agenda.board))
    planned = ((move, why) for moves, why in [(dispatch.launched, None), *dispatch.held_up()] for move in moves)
    move, why = next(((move, why) for move, why in planned if move.sid == sid), (None, None))
    held = next((entry.refusal for entry in agenda.held if entry.sid == sid), None)

    layout = Layout.at_present(survey)
    terms = _terms(agenda, layout, guest, move)
    unit = layout.unit(sid, soft=not terms.waived)
    verdicts = _verdicts(agenda, policy, layout, unit, guest, terms)
    if move:
        return Explanation(sid, guest.node, _intention(move, why), why, verdicts, rules)
    refusal = (
        held
        or gate.holds(layout, unit, terms, guest)
        or gate.nowhere(layout, unit, terms)
        or _outranked(verdicts, idle)
    )
    return Explanation(sid, guest.node, f"{sid} stays on {guest.node}: {refusal}", refusal, verdicts, rules)


def _terms(agenda: Agenda, layout: Layout, guest: Guest, move: Move | None) -> Terms:
    """The terms of the most urgent work that concerns the guest."""
    gate, draining = agenda.gate, agenda.gate.standing.draining
    if move and move.work in (Work.DRAIN, Work.REPAIR):
        return Terms.of(move)
    if guest.node in draining:
        return Terms(Work.DRAIN, draining[guest.node], PREFERENCES)
    unmended = any(entry.sid == guest.sid for entry in agenda.held)
    if unmended and any(guest.sid in rule.guests for rule in broken_rules(layout)):
        return Terms(Work.REPAIR, waived=PREFERENCES - {Kind.BROKEN})
    hot = overloaded(gate, layout)[layout.node_of(guest.sid)]
    *_, easiest = agenda.board.terms(guest.sid, Work.OVERLOAD if hot else Work.EVENNESS)
    return easiest


def _verdicts(
    agenda: Agenda, policy: Policy, layout: Layout, unit: Unit, guest: Guest, terms: Terms
) -> tuple[Verdict, ...]:
    """One for each other node: first those that the gate admits."""
    gate, names = agenda.gate, agenda.gate.survey.names
    held, barriers = gate.holds(layout, unit, terms, guest), list(gate.barriers(layout, unit, terms))
    cpu, mem = Mover(gate, layout, Effort()).shares(unit)
    admitted, refused = {}, []
    for node in np.delete(np.arange(len(names)), layout.node_of(guest.sid)).tolist():
        if refusal := next((barrier.why(node) for barrier in barriers if barrier.closed[node]), held):
            refused.append(Verdict(names[node], refusal.detail, refusal))
        else:
            admitted[names[node]] = f"it fits: {names[node]} would be at CPU {cpu[node]:.0%}, memory {mem[node]:.0%}"

    if terms.work in (Work.DRAIN, Work.REPAIR) or not admitted:
        return (*(Verdict(name, detail) for name, detail in admitted.items()), *refused)
    if not_balanced := _not_balanced(agenda, unit):
        return (*(Verdict(name, detail, not_balanced) for name, detail in admitted.items()), *refused)
    appraised = policy.appraise(agenda.board, tuple(member.sid for member in unit), tuple(admitted))
    verdicts = [replace(verdict, detail=f"{admitted[verdict.target]}; {verdict.detail}") for verdict in appraised]
    return (*sorted(verdicts, key=lambda verdict: verdict.refusal is not None), *refused)


def _not_balanced(agenda: Agenda, unit: Unit) -> Refusal | None:
    if all(guest.state != "running" for guest in unit):
        return Refusal(Reason.NO_GAIN, "it is not running, so only a drain or a rule moves it")
    if not agenda.gate.in_service[agenda.gate.survey.number[unit[0].node]]:
        return Refusal(Reason.NODE_UNAVAILABLE, f"{unit[0].node} is in maintenance, and `crsd drain` would empty it")
    return None


def _intention(move: Move, refusal: Refusal | None) -> str:
    if refusal:
        return f"{move.sid} would move to {move.target} ({move.reason}), but {refusal}"
    wait = "" if move.work in (Work.DRAIN, Work.REPAIR) else ", after any hold time"
    return f"{move.sid} is about to move to {move.target} ({move.reason}){wait}"


def _outranked(verdicts: tuple[Verdict, ...], idle: Refusal | None) -> Refusal:
    """Why a guest stays that the gate would let go."""
    if worthwhile := [verdict.target for verdict in verdicts if not verdict.refusal]:
        other = Refusal(Reason.NO_GAIN, f"a move to {listed(worthwhile)} would help, but another move comes first")
        return idle or other
    return verdicts[0].refusal or Refusal(Reason.NO_GAIN, verdicts[0].detail)
