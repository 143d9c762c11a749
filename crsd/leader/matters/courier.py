"""Has each endpoint take the notifications in the ledger, in order. One that fails holds up only itself."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from crsd.actions import Notify, Outbox
from crsd.leader.ledger.writer import LedgerWriter
from crsd.protocol.timing import nonce
from crsd.protocol.told import Notification
from crsd.settings.notify import Endpoint, endpoint_name
from crsd.settings.schema import Settings

LONGEST_ROUND_S = 10.0
LONGEST_RETRY_ROUNDS = 90
GIVE_UP_ROUNDS = 8640
MAX_WAITING = 30


def round_s(settings: Settings) -> float:
    """The unit of the waits of notifications. Quicker rounds shorten them, but slower ones do not hold news back."""
    return min(settings.balancer.interval, LONGEST_ROUND_S)


@dataclass(slots=True)
class _Route:
    is_busy: bool = False
    failures: int = 0
    retry_s: float = -math.inf
    error: str = ""


class Courier:
    """It outlasts terms, as the deliveries under way do. Only a leader may call the methods that take a time."""

    def __init__(self, writer: LedgerWriter, settings: Settings, rng: random.Random, out: Outbox) -> None:
        self.settings = settings
        self.outcomes = Counter[str]()
        self._writer = writer
        self._rng = rng
        self._out = out
        self._routes = defaultdict[Endpoint, _Route](_Route)
        self._taken: set[tuple[str, int]] = set()
        """Deliveries that the ledger does not have yet."""

    def undelivered(self) -> dict[str, str]:
        """Each endpoint whose last delivery failed, and why."""
        routes = enumerate(self._routes[endpoint] for endpoint in self.settings.notify)
        return {endpoint_name(number): route.error for number, route in routes if route.error}

    def post(self, level: str, title: str, body: str, now_s: float) -> None:
        everyone = tuple(range(len(self.settings.notify)))
        new = Notification(nonce(self._rng), level, title, body, self._writer.clock(now_s), everyone)
        self._writer.change(notifications=(*self._writer.ledger.notifications, new))

    def advance(self, now_s: float) -> None:
        """Enter what was delivered, and start what is due."""
        # A candidate that lacks the others' endpoints leaves their notifications for the next leader.
        if not (self._writer.ledger.notifications and self.settings.notify):
            return
        self._strike_off(now_s)
        for number, endpoint in enumerate(self.settings.notify):
            route = self._routes[endpoint]
            oldest = next((each for each in self._writer.ledger.notifications if number in each.pending), None)
            if oldest and not route.is_busy and now_s >= route.retry_s:
                route.is_busy = True
                self._out.add(Notify(number, endpoint, oldest))

    def delivered(self, sent: Notify, error: str, now_s: float) -> None:
        """A delivery has ended. Any candidate may call this."""
        route = self._routes[sent.endpoint]
        name = endpoint_name(sent.number)
        self.outcomes["failed" if error else "sent"] += 1
        if not error:
            self._out.log("info", "notification sent", endpoint=name, title=sent.notification.title)
            self._taken.add((sent.notification.id, sent.number))
            self._routes[sent.endpoint] = _Route()
            return
        if error != route.error:
            self._out.log("warning", "notification not delivered", endpoint=name, why=error)
        wait_s = min(1 << route.failures, LONGEST_RETRY_ROUNDS) * round_s(self.settings)
        self._routes[sent.endpoint] = _Route(failures=route.failures + 1, retry_s=now_s + wait_s, error=error)

    def _strike_off(self, now_s: float) -> None:
        oldest_s = self._writer.clock(now_s) - GIVE_UP_ROUNDS * round_s(self.settings)
        waiting = [each for each in map(self._still_pending, self._writer.ledger.notifications) if each.pending]
        kept = [each for each in waiting[-MAX_WAITING:] if each.written_s > oldest_s]
        for lost in (each for each in waiting if each not in kept):
            self.outcomes["dropped"] += len(lost.pending)
            endpoints = ", ".join(map(endpoint_name, lost.pending))
            self._out.log("error", "notification given up", endpoint=endpoints, title=lost.title)
        self._taken.clear()
        self._writer.change(notifications=tuple(kept))

    def _still_pending(self, notification: Notification) -> Notification:
        known = (number for number in notification.pending if number < len(self.settings.notify))
        return replace(notification, pending=tuple(n for n in known if (notification.id, n) not in self._taken))
