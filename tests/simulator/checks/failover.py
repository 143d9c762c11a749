"""Guarantee 6: the ledger outlives its leader, and so do the orders in it."""

from typing import TYPE_CHECKING

from crsd.model.moves import Work
from crsd.protocol.base import Term
from crsd.protocol.ledger import Ledger
from tests.simulator.checks.common import FAILOVER, ORDERS, SHORT, Findings
from tests.simulator.checks.facts import Attempt, term_of
from tests.simulator.world.operator import OperatorRun
from tests.simulator.world.process import Process

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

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


def _in_force(world: "World", term: Term) -> dict[str, bool]:
    """The pause and the drains, where the last order on each was acknowledged and has been handed down to a term."""
    state: dict[str, bool] = {}
    for order in world.operator.orders():
        verb, version = order.request.verb, order.version
        for key in order.request.nodes or ((_PAUSE,) if verb in ("pause", "resume") else ()):
            state.pop(key, None)
            if order.reply and version and world.witness.inherits(term, term_of(version), version.sequence):
                state[key] = verb in ("pause", "drain")
    return state


def keeps_orders(world: "World", ledger: Ledger) -> Findings:
    for key, wanted in _in_force(world, term_of(ledger.version)).items():
        if (key in ledger.draining if key else ledger.paused) != wanted:
            yield FAILOVER, f"ledger {ledger.version} has lost the last order on {key or 'the pause'}"


def obeys_orders(world: "World", attempt: Attempt) -> Findings:
    state, move = _in_force(world, attempt.term), attempt.move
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
    for seat in world.candidates:
        disk = seat.disk
        live = seat is leader.seat or receipt.presences_s.get(seat.identity, since_s) > since_s
        stored = isinstance(disk.document, Ledger) and run.version and disk.document.version >= run.version
        if live and not (stored or disk.behind or max([disk.full_until_s, *disk.losses_s]) > since_s):
            yield FAILOVER, f"{run.request.id} is acknowledged, and {seat.identity} has not stored it"
