"""`crsd drain --wait`: follows a drain to its end, through failovers and broker restarts."""

import time
from dataclasses import dataclass
from typing import Literal, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from crsd.cli.views.history import outcome_in_words
from crsd.cli.views.listing import route
from crsd.cli.views.loads import cell
from crsd.client.asking import status_of
from crsd.client.session import Client
from crsd.model.cluster import Cluster
from crsd.model.errors import UnavailableError
from crsd.model.moves import Move, Reason, Refusal, Skipped, Work
from crsd.model.text import count
from crsd.protocol.ledger import Record
from crsd.protocol.operator import Drain, Status
from crsd.protocol.timing import Timing
from crsd.settings.schema import Settings

POLL_S = 1.0

State = Literal["ordered", "done", "stuck", "timeout", "cancelled"]


@dataclass(frozen=True, slots=True)
class Ending:
    state: State
    left: tuple[Skipped, ...] = ()
    records: tuple[Record, ...] = ()
    took_s: float = 0.0
    warnings: tuple[str, ...] = ()


class DrainWait:
    """Make it before giving the order, so that it can tell the drain's migrations from earlier ones."""

    def __init__(self, client: Client, settings: Settings, nodes: tuple[str, ...], out: Console) -> None:
        self._client = client
        self._nodes = nodes
        self._out = out
        self._poll_s = min(POLL_S, settings.balancer.interval)
        self._silence_s = Timing.of(settings).silence_s
        self._ended = {record.id for record in client.ask("history").records}
        self._begun = set[str]()
        self._records: list[Record] = []
        self._drains: list[Drain] = []
        self._seen: object = None
        self._leader: tuple[str, int] | None = None
        self._cut_off = False
        self._stuck_s: float | None = None

    def follow(self, timeout_s: float) -> Ending:
        began_s = time.monotonic()
        columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        with Progress(*columns, console=self._out, transient=True, disable=not self._out.is_terminal) as bar:
            task, most = bar.add_task("", total=None), 0
            while not (state := self._poll()) and time.monotonic() < began_s + timeout_s:
                remaining = sum(drain.remaining for drain in self._drains)
                most = max(most, remaining)
                text = "waiting for a leader" if self._cut_off else f"{count(remaining, 'guest')} to go"
                bar.update(task, total=most or None, completed=most - remaining, description=text)
                time.sleep(self._poll_s)
        took_s = time.monotonic() - began_s
        warnings = list[str]()
        left = {entry.sid: entry for drain in self._drains for entry in drain.left}
        if state in (None, "cancelled"):
            try:
                left = self._stragglers() | left
            except UnavailableError as error:
                warnings.append(f"more guests may stay than are listed: {error}")
        listed = tuple(left[sid] for sid in sorted(left))
        return Ending(state or "timeout", listed, tuple(self._records), took_s, tuple(warnings))

    def _poll(self) -> State | None:
        try:
            status = status_of(self._client)
            if not status.ready:
                return None
            self._hear_leader(status)
            self._drains = [drain for drain in status.drains if drain.node in self._nodes]
            self._hear_migrations(status)
        except UnavailableError:
            if not self._cut_off:
                self._note(cell("no leader answers; still waiting, since the drain outlasts a failover", "yellow"))
            self._cut_off, self._stuck_s = True, None
            return None
        return self._judge(status)

    def _judge(self, status: Status) -> State | None:
        states = {drain.state for drain in self._drains}
        now_s = time.monotonic()
        if len(self._drains) < len(self._nodes):
            return "cancelled"
        if states == {"done"}:
            return "done"
        if "running" in states:
            self._stuck_s = None
            return None
        # An agent that is being restarted looks like a node that is gone, but not for long.
        self._stuck_s = self._stuck_s or now_s
        patient = not all(agent.live for agent in status.agents) and now_s < self._stuck_s + self._silence_s
        return None if patient else "stuck"

    def _hear_leader(self, status: Status) -> None:
        leader = (status.leader, status.epoch)
        if self._cut_off or self._leader not in (None, leader):
            self._note(cell(f"{status.leader} leads (epoch {status.epoch}), and carries on", "yellow"))
        self._leader, self._cut_off = leader, False

    def _hear_migrations(self, status: Status) -> None:
        # The history is long, so it is fetched only when something has happened.
        seen = ([migration.id for migration in status.migrations], self._drains, status.resting)
        for record in self._client.ask("history").records if seen != self._seen else ():
            if record.id not in self._ended and self._is_ours(record.move):
                self._ended.add(record.id)
                self._records.append(record)
                self._note(self._title(record.move) + outcome_in_words(record))
        self._seen = seen
        for migration in status.migrations:
            if migration.id not in self._begun | self._ended and self._is_ours(migration.move):
                self._begun.add(migration.id)
                self._note(self._title(migration.move) + cell("started", "dim"))

    def _is_ours(self, move: Move) -> bool:
        return move.source in self._nodes or (move.work == Work.DRAIN and move.makes_room)

    def _title(self, move: Move) -> Text:
        way = route(move.source, move.target, plain=self._out.options.ascii_only)
        return cell(f"{move.sid}  ") + way + (" (to make room)  " if move.makes_room else "  ")

    def _note(self, text: Text) -> None:
        self._out.print(cell(f"{time.strftime('%X')}  ", "dim") + text)

    def _stragglers(self) -> dict[str, Skipped]:
        """Every guest that is still there, for those that the leader has nothing against."""
        stragglers = {}
        for guest in cast(Cluster, self._client.ask("snapshot").cluster).guests:
            if guest.migrating_to:
                refusal = Refusal(Reason.MIGRATING, f"it is still on its way to {guest.migrating_to}")
            else:
                refusal = Refusal(Reason.MOVES_PER_NODE, "its turn has not come")
            if guest.node in self._nodes or guest.migrating_to in self._nodes:
                stragglers[guest.sid] = Skipped(guest.sid, guest.node, refusal)
        return stragglers
