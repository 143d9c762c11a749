"""The life of ordered moves in the ledger: whose turn it is, and how they end."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from crsd.leader.ledger.displaced import decided_since
from crsd.leader.migrations.blame import NODE_REASONS
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Move, Reason, Refusal
from crsd.protocol.ledger import Ledger
from crsd.protocol.orders import OrderedMoves, OrderedState
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.leader_state import Ordered

KEPT_S = 3600.0
"""How long ordered moves stay in the ledger after their end."""

Table = Mapping[str, OrderedMoves]


def begun(ledger: Ledger) -> set[str]:
    """The keys of the ordered moves that are under way."""
    migrating = {migration.move.order for migration in ledger.flights.values()}
    return migrating.union(chain.todo[0].order for chain in ledger.chains.values())


def waiting(ledger: Ledger) -> dict[str, OrderedMoves]:
    """Those that are neither under way nor at an end."""
    under_way = begun(ledger) if ledger.ordered else ()
    return {key: entry for key, entry in ledger.ordered.items() if entry.state == "ordered" and key not in under_way}


def awaited(entry: OrderedMoves, table: Table) -> Iterator[OrderedMoves]:
    """The moves that an entry needs and that are still to be made."""
    return (table[key] for key in entry.needs if key in table and table[key].state == "ordered")


def whose_turn(ledger: Ledger) -> dict[str, Ordered]:
    decided = {node: decided_since(ledger, node) for node in restoring(ledger)}

    def staying(move: Move) -> Mapping[str, Refusal]:
        return decided[move.target] if WORK_TABLE[move.work].restores else {}

    return {
        key: Ordered(entry.moves, entry.spares_nodes, entry.keeps_headroom, staying(entry.moves[0]))
        for key, entry in waiting(ledger).items()
        if WORK_TABLE[entry.moves[0].work].starts and not any(awaited(entry, ledger.ordered))
    }


def restoring(ledger: Ledger) -> frozenset[str]:
    """The nodes whose guests are still coming back."""
    moves = (entry.moves[0] for entry in ledger.ordered.values() if entry.state == "ordered")
    return frozenset(move.target for move in moves if WORK_TABLE[move.work].restores)


def ended(table: Table, key: str, state: OrderedState, refusal: Refusal | None, clock_s: float) -> Table:
    """The table with this entry at its end. Unless it is done, so is all that needs it."""
    if key not in table or table[key].state != "ordered":
        return table
    table = {**table, key: replace(table[key], state=state, refusal=refusal, ended_s=clock_s)}
    if state != "done":
        first = table[key].moves[0]
        lacking = Refusal(Reason.OTHER, f"it needs {first.sid} to move to {first.target} first, which was not done")
        for other in [other for other, entry in table.items() if key in entry.needs]:
            table = ended(table, other, "refused", lacking, clock_s)
    return table


def after_migration(ledger: Ledger, key: str, outcome: Outcome, *, undone: bool, clock_s: float) -> Table:
    """The table once a migration of this entry has been closed. A refusal that is a node's doing is tried again."""
    if key in begun(ledger) or (outcome.result == "refused" and outcome.reason in NODE_REASONS and not undone):
        return ledger.ordered
    if undone:
        return ended(ledger.ordered, key, "failed", BUNDLE_FAILED, clock_s)
    if outcome.result == "succeeded":
        return ended(ledger.ordered, key, "done", None, clock_s)
    if outcome.result == "refused":
        return ended(ledger.ordered, key, "refused", Refusal(outcome.reason, outcome.detail), clock_s)
    return ended(ledger.ordered, key, "failed", Refusal(Reason.HYPERVISOR, outcome.detail), clock_s)


BUNDLE_FAILED = Refusal(Reason.PARKED, "a guest that it stays together with could not be moved")


def is_overdue(entry: OrderedMoves, clock_s: float, wall_s: float) -> bool:
    """The ledger's clock stands still while no candidate runs, and an order must not outlast that either."""
    given = entry.given
    return given.until_s is not None and max(clock_s - given.at_s, wall_s - given.at) >= given.until_s - given.at_s


def has_stood_too_long(ledger: Ledger, key: str, clock_s: float, wall_s: float) -> bool:
    """As `is_overdue`, for moves that have begun. The time that their own migrations took does not count."""
    if (entry := ledger.ordered.get(key)) is None or not is_overdue(entry, clock_s, wall_s):
        return False
    ends = (record.started_at + record.duration_s for record in ledger.records if record.move.order == key)
    return wall_s - max(ends, default=entry.given.at) >= (entry.given.until_s or 0) - entry.given.at_s


def away_from(ledger: Ledger, nodes: Collection[str]) -> dict[str, tuple[str, ...]]:
    """For each of these nodes: the guests that have been ordered back to it and have not yet set out."""
    moves = [entry.moves[0] for entry in waiting(ledger).values() if WORK_TABLE[entry.moves[0].work].restores]
    return {node: tuple(move.sid for move in moves if move.target == node) for node in nodes}


def bound_for(ledger: Ledger, sid: str, target: str) -> str | None:
    """The key under which this guest is already ordered to this node."""
    for key, entry in ledger.ordered.items():
        if entry.state == "ordered" and any((move.sid, move.target) == (sid, target) for move in entry.moves):
            return key
    return None
