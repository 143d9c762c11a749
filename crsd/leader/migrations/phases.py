"""The phases through which a leader commands one migration, as one table.

Nothing moves until the source's agent gets a `commit` with its token, so until `committing` a migration can simply be
closed. From then on it may be running whatever the leader sees. No timeout or refusal closes it: the leader voids the
token and waits until the nodes' reports show where the guest is. A migration that another leader began may be
anywhere in this table, so it is taken up at `following`.

Any message can come twice, late or not at all. So each phase repeats its command until an event ends the phase, and an
event that has no entry in a phase's row is a late copy, which is ignored.
"""

from collections.abc import Mapping
from enum import StrEnum


class Phase(StrEnum):
    STORING = "storing"
    """Waits until the candidates have stored it."""
    ADMITTING = "admitting"
    """Sends `admit` to the target."""
    PREPARING = "preparing"
    """Sends `prepare` to the source."""
    COMMITTING = "committing"
    """Sends `commit` to the source, for as long as the token lasts."""
    FOLLOWING = "following"
    """Renews the target's reservation, and sends the source `release`: it answers with its journal entry, or none."""
    CLOSED = "closed"
    """Has left the ledger. The target's reservation is released."""


class Event(StrEnum):
    STORED = "stored"
    GRANTED = "granted"
    """The agent that this phase asks has agreed."""
    REFUSED = "refused"
    """That agent has refused."""
    WITHDRAWN = "withdrawn"
    """It has agreed, but the leader no longer wants the move."""
    TIMED_OUT = "timed out"
    STARTED = "started"
    """The source's journal has the migration."""
    SETTLED = "settled"
    """The reports show the outcome, or an operator has given up on it."""


_ANY_TIME = {Event.STARTED: Phase.FOLLOWING, Event.SETTLED: Phase.CLOSED}
_CALLED_OFF = {Event.REFUSED: Phase.CLOSED, Event.WITHDRAWN: Phase.CLOSED, Event.TIMED_OUT: Phase.CLOSED}

TRANSITIONS: Mapping[Phase, Mapping[Event, Phase]] = {
    Phase.STORING: {Event.STORED: Phase.ADMITTING, Event.TIMED_OUT: Phase.CLOSED, **_ANY_TIME},
    Phase.ADMITTING: {Event.GRANTED: Phase.PREPARING, **_CALLED_OFF, **_ANY_TIME},
    Phase.PREPARING: {Event.GRANTED: Phase.COMMITTING, **_CALLED_OFF, **_ANY_TIME},
    Phase.COMMITTING: {Event.REFUSED: Phase.FOLLOWING, Event.TIMED_OUT: Phase.FOLLOWING, **_ANY_TIME},
    Phase.FOLLOWING: {Event.REFUSED: Phase.FOLLOWING, **_ANY_TIME},
    Phase.CLOSED: {},
}
