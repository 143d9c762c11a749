"""Cooldowns, backoffs and parking: how each outcome changes a guest's or a target's log, and what that log forbids."""

import math
from dataclasses import replace

from crsd.leader.migrations.blame import NODE_REASONS, TARGET_REASONS
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Move, Reason, Refusal
from crsd.model.words.text import count
from crsd.model.words.times import show_time
from crsd.model.words.units import show_duration
from crsd.protocol.ledger import GuestLog, TargetLog
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.leader_state import Wait
from crsd.settings.schema import Limits

MAX_DOUBLINGS = 3
STREAK_COOLDOWNS = 4
"""A guest that moves again within this many of its cooldowns keeps moving, and its cooldown doubles."""
FAILURES_TO_AVOID_TARGET = 3
TARGETS_WITHOUT_BACKOFF = 8
PLACED_S = 86400.0
"""How long a guest that a person has placed moves only for a drain, a strict rule or an overload."""


def cooldown_s(log: GuestLog, limits: Limits) -> float:
    return limits.cooldown * (1 << min(max(log.streak - 1, 0), MAX_DOUBLINGS))


def backoff_s(log: GuestLog, limits: Limits) -> float:
    return limits.backoff * (1 if log.refused else 1 << min(max(log.failures - 1, 0), 30))


def has_streak(log: GuestLog, limits: Limits, clock_s: float) -> bool:
    return log.moved_s is not None and clock_s < log.moved_s + STREAK_COOLDOWNS * cooldown_s(log, limits)


def after_success(log: GuestLog, move: Move, limits: Limits, clock_s: float) -> GuestLog:
    streak = log.streak if has_streak(log, limits, clock_s) else 0
    row = WORK_TABLE[move.work]
    # A move that the operator wished for is no sign of a restless guest.
    moved = GuestLog(moved_s=clock_s, streak=max(streak + row.automatic, 1), placed_by=move.by if row.places else None)
    if row.evacuates and not move.makes_room:
        return replace(moved, drained_from=move.source, returns=log.returns)
    return moved


def after_outside_move(log: GuestLog, clock_s: float, *, by_hand: bool) -> GuestLog:
    """Its failures stay, and so does the drain that it may have been put back against."""
    return replace(log, moved_s=clock_s, streak=1, placed_by="outside" if by_hand else None)


def after_return(log: GuestLog, limits: Limits, clock_s: float) -> GuestLog:
    """A drain ignores cooldowns, so a guest that is put back each time would move for ever if that were no failure."""
    returns = log.returns + 1
    cause = f"something has moved it back to {log.drained_from}, which is being drained"
    failed = replace(log, setback_s=clock_s, refused=False, failures=returns, cause=cause, returns=returns)
    return replace(failed, parked=returns >= limits.max_attempts, drained_from="")


def after_failure(log: GuestLog, move: Move, cause: str, limits: Limits, clock_s: float) -> GuestLog:
    return replace(
        log,
        setback_s=clock_s,
        refused=False,
        failures=log.failures + 1,
        failed_targets=tuple(sorted({*log.failed_targets, move.target})),
        cause=cause,
        parked=log.failures + 1 >= limits.max_attempts,
        bundle=move.bundle,
    )


def after_refusal(log: GuestLog, move: Move, refusal: Outcome, clock_s: float) -> GuestLog:
    """A node's fault costs the guest nothing. One target's refusal sends it to the next, until it has tried them."""
    if refusal.reason in NODE_REASONS:
        return log
    if refusal.reason in TARGET_REASONS and move.target not in log.failed_targets:
        log = replace(log, failed_targets=tuple(sorted({*log.failed_targets, move.target})))
        if len(log.failed_targets) <= TARGETS_WITHOUT_BACKOFF:
            return log
    return replace(log, setback_s=clock_s, refused=True, cause=refusal.detail)


def released(log: GuestLog) -> GuestLog:
    """The log without its failures. A cooldown stays, and where crsd has left the guest."""
    return GuestLog(moved_s=log.moved_s, streak=log.streak, placed_by=log.placed_by, node=log.node)


def target_after_failure(log: TargetLog, sid: str, clock_s: float) -> TargetLog:
    failed = tuple(sorted({*log.failed, sid}))
    return TargetLog(rest_s=clock_s) if len(failed) >= FAILURES_TO_AVOID_TARGET else replace(log, failed=failed)


def wait_of(log: GuestLog, limits: Limits, clock_s: float, wall_s: float = 0.0) -> tuple[Wait | None, float]:
    """Why a guest is left alone now, and when that answer next changes. The words tell the time by `wall_s`."""

    def timed(reason: Reason, end_s: float, why: str, setting: str) -> Refusal:
        until = wall_s + end_s - clock_s
        return Refusal(reason, f"it waits until {show_time(until, wall_s, limits.timezone)}, {why}", setting, until)

    if log.parked:
        what = f"after {count(log.failures, 'failed migration')}" if log.failures else "with its bundle"
        detail = f"it is parked {what} until `crsd retry`: {log.cause}"
        return Wait(Refusal(Reason.PARKED, detail, "limits.max_attempts")), math.inf
    if log.setback_s is not None and clock_s < (until_s := log.setback_s + backoff_s(log, limits)):
        what = "a refusal" if log.refused else f"failed attempt {log.failures} of {limits.max_attempts}"
        why = f"{show_duration(backoff_s(log, limits))} after {what}: {log.cause}"
        return Wait(timed(Reason.BACKOFF, until_s, why, "limits.backoff")), until_s
    length_s = cooldown_s(log, limits)
    whole_s = max(PLACED_S, length_s) if log.placed_by else length_s
    if log.moved_s is None or clock_s >= (until_s := log.moved_s + whole_s):
        return None, math.inf
    cooldown = f"cooldown of {show_duration(length_s)} after its last move"
    if log.placed_by:
        who = "someone" if log.placed_by == "outside" else log.placed_by
        why = f"since {who} has moved it here: only a drain, a strict rule or an overload moves it sooner"
        refusal = timed(Reason.COOLDOWN, until_s, why, "")
    else:
        refusal = timed(Reason.COOLDOWN, until_s, f"for a {cooldown}", "limits.cooldown")
    if clock_s >= (quarter_s := log.moved_s + length_s / 4):
        return Wait(refusal, quarter_over=True, by_hand=bool(log.placed_by)), until_s
    quarter = timed(Reason.COOLDOWN, quarter_s, f"for a quarter of the {cooldown}", "limits.cooldown")
    return Wait(refusal, quarter=quarter, by_hand=bool(log.placed_by)), quarter_s
