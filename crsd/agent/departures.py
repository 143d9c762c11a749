"""The source's side of a migration: whether a guest may leave, and the tokens without which none does."""

import random
from dataclasses import dataclass

from crsd.agent.journal import Journal
from crsd.model.hypervisor import Sample
from crsd.model.moves import Reason, Refusal
from crsd.protocol.agent import Command
from crsd.protocol.timing import MAX_TOKEN_S, nonce
from crsd.settings.schema import Settings

MAX_TOKENS = 64


@dataclass(frozen=True, slots=True)
class Token:
    """Leave to carry out one `prepare` command, until `void_s`."""

    secret: str
    void_s: float
    command: Command


class Tokens:
    """They live in memory alone, so none outlasts the process that made it."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._tokens: dict[str, Token] = {}

    def objection(self, now_s: float) -> Refusal | None:
        """Why no further token can be made."""
        self._tokens = {key: token for key, token in self._tokens.items() if now_s < token.void_s}
        if len(self._tokens) >= MAX_TOKENS:
            return Refusal(Reason.MOVES_PER_NODE, "too many migrations are being prepared")
        return None

    def issue(self, prepare: Command, now_s: float) -> Token:
        """A repeated command gets the same token, which lasts no longer for that."""
        fresh = Token(nonce(self._rng), now_s + min(prepare.good_for_s, MAX_TOKEN_S), prepare)
        return self._tokens.setdefault(prepare.id, fresh)

    def redeem(self, commit: Command, now_s: float) -> Token | None:
        """Use a migration's token up. Gives it if the command has brought it back in time."""
        token = self._tokens.pop(commit.id, None)
        return token if token and token.secret == commit.token and now_s < token.void_s else None

    def void(self, migration_id: str) -> None:
        self._tokens.pop(migration_id, None)

    def void_all(self) -> None:
        self._tokens.clear()


def departure_objection(prepare: Command, sample: Sample, journal: Journal, settings: Settings) -> Refusal | None:
    """Why the guest in a `prepare` cannot leave this node now."""
    node = settings.node
    sid = prepare.sid
    guest = next((guest for guest in sample.guests if guest.sid == sid), None)
    running = journal.running
    if guest is None or guest.state != prepare.state or prepare.target in ("", node):
        return Refusal(Reason.ABSENT, f"{sid} is not {prepare.state} on {node}, or has no other node to go to")
    if any(entry.migration.sid == sid for entry in running):
        return Refusal(Reason.MIGRATING, f"{sid} is already migrating")
    if guest.lock:
        return Refusal(Reason.LOCKED, f"{sid} is locked ({guest.lock})")
    if guest.blockers:
        return Refusal(Reason.BLOCKED, f"{sid} is tied to {node} by {', '.join(guest.blockers)}")
    if len(running) >= (prepare.moves_per_node or settings.limits.moves_per_node):
        return Refusal(Reason.MOVES_PER_NODE, f"{node} is busy with other migrations", "limits.moves_per_node")
    return None
