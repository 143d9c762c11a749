"""The way in for every message: limits each sender's rate, decodes, and counts and logs what it drops."""

import math
from collections import Counter
from dataclasses import dataclass

import structlog

from crsd.model.words.units import KIB
from crsd.protocol.codec import MessageError, decode
from crsd.protocol.topics import Envelope, Topics

MESSAGES_PER_S = 100
BYTES_PER_MESSAGE = 10 * KIB
"""A larger message counts as several."""
BURST_S = 10
LEADER_FACTOR = 50
FLOOD_MESSAGES = 1000
"""A sender that has this many dropped before its allowance recovers is flooding."""
MAX_SENDERS = 10_000
LOG_EVERY_S = 10.0

log = structlog.get_logger()


@dataclass(slots=True)
class _Allowance:
    spent_until_s: float = -math.inf
    dropped: int = 0


class Inbox:
    def __init__(self, topics: Topics) -> None:
        self.received = 0
        self.dropped = Counter[str]()
        self.flooding: set[tuple[str, str]] = set()
        """Roles and senders, as topic levels. Whoever deals with them clears this."""
        self._topics = topics
        self._allowances: dict[tuple[str, str], _Allowance] = {}
        self._logged_s: dict[str, float] = {}

    def accept(self, topic: str, payload: bytes, retained: bool, now_s: float) -> Envelope | None:
        """The message, unless it is dropped."""
        self.received += 1
        try:
            self._charge(topic, len(payload), now_s)
            # An empty payload clears a retained message, or is `crsd doctor` trying the access list.
            return decode(self._topics, topic, payload, retained=retained) if payload else None
        except MessageError as error:
            self.dropped[error.fault] += 1
            if now_s >= self._logged_s.get(error.fault, -math.inf) + LOG_EVERY_S:
                self._logged_s[error.fault] = now_s
                total = self.dropped[error.fault]
                log.warning("message dropped", topic=topic[:300], reason=error.fault, why=str(error), total=total)
            return None

    def _charge(self, topic: str, size: int, now_s: float) -> None:
        role, sender, *_ = *topic.removeprefix(self._topics.prefix)[:1000].split("/", 2), ""
        if len(self._allowances) >= MAX_SENDERS:
            del self._allowances[next(iter(self._allowances))]
        allowance = self._allowances.pop((role, sender), None) or _Allowance()
        self._allowances[role, sender] = allowance
        if allowance.spent_until_s < now_s:
            allowance.spent_until_s, allowance.dropped = now_s, 0
        if allowance.spent_until_s > now_s + BURST_S:
            allowance.dropped += 1
            if allowance.dropped >= FLOOD_MESSAGES and len(self.flooding) < MAX_SENDERS:
                self.flooding.add((role, sender))
            raise MessageError("too_fast", f"{sender} sends more than {MESSAGES_PER_S} messages a second")
        rate = MESSAGES_PER_S * (LEADER_FACTOR if role == "leader" else 1)
        allowance.spent_until_s += min(max(1, size / BYTES_PER_MESSAGE) / rate, BURST_S)
