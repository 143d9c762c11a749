"""A node's side of a roll: one errand at a time, each of which ends in a survey.

An errand that changes something needs the token of a survey that ended a moment ago. So it follows from what the node
has just found, and a late or repeated copy does nothing.
"""

import random
from dataclasses import replace

from crsd.actions import RunErrand
from crsd.agent.departures import Token
from crsd.model.survey import Survey
from crsd.protocol.agent import Command
from crsd.protocol.timing import MAX_TOKEN_S, nonce

MAX_GUESTS = 10
MAX_HA_MOVES = 400
MAX_SENTENCES = 4
MAX_SENTENCE = 400


class Errands:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._token: Token | None = None
        self._current: tuple[Command, float] | None = None

    def begin(self, command: Command, now_s: float) -> RunErrand | None:
        """What to do for this command, if anything. The leader repeats what gets no answer."""
        if self._current or command.errand is None:
            return None
        if command.errand != "survey":
            token, self._token = self._token, None
            if token is None or token.secret != command.token or now_s >= token.void_s:
                return None
        self._current = command, now_s
        return RunErrand(command.errand, command.thorough, command.after_run)

    def end(self, now_s: float) -> tuple[Token, float]:
        """The token for the errand that has just ended, and how long that took."""
        if self._current is None:
            raise RuntimeError("no errand has begun")
        (command, began_s), self._current = self._current, None
        self._token = Token(nonce(self._rng), now_s + min(command.good_for_s, MAX_TOKEN_S), command)
        return self._token, now_s - began_s

    def void_token(self) -> None:
        self._token = None


def fitted_survey(survey: Survey, expected: list[str]) -> Survey:
    """The survey with the guests for which memory is reserved, cut to the size of an answer."""

    def cut(sentences: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sentence[:MAX_SENTENCE] for sentence in sentences[:MAX_SENTENCES])

    guests = sorted({*survey.guests, *expected})[:MAX_GUESTS]
    return replace(
        survey,
        guests=tuple(sid.encode(errors="replace")[:255].decode(errors="ignore") for sid in guests),
        faults=cut(survey.faults),
        recoveries=cut(survey.recoveries),
        objections=cut(survey.objections),
        ha_moves=survey.ha_moves[:MAX_HA_MOVES],
    )
