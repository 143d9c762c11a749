"""Pages and sums of the archive's table. SQLite does the counting, and holds up no other thread while it does."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

from crsd.daemon.archive.rows import MIGRATION, ORDER, TOTALS
from crsd.daemon.archive.table import checked
from crsd.model.totals import DAY_S, HOUR_S, LATEST_TIME, Totals, combined
from crsd.model.words.text import count
from crsd.protocol.archive import GuestTally, Page, Period, Query, Summary, Tally

MOST_GUESTS = 10
MOST_FAILURES = 20
HOURLY_UP_TO_S = 3 * DAY_S

_NAMES_GUEST = {
    "migration": "sid = :guest",
    "order": ":guest IN (SELECT value FROM json_each(body, '$.sids'))",
}
_NAMES_NODE = {
    "migration": ":node IN (source, target)",
    "order": ":node IN (SELECT value FROM json_each(body, '$.nodes'))",
}
_IN_SPAN = """
    CREATE TEMP TABLE span AS SELECT
        key, at, sid, name,
        json_extract(body, '$.outcome') AS outcome,
        json_extract(body, '$.move.work') AS work,
        ifnull(json_extract(body, '$.move.by'), 'crsd') AS cause,
        json_extract(body, '$.size') AS size,
        json_extract(body, '$.duration_s') AS duration_s,
        json_extract(body, '$.downtime_s') AS downtime_s,
        json_extract(body, '$.move.imbalance_before') AS imbalance_before,
        json_extract(body, '$.imbalance_measured') AS imbalance_after
    FROM entries WHERE kind = 'migration' AND at BETWEEN :since AND :until
"""
_STARTED = "outcome != 'refused'"
_FAILED = "outcome IN ('failed', 'unknown')"
_ARRIVED = "outcome = 'succeeded'"
_TALLY = (
    f"count(*) FILTER (WHERE {_STARTED}) AS started, count(*) FILTER (WHERE {_FAILED}),"
    f" count(*) FILTER (WHERE NOT {_STARTED}), total(size) FILTER (WHERE {_ARRIVED})"
)


def page(database: Connection, query: Query) -> Page:
    """The newest entries that match. `query.guest` is a sid."""
    if query.kind == "totals":
        return Page(days=tuple(_totals(database, query, LATEST_TIME, DAY_S).values()))
    conditions = ["kind = :kind AND at >= :since"]
    conditions += [_NAMES_GUEST[query.kind]] if query.guest else []
    conditions += [_NAMES_NODE[query.kind]] if query.node else []
    conditions += ["(at, key) < (:at, :key)"] if query.before else []
    matching = f"FROM entries WHERE {' AND '.join(conditions)}"
    at, key = query.before or (None, None)
    values = {"kind": query.kind, "since": query.since, "guest": query.guest, "node": query.node, "at": at, "key": key}
    newest = f"SELECT at, kind, key, crc, body {matching} ORDER BY at DESC, key DESC LIMIT {query.limit:d}"
    rows = database.execute(newest, values).fetchall()[::-1]
    older = database.execute(f"SELECT count(*) {matching}", values).fetchone()[0] - len(rows)
    rest = (rows[0][0], rows[0][2]) if older else None
    bodies = [checked(*row[1:]) for row in rows]
    if query.kind == "order":
        return Page(orders=tuple(map(ORDER.validate_json, bodies)), older=older, rest=rest)
    return Page(migrations=tuple(map(MIGRATION.validate_json, bodies)), older=older, rest=rest)


def guests(database: Connection) -> dict[str, str]:
    """The latest name of each guest on record."""
    rows = database.execute("SELECT sid, name, max(at) FROM entries WHERE kind = 'migration' GROUP BY sid")
    return {sid: name for sid, name, _ in rows}


def nodes(database: Connection) -> set[str]:
    rows = database.execute("SELECT DISTINCT source, target FROM entries WHERE kind = 'migration'")
    return {node for row in rows for node in row}


def summary(database: Connection, query: Query, wall_s: float) -> Summary:
    """The sums from `query.since` until now."""
    # Other candidates' clocks may be a little ahead.
    span = {"since": query.since, "until": wall_s + HOUR_S}
    database.execute(_IN_SPAN, span)
    first = database.execute("SELECT min(at) FROM entries WHERE kind = 'totals'").fetchone()[0]
    first = min(first or wall_s, database.execute("SELECT min(at) FROM span").fetchone()[0] or wall_s)
    step_s = HOUR_S if wall_s - max(query.since, first) <= HOURLY_UP_TO_S else DAY_S
    duration_s, downtime_s = database.execute(
        f"SELECT avg(duration_s) FILTER (WHERE cause != 'outside'), max(downtime_s) FROM span WHERE {_ARRIVED}"
    ).fetchone()
    before, after = database.execute(
        f"SELECT avg(imbalance_before), avg(imbalance_after) FROM span WHERE {_ARRIVED}"
        " AND work IN ('overload', 'evenness', 'approved') AND imbalance_before > 0 AND imbalance_after IS NOT NULL"
    ).fetchone()
    verbs = "SELECT json_extract(body, '$.verb') FROM entries WHERE kind = 'order' AND at BETWEEN :since AND :until"
    failures = database.execute(
        "SELECT kind, key, crc, body FROM entries WHERE kind = 'migration' AND key IN"
        f" (SELECT key FROM span WHERE {_FAILED} ORDER BY at DESC LIMIT {MOST_FAILURES}) ORDER BY at, key"
    )
    return Summary(
        until=wall_s,
        step_s=step_s,
        tally=Tally(*database.execute(f"SELECT {_TALLY} FROM span").fetchone()),
        periods=_periods(database, query, span["until"], step_s),
        by=_counted(database.execute(f"SELECT cause, count(*) FROM span WHERE {_STARTED} GROUP BY 1")),
        work=_counted(database.execute(f"SELECT work, count(*) FROM span WHERE {_STARTED} GROUP BY 1")),
        orders=_counted(Counter(verb for (verb,) in database.execute(verbs, span)).items()),
        guests=_busiest_guests(database),
        failures=tuple(MIGRATION.validate_json(checked(*row)) for row in failures),
        mean_duration_s=duration_s,
        longest_downtime_s=downtime_s,
        imbalance_before=before,
        imbalance_after=after,
        warnings=tuple(_gaps(database, span["until"])),
    )


def _start(at: float, step_s: int, query: Query) -> float:
    """When the hour or the asker's day that holds this moment began."""
    offset_s = query.utc_offset_s if step_s == DAY_S else 0
    return max((at + offset_s) // step_s * step_s - offset_s, 0.0)


def _totals(database: Connection, query: Query, until: float, step_s: int) -> dict[float, Totals]:
    """By the start of each period, in order. The hour in which the span begins counts whole."""
    parts = defaultdict[float, list[Totals]](list)
    hours = "SELECT kind, key, crc, body FROM entries WHERE kind = 'totals' AND at > ? AND at <= ? ORDER BY at"
    for row in database.execute(hours, (query.since - HOUR_S, until)):
        hour = TOTALS.validate_json(checked(*row))
        parts[_start(hour.at, step_s, query)].append(hour)
    return {at: combined(at, hours) for at, hours in parts.items()}


def _periods(database: Connection, query: Query, until: float, step_s: int) -> tuple[Period, ...]:
    offset_s = query.utc_offset_s if step_s == DAY_S else 0
    rows = database.execute(
        f"SELECT min(at), {_TALLY} FROM span GROUP BY CAST((at + ?) / ? AS INTEGER)", (offset_s, step_s)
    )
    tallies = {_start(at, step_s, query): Tally(*sums) for at, *sums in rows}
    totals = _totals(database, query, until, step_s)
    return tuple(Period(at, tallies.get(at, Tally()), totals.get(at)) for at in sorted(tallies.keys() | totals.keys()))


def _busiest_guests(database: Connection) -> tuple[GuestTally, ...]:
    # With max(), SQLite takes the name from the row that has the maximum.
    rows = database.execute(
        f"SELECT sid, name, max(at), {_TALLY} FROM span GROUP BY sid HAVING started"
        f" ORDER BY started DESC, sid LIMIT {MOST_GUESTS}"
    )
    return tuple(GuestTally(sid, name, Tally(*sums)) for sid, name, _, *sums in rows)


def _counted(pairs: Iterable[Any]) -> dict[str, int]:
    """The most frequent first."""
    return dict(sorted(pairs, key=lambda pair: (-pair[1], pair[0])))


def _gaps(database: Connection, until: float) -> Iterable[str]:
    ahead = "SELECT count(*) FROM entries WHERE kind = 'migration' AND at > ?"
    if number := database.execute(ahead, (until,)).fetchone()[0]:
        yield f"this leaves out {count(number, 'migration')} dated in the future: a leader's clock is or was wrong"
    if number := database.execute(f"SELECT count(*) FROM span WHERE {_ARRIVED} AND size IS NULL").fetchone()[0]:
        yield f"the memory moved leaves out {count(number, 'migration')} of an earlier release, which kept no sizes"
