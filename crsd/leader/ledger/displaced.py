"""Which guests a drain has taken from its node, so that they can be brought back."""

from dataclasses import replace

from crsd.model.moves import Move, Reason, Refusal
from crsd.protocol.ledger import Ledger
from crsd.protocol.orders import Displaced
from crsd.scheduler.constraints.work import WORK_TABLE


def after_move(ledger: Ledger, move: Move) -> dict[str, Displaced]:
    """The table once this move has been made. A guest is listed under one node at most."""
    table = ledger.displaced
    home = _home_of(ledger, move.sid)
    is_taken = _takes_away(move) and home not in ledger.draining
    if home and (is_taken or move.target == home) and move.target not in ledger.draining:
        table = table | {home: replace(table[home], sids=tuple(sid for sid in table[home].sids if sid != move.sid))}
    if is_taken:
        own = table.get(move.source, Displaced())
        table = table | {move.source: replace(own, sids=(*own.sids, move.sid))}
    return table


def taken_from(ledger: Ledger, node: str) -> list[str]:
    """The guests that the node's last drain has taken or is taking. The first release kept only `drained_from`."""
    more = [sid for sid, log in ledger.guests.items() if log.drained_from == node]
    more += (own.move.sid for own in ledger.flights.values() if own.move.source == node and _takes_away(own.move))
    listed = ledger.displaced.get(node, Displaced()).sids
    return list(dict.fromkeys((*listed, *(sid for sid in more if _home_of(ledger, sid) not in ledger.draining))))


def decided_since(ledger: Ledger, node: str) -> dict[str, Refusal]:
    """The guests that a person has pinned or placed since the node's drain began, and that so do not return."""
    began_s = ledger.displaced.get(node, Displaced()).began_s
    decided = {}
    for sid, log in ledger.guests.items():
        if log.placed_by and (log.moved_s or 0) > began_s:
            who = "someone" if log.placed_by == "outside" else log.placed_by
            decided[sid] = Refusal(Reason.COOLDOWN, f"{who} has moved it since the drain")
    for given in ledger.given.values():
        if given.verb == "pin" and given.at_s > began_s:
            decided[given.about[0]] = Refusal(Reason.PINNED, f"{given.by} has pinned it since the drain")
    return decided


def _takes_away(move: Move) -> bool:
    return WORK_TABLE[move.work].evacuates and not move.makes_room


def _home_of(ledger: Ledger, sid: str) -> str | None:
    return next((node for node, own in ledger.displaced.items() if sid in own.sids), None)
