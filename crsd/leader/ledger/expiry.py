"""Ends the orders whose time is up, and the chains that may not go on.

An end by time is no order: it keeps the version of the order that it ends, so that it cannot outrank a later one.
"""

from dataclasses import replace

from crsd.actions import Outbox
from crsd.leader.ledger import chains, ordered
from crsd.leader.ledger.given import PAUSE, countermanded
from crsd.leader.ledger.writer import LedgerWriter
from crsd.model.moves import Reason, Refusal
from crsd.model.words.units import show_duration
from crsd.protocol.orders import OrderedMoves

RESTORABLE_S = 86400.0
"""How long after a drain's end its guests can still be ordered back."""


def expire(writer: LedgerWriter, now_s: float, wall_s: float, out: Outbox) -> None:
    clock_s = writer.clock(now_s)
    _expire_given(writer, clock_s, out)
    _drop_chains(writer, now_s, wall_s, out)
    for key, entry in ordered.waiting(writer.ledger).items():
        if ordered.is_overdue(entry, clock_s, wall_s):
            writer.end_ordered(key, "expired", _too_late(entry), now_s)
    ledger = writer.ledger
    if ledger.ordered or ledger.displaced:
        restoring = ordered.restoring(ledger)
        displaced = {
            node: own if node in ledger.draining or own.ended_s is not None else replace(own, ended_s=clock_s)
            for node, own in ledger.displaced.items()
            if node in ledger.draining or node in restoring or _is_within(own.ended_s, RESTORABLE_S, clock_s)
        }
        kept = {key: own for key, own in ledger.ordered.items() if _is_within(own.ended_s, ordered.KEPT_S, clock_s)}
        writer.change(displaced=displaced, ordered=kept)


def _expire_given(writer: LedgerWriter, clock_s: float, out: Outbox) -> None:
    given = writer.ledger.given
    over = {key: own for key, own in given.items() if own.until_s is not None and clock_s >= own.until_s}
    for own in over.values():
        out.log("info", "order ended", operator=own.by, verb=own.verb, about=", ".join(own.about))
    if over:
        paused = bool(writer.missed) if PAUSE in over else writer.ledger.paused
        writer.change(given={key: own for key, own in given.items() if key not in over}, paused=paused)


def _drop_chains(writer: LedgerWriter, now_s: float, wall_s: float, out: Outbox) -> None:
    """The gate judges only a chain's next step, while an order may be about any. A half-moved bundle goes on."""
    ledger = writer.ledger
    migrating = {migration.move.sid for migration in ledger.flights.values()}
    for name, chain in ledger.chains.items():
        move = chain.todo[0]
        if move.sid in migrating or chain.undoing or chains.gone_ahead(chain):
            continue
        refusal = countermanded(ledger, chain.todo)
        if not refusal and ordered.has_stood_too_long(ledger, move.order, writer.clock(now_s), wall_s):
            refusal = _too_late(ledger.ordered[move.order])
        if refusal:
            out.log("warning", "plan given up", sid=move.sid, target=move.target, why=str(refusal))
            writer.drop_chain(name, now_s)


def _too_late(entry: OrderedMoves) -> Refusal:
    waited = show_duration((entry.given.until_s or 0) - entry.given.at_s)
    return Refusal(Reason.EXPIRED, f"it could not be made within {waited}")


def _is_within(ended_s: float | None, length_s: float, clock_s: float) -> bool:
    return ended_s is None or clock_s < ended_s + length_s
