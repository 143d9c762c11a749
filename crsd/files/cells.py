"""Numbers and times as spreadsheets of any locale write them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Literal, NamedTuple

from crsd.model.words.units import MAX_BYTES

CellKind = Literal["number", "local time", "zoned time"]

PROOFS_TO_GROUP = 2
"""One cell can be a slip, and must not make others a thousand times larger."""

_SPACED = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f\u2009\ufffd](?=\d{3}(?!\d))")
_PLAIN = re.compile(r"(?:\d+|(?=.\d))(?:([.,])\d*)?(?:[eE][-+]?\d{1,3})?", re.ASCII)
_EITHER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}(?:(?!\1)[.,]\d*)?", re.ASCII)
_DOTTED_DATE = re.compile(r"(\d\d?)\.(\d\d?)\.(\d{4})\b,?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)")


class Cell(NamedTuple):
    """A cell's value, with its point or comma taken as the decimal mark."""

    value: float
    proves: str = ""
    """The decimal mark of the file, if this cell shows it."""
    doubts: str = ""
    """The mark in a cell such as '1,234', which is a thousand times larger if that mark groups digits."""
    kind: CellKind = "number"


class NumberStyle:
    """The decimal mark of a whole file, and whether the other mark groups digits. Ask once every cell is noted."""

    def __init__(self) -> None:
        self._proofs: dict[str, list[str]] = {}
        """For each decimal mark, the first cells that show it, as a message names them."""
        self._doubted: set[str] = set()

    def note(self, cell: Cell, text: str, texts: Sequence[str], lines: Sequence[int]) -> None:
        """Take in what a text shows, wherever it stands among these texts."""
        if cell.doubts:
            self._doubted.add(cell.doubts)
        elif len(proofs := self._proofs.setdefault(cell.proves, [])) < PROOFS_TO_GROUP:
            own = (line for line, other in zip(lines, texts, strict=True) if other == text)
            proofs += [f"line {line} has {text[:40]!r}" for line in islice(own, PROOFS_TO_GROUP)]

    def groups(self, mark: str, delimiter: str, *, may_group: bool) -> bool:
        """Whether the mark in a cell such as '1,234' groups digits. Raises ValueError if the file leaves a doubt."""
        against = self._proofs.get("," if mark == "." else ".", [])
        is_plain_csv = delimiter == "," and self._doubted == {"."}
        if not against and (mark in self._proofs or is_plain_csv):
            return False
        if may_group and mark not in self._proofs and len(against) >= PROOFS_TO_GROUP:
            return True
        raise ValueError("is ambiguous in this file" + (f", where {against[0]}" if against else ""))


def parse_number(text: str) -> Cell:
    """A number of at least 0. Raises ValueError with the cause."""
    digits = text if text.isdigit() else _SPACED.sub("", text.strip().removeprefix("+"))
    if match := _EITHER.fullmatch(digits):
        return Cell(float(digits.replace(",", ".")), doubts=match[1])
    if match := _PLAIN.fullmatch(digits):
        cell = Cell(float(digits.replace(",", ".")), proves=match[1] or "")
    elif match := _GROUPED.fullmatch(digits):
        cell = Cell(float(digits.replace(match[1], "").replace(",", ".")), proves=",."[match[1] == ","])
    elif digits.startswith("-") and _PLAIN.fullmatch(digits[1:]):
        if (cell := parse_number(digits[1:])).value:
            raise ValueError("is negative")
    else:
        raise ValueError("is not a number" if digits else "is empty")
    if cell.value > MAX_BYTES:
        raise ValueError("is too large")
    return cell


def parse_time(text: str) -> Cell:
    """Seconds, or a date and time as Unix time. One without a zone is read as UTC."""
    text = text.strip()
    if match := _DOTTED_DATE.match(text):
        day, month, year = match.groups()
    elif match := _YEAR_FIRST.match(text):
        year, month, day = match.groups()
    elif re.search(r"[/:T]", text):
        raise ValueError("is not a clear time: write seconds, or ISO 8601 such as 2025-03-01T14:05:00Z")
    else:
        return parse_number(text)
    clock = re.sub(r"^([ T])(\d:)", r"\g<1>0\2", text[match.end() :].upper()).replace(" UTC", "Z")
    try:
        moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}{clock}")
    except ValueError:
        raise ValueError("is not a valid time: write ISO 8601, such as 2025-03-01T14:05:00Z") from None
    if moment.tzinfo is None:
        return Cell(moment.replace(tzinfo=UTC).timestamp(), kind="local time")
    return Cell(moment.timestamp(), kind="zoned time")
