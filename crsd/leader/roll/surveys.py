"""Sends errands to agents, and keeps each node's latest survey with a time that is never too late."""

import math
import random
from dataclasses import dataclass, field

from crsd.actions import Outbox
from crsd.model.survey import Errand, Survey
from crsd.protocol.agent import Command, Result
from crsd.protocol.base import Term
from crsd.protocol.timing import MAX_TOKEN_S, Timing, nonce

MAX_OPEN_ASKS = 64


@dataclass(frozen=True, slots=True)
class Answer:
    """An agent's answer. Without a survey, `error` says why there is none."""

    survey: Survey | None
    error: str
    thorough: bool
    asked_s: float
    seen_s: float
    """The node was like this at that time or later, however long the messages took."""
    token: str | None

    def is_of_this_moment(self, now_s: float) -> bool:
        return now_s < self.seen_s + MAX_TOKEN_S


@dataclass(slots=True)
class _Exchange:
    asks: dict[str, tuple[float, bool]] = field(default_factory=dict)
    """By id: when it was sent, and whether it is thorough."""
    sent_s: float = -math.inf
    answered_s: float = -math.inf
    errand_s: float = -math.inf
    answer: Answer | None = None
    is_latest: bool = False
    """Whether nothing has been sent since the answer came."""
    errand_error: str = ""


class Surveys:
    """Serves one term."""

    def __init__(self, term: Term, boot: str, timing: Timing, rng: random.Random, out: Outbox) -> None:
        self._term = term
        self._boot = boot
        self._timing = timing
        self._rng = rng
        self._out = out
        self._exchanges: dict[str, _Exchange] = {}

    def ask(self, node: str, since_s: float, now_s: float, *, thorough: bool = False) -> Answer | None:
        """The node's answer, if it is recent and was asked for after `since_s`. Asks for the next when that is due."""
        exchange = self._exchanges.setdefault(node, _Exchange())
        due_s = max(exchange.sent_s, exchange.answered_s) + min(self._timing.interval_s, self._timing.beat_s)
        if exchange.sent_s < since_s or now_s >= due_s:
            self._send(node, "survey", now_s, thorough=thorough)
        answer = exchange.answer
        if answer is None or answer.asked_s < since_s or (thorough and not answer.thorough):
            return None
        took_s = answer.seen_s - answer.asked_s
        return answer if now_s < answer.seen_s + took_s + self._timing.silence_s else None

    def order(self, node: str, errand: Errand, now_s: float, after_run: str = "") -> None:
        """Have a node act on the survey that it has just sent, but no more often than once a lease."""
        exchange = self._exchanges[node]
        answer = exchange.answer
        # Anything that has been sent since then voids its token.
        has_token = exchange.is_latest and now_s < exchange.answered_s + self._timing.token_s
        is_due = now_s >= exchange.errand_s + self._timing.lease_s
        if answer and has_token and is_due and answer.is_of_this_moment(now_s):
            exchange.errand_s = now_s
            self._send(node, errand, now_s, thorough=answer.thorough, token=answer.token, after_run=after_run)

    def errand_error(self, node: str) -> str:
        """What went wrong with the last errand since `begin_step`."""
        return self._exchanges[node].errand_error if node in self._exchanges else ""

    def begin_step(self, node: str) -> None:
        exchange = self._exchanges.setdefault(node, _Exchange())
        exchange.errand_s = -math.inf
        exchange.errand_error = ""

    def receive(self, node: str, result: Result, now_s: float) -> bool:
        """Whether this is the node's newest answer."""
        exchange = self._exchanges.get(node)
        if exchange is None or result.id not in exchange.asks or (result.epoch, result.holder) != self._term:
            return False
        asked_s, thorough = exchange.asks.pop(result.id)
        if exchange.answer and asked_s < exchange.answer.asked_s:
            return False
        error = result.refusal.detail if result.refusal else ""
        seen_s = min(asked_s + (result.took_s or 0), now_s)
        exchange.answer = Answer(result.survey, error, thorough, asked_s, seen_s, result.token)
        exchange.answered_s, exchange.is_latest = now_s, True
        if result.survey and error:
            exchange.errand_error = error
        return True

    def _send(self, node: str, errand: Errand, now_s: float, *, thorough: bool, **fields: object) -> None:
        exchange = self._exchanges[node]
        key = nonce(self._rng)
        exchange.asks[key] = now_s, thorough
        exchange.sent_s, exchange.is_latest = now_s, False
        if len(exchange.asks) > MAX_OPEN_ASKS:
            del exchange.asks[next(iter(exchange.asks))]
        head = {"step": "errand", "id": key, "epoch": self._term.epoch, "boot": self._boot}
        body = {"errand": errand, "thorough": thorough, "good_for_s": self._timing.token_s, **fields}
        self._out.publish(Command.model_validate(head | body), node)
