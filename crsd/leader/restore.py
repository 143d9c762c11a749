"""Ends drains, and orders back the guests that they took away."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from crsd.leader.ledger import ordered
from crsd.leader.ledger.displaced import decided_since, taken_from
from crsd.leader.ledger.writer import LedgerWriter
from crsd.model.cluster import Guest
from crsd.model.moves import Move, Reason, Refusal, Skipped, Work
from crsd.protocol.ledger import Ledger
from crsd.protocol.orders import Given, OrderedMoves

GOOD_FOR_S = 12 * 3600.0
"""How long a guest may wait for its turn to return. Its node takes no others meanwhile."""


class Restoring(NamedTuple):
    keys: tuple[str, ...]
    """The ledger's ordered moves, one for each guest that is to return."""
    skipped: tuple[Skipped, ...]
    """The guests that are left where they are."""


def restore_nodes(
    writer: LedgerWriter,
    nodes: Collection[str],
    guests: Mapping[str, Guest],
    given: Given,
    key: str,
    ceiling: float | None = None,
) -> Restoring:
    """New entries are named after `key`. Doing it again orders back only those that are neither home nor coming."""
    ledger = writer.ledger
    given = replace(given, until_s=given.at_s + GOOD_FOR_S)
    homes = {sid: node for node in nodes for sid in taken_from(ledger, node)}
    present = [guests[sid] for sid in homes if sid in guests]
    gone = Refusal(Reason.ABSENT, "no node reports it any more")
    skipped = [Skipped(sid, "", gone) for sid in homes if sid not in guests]
    decided = {node: decided_since(ledger, node) for node in nodes}
    keys = []
    entries = {}
    for guest in largest_first(present):
        home = homes[guest.sid]
        if (known := ordered.bound_for(ledger, guest.sid, home)) is not None:
            keys.append(known)
        elif _node_of(guest) == home:
            continue
        elif refusal := decided[home].get(guest.sid) or _ordered_elsewhere(ledger, guest.sid):
            skipped.append(Skipped(guest.sid, guest.node, refusal, guest.name))
        else:
            keys.append(f"{key}.{len(keys)}")
            entries[keys[-1]] = OrderedMoves((way_home(guest, home, ceiling),), given)
    writer.undrain(nodes)
    writer.order_moves(entries)
    return Restoring(tuple(keys), tuple(skipped))


def largest_first(guests: Iterable[Guest]) -> list[Guest]:
    """The order of their return. If not all fit, the small ones are the easiest to do without."""
    return sorted(guests, key=lambda guest: -guest.arrival_size)


def way_home(guest: Guest, home: str, ceiling: float | None) -> Move:
    reason = f"returns to {home} after its drain"
    return Move(guest.sid, _node_of(guest), home, Work.RESTORE, reason, name=guest.name, ceiling=ceiling)


def _node_of(guest: Guest) -> str:
    return guest.migrating_to or guest.node


def _ordered_elsewhere(ledger: Ledger, sid: str) -> Refusal | None:
    if any(move.sid == sid for entry in ledger.ordered.values() if entry.state == "ordered" for move in entry.moves):
        return Refusal(Reason.MIGRATING, "it has been ordered to another node")
    return None
