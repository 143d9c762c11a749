"""Keeps the ledger: its clock, the orders in force, and the migrations with what follows from them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TypeVar

from crsd.leader.ledger import chains, cooldowns, displaced, order_log, ordered
from crsd.leader.ledger.given import subject_of
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Chain, Move, Refusal
from crsd.protocol.base import MAX_COUNTER, Term
from crsd.protocol.ledger import ChainLog, GuestLog, Ledger, Migration, Record, TargetLog, Version
from crsd.protocol.orders import Displaced, Given, OrderedMoves, OrderedState
from crsd.protocol.roll import ROLL, Roll
from crsd.protocol.unknown import unknown_of, with_unknown_of
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.settings.schema import Limits

MAX_RECORDS = 500
HOUR_S = 3600.0
SAME_END_S = 30.0
"""A date reaches the leader as a length, so the same one comes out later by as much as its order was under way."""
ABSENT_GUEST_S = 7 * 86400.0
"""How long the failures of a guest that no node lists are kept."""

Value = TypeVar("Value")


def _with(table: Mapping[str, Value], key: str, value: Value | None) -> dict[str, Value]:
    """A copy of the table with this entry, or without it for None. What is unknown in the old entry stays."""
    if value is None:
        return {name: entry for name, entry in table.items() if name != key}
    return {**table, key: with_unknown_of(table.get(key), value)}


def _ends_alike(old: Given, new: Given) -> bool:
    if old.until_s is None or new.until_s is None:
        return old.until_s == new.until_s
    return abs(old.until_s - new.until_s) <= min(SAME_END_S, (new.until_s - new.at_s) / 100)


class LedgerWriter:
    """The ledger and its clock. The ledger is replaced, never changed, so `is` tells whether anything happened."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.ledger = Ledger()
        self._offset_s = 0.0

    def adopt(self, ledger: Ledger, now_s: float) -> None:
        """Take over a stored or received ledger, as if it had been written just now."""
        self.ledger = ledger
        self._offset_s = ledger.clock_s - now_s

    def clock(self, now_s: float) -> float:
        """The ledger's time."""
        return max(now_s + self._offset_s, 0.0)

    def change(self, **fields: object) -> None:
        if any(getattr(self.ledger, name) != value for name, value in fields.items()):
            self.ledger = self.ledger.model_copy(update=fields)

    def log_of(self, sid: str) -> GuestLog:
        return self.ledger.guests.get(sid) or GuestLog()

    def set_log(self, sid: str, log: GuestLog) -> None:
        self.change(guests=_with(self.ledger.guests, sid, log))

    def chain_of(self, move: Move) -> ChainLog:
        """The chain whose next move this is. A move on its own is a chain of one."""
        return next((chain for chain in self.ledger.chains.values() if chain.todo[0] == move), ChainLog((move,)))

    def next_version(self, term: Term | None = None) -> Version:
        """The version that the next write gives it, in this term or else in its own."""
        epoch, holder = term or self.ledger.version.term
        return Version(epoch, min(self.ledger.version.sequence + 1, MAX_COUNTER), holder)

    def begin_term(self, term: Term) -> None:
        self.change(orders=order_log.noted(order_log.log_of(self.ledger), [self.next_version(term)]))

    def _enter_order(self, *subjects: str) -> None:
        self.change(orders=order_log.ordered(order_log.log_of(self.ledger), subjects, self.next_version()))

    @property
    def missed(self) -> str:
        """The sign of missed orders for which it is paused, if it is."""
        return self.ledger.orders.missed if self.ledger.orders else ""

    def pause_for(self, sign: str) -> None:
        """This is a pause like an operator's, so that a leader of the first release keeps it too."""
        self.change(paused=True, orders=replace(order_log.log_of(self.ledger), missed=sign))

    def put_in_force(self, verb: str, subjects: Collection[tuple[str, ...]], given: Given | None) -> bool:
        """Enter an order, and tell whether that changes who has ordered what until when."""
        entries = {subject_of(verb, *about): about for about in subjects}
        self._enter_order(*entries)
        if given is None:
            return False
        before = self.ledger.given
        new = {
            key: replace(given, verb=verb, about=about)
            for key, about in entries.items()
            if key not in before or not _ends_alike(before[key], given)
        }
        self.change(given=before | new)
        return bool(new)

    def lift(self, verb: str, subjects: Collection[tuple[str, ...]]) -> None:
        """End what `put_in_force` has entered."""
        keys = dict.fromkeys(subject_of(verb, *about) for about in subjects)
        self._enter_order(*keys)
        self.change(given={key: given for key, given in self.ledger.given.items() if key not in keys})

    def pause(self, given: Given | None = None) -> None:
        self.put_in_force("pause", [()], given)
        self.change(paused=True)

    def resume(self) -> None:
        """End the pause, and waive any orders that were missed."""
        if self.missed:
            self.change(orders=replace(order_log.log_of(self.ledger), missed="", settled=self.next_version()))
        self.lift("pause", [()])
        self.change(paused=False)

    def drain(
        self, nodes: Collection[str], ceiling: float | None, risks: tuple[str, ...] = (), given: Given | None = None
    ) -> None:
        self.put_in_force("drain", [(node,) for node in nodes], given)
        # Guests that are still to come back from an earlier drain belong to this one too.
        away = ordered.away_from(self.ledger, nodes)
        began_s = given.at_s if given else self.ledger.clock_s
        fresh = {node: Displaced(away[node], began_s) for node in nodes if node not in self.ledger.draining}
        self.change(
            displaced=self.ledger.displaced | fresh,
            draining=self.ledger.draining | dict.fromkeys(nodes, ceiling),
            drain_risks=self._drain_risks_without(nodes) | dict.fromkeys(nodes if risks else (), risks),
        )

    def undrain(self, nodes: Collection[str]) -> None:
        self.lift("drain", [(node,) for node in nodes])
        self.change(
            draining={node: ceiling for node, ceiling in self.ledger.draining.items() if node not in nodes},
            drain_risks=self._drain_risks_without(nodes),
            guests={
                sid: replace(log, drained_from="", returns=0) if log.drained_from in nodes else log
                for sid, log in self.ledger.guests.items()
            },
        )

    def set_roll(self, roll: Roll, *, is_order: bool) -> None:
        if is_order:
            self._enter_order(ROLL)
        self.change(roll=roll)

    def _drain_risks_without(self, nodes: Collection[str]) -> dict[str, tuple[str, ...]]:
        return {node: risks for node, risks in self.ledger.drain_risks.items() if node not in nodes}

    def came_back(self, move: Move, now_s: float, run: str) -> None:
        """Enter that a drained guest is on its old node again."""
        log = cooldowns.after_return(self.log_of(move.sid), self.limits, self.clock(now_s))
        self.set_log(move.sid, replace(log, node=move.source, run=run))

    def set_migration(self, migration: Migration) -> None:
        self.change(flights=_with(self.ledger.flights, migration.id, migration))

    def launch(self, migration: Migration, rest_of_chain: Chain = ()) -> None:
        """Enter a new migration, and the moves that are to follow it."""
        self.set_migration(migration)
        if rest_of_chain:
            self.change(chains=_with(self.ledger.chains, migration.id, ChainLog((migration.move, *rest_of_chain))))
        if WORK_TABLE[migration.move.work].automatic:
            self.change(spent_s=_with(self.ledger.spent_s, migration.id, migration.started_s))

    def close(
        self, migration: Migration, outcome: Outcome, now_s: float, *, node: str, run: str, blame: bool
    ) -> Record:
        """Enter a migration's end. `node` and `run` say where the guest is; a refusal without `blame` is free."""
        clock_s = self.clock(now_s)
        move = migration.move
        log = self.log_of(move.sid)
        target = self.ledger.targets.get(move.target)
        if outcome.result == "succeeded":
            log = cooldowns.after_success(log, move, self.limits, clock_s)
            target = TargetLog() if unknown_of(target) else None
            log = log if move.source in self.ledger.draining else replace(log, drained_from="", returns=0)
        elif outcome.result == "refused":
            log = cooldowns.after_refusal(log, move, outcome, clock_s) if blame else log
            self.change(spent_s=_with(self.ledger.spent_s, migration.id, None))
        else:
            log = cooldowns.after_failure(log, move, outcome.detail, self.limits, clock_s)
            target = cooldowns.target_after_failure(target or TargetLog(), move.sid, clock_s)
        self.set_log(move.sid, replace(log, node=node, run=run))
        duration_s = clock_s - migration.started_s if migration.duration_s is None else migration.duration_s
        record = Record(
            migration.id,
            migration.epoch,
            move,
            migration.started_at,
            duration_s,
            outcome.result,
            outcome.detail,
            size=migration.guest.arrival_size,
            transferred=outcome.transferred,
            downtime_s=outcome.downtime_s,
        )
        records = (*self.ledger.records, record)
        self.change(
            flights=_with(self.ledger.flights, migration.id, None),
            targets=_with(self.ledger.targets, move.target, target),
            records=records[-MAX_RECORDS:],
            forgotten_epoch=max([self.ledger.forgotten_epoch, *(old.epoch for old in records[:-MAX_RECORDS])]),
        )
        if outcome.result == "succeeded":
            self.change(displaced=displaced.after_move(self.ledger, move))
        if blame or outcome.result != "refused":
            undone = self.chain_of(move).undoing
            self._follow_chain(migration, succeeded=outcome.result == "succeeded")
            if move.order:
                self.change(
                    ordered=ordered.after_migration(self.ledger, move.order, outcome, undone=undone, clock_s=clock_s)
                )
        return record

    def _follow_chain(self, migration: Migration, *, succeeded: bool) -> None:
        for name, chain in self.ledger.chains.items():
            if chain.todo[0] == migration.move:
                parked = self.log_of(migration.move.sid).parked
                setback = chains.after_setback(chain, self.limits.memory_ceiling, parked=parked)
                onward = chains.advanced(chain) if succeeded else setback
                if chain.undoing:
                    self._park_with_bundle(chain.todo[:1])
                self.change(chains=_with(self.ledger.chains, name, onward))
                return

    def order_moves(self, entries: Mapping[str, OrderedMoves]) -> None:
        """Enter moves that are to be made when their turn comes, each marked with its key and its operator."""
        marked = {
            key: replace(entry, moves=tuple(replace(move, by=entry.given.by, order=key) for move in entry.moves))
            for key, entry in entries.items()
        }
        self.change(ordered=self.ledger.ordered | marked)

    def end_ordered(self, key: str, state: OrderedState, refusal: Refusal | None, now_s: float) -> None:
        self.change(ordered=ordered.ended(self.ledger.ordered, key, state, refusal, self.clock(now_s)))

    def drop_chain(self, name: str, now_s: float) -> None:
        chain = self.ledger.chains[name]
        if chain.undoing:
            self._park_with_bundle(chain.todo)
            self.end_ordered(chain.todo[0].order, "failed", ordered.BUNDLE_FAILED, now_s)
        self.change(chains=_with(self.ledger.chains, name, None))

    def _park_with_bundle(self, moves: Chain) -> None:
        for move in moves:
            self.set_log(move.sid, replace(self.log_of(move.sid), parked=True, bundle=move.bundle, cause=move.reason))

    def release(self, sid: str) -> None:
        """Forget a guest's failures, and those of the bundle that was parked with it."""
        bundle = self.log_of(sid).bundle
        for other, log in self.ledger.guests.items():
            if other == sid or (bundle and log.bundle == bundle):
                self.set_log(other, cooldowns.released(log))

    def measure(self, imbalance: float) -> None:
        """Enter the imbalance that the latest migrations have really left."""
        records = self.ledger.records
        if records and records[-1].imbalance_measured is None:
            measured = (
                replace(r, imbalance_measured=imbalance) if r.imbalance_measured is None else r for r in records
            )
            self.change(records=tuple(measured))

    def prune(self, present: Mapping[str, object], nodes: Mapping[str, object], now_s: float) -> None:
        """Drop what no longer binds anything, so that the ledger stays bounded."""
        clock_s = self.clock(now_s)
        ledger = self.ledger

        def matters(sid: str, log: GuestLog) -> bool:
            if log.failures or log.parked or unknown_of(log):
                return sid in present or clock_s < (log.setback_s or log.moved_s or 0) + ABSENT_GUEST_S
            return cooldowns.has_streak(log, self.limits, clock_s) or bool(
                cooldowns.wait_of(log, self.limits, clock_s)[0]
            )

        self.change(
            guests={sid: log for sid, log in ledger.guests.items() if matters(sid, log)},
            targets={
                name: log
                for name, log in ledger.targets.items()
                if ((log.failed or unknown_of(log)) and name in nodes)
                or (log.rest_s and clock_s < log.rest_s + self.limits.cooldown)
            },
            spent_s={key: at_s for key, at_s in ledger.spent_s.items() if clock_s < at_s + HOUR_S},
            orders=order_log.pruned(ledger),
        )
