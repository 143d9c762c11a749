"""Guarantee 6: the ledger outlives its leader, and so do the orders in it."""

from typing import TYPE_CHECKING

from crsd.model.moves import Work
from crsd.protocol.agent import Stats
from crsd.protocol.base import Term
from crsd.protocol.ledger import Ledger, Version
from tests.simulator.checks.common import EMPTIED, FAILOVER, MISSED, ORDERS, SHORT, Findings
from tests.simulator.checks.facts import Attempt, Receipt, term_of
from tests.simulator.world.operator import OperatorRun
from tests.simulator.world.process import Process

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

UNAWARE = "limit: a leader moves a guest without an acknowledged order, and has no sign of that"
WAIVED = "limit: a leader moves a guest without an acknowledged order, after `crsd resume`"
_LOGGED = ("drain", "undrain", "restore", "pause", "pause_for", "resume", "pin", "unpin", "dismiss")
"""The orders whose loss a later leader can notice."""
_PAUSE = ""
"""Stands for the pause where a node's name stands for its drain."""


def _error_free(process: Process, since_s: float) -> bool:
    disk = process.seat.disk
    sound = all(link.sound_since(since_s) for link in process.seat.links)
    return sound and not disk.behind and max(process.frozen_until_s, disk.full_until_s) < since_s


def starts_from_newest_ledger(world: "World", leader: Process, term: Term) -> Findings:
    receipts, since_s = world.witness.receipts, world.timeline.now_s - world.setup.settings.leader.lease / 2
    if term.epoch not in receipts[leader].echoes_s:
        yield FAILOVER, f"{term} writes a ledger, and no heartbeat of its own has come back through a broker"
    for other in (seat.process for seat in world.candidates if seat.process):
        newer = receipts[other].version > receipts[leader].version and receipts[other].version_s < since_s
        if newer and _error_free(other, since_s) and _error_free(leader, since_s):
            yield FAILOVER, f"{term} starts without ledger {receipts[other].version} of {other.seat.identity}"


def _acknowledged(world: "World") -> dict[str, tuple[bool, Version]]:
    """For the pause and each drain, if the last order on it was acknowledged: whether it is on, and since when."""
    state: dict[str, tuple[bool, Version]] = {}
    for order in world.operator.orders():
        verb = order.request.verb
        nodes = order.request.nodes if verb in ("drain", "undrain", "restore") else ()
        for key in (_PAUSE,) if verb in ("pause", "pause_for", "resume") else nodes:
            state.pop(key, None)
            if verb == "pause_for":
                continue
            if order.reply and order.version and key not in world.witness.rolled:
                state[key] = verb in ("pause", "drain"), order.version
    return state


def _in_force(world: "World", term: Term, leader: Receipt) -> dict[str, bool]:
    """Those of them that have been handed down to a term, or are in any other ledger that its leader was handed."""
    return {
        key: wanted
        for key, (wanted, version) in _acknowledged(world).items()
        if world.witness.inherits(term, term_of(version), version.sequence)
        or leader.ledgers.get(term_of(version), -1) >= version.sequence
    }


def _is_on(ledger: Ledger, key: str) -> bool:
    return key in ledger.draining if key else ledger.paused


def heeds_signs(world: "World", attempt: Attempt) -> Findings:
    """A leader may act without an acknowledged order only if nothing has told it of that, or at an operator's word."""
    ledger = attempt.leader.written
    assert ledger
    resumes = [order.version for order in world.operator.orders() if order.request.verb == "resume" and order.version]
    for key, (wanted, version) in _acknowledged(world).items():
        if _is_on(ledger, key) == wanted:
            continue
        if any(resumed > version for resumed in resumes):
            world.witness.count_once(attempt.term, WAIVED)
        elif attempt.leader.told.get(term_of(version), -1) >= version.sequence:
            yield MISSED, f"{attempt.id} is committed without the order on {key or 'the pause'}, despite a sign of it"
        else:
            world.witness.count_once(attempt.term, UNAWARE)


def pauses_for_cause(world: "World", leader: Process, ledger: Ledger) -> Findings:
    """Asked when a ledger first says that orders were missed."""
    term = term_of(ledger.version)
    lost_any = any(not world.witness.inherits(term, term_of(own), own.sequence) for own in world.witness.written)
    if not (lost_any or leader.seat.disk.damage):
        yield MISSED, f"{term} pauses itself, although it descends from every ledger that was ever written"


def doubts_lost_state(world: "World", leader: Process, ledger: Ledger) -> Findings:
    """Asked when a term that was handed no ledger writes its first."""
    if leader.seat.disk.damage and not ledger.paused:
        yield EMPTIED, f"{term_of(ledger.version)} takes its emptied state for a first start"


def remembers_orders(world: "World", agent: Receipt, stats: Stats) -> Findings:
    # A late heartbeat may show a restarted agent an older order than it has stored.
    told = (own for own in stats.orders or () if term_of(own) == term_of(agent.order))
    if agent.order.epoch and not any(own >= agent.order for own in told):
        yield MISSED, f"an agent does not tell of the order {agent.order}, which a heartbeat has shown it"


def keeps_orders(world: "World", leader: Receipt, ledger: Ledger) -> Findings:
    paused_itself = ledger.orders is not None and ledger.orders.missed
    for key, wanted in _in_force(world, term_of(ledger.version), leader).items():
        if _is_on(ledger, key) != wanted and not (key == _PAUSE and not wanted and paused_itself):
            yield FAILOVER, f"ledger {ledger.version} has lost the last order on {key or 'the pause'}"


def obeys_orders(world: "World", attempt: Attempt) -> Findings:
    state, move = _in_force(world, attempt.term, attempt.leader), attempt.move
    if state.get(_PAUSE):
        yield ORDERS, f"{attempt.id} is committed during a pause"
    if state.get(move.target) and not attempt.undoing:
        yield ORDERS, f"{attempt.id} is committed while {move.target} is being drained"
    if move.work == Work.DRAIN and len(attempt.chain) == 1 and not attempt.undoing and state.get(move.source) is False:
        yield ORDERS, f"{attempt.id} is committed for a drain of {move.source} that has been called off"


def order_is_still_wanted(world: "World", run: OperatorRun) -> Findings:
    if run.ended_s is not None and run in world.operator.orders():
        yield ORDERS, f"{run.request.id} takes effect after the operator has given it up"


def order_is_stored(world: "World", leader: Process, run: OperatorRun) -> Findings:
    if run not in world.operator.orders():
        return
    receipt, now_s = world.witness.receipts[leader], world.timeline.now_s
    since_s = now_s - world.setup.settings.leader.lease * SHORT
    if run.version and run.request.verb in _LOGGED and receipt.order < run.version:
        yield MISSED, f"{run.request.id} is acknowledged, and no heartbeat has told the agents of it"
    for seat in world.candidates:
        disk = seat.disk
        live = seat is leader.seat or receipt.presences_s.get(seat.identity, since_s) > since_s
        stored = isinstance(disk.document, Ledger) and run.version and disk.document.version >= run.version
        if live and not (stored or disk.behind or max([disk.full_until_s, *disk.losses_s]) > since_s):
            yield FAILOVER, f"{run.request.id} is acknowledged, and {seat.identity} has not stored it"
