"""Turns the ledger into the `LeaderState` that the gate reads."""

import math
from collections import Counter
from collections.abc import Iterator

from crsd.leader.cluster.reports import Snapshot
from crsd.leader.ledger import cooldowns, given, ordered
from crsd.leader.ledger.writer import HOUR_S
from crsd.model.durations import Durations, Timed
from crsd.model.moves import Reason, Refusal
from crsd.model.needs import DOUBLE_UP, DRAIN_RISKS
from crsd.protocol.ledger import Ledger
from crsd.scheduler.state.leader_state import LeaderState, Pending, Wait
from crsd.settings.schema import Limits


def leader_state_of(
    ledger: Ledger,
    snapshot: Snapshot,
    stalled: frozenset[str],
    blackout: str | None,
    limits: Limits,
    clock_s: float,
    wall_s: float,
) -> tuple[LeaderState, float]:
    """The leader's state now, and the time on the ledger's clock at which a wait in it ends."""
    waits, changes_s = _waits(ledger, limits, clock_s, wall_s)
    for sid, nodes in snapshot.frozen.items():
        waits[sid] = Wait(Refusal(Reason.FROZEN, f"both {nodes[0]} and {nodes[1]} report it as running"))
    nodes_until_s = {name: log.rest_s + limits.cooldown for name, log in ledger.targets.items() if log.rest_s}
    spent_until_s = [at_s + HOUR_S for at_s in ledger.spent_s.values() if clock_s < at_s + HOUR_S]
    migrations = ledger.flights.values()
    migrating = {migration.move.sid for migration in migrations}
    # A migration that the driver has given up on may still run, until the reports show otherwise.
    running = [f.move for f in migrations if not (f.outcome and f.outcome.result == "succeeded") or f.id in stalled]
    pending = {}
    for name, chain in ledger.chains.items():
        ready = chain.todo[0].sid not in migrating
        if moves := chain.todo if ready else chain.todo[1:]:
            pending[name] = Pending(moves, ready)
    leader_state = LeaderState(
        draining=ledger.draining,
        unannounced_risks={node: DRAIN_RISKS.difference(ledger.drain_risks.get(node, ())) for node in ledger.draining},
        doubling=frozenset(node for node, risks in ledger.drain_risks.items() if DOUBLE_UP in risks),
        waits=waits,
        failed_targets={sid: frozenset(log.failed_targets) for sid, log in ledger.guests.items() if log.failed_targets},
        avoided_targets=frozenset(name for name, until_s in nodes_until_s.items() if clock_s < until_s),
        busy=Counter(name for move in running for name in (move.source, move.target)),
        disturbed=snapshot.disturbed,
        migrations=len(migrations) - len(stalled),
        pending=pending,
        moves_last_hour=len(spent_until_s),
        paused=ledger.paused,
        rolling=bool(ledger.roll and ledger.roll.is_open),
        blackout=blackout,
        other_balancer=snapshot.other_balancer,
        pins=given.pins_of(ledger),
        dismissed=given.dismissals_of(ledger),
        ordered=ordered.whose_turn(ledger),
        restoring=ordered.restoring(ledger),
        durations=Durations.learnt(_timed(ledger)),
    )
    ends_s = (changes_s, *nodes_until_s.values(), *spent_until_s)
    return leader_state, min(end_s for end_s in ends_s if end_s > clock_s)


def _timed(ledger: Ledger) -> Iterator[Timed]:
    for one in ledger.records:
        if one.outcome == "succeeded" and one.size:
            move = one.move
            yield Timed(move.sid, move.source, move.target, one.duration_s, one.size, one.transferred, one.downtime_s)


def _waits(ledger: Ledger, limits: Limits, clock_s: float, wall_s: float) -> tuple[dict[str, Wait], float]:
    # A chain was admitted whole, so the cooldown from one of its own moves does not stop a later one.
    undoing = {move.sid: chain.undoing for chain in ledger.chains.values() for move in chain.todo}
    waits, changes_s = {}, math.inf
    for sid, log in ledger.guests.items():
        wait, until_s = cooldowns.wait_of(log, limits, clock_s, wall_s)
        if wait and not (sid in undoing and (undoing[sid] or wait.refusal.reason == Reason.COOLDOWN)):
            waits[sid] = wait
            changes_s = min(changes_s, until_s)
    return waits, changes_s
