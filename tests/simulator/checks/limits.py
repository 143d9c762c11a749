"""Strict rules, cooldowns, retries and budgets, which must hold across every failover that hands the ledger on."""

import math
from typing import TYPE_CHECKING

from crsd.model.moves import Work
from crsd.model.needs import DOUBLE_UP
from tests.simulator.checks.common import (
    BUDGET,
    COOLDOWN,
    FAILOVER,
    RETRIES,
    RULES,
    SHORT,
    Findings,
    accounted_for,
    meddled,
    retried,
    started,
)
from tests.simulator.checks.facts import Attempt
from tests.simulator.world.hypervisors import Transfer

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

_SHARE_OF_COOLDOWN = {Work.REPAIR: 0.25, Work.OVERLOAD: 0.25, Work.EVENNESS: 1, Work.HEADROOM: 1}
"""crsd's own ideas. Neither a cooldown nor `moves_per_hour` binds any other work."""


def _partners(world: "World", kind: str, sid: str) -> list[str]:
    rules = (rule for rule in world.setup.rules if rule.type == kind and sid in rule.guests)
    return [other for rule in rules for other in rule.guests if other != sid]


def _unforeseeable(world: "World", sid: str, attempt: Attempt) -> bool:
    """Whether a guest's place is in doubt, or has changed behind the leader's back since its stats were taken."""
    transfer = world.hypervisors.moving.get(sid)
    if meddled(world, sid, attempt.stats_s) or sid in world.hypervisors.twins or (transfer and not transfer.by_crsd):
        return True
    recent = (other for other, moved in started(world) if moved.sid == sid and moved.ends_s >= attempt.stats_s)
    return not all(accounted_for(world, other, attempt) for other in recent)


def keeps_rules(world: "World", attempt: Attempt) -> Findings:
    move, hypervisors = attempt.move, world.hypervisors
    for rule in world.setup.rules:
        if move.sid in rule.guests and move.source in rule.nodes and move.target not in rule.nodes:
            yield RULES, f"{attempt.id} takes {move.sid} off its nodes"
    for sid in _partners(world, "apart", move.sid):
        transfer = hypervisors.moving.get(sid)
        there = move.target in (hypervisors.guests[sid].node, transfer and transfer.target)
        if there and DOUBLE_UP not in move.risks and not _unforeseeable(world, sid, attempt):
            yield RULES, f"{attempt.id} brings {move.sid} to {sid} on {move.target}"


def bundle_stays_whole(world: "World", attempt: Attempt) -> Findings:
    move, partners = attempt.move, _partners(world, "together", attempt.move.sid)
    whole = all(world.hypervisors.guests[sid].node == move.source for sid in partners)
    if not whole or any(_unforeseeable(world, sid, attempt) or sid in world.hypervisors.moving for sid in partners):
        return
    if left := set(partners) - {other.sid for other in attempt.chain if other.target == move.target}:
        yield RULES, f"{attempt.id} takes {move.sid} away from {sorted(left)}"


def _left_no_trace(world: "World", attempt: Attempt, transfer: Transfer) -> bool:
    """Whether a migration failed, and its source lost the journal before that was in the ledger."""
    losses_s, closed_s = world.agents[transfer.source].disk.losses_s, attempt.closed_s or math.inf
    return transfer.fate != "arrives" and any(transfer.began_s <= lost_s <= closed_s for lost_s in losses_s)


def _is_taken_as_told(world: "World", earlier: Attempt, transfer: Transfer, attempt: Attempt) -> bool:
    """Whether a driver misreported a migration of which the attempt's leader knows only through a journal."""
    inherited = world.witness.inherits(attempt.term, earlier.term, earlier.versions[earlier.term])
    return transfer.misreported and not inherited


def _names(check: str, earlier: Attempt, attempt: Attempt) -> tuple[str, ...]:
    return (check,) if earlier.term == attempt.term else (check, FAILOVER)


def cooldown_is_over(world: "World", attempt: Attempt) -> Findings:
    if attempt.undoing:
        return
    earlier_moves = [(earlier, transfer) for earlier, transfer in started(world) if transfer.sid == attempt.move.sid]
    yield from _cooldown(world, attempt, earlier_moves)
    yield from _retries(world, attempt, earlier_moves)


def _cooldown(world: "World", attempt: Attempt, earlier_moves: list[tuple[Attempt, Transfer]]) -> Findings:
    wait_s = world.setup.settings.limits.cooldown * _SHARE_OF_COOLDOWN.get(attempt.move.work, 0) * SHORT
    for earlier, transfer in earlier_moves:
        cooled_s = world.timeline.now_s - transfer.ends_s
        if transfer.fate != "arrives" or cooled_s >= wait_s or (earlier.move in attempt.chain and earlier.chain[1:]):
            continue
        obscured = meddled(world, transfer.sid, earlier.stats_s, earlier.closed_s or math.inf)
        unconfirmed = transfer.misreported and not world.witness.in_ledger(attempt.term, earlier)
        if accounted_for(world, earlier, attempt) and not (obscured or unconfirmed):
            for name in _names(COOLDOWN, earlier, attempt):
                yield name, f"{attempt.id} moves {transfer.sid} {cooled_s:.0f} s after {earlier.id}"


def _retries(world: "World", attempt: Attempt, earlier_moves: list[tuple[Attempt, Transfer]]) -> Findings:
    limits, sid = world.setup.settings.limits, attempt.move.sid
    bundle = (sid, *_partners(world, "together", sid))
    failures: list[tuple[Attempt, Transfer]] = []
    for earlier, transfer in reversed(earlier_moves):
        released = any(meddled(world, s, earlier.stats_s) or retried(world, s, earlier.round_s) for s in bundle)
        if transfer.fate != "fails" or released or _is_taken_as_told(world, earlier, transfer, attempt):
            break
        if world.witness.known(earlier, attempt) and not _left_no_trace(world, earlier, transfer):
            failures.append((earlier, transfer))
    if not failures:
        return
    waited_s = world.timeline.now_s - failures[0][1].ends_s
    if len(failures) >= limits.max_attempts or waited_s < limits.backoff * 2 ** (len(failures) - 1) * SHORT:
        for name in _names(RETRIES, failures[-1][0], attempt):
            yield name, f"{attempt.id} tries {sid} again {waited_s:.0f} s after failure {len(failures)} in a row"


def within_budget(world: "World", attempt: Attempt) -> Findings:
    limits, move = world.setup.settings.limits, attempt.move
    known = [(earlier, transfer) for earlier, transfer in started(world) if accounted_for(world, earlier, attempt)]
    for node in (move.source, move.target):
        if sum(t.running and node in (t.source, t.target) for _, t in known) >= limits.moves_per_node:
            yield BUDGET, f"{attempt.id} passes moves_per_node on {node}"
    # A chain that has begun is finished, and a run is shorter than an hour.
    if move.work in _SHARE_OF_COOLDOWN and move == attempt.chain[0] and not (attempt.undoing or move.bundle):
        counted = (e for e, t in known if e.move.work in _SHARE_OF_COOLDOWN and not _left_no_trace(world, e, t))
        if sum(earlier.round_s <= attempt.round_s for earlier in counted) >= limits.moves_per_hour:
            yield BUDGET, f"{attempt.id} passes moves_per_hour"
