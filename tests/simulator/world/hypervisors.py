"""The ground truth: where each guest really is, and what really became of each migration."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from crsd.model.cluster import Guest
from crsd.model.hypervisor import MigrationSpec, Outcome, Sample
from crsd.model.moves import Reason
from tests.simulator.world.setup import HOST_MEMORY, Setup
from tests.simulator.world.timeline import Timeline

Fate = Literal["arrives", "fails", "splits"]
NO_ANSWER = "the hypervisor does not answer"
Listener = Callable[[Outcome], object]


@dataclass(slots=True, eq=False)
class Transfer:
    """One migration. One that 'splits' leaves its guest running on both nodes."""

    sid: str
    source: str
    target: str
    began_s: float
    ends_s: float
    fate: Fate
    by_crsd: bool
    running: bool = True
    misreported: bool = False
    listeners: list[Listener] = field(default_factory=list)


class Hypervisors:
    """All nodes' hypervisors. The methods from `arrive` on are what people and other programs do to guests."""

    def __init__(self, setup: Setup, timeline: Timeline, rng: random.Random) -> None:
        self.nodes = {node.name: node for node in setup.nodes}
        self.guests = {guest.sid: guest for guest in setup.guests}
        self.twins: dict[str, str] = {}
        """By sid: a second node on which it runs."""
        self.moving: dict[str, Transfer] = {}
        self.transfers: dict[str, Transfer] = {}
        """Those of crsd, by id."""
        self.meddled_s: dict[str, list[float]] = {}
        """By sid: when others started, stopped or moved it."""
        self.added: list[tuple[float, str, int]] = []
        """When and where others took memory, and how much."""
        self.down_until_s = dict.fromkeys(self.nodes, 0.0)
        self.unreachable_until_s = dict.fromkeys(self.nodes, 0.0)
        self.failure_rate = self.misreport_rate = 0.0
        self.doomed: set[str] = set()
        self._rules, self._timeline, self._rng = setup.rules, timeline, rng
        self._runs: dict[str, int] = {}

    def guests_on(self, node: str) -> list[Guest]:
        here = [guest for guest in self.guests.values() if guest.node == node]
        return here + [replace(self.guests[sid], node=node) for sid, twin in self.twins.items() if twin == node]

    def used(self, node: str) -> int:
        """A node's memory in use, without what is on its way there."""
        return HOST_MEMORY + sum(guest.footprint for guest in self.guests_on(node))

    def sample(self, name: str) -> Sample:
        now_s = self._timeline.now_s
        guests = [replace(g, lock="migrate") if g.sid in self.moving else g for g in self.guests_on(name)]
        arriving = {
            sid: int(self.guests[sid].footprint * (now_s - move.began_s) / (move.ends_s - move.began_s))
            for sid, move in self.moving.items()
            if move.target == name
        }
        cpu, mem = sum(guest.cpu_used for guest in guests), self.used(name) + sum(arriving.values())
        return Sample(
            replace(self.nodes[name], cpu=min(cpu, self.nodes[name].maxcpu), mem=mem),
            tuple(guests),
            tuple(rule for rule in self._rules if any(guest.sid in rule.guests for guest in guests)),
            {guest.sid: str(self._runs.get(guest.sid, 0)) for guest in guests if guest.state == "running"},
            arriving,
            {sid: move.target for sid, move in self.moving.items() if move.source == name},
        )

    def objection(self, node: str, migration: MigrationSpec) -> Outcome | None:
        """The driver's last check."""
        guest = self.guests[migration.sid]
        if self._timeline.now_s < self.down_until_s[node]:
            return Outcome("refused", NO_ANSWER)
        if self._timeline.now_s < self.unreachable_until_s[migration.target]:
            return Outcome("refused", f"{migration.target} cannot be reached", Reason.NODE_UNAVAILABLE)
        if guest.node != node or guest.state != migration.state:
            return Outcome("refused", f"it is not {migration.state} here", Reason.ABSENT)
        if guest.lock or guest.sid in self.moving:
            return Outcome("refused", "it is locked", Reason.LOCKED)
        return None

    def migrate(self, migration: MigrationSpec, listener: Listener) -> None:
        """Start a migration for crsd. What the driver then tells of it may be early, vague or wrong."""
        rng, sid = self._rng, migration.sid
        fate: Fate = "arrives"
        if sid in self.doomed or sid in self.twins or rng.random() < self.failure_rate:
            fate = (
                "splits" if migration.state == "running" and sid not in self.twins and rng.random() < 0.1 else "fails"
            )
        transfer = self.transfers[migration.id] = self._begin(sid, migration.target, fate, by_crsd=True)
        if rng.random() >= self.misreport_rate:
            transfer.listeners.append(listener)
            return
        transfer.misreported = True
        told = Outcome(rng.choice(("unknown", "failed" if fate == "arrives" else "succeeded")), "the task timed out")
        early = told.result != "succeeded" and rng.random() < 0.5
        self._timeline.happened("misreported migration", f"{sid} {fate}, and is told as {told.result}")
        self._timeline.at(rng.uniform(transfer.began_s, transfer.ends_s) if early else transfer.ends_s, listener, told)

    def recover(self, migration: MigrationSpec, listener: Listener) -> None:
        transfer = self.transfers.get(migration.id)
        if transfer and transfer.running:
            transfer.listeners.append(listener)
        else:
            self._timeline.after(0.1, listener, _outcome(transfer.fate if transfer else "fails"))

    def _begin(self, sid: str, target: str, fate: Fate, *, by_crsd: bool) -> Transfer:
        now_s, source = self._timeline.now_s, self.guests[sid].node
        ends_s = now_s + self._rng.uniform(*self._rng.choice(((0.5, 4), (0.5, 4), (4, 20), (4, 20), (20, 90))))
        transfer = self.moving[sid] = Transfer(sid, source, target, now_s, ends_s, fate, by_crsd)
        self._timeline.happened("migration" if by_crsd else "others migrate", f"{sid} {source} -> {target}")
        self._timeline.at(ends_s, self._end, transfer)
        return transfer

    def _end(self, transfer: Transfer) -> None:
        if not transfer.running:
            return
        sid, transfer.running, transfer.ends_s = transfer.sid, False, self._timeline.now_s
        del self.moving[sid]
        self._timeline.happened(f"migration {transfer.fate}", f"{sid} {transfer.source} -> {transfer.target}")
        if transfer.fate == "arrives":
            self.guests[sid] = replace(self.guests[sid], node=transfer.target)
        elif transfer.fate == "splits":
            self.twins[sid] = transfer.target
            self._timeline.after(self._rng.uniform(20, 90), self.end_twin, sid)
        if not transfer.by_crsd:
            self._meddled(sid, transfer.target)
        for listener in transfer.listeners:
            self._timeline.after(0.05, listener, _outcome(transfer.fate))

    def _abort(self, transfer: Transfer) -> None:
        transfer.fate = "fails"
        self._end(transfer)

    def _meddled(self, sid: str, node: str) -> None:
        self.meddled_s.setdefault(sid, []).append(self._timeline.now_s)
        self.added.append((self._timeline.now_s, node, self.guests[sid].footprint))

    def arrive(self, guest: Guest) -> None:
        """Put a guest on a node and start or stop it there, whatever was happening to it."""
        if transfer := self.moving.get(guest.sid):
            self._abort(transfer)
        self.twins.pop(guest.sid, None)
        self.guests[guest.sid] = guest
        self._runs[guest.sid] = self._runs.get(guest.sid, 0) + 1
        self._meddled(guest.sid, guest.node)

    def move(self, sid: str, target: str) -> None:
        if sid not in self.moving and sid not in self.twins and target != self.guests[sid].node:
            self._meddled(sid, target)
            self._begin(sid, target, "arrives", by_crsd=False)

    def start_twin(self, sid: str, node: str) -> None:
        guest = self.guests[sid]
        if sid not in self.moving and sid not in self.twins and node != guest.node and guest.state == "running":
            self.twins[sid] = node
            self._meddled(sid, node)

    def end_twin(self, sid: str) -> None:
        if self.twins.pop(sid, None):
            self._meddled(sid, self.guests[sid].node)

    def lose_node(self, node: str) -> None:
        """A node loses power, and a failover manager starts its guests on the emptiest of the others."""
        for transfer in list(self.moving.values()):
            if node in (transfer.source, transfer.target):
                self._abort(transfer)
        for guest in self.guests_on(node):
            refuge = min(self.nodes, key=lambda name: math.inf if name == node else self.used(name))
            self.arrive(replace(guest, node=refuge))


def _outcome(fate: Fate) -> Outcome:
    if fate == "arrives":
        return Outcome("succeeded")
    return Outcome("failed", "the stream broke") if fate == "fails" else Outcome("unknown", "it runs on both nodes")
