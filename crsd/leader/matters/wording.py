"""Puts the matters that began and ended in one round into one message."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from crsd.model.matters import Matter
from crsd.model.words.text import printable

MOST_LISTED = 20
MAX_TITLE = 150
MAX_LINE = 1500
_MENTION = re.compile(r"@(?=(?:everyone|here|channel|all|room)\b|[!&]?\d+>)", re.IGNORECASE)


def title_of(cluster: str, begun: Sequence[Matter], ended: Sequence[str]) -> str:
    first = begun[0].detail if begun else ended[0]
    others = len(begun) + len(ended) - 1
    return _line(f"crsd {cluster}: {first}", MAX_TITLE) + (f" (and {others} more)" if others else "")


def body_of(cluster: str, leader: str, begun: Sequence[Matter], ended: Sequence[str], wall_s: float) -> str:
    """It names its cluster and its time, since some services drop the title and a retry can come late."""
    paragraphs = ["\n".join(_paragraph(matter)) for matter in begun[:MOST_LISTED]]
    if ended:
        paragraphs.append("\n".join(_line(f"Over: {sentence}") for sentence in ended[:MOST_LISTED]))
    if unlisted := len(begun[MOST_LISTED:]) + len(ended[MOST_LISTED:]):
        paragraphs.append(f"And {unlisted} more: `crsd status` has all that is not over.")
    moment = datetime.fromtimestamp(wall_s, UTC)
    paragraphs.append(_line(f"Cluster {cluster}, led by {leader}, {moment:%Y-%m-%d %H:%M} UTC"))
    return "\n\n".join(paragraphs)


def _paragraph(matter: Matter) -> Iterator[str]:
    yield _line(f"{matter.level.capitalize()}: {matter.detail}")
    yield from (_line(f"  {line}") for line in matter.fix.split("\n") if line)


def _line(text: str, most: int = MAX_LINE) -> str:
    """A guest's name can neither begin a line nor call a whole chat room. Apprise escapes markup."""
    line = _MENTION.sub("\N{FULLWIDTH COMMERCIAL AT}", printable(text))
    return line if len(line) <= most else f"{line[: most - 3]}..."
