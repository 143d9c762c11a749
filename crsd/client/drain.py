"""The course of a drain: its warnings, the order, and the wait for its end through failovers and broker restarts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from crsd.client.api import Client
from crsd.client.results import (
    DrainProgress,
    DrainResult,
    DrainState,
    EndedMigration,
    PlanResult,
    SkippedGuest,
    StatusResult,
    skipped_guests,
)
from crsd.client.watch import MigrationWatch, WatchEvent
from crsd.model.cluster import Guest
from crsd.model.errors import UnavailableError
from crsd.model.hypervisor import Finding
from crsd.model.locks import ends_by_itself
from crsd.model.moves import Move, Reason, Refusal, Skipped, cpu_warnings, risk_warnings
from crsd.model.needs import DOUBLE_UP
from crsd.model.words.risks import explained_risks
from crsd.model.words.text import show_guest
from crsd.protocol.timing import Timing
from crsd.scheduler.constraints.work import WORK_TABLE

_TEMPORARY = (Reason.MIGRATING, Reason.BACKOFF)
"""A plan leaves such guests where they are, but the drain will get to them."""


@dataclass(frozen=True, slots=True)
class DrainWarning:
    text: str


@dataclass(frozen=True, slots=True)
class DrainOrdered:
    """The leader has the order. `under_way` counts the migrations off the nodes that had begun before it."""

    planned: int
    under_way: int


@dataclass(frozen=True, slots=True)
class GuestsRemaining:
    number: int


@dataclass(frozen=True, slots=True)
class AwaitingLock:
    guest: SkippedGuest


DrainEvent = DrainWarning | AwaitingLock | DrainOrdered | GuestsRemaining | WatchEvent
Listener = Callable[[DrainEvent], None]


def evacuates(move: Move) -> bool:
    """Whether a move is part of a drain."""
    return WORK_TABLE[move.work].evacuates


async def plan_drain(
    client: Client, nodes: Sequence[str], ceiling: float | None = None, double_up: bool = False
) -> PlanResult:
    """What a drain would do, with the causes of its risks."""
    plan = await client.plan(nodes, ceiling, balance=False, double_up=double_up)
    # The first release's leader names the risks without their causes.
    bare = risk_warnings(plan.moves)
    if set(bare).isdisjoint(plan.warnings):
        return plan
    others = (warning for warning in plan.warnings if warning not in bare)
    return replace(plan, warnings=(*others, *await _risk_warnings(client, plan.moves)))


async def drain(
    client: Client,
    nodes: Sequence[str],
    *,
    ceiling: float | None = None,
    double_up: bool = False,
    reason: str = "",
    wait_s: float | None = None,
    outwait_locks: bool = False,
    notify: Listener = lambda event: None,
) -> DrainResult:
    """Order a drain, and follow it for at most `wait_s`, if that is given. Cancelling this does not end the drain.

    With `outwait_locks`, it waits for a backup or a like task that holds a guest, and does not call that stuck.
    """
    plan = await client.plan(nodes, ceiling, balance=False, double_up=double_up)
    moves = [move for move in plan.moves if evacuates(move)]
    staying = [guest for guest in plan.skipped if guest.node in nodes]
    status = await client.status()
    warnings = await restart_warnings(client, {move.sid for move in moves} | {guest.sid for guest in staying})
    warnings += await _risk_warnings(client, moves)
    warnings += cpu_warnings(plan.moves, plan.before, plan.after)
    warnings += (error.detail for error in status.errors)
    if status.paused:
        warnings.append("crsd is paused, and the drain moves nothing until `crsd resume`")
    for warning in warnings:
        notify(DrainWarning(warning))

    earlier = () if wait_s is None else (await client.history()).migrations
    risks = {risk for move in moves for risk in move.risks} - {DOUBLE_UP}
    order = await client.start_drain(nodes, ceiling, risks | {DOUBLE_UP} if double_up else risks, reason=reason)
    under_way = sum(migration.source in nodes and migration.phase == "running" for migration in status.migrations)
    notify(DrainOrdered(len(moves), under_way))
    if wait_s is None:
        skipped = tuple(guest for guest in staying if guest.code not in _TEMPORARY)
        return DrainResult(
            nodes=tuple(nodes), state="ordered", skipped=skipped, warnings=tuple(warnings), changed=order.changed
        )
    result = await _DrainWait(client, tuple(nodes), earlier, notify, outwait_locks).follow(wait_s)
    later = [warning for warning in result.warnings if warning not in warnings]
    for warning in later:
        notify(DrainWarning(warning))
    return replace(result, warnings=(*warnings, *later), changed=order.changed)


async def restart_warnings(client: Client, sids: set[str]) -> list[str]:
    # A snapshot is large, so it is fetched only if the drain concerns a container at all.
    if not any(Guest(sid, node="").is_container for sid in sids):
        return []
    guests = (await client.snapshot()).guests
    restarting = sorted(
        show_guest(guest.sid, guest.name) for guest in guests if guest.sid in sids and guest.restarts_when_moved
    )
    return [f"a running container restarts when it is moved: {', '.join(restarting)}"] if restarting else []


async def _risk_warnings(client: Client, moves: Sequence[Move]) -> list[str]:
    if not any(move.risks for move in moves):
        return []
    cluster = await client.snapshot()
    return explained_risks(moves, cluster.nodes, {guest.sid: guest for guest in cluster.guests})


class _DrainWait:
    """Polls the leader. `earlier` is the history from before the order, which is no part of this drain."""

    def __init__(
        self,
        client: Client,
        nodes: tuple[str, ...],
        earlier: Sequence[EndedMigration],
        notify: Listener,
        outwait_locks: bool,
    ) -> None:
        self._outwait_locks = outwait_locks
        self._awaited = set[str]()
        self._client = client
        self._nodes = nodes
        self._notify = notify
        self._watch = MigrationWatch(client, self._is_ours, notify, earlier)
        self._drains: list[DrainProgress] = []
        self._errors: tuple[Finding, ...] = ()
        self._stuck_s: float | None = None

    async def follow(self, timeout_s: float) -> DrainResult:
        began_s = time.monotonic()
        state = await self._poll()
        while state is None and time.monotonic() < began_s + timeout_s:
            await self._watch.rest()
            state = await self._poll()
        waited_s = time.monotonic() - began_s
        warnings = [error.detail for error in self._errors]
        left = {guest.sid: guest for progress in self._drains for guest in progress.left}
        if state in (None, "cancelled"):
            try:
                left = await self._still_there() | left
            except UnavailableError as error:
                warnings.append(f"more guests may stay than are listed: {error}")
        return DrainResult(
            nodes=self._nodes,
            state=state or "timeout",
            complete=state == "done",
            migrations=tuple(self._watch.migrations),
            skipped=tuple(left[sid] for sid in sorted(left)),
            warnings=tuple(warnings),
            waited_s=waited_s,
            maybe_lost=state == "cancelled" and any(error.check == "orders" for error in self._errors),
        )

    async def _poll(self) -> DrainState | None:
        status = await self._watch.poll()
        if self._watch.cut_off:
            self._stuck_s = None
        if status is None:
            return None
        self._errors = status.errors
        self._drains = [progress for progress in status.drains if progress.node in self._nodes]
        self._notify(GuestsRemaining(sum(progress.remaining for progress in self._drains)))
        return self._final_state(status)

    def _final_state(self, status: StatusResult) -> DrainState | None:
        states = {progress.state for progress in self._drains}
        now_s = time.monotonic()
        if len(self._drains) < len(set(self._nodes)):
            return "cancelled"
        if states == {"done"}:
            return "done"
        if self._awaits_locks() or "running" in states:
            self._stuck_s = None
            return None
        # An agent that is being restarted looks like a node that is gone, but not for long.
        self._stuck_s = self._stuck_s or now_s
        may_return = now_s < self._stuck_s + Timing.of(self._client.settings).silence_s
        return None if may_return and not all(agent.live for agent in status.agents) else "stuck"

    def _awaits_locks(self) -> bool:
        left = (guest for progress in self._drains for guest in progress.left) if self._outwait_locks else ()
        locked = [guest for guest in left if guest.code is Reason.LOCKED and ends_by_itself(guest.reason)]
        for guest in locked:
            if guest.sid not in self._awaited:
                self._awaited.add(guest.sid)
                self._notify(AwaitingLock(guest))
        return bool(locked)

    def _is_ours(self, move: Move) -> bool:
        return move.source in self._nodes or (evacuates(move) and move.makes_room)

    async def _still_there(self) -> dict[str, SkippedGuest]:
        """Every guest that is still on the nodes, with a reason for those that the leader has nothing against."""
        skipped = []
        for guest in (await self._client.snapshot()).guests:
            if guest.migrating_to:
                refusal = Refusal(Reason.MIGRATING, f"it is still on its way to {guest.migrating_to}")
            else:
                refusal = Refusal(Reason.MOVES_PER_NODE, "its turn has not come")
            if guest.node in self._nodes or guest.migrating_to in self._nodes:
                skipped.append(Skipped(guest.sid, guest.node, refusal, guest.name))
        return {guest.sid: guest for guest in skipped_guests(skipped)}
