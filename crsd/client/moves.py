"""Advice, and the orders that make single moves: each asks first, then orders, and may wait for the end."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal, Self

from crsd.client.api import Client
from crsd.client.drain import restart_warnings
from crsd.client.results import (
    EndedMigration,
    GuestsOrderResult,
    OrderedProgress,
    OrderResult,
    RefusalResult,
    SkippedGuest,
    refusal_result,
    skipped_guests,
)
from crsd.client.watch import MigrationWatch, WatchEvent
from crsd.model.moves import Move, NodeLoad, Reason, Skipped, move_id, with_needs
from crsd.model.proposed import Proposed
from crsd.model.words.text import show_guest
from crsd.protocol.operator import Order, Reply

MovesState = Literal["planned", "ordered", "done", "refused", "failed", "timeout"]


@dataclass(frozen=True, slots=True, kw_only=True)
class AdvisedMove(Move):
    """A move that waits for a yes. `size` is the memory to copy, and `needs` has the ids of those it brings along."""

    id: str
    size: int
    duration_s: float
    needs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class AdviceResult:
    """The whole plan, in order. If there is none, `summary` says why."""

    advice: tuple[AdvisedMove, ...]
    before: tuple[NodeLoad, ...]
    after: tuple[NodeLoad, ...]
    warnings: tuple[str, ...]
    summary: str = ""

    @classmethod
    def of(cls, proposed: Proposed) -> Self:
        costs = iter(proposed.costs)
        advice = []
        for chain in proposed.chains:
            along = with_needs(proposed.chains, [chain.id]) if chain.needs else [chain]
            for one in chain.moves:
                needs = tuple(other for part in along for other in part.ids if other != move_id(one))
                size, duration_s = next(costs)
                advice.append(
                    AdvisedMove(**asdict(one), id=move_id(one), size=size, duration_s=duration_s, needs=needs)
                )
        return cls(tuple(advice), proposed.before, proposed.after, proposed.warnings)


@dataclass(frozen=True, slots=True, kw_only=True)
class MovesResult(OrderResult):
    """How far ordered moves have come. `skipped` has the guests that do not move, or after a timeout not yet."""

    state: MovesState
    migrations: tuple[EndedMigration, ...] = ()
    skipped: tuple[SkippedGuest, ...] = ()
    warnings: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()

    @property
    def is_incomplete(self) -> bool:
        return bool(self.skipped) or self.state in ("refused", "failed", "timeout")


@dataclass(frozen=True, slots=True, kw_only=True)
class MoveResult(MovesResult):
    """One guest's move. `moves` also has those of the guests that it stays together with."""

    sid: str
    name: str
    source: str
    target: str | None
    refusal: RefusalResult | None
    moves: tuple[AdvisedMove, ...]
    before: tuple[NodeLoad, ...]
    after: tuple[NodeLoad, ...]


@dataclass(frozen=True, slots=True)
class Stored:
    """The leader has the order."""

    message: str


@dataclass(frozen=True, slots=True)
class Doubt:
    """A warning."""

    text: str


@dataclass(frozen=True, slots=True)
class HeldUp:
    """A move waits for something other than its turn."""

    move: Move
    why: str


MovesEvent = Stored | Doubt | HeldUp | WatchEvent
Listener = Callable[[MovesEvent], None]


def _ignore(_event: MovesEvent) -> None:
    pass


async def advice(client: Client) -> AdviceResult:
    """What crsd would do of its own accord."""
    result = AdviceResult.of(await client.proposal("advice"))
    return result if result.advice else replace(result, summary=(await client.status()).summary)


async def approve(
    client: Client,
    ids: Sequence[str] | None,
    *,
    reason: str = "",
    wait_s: float | None = None,
    notify: Listener = _ignore,
) -> MovesResult:
    """Make these moves, or with None all, if they are still advised. With `wait_s`, follow them for so long."""
    proposed = await client.proposal("advice")
    if ids is None:
        ids = [name for chain in proposed.chains for name in chain.ids]
    if not ids:
        notify(Stored(message := "No move is advised, so there is nothing to approve."))
        return MovesResult("approve", message, changed=False, state="done")
    return await _follow(client, "approve", await client.order("approve", reason, ids=tuple(ids)), wait_s, notify)


async def dismiss(
    client: Client, ids: Sequence[str], for_s: float | None = None, *, reason: str = ""
) -> GuestsOrderResult:
    """Neither advise nor make these moves for so long, or else for a day."""
    # A leader knows only the ids that it has given out itself.
    await client.proposal("advice")
    reply = await client.order("dismiss", reason, ids=tuple(ids), for_s=for_s)
    return GuestsOrderResult("dismiss", reply.text, reply.sids, changed=reply.changed)


async def move(
    client: Client,
    guest: str,
    node: str | None = None,
    *,
    dry_run: bool = False,
    reason: str = "",
    wait_s: float | None = None,
    notify: Listener = _ignore,
) -> MoveResult:
    """Move a guest to this node, or else to the best, if the gate admits that."""
    proposed = await client.proposal("plan_move", sid=guest, nodes=() if node is None else (node,))
    result = _as_planned(proposed, node)
    for warning in result.warnings:
        notify(Doubt(warning))
    # The leader knows best what to say of a guest that is on its way already.
    is_settled = result.refusal is not None and (node is None or result.refusal.code is not Reason.MIGRATING)
    if dry_run or is_settled:
        return result
    reply = await client.order("move", reason, sid=result.sid, nodes=(result.target,), source=result.source)
    end = await _follow(client, "move", reply, wait_s, notify)
    refusal = next((RefusalResult(one.reason, one.code, one.setting, until=one.until) for one in end.skipped), None)
    ending = {name: getattr(end, name) for name in ("message", "changed", "state", "migrations", "skipped")}
    return replace(result, **ending, refusal=refusal)


def _as_planned(proposed: Proposed, node: str | None) -> MoveResult:
    sid, name, source = proposed.sid, proposed.name, proposed.source
    moves = AdviceResult.of(proposed).advice
    target = moves[0].target if moves else node
    skipped = [Skipped(sid, source, proposed.refusal, name)] if proposed.refusal else []
    shown = show_guest(sid, name)
    state: MovesState
    if skipped:
        state, message = "refused", skipped[0].sentence()
    elif moves:
        state, message = "planned", f"{shown} would move from {source} to {target}."
    else:
        state, message = "done", f"{shown} is already on {target}."
    return MoveResult(
        "move",
        message,
        changed=False,
        state=state,
        skipped=skipped_guests(skipped),
        warnings=proposed.warnings,
        sid=sid,
        name=name,
        source=source,
        target=target,
        refusal=refusal_result(proposed.refusal),
        moves=moves,
        before=proposed.before,
        after=proposed.after,
    )


async def restore(
    client: Client, nodes: Sequence[str], *, reason: str = "", wait_s: float | None = None, notify: Listener = _ignore
) -> MovesResult:
    """Put drained nodes back in service, and bring back the guests that their drains took away."""
    reply = await client.order("restore", reason, nodes=tuple(nodes))
    restarts = await restart_warnings(client, set(reply.sids))
    for warning in restarts:
        notify(Doubt(warning))
    result = await _follow(client, "undrain", reply, wait_s, notify)
    result = replace(result, nodes=tuple(nodes), warnings=(*restarts, *result.warnings))
    if result.state != "ordered":
        return result
    # The plan has what the next round will refuse, and the status what a round has refused already.
    plan = await client.plan(balance=False)
    foreseen = set(reply.sids) - {one.sid for one in plan.moves}
    refused = _left(own for own in (await client.status()).ordered if own.key in reply.keys and own.state != "ordered")
    skipped = {one.sid: one for one in (*(one for one in plan.skipped if one.sid in foreseen), *refused)}
    return replace(result, skipped=(*result.skipped, *skipped.values()))


async def _follow(client: Client, order: Order, reply: Reply, wait_s: float | None, notify: Listener) -> MovesResult:
    notify(Stored(reply.text))
    skipped = skipped_guests(reply.skipped)
    state: MovesState = "ordered" if reply.keys else "refused" if skipped else "done"
    result = MovesResult(order, reply.text, changed=reply.changed, state=state, skipped=skipped)
    if wait_s is None or not reply.keys:
        return result
    keys = set(reply.keys)
    watch = MigrationWatch(client, lambda one: one.order in keys, notify)
    entries = await _wait(watch, keys, time.monotonic() + wait_s, notify)
    states = {entry.state for entry in entries or ()}
    is_lost = entries is not None and len(entries) < len(keys)
    warnings = ("the leader no longer knows of some of these moves: see `crsd status`",) * is_lost
    for warning in warnings:
        notify(Doubt(warning))
    if entries is None or "ordered" in states:
        state = "timeout"
    elif is_lost or "failed" in states:
        state = "failed"
    else:
        state = "refused" if skipped or states != {"done"} else "done"
    return replace(
        result,
        state=state,
        migrations=tuple(watch.migrations),
        skipped=(*skipped, *_left(entries or ())),
        warnings=warnings,
    )


async def _wait(watch: MigrationWatch, keys: set[str], end_s: float, notify: Listener) -> list[OrderedProgress] | None:
    """The entries as they were last seen, if a leader has answered at all."""
    entries: dict[str, OrderedProgress] | None = None
    told = set[tuple[str, Reason]]()
    while True:
        if status := await watch.poll():
            # An entry leaves the ledger a while after its end, which may be before the end of the others.
            ended = {key: own for key, own in (entries or {}).items() if own.state != "ordered"}
            entries = ended | {own.key: own for own in status.ordered if own.key in keys}
            waiting = [own for own in entries.values() if own.state == "ordered"]
            if not waiting:
                break
            for own in waiting:
                why = own.refusal
                if (
                    why
                    and why.code not in (Reason.MOVES_PER_NODE, Reason.MIGRATING)
                    and (own.key, why.code) not in told
                ):
                    told.add((own.key, why.code))
                    notify(HeldUp(own.moves[0], why.reason))
        if time.monotonic() >= end_s:
            break
        await watch.rest()
    return None if entries is None else list(entries.values())


def _left(entries: Iterable[OrderedProgress]) -> tuple[SkippedGuest, ...]:
    unfinished = RefusalResult("its move has not ended yet", Reason.MIGRATING, "")
    pairs = ((entry.moves[-1], entry.refusal or unfinished) for entry in entries if entry.state != "done")
    return tuple(
        SkippedGuest(why.reason, why.code, why.setting, one.sid, one.source, one.name, until=why.until)
        for one, why in pairs
    )
