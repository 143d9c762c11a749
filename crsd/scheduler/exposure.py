"""The leader's watch on headroom: how it stands, and when a lack of it has lasted long enough to spend moves on."""

import math
from collections.abc import Mapping

from crsd.model.moves import Work
from crsd.scheduler.round import Round
from crsd.scheduler.state.leader_state import Decision
from crsd.settings.schema import Settings

PERIOD_S = 60.0
WATCH_S = 1800.0
COOLDOWNS = 24
"""After its moves, no more are made for this many cooldowns, so that they do not trade guests with relief."""
HOLDS = 10
"""A lack must last this many hold times. Guests' memory comes and goes, and a lack costs nothing until a node fails."""


class Exposure:
    """It is worked out now and then, and whenever a node enters or leaves service."""

    def __init__(self, settings: Settings) -> None:
        self.headroom: Mapping[str, bool] = {}
        self._is_wanted = settings.wins_headroom
        self._hold_s = HOLDS * settings.balancer.steady.hold
        self._rest_s = max(settings.limits.cooldown, PERIOD_S)
        self._earliest_s = -math.inf
        self._round: Round | None = None
        self._nodes: object = None
        self._measured_s = self._watched_s = 0.0
        self._due_s: dict[str, float] = {}
        """By node whose loss is not survived: from when on moves are sought."""

    def update(self, current: Round, now_s: float, *, is_lull: bool) -> None:
        """Look for a lack twice an hour, and again before moves are spent on it."""
        if current is self._round:
            return
        nodes = [(load.name, load.state) for load in current.loads]
        period_s = PERIOD_S if self.due(now_s) else math.inf if is_lull else WATCH_S
        if nodes != self._nodes or not 0 <= now_s - self._watched_s < period_s:
            self._measure(current, now_s)
            self._round, self._nodes, self._watched_s = current, nodes, now_s
            exposed = (name for name, survives in self.headroom.items() if self._is_wanted and not survives)
            self._due_s = {name: self._due_s.get(name, now_s + self._hold_s) for name in exposed}

    def shown(self, current: Round, now_s: float) -> Mapping[str, bool]:
        """The headroom for people to see, which is at most a minute old."""
        if not 0 <= now_s - self._measured_s < PERIOD_S:
            self._measure(current, now_s)
        return self.headroom

    def _measure(self, current: Round, now_s: float) -> None:
        self.headroom = current.headroom().by_node()
        self._measured_s = now_s

    def due(self, now_s: float) -> tuple[str, ...]:
        """The nodes for which headroom is to be won back now."""
        return tuple(name for name, due_s in self._due_s.items() if now_s >= max(due_s, self._earliest_s))

    @property
    def next_due_s(self) -> float:
        """When `due` first has a node, as things stand."""
        return max(min(self._due_s.values(), default=math.inf), self._earliest_s)

    def note(self, decision: Decision, now_s: float) -> None:
        """Rest after a search that was in vain or has started its moves. Advice is sought anew, so that it stays."""
        if self.due(now_s) and not any(move.work is Work.HEADROOM for move in decision.advice):
            has_started = any(moves[0].work is Work.HEADROOM for moves in decision.start)
            self._earliest_s = now_s + self._rest_s * (COOLDOWNS if has_started else 1)
