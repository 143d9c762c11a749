"""Turns the ledger into the Standing that the gate reads."""

import math
from collections import Counter

from crsd.control import rests
from crsd.control.books import HOUR_S
from crsd.control.fleet import Picture
from crsd.model.moves import Reason, Refusal
from crsd.protocol.ledger import Ledger
from crsd.scheduler.standing import Pending, Rest, Standing
from crsd.settings.schema import Limits


def standing_of(
    ledger: Ledger, picture: Picture, stalled: frozenset[str], blackout: str | None, limits: Limits, clock_s: float
) -> tuple[Standing, float]:
    """The standing now, and the time on the ledger's clock at which a wait in it ends."""
    resting, changes_s = _rests(ledger, limits, clock_s)
    for sid, nodes in picture.frozen.items():
        resting[sid] = Rest(Refusal(Reason.FROZEN, f"both {nodes[0]} and {nodes[1]} report it as running"))
    nodes_until_s = {name: log.rest_s + limits.cooldown for name, log in ledger.targets.items() if log.rest_s}
    spent_until_s = [at_s + HOUR_S for at_s in ledger.spent_s.values() if clock_s < at_s + HOUR_S]
    flights = ledger.flights.values()
    flying = {flight.move.sid for flight in flights}
    # A migration that the driver has given up on may still run, until the reports show otherwise.
    running = [f.move for f in flights if not (f.outcome and f.outcome.result == "succeeded") or f.id in stalled]
    pending = {}
    for name, chain in ledger.chains.items():
        ready = chain.todo[0].sid not in flying
        if moves := chain.todo if ready else chain.todo[1:]:
            pending[name] = Pending(moves, ready)
    standing = Standing(
        draining=ledger.draining,
        rests=resting,
        failed_targets={sid: frozenset(log.failed_targets) for sid, log in ledger.guests.items() if log.failed_targets},
        resting_nodes=frozenset(name for name, until_s in nodes_until_s.items() if clock_s < until_s),
        busy=Counter(name for move in running for name in (move.source, move.target)),
        disturbed=picture.disturbed,
        migrations=len(flights) - len(stalled),
        pending=pending,
        moves_last_hour=len(spent_until_s),
        paused=ledger.paused,
        blackout=blackout,
        other_balancer=picture.other_balancer,
    )
    ends_s = (changes_s, *nodes_until_s.values(), *spent_until_s)
    return standing, min(end_s for end_s in ends_s if end_s > clock_s)


def _rests(ledger: Ledger, limits: Limits, clock_s: float) -> tuple[dict[str, Rest], float]:
    # A chain was admitted whole, so the cooldown from one of its own moves does not stop a later one.
    undoing = {move.sid: chain.undoing for chain in ledger.chains.values() for move in chain.todo}
    resting, changes_s = {}, math.inf
    for sid, log in ledger.guests.items():
        rest, until_s = rests.rest_of(log, limits, clock_s)
        if rest and not (sid in undoing and (undoing[sid] or rest.refusal.reason == Reason.COOLDOWN)):
            resting[sid], changes_s = rest, min(changes_s, until_s)
    return resting, changes_s
