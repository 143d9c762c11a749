"""The archive's one table: its layout, what enters and leaves it, and what another copy lacks."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping

from crsd.daemon.archive.rows import Row, checksum, parsed_row
from crsd.model.words.units import MIB

FORMAT = 1
"""The file's `user_version`. A new field in an entry, or a new kind, leaves it as it is."""

MAX_DAYS = 400
"""Days that have entries are counted, and no clock is asked. So a clock that is years ahead costs a single day."""
MAX_SIZE = 128 * MIB
"""Of the entries' JSON: some 300,000 migrations."""
ANSWER_SIZE = MIB // 2

COLUMNS = (
    "kind TEXT, key TEXT, rank REAL, crc INTEGER, at REAL, day INTEGER, size INTEGER, body TEXT,"
    " sid TEXT, name TEXT, source TEXT, target TEXT, UNIQUE (kind, key)"
)
_VALUES = ", ".join("?" * len(Row._fields))
_REPLACED = ", ".join(f"{name} = excluded.{name}" for name in Row._fields[2:])
_SALVAGE_STEP = 50
_LAST_ROWID = 2**40


def create(database: sqlite3.Connection) -> None:
    database.execute(f"CREATE TABLE entries ({COLUMNS})")
    database.execute("CREATE INDEX by_time ON entries (kind, at, key, sid, name, source, target)")
    database.execute("CREATE INDEX by_guest ON entries (kind, sid, at, key, name)")
    database.execute("CREATE INDEX by_day ON entries (day, crc, size)")
    database.execute(f"PRAGMA user_version = {FORMAT}")


def merge(database: sqlite3.Connection, rows: Iterable[Row], table: str = "entries") -> bool:
    """Enter the rows that are new or better, and tell whether there was one. Their order makes no difference."""
    statement = (
        f"INSERT INTO {table} VALUES ({_VALUES}) ON CONFLICT (kind, key) DO UPDATE SET {_REPLACED}"
        " WHERE (excluded.rank, excluded.crc) > (rank, crc)"
    )
    return database.executemany(statement, rows).rowcount > 0


def prune(database: sqlite3.Connection) -> None:
    """Drop the oldest days that are past a limit. Copies with the same entries drop the same ones."""
    kept = 0
    days = database.execute("SELECT day, sum(size) FROM entries GROUP BY day ORDER BY day DESC").fetchall()
    for number, (day, size) in enumerate(days):
        kept += size
        if number >= MAX_DAYS or kept > MAX_SIZE:
            database.execute("DELETE FROM entries WHERE day <= ?", (day,))
            return


def digests(database: sqlite3.Connection) -> dict[int, int]:
    return dict(database.execute("SELECT day, sum(crc) FROM entries GROUP BY day"))


def lacking(
    database: sqlite3.Connection, theirs: Mapping[int, int], rest: tuple[int, str] | None
) -> tuple[list[tuple[str, str, str]], tuple[int, str] | None]:
    """The entries of the days that differ from these digests, newest day first, and where they stop for their size."""
    entries = []
    size = 0
    for day, digest in sorted(digests(database).items(), reverse=True):
        if theirs.get(day) == digest or (rest and day > rest[0]):
            continue
        after = rest[1] if rest and day == rest[0] else ""
        query = "SELECT kind || ' ' || key AS place, kind, key, crc, body FROM entries WHERE day = ? AND place > ?"
        for place, kind, key, crc, body in database.execute(f"{query} ORDER BY place", (day, after)):
            entries.append((kind, key, checked(kind, key, crc, body)))
            size += len(body)
            if size >= ANSWER_SIZE:
                return entries, (day, place)
    return entries, None


def checked(kind: str, key: str, crc: int, body: str) -> str:
    """A row's JSON. Raises ValueError if it is not what was stored."""
    if checksum(kind, key, body) != crc:
        raise ValueError("a checksum is wrong")
    return body


def verify(database: sqlite3.Connection) -> None:
    """Read it all. Raises ValueError or sqlite3.Error for damage."""
    if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise ValueError(verdict)
    for row in database.execute("SELECT kind, key, crc, body FROM entries"):
        checked(*row)


def salvage(damaged: sqlite3.Connection) -> Iterator[Row]:
    """The rows that are still whole. A stretch that cannot be read is leapt over, in ever longer leaps."""
    damaged.text_factory = lambda text: text.decode(errors="replace")
    query = "SELECT rowid, kind, key, crc, body FROM entries WHERE rowid > ? ORDER BY rowid"
    rowid = 0
    leaps = 0
    while rowid < _LAST_ROWID:
        try:
            for found, kind, key, crc, body in damaged.execute(query, (rowid,)):
                rowid, leaps = max(found, rowid + 1), 0
                with contextlib.suppress(ValueError):
                    yield parsed_row(kind, key, checked(kind, key, crc, body))
            return
        except sqlite3.Error:
            leaps += 1
            rowid += 2 ** (leaps // _SALVAGE_STEP)
