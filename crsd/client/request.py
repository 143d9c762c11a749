"""The operator's side of one request: asks, repeats, fetches a ticket for an order, and knows when to give up."""

import itertools

from crsd.model.errors import InputError, UnavailableError
from crsd.protocol.operator import FIRST_VERBS, ORDERS, STILL_WAITING_S, TICKET_S, Reply, Request

ANSWER_S = 4.0
"""How long a leader may take to show that it has the request."""
REPEAT_S = 1.0
WORK_S = 30.0
"""How long a leader that works on a question may be silent, if two leases are less."""


class NoLeaderError(UnavailableError):
    """No leader has received the request, which therefore has no effect and may be sent elsewhere."""


class PendingRequest:
    """Publish what `due` gives and pass each reply to `receive`, until that gives the answer or either raises."""

    def __init__(self, request: Request, lease_s: float, patience_s: float, now_s: float) -> None:
        """`request.id` is SESSION-NUMBER. `patience_s` is how long to bear with a leader that is not ready."""
        self._request = request
        self._is_order = request.verb in ORDERS
        # The first release says nothing to a verb that it lacks, but the reply to `ticket` gives it away.
        self._needs_ticket = self._is_order or request.verb not in FIRST_VERBS
        self._work_s = 2 * lease_s if self._is_order else max(2 * lease_s, WORK_S)
        self._patience_until_s = now_s + patience_s
        self._asked: set[str] = set()
        self._tries = itertools.count()
        self._ticket: str | None = None
        self._order_sent = False
        self._working = ""
        """The id that the leader works on."""
        self._repeat_s = now_s
        self._deadline_s = now_s + ANSWER_S

    def due(self, now_s: float) -> Request | None:
        """What to publish now, if anything."""
        if now_s >= self._deadline_s:
            if self._order_sent:
                raise UnavailableError(
                    "the leader fell silent. It may have taken the order, but cannot do so later: see `crsd status`"
                )
            raise UnavailableError("the leader fell silent") if self._working else NoLeaderError("no leader answers")
        if now_s < self._repeat_s or (self._working and self._is_order):
            return None
        if self._working:
            self._repeat_s = now_s + STILL_WAITING_S
            return self._question(self._working)
        self._repeat_s = now_s + REPEAT_S
        if self._ticket:
            self._asked = {self._request.id}
            self._order_sent = True
            return self._request.model_copy(update={"ticket": self._ticket})
        # The leader answers each id once, so every new try has its own.
        key = f"{self._request.id}-{next(self._tries)}"
        self._asked.add(key)
        return Request(id=key, verb="ticket") if self._needs_ticket else self._question(key)

    def _question(self, key: str) -> Request:
        return self._request.model_copy(update={"id": key, "repeats": True})

    def receive(self, reply: Reply, now_s: float) -> Reply | None:
        """The final answer, if this is it."""
        if reply.id not in self._asked:
            return None
        if reply.state == "invalid":
            raise InputError(reply.text)
        if reply.state == "failed" or (reply.state == "later" and now_s >= self._patience_until_s):
            raise UnavailableError(reply.text)
        if reply.state == "later":
            self._deadline_s = max(self._deadline_s, now_s + ANSWER_S)
        elif reply.state == "working":
            self._working = self._working or reply.id
            self._deadline_s = now_s + max(self._work_s, ANSWER_S)
        elif reply.ticket:
            self._receive_ticket(reply, now_s)
        else:
            return reply
        return None

    def _receive_ticket(self, reply: Reply, now_s: float) -> None:
        verb = self._request.verb
        if verb not in (reply.verbs or FIRST_VERBS):
            raise UnavailableError(
                f"the leader's release does not know `{verb}`: upgrade crsd on the leader candidates"
            )
        self._asked = set()
        self._needs_ticket = False
        self._ticket = reply.ticket if self._is_order else None
        self._repeat_s = now_s
        self._deadline_s = now_s + TICKET_S + ANSWER_S / 2
