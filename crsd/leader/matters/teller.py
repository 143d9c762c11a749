"""Decides when a matter's beginning and its end are told.

Each must have been so for a while. A matter that keeps coming back takes ever longer to count as over, so it soon
stays open. What changes in one round makes one message, and a burst of messages slows the later ones down.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from crsd.leader.balancer import Balancer
from crsd.leader.matters.courier import Courier, round_s
from crsd.leader.matters.wording import body_of, title_of
from crsd.model.matters import KINDS, Matter
from crsd.model.words.text import show_guest
from crsd.protocol.operator import Status
from crsd.protocol.told import Told

SHORTEST_END_ROUNDS = 3
RETURN_FACTOR = 4
"""Each return of a matter makes it wait this many times as long to count as over."""
LONGEST_END_ROUNDS = 1440
FORGET_RETURNS_ROUNDS = 8640
NEW_ADVICE_ROUNDS = 2160
"""While advice stands, that for further guests is told only this often."""
BURST = 10
MESSAGE_ROUNDS = 30
"""After a burst, one message takes this long."""
MAX_TOLD = 1000


@dataclass(slots=True)
class _Sighting:
    first_s: float
    last_s: float


@dataclass(frozen=True, slots=True)
class _Ends:
    """How often a matter has been told to be over, and when last."""

    count: int = 0
    last_s: float = -math.inf


class Teller:
    """One teller serves one term. What was told is in the ledger; a failover only begins the waits anew."""

    def __init__(self, balancer: Balancer, courier: Courier) -> None:
        self._balancer = balancer
        self.courier = courier
        self._sightings: dict[str, _Sighting] = {}
        self._ends: dict[str, _Ends] = {}
        self._spent_until_s = -math.inf

    @property
    def _round_s(self) -> float:
        return round_s(self._balancer.settings)

    def on_round(self, status_now: Callable[[], Status], now_s: float, wall_s: float) -> None:
        """Tell what has changed, if there is anyone to tell."""
        if not self._balancer.settings.notify:
            self._sightings.clear()
            return
        status = status_now()
        present = {f"{matter.kind}/{matter.subject}": matter for matter in status.matters or ()}
        self._watch(present, now_s)
        if self._spent_until_s > now_s + (BURST - 1) * MESSAGE_ROUNDS * self._round_s:
            return
        told = self._balancer.writer.ledger.told
        ended = [key for key in told if key not in present and self._has_ended(key, now_s)]
        begun = {key: matter for key, matter in present.items() if self._is_news(key, matter, now_s)}
        room = max(MAX_TOLD - len(told), 0)
        for key in [key for key in begun if key not in told][room:]:
            del begun[key]
        if begun or ended:
            self._tell(begun, ended, now_s, wall_s)

    def _watch(self, present: Mapping[str, Matter], now_s: float) -> None:
        told = self._balancer.writer.ledger.told
        for key in present:
            self._sightings.setdefault(key, _Sighting(now_s, now_s)).last_s = now_s
        # What a former leader told counts as seen just now.
        for key in told.keys() - self._sightings.keys():
            self._sightings[key] = _Sighting(now_s, now_s)
        recent_s = now_s - SHORTEST_END_ROUNDS * self._round_s
        self._sightings = {key: seen for key, seen in self._sightings.items() if key in told or seen.last_s > recent_s}
        forgotten_s = now_s - FORGET_RETURNS_ROUNDS * self._round_s
        self._ends = {key: ends for key, ends in self._ends.items() if ends.last_s > forgotten_s}

    def _is_news(self, key: str, matter: Matter, now_s: float) -> bool:
        writer = self._balancer.writer
        if told := writer.ledger.told.get(key):
            is_due = writer.clock(now_s) >= told.told_s + NEW_ADVICE_ROUNDS * self._round_s
            return matter.kind == "advice" and is_due and not set(matter.guests) <= set(told.guests)
        hold_rounds = KINDS[matter.kind].hold_rounds
        return hold_rounds is not None and now_s >= self._sightings[key].first_s + hold_rounds * self._round_s

    def _has_ended(self, key: str, now_s: float) -> bool:
        kind = KINDS.get(self._balancer.writer.ledger.told[key].kind)
        # This release cannot tell whether a later one's matter is over.
        if kind is None or self._is_parked_unseen(key, now_s):
            return False
        rounds = max(kind.hold_rounds or 0, SHORTEST_END_ROUNDS) * RETURN_FACTOR ** self._ends.get(key, _Ends()).count
        return bool(now_s >= self._sightings[key].last_s + min(rounds, LONGEST_END_ROUNDS) * self._round_s)

    def _is_parked_unseen(self, key: str, now_s: float) -> bool:
        """The status lacks a parked guest that is frozen as well, or whose node a new leader has yet to hear from."""
        kind, _, sid = key.partition("/")
        log = self._balancer.writer.log_of(sid)
        if kind != "guest_parked" or not log.parked:
            return False
        reports = self._balancer.reports
        return not reports.is_fresh(log.node, now_s) or bool(reports.sightings(sid, now_s))

    def _tell(self, begun: Mapping[str, Matter], ended: list[str], now_s: float, wall_s: float) -> None:
        settings = self._balancer.settings
        writer = self._balancer.writer
        told = dict(writer.ledger.told)
        endings = [told.pop(key).ended for key in ended]
        for key in ended:
            self._ends[key] = _Ends(self._ends.get(key, _Ends()).count + 1, now_s)
        guests = self._balancer.round_input(now_s, wall_s).snapshot.guests
        for key, matter in begun.items():
            guest = guests.get(matter.subject)
            ending = KINDS[matter.kind].ended.format(show_guest(guest.sid, guest.name) if guest else matter.subject)
            told[key] = Told(matter.kind, ending, writer.clock(now_s), matter.guests if matter.kind == "advice" else ())
        writer.change(told=told)

        matters = list(begun.values())
        title = title_of(settings.cluster, matters, endings)
        body = body_of(settings.cluster, settings.node, matters, endings, wall_s)
        self.courier.post(matters[0].level if matters else "ended", title, body, now_s)
        self._spent_until_s = max(self._spent_until_s, now_s) + MESSAGE_ROUNDS * self._round_s
