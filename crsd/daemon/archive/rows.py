"""An entry as a row of the archive's table: its JSON, and beside that what it is looked up by."""

import zlib
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from pydantic import ConfigDict, TypeAdapter

from crsd.model.totals import DAY_S, LATEST_TIME, Totals
from crsd.protocol.ledger import Ledger, Record
from crsd.protocol.orders import OrderRecord

Entry = TypeVar("Entry")


def _adapter(kind: type[Entry]) -> TypeAdapter[Entry]:
    """A dataclass takes no configuration of its own, but does take that of a union."""
    union: Any = kind | None
    return TypeAdapter(union, config=ConfigDict(allow_inf_nan=False, defer_build=True))


MIGRATION = _adapter(Record)
ORDER = _adapter(OrderRecord)
TOTALS = _adapter(Totals)

_KNOWN_OUTCOME = 1e9


class Row(NamedTuple):
    """Of two rows with one kind and key, every candidate keeps that of the higher `rank`, and then `crc`."""

    kind: str
    key: str
    rank: float
    crc: int
    at: float
    day: int
    size: int
    body: str
    sid: str = ""
    name: str = ""
    source: str = ""
    target: str = ""


def checksum(kind: str, key: str, body: str) -> int:
    return zlib.crc32(f"{kind} {key} {body}".encode())


def rows_of(ledger: Ledger) -> list[Row]:
    """The ledger's ended migrations and its orders."""
    rows = []
    for record in (*ledger.records, *ledger.outside):
        shown = replace(record, started_at=_showable(record.started_at))
        rows.append(_migration_row(shown, MIGRATION.dump_json(shown, exclude_defaults=True).decode()))
    for order in ledger.recent_orders:
        body = ORDER.dump_json(replace(order, at=_showable(order.at)), exclude_defaults=True).decode()
        rows.append(_row("order", order.id, len(body), order.at, body))
    return rows


def totals_row(key: str, totals: Totals) -> Row:
    return _row("totals", key, totals.seconds, totals.at, TOTALS.dump_json(totals).decode())


def parsed_row(kind: str, key: str, body: str) -> Row:
    """The row for an entry that comes as text. Raises ValueError if this release cannot read it."""
    if kind == "migration" and (record := MIGRATION.validate_json(body)) and _is_showable(record.started_at):
        return _migration_row(record, body)
    if kind == "order" and (order := ORDER.validate_json(body)) and _is_showable(order.at):
        return _row(kind, order.id, len(body), order.at, body)
    if kind == "totals" and (totals := TOTALS.validate_json(body)):
        return _row(kind, key, totals.seconds, totals.at, body)
    raise ValueError(f"it is no {kind}")


def _migration_row(record: Record, body: str) -> Row:
    # The longer copy is the later one, with its measured effect, or has not passed through an earlier release.
    rank = len(body) + _KNOWN_OUTCOME * (record.outcome != "unknown")
    move = record.move
    return _row("migration", record.id, rank, record.started_at, body, move.sid, move.name, move.source, move.target)


def _row(kind: str, key: str, rank: float, at: float, body: str, *lookups: str) -> Row:
    at = _showable(at)
    return Row(kind, key, rank, checksum(kind, key, body), at, int(at // DAY_S), len(body.encode()), body, *lookups)


def _showable(at: float) -> float:
    return min(max(at, 0.0), LATEST_TIME)


def _is_showable(at: float) -> bool:
    return at == _showable(at)
