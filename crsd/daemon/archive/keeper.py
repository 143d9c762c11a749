"""Fills a candidate's archive from its ledger and its rounds, and from the other candidates' archives.

Every candidate copies the ledger's records itself. What one has missed, it finds by comparing a digest of each day
with another's. Entries only ever improve, so copies end up alike whoever sends what, in any order and however often.
"""

import asyncio
import contextlib
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from crsd.daemon.archive import answers, table
from crsd.daemon.archive.file import ArchiveFile
from crsd.daemon.archive.rows import Row, parsed_row, rows_of, totals_row
from crsd.daemon.threads import aside
from crsd.leader.archive.meter import TotalsMeter
from crsd.leader.candidate import Leader
from crsd.protocol.archive import EXCHANGE_SESSION, Exchange, Page, Query, Summary
from crsd.protocol.base import MAX_DETAIL
from crsd.protocol.ledger import Ledger
from crsd.protocol.operator import Reply
from crsd.protocol.timing import nonce
from crsd.protocol.topics import Envelope
from crsd.settings.schema import LEADER_PREFIX
from crsd.transport.clock import now

ROUNDS_PER_SAVE = 6
"""So often the hour's totals are stored and sent round, and one other candidate is asked."""
ANSWER_S = 30.0
MAX_WAITING = 64
MAX_REMEMBERED = 256


class ArchiveKeeper:
    """`tick` and `receive` run on the event loop, and leave all work to `run`. The rest is the leader's `Archive`."""

    def __init__(self, path: Path, leader: Leader, publish: Callable[[Envelope], None]) -> None:
        self.file = ArchiveFile(path)
        self._leader = leader
        self._publish = publish
        self._rng = random.SystemRandom()
        self._meter = TotalsMeter(self._rng)
        self._work = asyncio.Queue[Callable[[], list[Envelope]]](MAX_WAITING)
        self._work.put_nowait(self._open)
        self._ledger: Ledger | None = None
        self._taken: object = None
        self._round: object = None
        self._save_s = -math.inf
        self._asked: dict[str, str] = {}
        """The live candidates that have been asked, longest ago first, each with the boot that it had then."""
        self._told_trouble = ""
        self._troubles: dict[str, str] = {}
        self._behind_until_s = -math.inf
        self._seen: dict[str, None] = {}

    async def run(self, report_bug: Callable[[BaseException], None]) -> None:
        while True:
            try:
                for envelope in await aside(await self._work.get()):
                    self._publish(envelope)
            except Exception as error:
                report_bug(error)

    def tick(self, now_s: float) -> None:
        balancer = self._leader.balancer
        interval_s = balancer.settings.balancer.interval
        state = self._leader.term_state(now_s)
        if state and state.round_input and state.round_input is not self._round:
            self._round = state.round_input
            self._meter.add(state.round_input, state.decision, interval_s)
        if not self._work.empty():
            return
        peers = {name: presence.boot for name, presence in self._leader.replica.live_peers(now_s).items()}
        self._troubles = {name: trouble for name, trouble in self._troubles.items() if name in peers}
        self._asked = {name: boot for name, boot in self._asked.items() if peers.get(name) == boot}
        if self.file.trouble != self._told_trouble:
            self._told_trouble = self.file.trouble
            self._asked = {}
        due = [name for name in peers if name not in self._asked]
        if now_s >= self._save_s:
            self._save_s = now_s + ROUNDS_PER_SAVE * interval_s
            self._work.put_nowait(partial(self._save, balancer.writer.ledger, list(peers) if state else []))
            due = due or list(self._asked)
        elif balancer.writer.ledger is not self._ledger:
            self._work.put_nowait(partial(self._take_records, balancer.writer.ledger))
        self._ledger = balancer.writer.ledger
        if due:
            self._asked.pop(due[0], None)
            self._asked[due[0]] = peers[due[0]]
            self._work.put_nowait(partial(self._ask, due[0]))

    def receive(self, sender: str, reply: Reply) -> None:
        """Several brokers each bring a copy. What is dropped for lack of time is asked for again."""
        if reply.exchange is None or reply.id in self._seen or self._work.full():
            return
        self._seen[reply.id] = None
        if len(self._seen) > MAX_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        if sender in self._leader.replica.peers:
            self._troubles = self._troubles | {sender: reply.exchange.trouble}
        self._work.put_nowait(partial(self._exchange, sender, reply.exchange))

    @property
    def warnings(self) -> tuple[str, ...]:
        troubles = self._troubles | {self._leader.identity: self.file.trouble}
        return tuple(
            f"the history on {name.removeprefix(LEADER_PREFIX)} {trouble}"
            for name, trouble in sorted(troubles.items())
            if trouble
        )

    def take(self, ledger: Ledger) -> None:
        self._take_records(ledger, self._totals())

    def page(self, query: Query) -> Page:
        page = self.file.read(partial(answers.page, query=query))
        return replace(page, warnings=self._doubts())

    def summary(self, query: Query, wall_s: float) -> Summary:
        summary = self.file.read(partial(answers.summary, query=query, wall_s=wall_s))
        return replace(summary, warnings=self._doubts() + summary.warnings)

    def guests(self) -> dict[str, str]:
        return self.file.read(answers.guests)

    def nodes(self) -> set[str]:
        return self.file.read(answers.nodes)

    def _doubts(self) -> tuple[str, ...]:
        behind = "the leader is still fetching older history from the other candidates: ask again in a moment"
        return (behind, *self.warnings) if now() < self._behind_until_s else self.warnings

    def _open(self) -> list[Envelope]:
        self.file.verify()
        return []

    def _totals(self) -> tuple[Row, ...]:
        return tuple(totals_row(key, totals) for key, totals in self._meter.latest.items())

    def _take_records(self, ledger: Ledger, more: tuple[Row, ...] = ()) -> list[Envelope]:
        # After damage, the ledger may have what the file has lost.
        parts = (ledger.records, ledger.outside, ledger.recent_orders, self.file.trouble)
        self.file.add([*more, *(() if parts == self._taken else rows_of(ledger))])
        self._taken = parts
        return []

    def _save(self, ledger: Ledger, peers: list[str]) -> list[Envelope]:
        self.file.look_for_damaged()
        totals = self._totals()
        self._take_records(ledger, totals)
        news = Exchange(entries=tuple((row.kind, row.key, row.body) for row in totals))
        return [self._to(peer, news) for peer in peers]

    def _ask(self, peer: str, rest: tuple[int, str] | None = None) -> list[Envelope]:
        return [self._to(peer, Exchange(digests=self.file.read(table.digests), rest=rest))]

    def _exchange(self, peer: str, exchange: Exchange) -> list[Envelope]:
        if exchange.digests is not None:
            entries, rest = self.file.read(partial(table.lacking, theirs=exchange.digests, rest=exchange.rest))
            return [self._to(peer, Exchange(entries=tuple(entries), rest=rest, answers=True))]
        self.file.add(list(_readable(exchange)))
        goes_on = exchange.rest and not self.file.error
        if exchange.answers:
            self._behind_until_s = now() + ANSWER_S if goes_on else -math.inf
        return self._ask(peer, exchange.rest) if goes_on else []

    def _to(self, peer: str, exchange: Exchange) -> Envelope:
        reply = Reply(id=nonce(self._rng), exchange=replace(exchange, trouble=self.file.trouble[:MAX_DETAIL]))
        return Envelope(self._leader.identity, reply.packed(), (peer, EXCHANGE_SESSION))


def _readable(exchange: Exchange) -> Iterator[Row]:
    """A later release may have kinds that this one does not know."""
    for entry in exchange.entries:
        with contextlib.suppress(ValueError):
            yield parsed_row(*entry)
