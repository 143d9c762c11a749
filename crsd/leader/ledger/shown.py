"""The ledger's orders as `crsd status` shows them."""

from collections.abc import Mapping

from crsd.leader.ledger import ordered
from crsd.model.moves import Reason, Refusal
from crsd.model.words.names import Names
from crsd.protocol.ledger import Ledger
from crsd.protocol.operator import OrderedStatus, OrderInForce
from crsd.protocol.orders import OrderedMoves
from crsd.scheduler.constraints.work import WORK_TABLE


def orders_in_force(ledger: Ledger, names: Names, clock_s: float, wall_s: float) -> tuple[OrderInForce, ...]:
    return tuple(
        OrderInForce(
            given.verb,
            given.about,
            given.by,
            given.reason,
            given.at,
            None if given.until_s is None else wall_s + given.until_s - clock_s,
            names.of(given.about[0]) if given.about else "",
        )
        for given in ledger.given.values()
        if given.verb not in ("set", "forget")
    )


def ordered_moves(ledger: Ledger, waiting: Mapping[str, Refusal], names: Names) -> tuple[OrderedStatus, ...]:
    """`waiting` is the last round's word on those whose turn has come."""
    under_way = ordered.begun(ledger)

    def shown(key: str, entry: OrderedMoves) -> OrderedStatus:
        refusal = entry.refusal
        if entry.state == "ordered" and key not in under_way:
            refusal = _held_up(entry, ledger) or waiting.get(key)
        given = entry.given
        until = given.at + (given.until_s or given.at_s) - given.at_s
        refusal = refusal and names.refusal(refusal)
        return OrderedStatus(key, names.moves(entry.moves), given.reason, until, entry.state, refusal)

    return tuple(shown(key, entry) for key, entry in ledger.ordered.items())


def _held_up(entry: OrderedMoves, ledger: Ledger) -> Refusal | None:
    if not WORK_TABLE[entry.moves[0].work].starts:
        return Refusal(Reason.OTHER, "only a later release can make this move")
    first = next(ordered.awaited(entry, ledger.ordered), None)
    return Refusal(Reason.MIGRATING, f"it waits for {first.moves[0].sid} to move first") if first else None
