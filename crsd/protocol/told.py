"""What the ledger keeps of notifications, so that a new leader neither repeats nor forgets one."""

from dataclasses import dataclass

from crsd.protocol.base import Counter, Nonce, Seconds


@dataclass(frozen=True, slots=True)
class Told:
    """A matter whose beginning has been told, and whose end has not."""

    kind: str
    ended: str
    """The sentence that will tell of its end."""
    told_s: Seconds
    guests: tuple[str, ...] = ()
    """For advice: the guests of which it told."""


@dataclass(frozen=True, slots=True)
class Notification:
    """A message that some endpoint has yet to take."""

    id: Nonce
    level: str
    """That of its gravest matter, or 'ended'."""
    title: str
    body: str
    written_s: Seconds
    pending: tuple[Counter, ...]
    """Endpoints, by their place in the configuration. Their URLs never leave a machine."""
