"""The leader's side of a replay."""

import math
import random

from crsd.actions import Outbox
from crsd.leader.balancer import Balancer
from crsd.model.hypervisor import Outcome
from crsd.replay.world import ReplayWorld, Transfer
from crsd.scheduler.planner import Rest
from crsd.scheduler.state.history import History
from crsd.settings.schema import Settings


class ReplayLeader:
    """The agents' reports and the leader's rounds, each at its own interval. It acts as in `auto` mode.

    Of rounds that the balancer knows to start nothing, only the history hears. That changes no move.
    """

    def __init__(self, settings: Settings, world: ReplayWorld, start_s: float) -> None:
        settings = settings.model_copy(update={"balancer": settings.balancer.model_copy(update={"mode": "auto"})})
        self._world = world
        self._start_s = start_s
        self._notes = Outbox("simulate")
        self._history = History()
        self.balancer = Balancer(settings, self._history, random.Random(0), self._notes)
        self._report_s = settings.agent.interval
        self._round_s = settings.balancer.interval
        self._reports = self._rounds = 0
        self._rest: Rest | None = None
        self._seen_change_s = 0.0
        self.next_s = 0.0

    def tick(self) -> dict[str, Transfer]:
        """Do what is due at `next_s`. Gives the migrations that were started, by id."""
        now_s, started = self.next_s, {}
        if self._rests_on(now_s):
            self._rounds += 1
            use = self._world.use_of(self._history.present) if self._has_changed else None
            self._history.record_again(self._start_s + now_s, use)
        else:
            started = self._work(now_s)
        self._seen_change_s = self._world.next_change_s
        if self._rest:
            self._sleep(self._rest.until_s)
        self.next_s = min(self._reports * self._report_s, self._rounds * self._round_s)
        return started

    def ended(self, id: str, transfer: Transfer, now_s: float) -> None:
        outcome = Outcome("failed", "the scenario has it fail") if transfer.fails else Outcome("succeeded")
        self.balancer.tracker.ended(id, outcome, now_s)

    @property
    def _has_changed(self) -> bool:
        return self._world.next_change_s != self._seen_change_s

    def _rests_on(self, now_s: float) -> bool:
        if self._rest is None or now_s >= self._rest.until_s:
            return False
        bounds = self._rest.bounds
        return not self._has_changed or (bounds is not None and bounds.hold(self._world.use_by_name()))

    def _work(self, now_s: float) -> dict[str, Transfer]:
        started = {}
        if self._reports * self._report_s <= now_s:
            self._reports += 1
            for sample in self._world.samples():
                self.balancer.reports.observe(sample, now_s, self._report_s)
        if self._rounds * self._round_s <= now_s:
            self._rounds += 1
            for migration in self.balancer.step(now_s, self._start_s + now_s):
                move = migration.move
                started[migration.id] = self._world.start(move.sid, move.target, move.reason, now_s)
            self._notes.take()
            # Otherwise a round may go by a report that is older than the trace's last change.
            if self._round_s % self._report_s == 0:
                self._rest = self.balancer.rest(now_s, self._start_s + now_s)
        return started

    def _sleep(self, until_s: float) -> None:
        """Leave out the rounds before this time, up to the next change in the trace or in the history."""
        wake_s = min(until_s, self._world.next_change_s, self._history.slot_ends_s - self._start_s)
        rounds = max(math.ceil(wake_s / self._round_s), self._rounds)
        self._history.repeat(rounds - self._rounds)
        self._rounds = rounds
        self._reports = rounds * round(self._round_s / self._report_s)
