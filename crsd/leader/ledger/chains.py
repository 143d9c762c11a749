"""How a chain goes on after one of its moves has ended."""

from dataclasses import replace

from crsd.model.moves import Chain, Move, Reason
from crsd.protocol.ledger import ChainLog, Ledger
from crsd.scheduler.constraints.context import highest_ceiling
from crsd.scheduler.constraints.work import WORK_TABLE

_PASSING = frozenset({Reason.MOVES_PER_NODE, Reason.PAUSED, Reason.MIGRATING})


def gone_ahead(chain: ChainLog) -> Chain:
    """The moves already made by other members of the next move's bundle."""
    bundle = chain.todo[0].bundle
    return tuple(move for move in chain.done if bundle and move.bundle == bundle)


def coming(ledger: Ledger, sid: str) -> Move | None:
    """The guest's move in a chain that has begun."""
    return next((move for chain in ledger.chains.values() for move in chain.todo if move.sid == sid), None)


def under_way(ledger: Ledger) -> list[Move]:
    """The migrations, and the moves that must follow them lest a bundle be split."""
    migrating = [migration.move for migration in ledger.flights.values()]
    begun = (chain for chain in ledger.chains.values() if gone_ahead(chain) or chain.todo[0] in migrating)
    rest = (move for chain in begun for move in chain.todo if move.bundle and move.bundle == chain.todo[0].bundle)
    return list(dict.fromkeys((*migrating, *rest)))


def may_go_on(chain: ChainLog) -> bool:
    """Whether the next move may be made: work that this release never starts must have been started by another."""
    return WORK_TABLE[chain.todo[0].work].starts or bool(chain.done) or chain.undoing


def advanced(chain: ChainLog) -> ChainLog | None:
    """The chain with its first move behind it; None if that was its last."""
    return replace(chain, todo=chain.todo[1:], done=chain.done + chain.todo[:1]) if chain.todo[1:] else None


def after_setback(chain: ChainLog, memory_ceiling: float, *, parked: bool) -> ChainLog | None:
    """A half-moved bundle tries again, or goes back once its member is parked. Anything else is planned afresh."""
    if chain.undoing:
        return advanced(chain)
    ahead = gone_ahead(chain)
    if not ahead:
        return None
    if not parked:
        return chain
    reason = f"goes back, since {chain.todo[0].sid} of its bundle is parked"
    ceiling = highest_ceiling(memory_ceiling)
    back = (replace(move, source=move.target, target=move.source, reason=reason, ceiling=ceiling) for move in ahead)
    return ChainLog(tuple(back)[::-1], undoing=True)


def is_worth_waiting(chain: ChainLog, reason: Reason) -> bool:
    """Whether a chain outlasts this refusal of its next move."""
    return reason in _PASSING or (reason == Reason.BACKOFF and bool(gone_ahead(chain)))
