"""The balancer loop: samples and outcomes go in, migrations to start come out.

One round is `situation`, `decide` and `act`. The leader runs `decide` aside, since it may take seconds; a simulation
calls `step`, which does all three. How a migration is commanded is not known here: the caller reports its end with
`ended` or `cancel`.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace

from crsd.control import chains
from crsd.control.actions import Outbox
from crsd.control.books import Books
from crsd.control.commentary import Commentary
from crsd.control.fleet import Fleet, Picture
from crsd.control.parking import attention
from crsd.control.standing import standing_of
from crsd.control.timing import Timing, nonce
from crsd.control.verdict import Ending, judge
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Chain, Move, Reason, Refusal, Work
from crsd.protocol.agent import Entry
from crsd.protocol.ledger import Flight
from crsd.scheduler.history import History
from crsd.scheduler.planner import Planner
from crsd.scheduler.standing import Round, Standing
from crsd.settings.blackout import active_blackout
from crsd.settings.schema import Settings

PRUNE_EVERY_S = 600.0


@dataclass(frozen=True, slots=True)
class Situation:
    """All that one round decides on. It does not change, so it can be handed to another thread."""

    picture: Picture
    standing: Standing
    now_s: float
    wall_s: float


class Balancer:
    """`now_s` is a monotonic clock and `wall_s` Unix time. Notes for the log gather in `out`."""

    def __init__(self, settings: Settings, history: History, rng: random.Random, out: Outbox) -> None:
        self.settings, self.history = settings, history
        self.fleet, self.books = Fleet(), Books(settings.limits)
        self.planner = Planner(settings, history)
        self.epoch = 0
        self.outcomes = Counter[tuple[str, str]]()
        """Migrations by outcome and work."""
        self.commentary = Commentary(out)
        self._rng, self._out = rng, out
        self._endings: dict[str, Ending] = {}
        self._standing: tuple[tuple[object, ...], Standing, float] = ((), Standing(), -math.inf)
        self._prune_s = -math.inf

    def reconfigure(self, settings: Settings) -> None:
        self.settings, self.books.limits = settings, settings.limits
        self.planner = Planner(settings, self.history)

    def step(self, now_s: float, wall_s: float) -> list[Flight]:
        """One whole round. Gives the migrations to start."""
        self.settle(now_s)
        situation = self.situation(now_s, wall_s)
        return self.act(situation, self.decide(situation), now_s)

    def situation(self, now_s: float, wall_s: float) -> Situation:
        """The cluster and the ledger now. Changes no ledger, so a standby may call it."""
        ledger, limits, clock_s = self.books.ledger, self.settings.limits, self.books.clock(now_s)
        stalled = self.stalled(now_s)
        picture = self.fleet.picture(now_s, ledger.flights, stalled)
        blackout = active_blackout(limits.blackout, limits.timezone, wall_s)
        inputs = (ledger, limits, stalled, blackout, picture.frozen, picture.disturbed, picture.other_balancer)
        if inputs != self._standing[0] or clock_s >= self._standing[2]:
            self._standing = (inputs, *standing_of(ledger, picture, stalled, blackout, limits, clock_s))
        return Situation(picture, self._standing[1], now_s, wall_s)

    def remember(self, situation: Situation) -> None:
        """Add a situation to the history, which is all that a standby does with it."""
        self.history.record(situation.picture.cluster, situation.wall_s, situation.picture.disturbed)

    def decide(self, situation: Situation) -> Round:
        """The slow part of a round. Touches only the history and the planner."""
        self.remember(situation)
        return self.planner.round(situation.picture.cluster, situation.standing, situation.now_s)

    def act(self, situation: Situation, decision: Round, now_s: float) -> list[Flight]:
        """Enter a decision in the ledger, as far as it still holds, and give the migrations to start."""
        self.commentary.on_round(decision, situation.picture.frozen, moving=bool(situation.standing.migrations))
        if not situation.standing.migrations:
            self.books.measure(decision.imbalance)
        for name, refusal in decision.stuck.items():
            self._reconsider(name, refusal, situation, now_s)
        under_way = self.books.ledger.chains
        resumed = [under_way[name].todo[:1] for name in decision.resume if name in under_way]
        flights = [self._launch(chain, situation, now_s) for chain in (*resumed, *decision.start)]
        if now_s >= self._prune_s:
            self._prune_s = now_s + PRUNE_EVERY_S
            self.books.prune(situation.picture.guests, self.fleet.views, now_s)
        return [flight for flight in flights if flight]

    def objection(self, move: Move, now_s: float, rest_of_chain: Chain = ()) -> Refusal | None:
        """What has changed since a move was planned that forbids it. Asked again just before the commit."""
        ledger, chain = self.books.ledger, self.books.chain_of(move)
        if ledger.paused:
            return Refusal(Reason.PAUSED, "crsd was paused")
        if move.target in ledger.draining and not chain.undoing:
            return Refusal(Reason.DRAINING, f"{move.target} is being drained")
        for node in (move.source, move.target):
            if not self.fleet.is_fresh(node, now_s):
                return Refusal(Reason.NODE_UNAVAILABLE, f"{node} has no fresh figures")
        if sum(guest.state == "running" for guest in self.fleet.sightings(move.sid, now_s)) > 1:
            return Refusal(Reason.FROZEN, f"two nodes report {move.sid} as running")
        # A bundle that is half moved breaks its rule until it is whole again.
        if chain.undoing or chains.gone_ahead(chain):
            return None
        if move.work != Work.DRAIN and self.settings.balancer.mode == "advise":
            return Refusal(Reason.MODE, "the mode is now advise", "balancer.mode")
        if move.work == Work.DRAIN and not any(step.source in ledger.draining for step in chain.todo + rest_of_chain):
            return Refusal(Reason.NO_GAIN, "the drain was called off")
        return None

    def _launch(self, chain: Chain, situation: Situation, now_s: float) -> Flight | None:
        move, flights = chain[0], self.books.ledger.flights.values()
        if self.objection(move, now_s, chain[1:]) or any(flight.move.sid == move.sid for flight in flights):
            return None
        if self.books.log_of(move.sid).drained_from == move.source:
            self.books.came_back(move, now_s, self.fleet.run_of(move.source, move.sid))
            self.commentary.on_return(move, self.books.log_of(move.sid))
            return None
        flight = self._new_flight(move, situation, now_s)
        self.fleet.expect([flight])
        self.books.launch(flight, chain[1:])
        self.commentary.on_launch(flight)
        return flight

    def _new_flight(self, move: Move, situation: Situation, now_s: float) -> Flight:
        name, guest = f"{self.epoch}-{nonce(self._rng)}", situation.picture.guests[move.sid]
        return Flight(name, self.epoch, move, guest, self.books.clock(now_s), situation.wall_s)

    def _reconsider(self, name: str, refusal: Refusal, situation: Situation, now_s: float) -> None:
        chain = self.books.ledger.chains.get(name)
        if chain is None:
            return
        move = chain.todo[0]
        guest = situation.picture.guests.get(move.sid)
        if guest and guest.node == move.target and guest.state != "unknown":
            # Proxmox HA moves a whole bundle as soon as one member is told to move.
            flight = self._new_flight(move, situation, now_s)
            self._close(flight, Outcome("succeeded", "it was moved along with the others"), now_s)
        elif not (chains.is_worth_waiting(chain, refusal.reason) or (guest and guest.lock == "migrate")):
            self._out.note("warning", "plan given up", sid=move.sid, target=move.target, why=str(refusal))
            self.books.drop_chain(name)

    def ended(self, flight_id: str, outcome: Outcome, now_s: float, duration_s: float | None = None) -> None:
        """The source's agent says that a migration is over. The reports will have the last word."""
        flight = self.books.ledger.flights.get(flight_id)
        if flight and flight.outcome is None:
            self._endings[flight_id] = Ending(now_s, now_s)
            if duration_s is None:
                duration_s = max(self.books.clock(now_s) - flight.started_s, 0.0)
            self.books.set_flight(replace(flight, outcome=outcome, duration_s=duration_s))

    def cancel(self, flight_id: str, refusal: Refusal, now_s: float, *, blame: bool = True) -> None:
        """A migration has certainly not been tried. With `blame`, its guest waits a backoff."""
        if flight := self.books.ledger.flights.get(flight_id):
            self._close(flight, Outcome("refused", refusal.detail, refusal.reason), now_s, blame=blame)

    def settle(self, now_s: float) -> None:
        """Close the migrations whose outcome the reports show, and release guests that someone has attended to."""
        for flight in self.books.ledger.flights.values():
            if flight.outcome is None:
                continue
            ending = self._endings.setdefault(flight.id, Ending(now_s, now_s))
            if outcome := judge(flight, ending, self.fleet, now_s, Timing.of(self.settings).silence_s):
                # A command that a failover cut short is nobody's fault.
                self._close(flight, outcome, now_s, blame=flight.epoch == self.epoch)
        if self._endings:
            self._endings = {key: ending for key, ending in self._endings.items() if key in self.books.ledger.flights}
        for sid in [sid for sid, log in self.books.ledger.guests.items() if log.parked]:
            if why := attention(sid, self.books, self.fleet, now_s, Timing.of(self.settings).silence_s):
                self.books.release(sid)
                self._out.note("info", "guest released", sid=sid, why=why)

    def stalled(self, now_s: float) -> frozenset[str]:
        """The migrations whose outcome is unknown: a node is silent, or the reports have long failed to tell."""
        patience_s = 2 * Timing.of(self.settings).silence_s if self._endings else 0.0
        return frozenset(
            flight.id
            for flight in self.books.ledger.flights.values()
            if not (self.fleet.is_fresh(flight.move.source, now_s) and self.fleet.is_fresh(flight.move.target, now_s))
            or (flight.id in self._endings and now_s > self._endings[flight.id].heard_s + patience_s)
        )

    def _close(self, flight: Flight, outcome: Outcome, now_s: float, *, blame: bool = True) -> None:
        move = flight.move
        views = self.fleet.views
        left, there = (name in views and views[name].guests.get(move.sid) for name in (move.source, move.target))
        arrived = outcome.result == "succeeded" or (there and (there.state == "running" or not left))
        node = move.target if arrived else move.source
        record = self.books.close(flight, outcome, now_s, node=node, run=self.fleet.run_of(node, move.sid), blame=blame)
        self.outcomes[outcome.result, move.work] += 1
        self.commentary.on_close(record, outcome, self.books.log_of(move.sid))

    def retry(self, sid: str, now_s: float) -> None:
        """At an operator's word, give up on a migration of unknown outcome and forget the guest's failures."""
        stalled = self.stalled(now_s)
        for flight in self.books.ledger.flights.values():
            if flight.move.sid == sid and flight.id in stalled:
                self._close(flight, Outcome("unknown", "an operator gave up waiting for its outcome"), now_s)
        self.books.release(sid)

    def hear_journal(self, node: str, journal: tuple[Entry, ...], now_s: float) -> int:
        """Enter the migrations that an earlier leader commanded and the ledger lacks. Gives their number."""
        ledger, taken = self.books.ledger, 0
        known = ledger.flights.keys() | {record.id for record in ledger.records} if journal else set()
        for entry in journal:
            migration, outcome = entry.migration, entry.outcome
            forgotten = outcome and entry.epoch <= ledger.forgotten_epoch
            if migration.id in known or forgotten or entry.epoch >= self.epoch or migration.target == node:
                continue
            views = [self.fleet.views[name] for name in (node, migration.target) if name in self.fleet.views]
            seen = [view.guests[migration.sid] for view in views if migration.sid in view.guests]
            if not (seen or outcome):
                continue
            known.add(migration.id)
            taken += 1
            guest = replace(seen[0] if seen else Guest(migration.sid, node), state=migration.state, lock="")
            move = Move(migration.sid, node, migration.target, Work.EVENNESS, "begun by an earlier leader")
            flight = Flight(migration.id, entry.epoch, move, guest, self.books.clock(now_s), migration.started_at)
            self.books.launch(flight)
            # The guest may have moved on since, so the reports judge only an entry that is open to doubt.
            if outcome and (outcome.result == "unknown" or any(guest.lock == "migrate" for guest in seen)):
                self.ended(flight.id, outcome, now_s, entry.duration_s)
            elif outcome:
                self._close(replace(flight, duration_s=entry.duration_s), outcome, now_s, blame=False)
        return taken
