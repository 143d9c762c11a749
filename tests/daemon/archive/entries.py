"""Entries for archives, and a year of them."""

import random

from crsd.daemon.archive import answers
from crsd.daemon.archive.rows import rows_of, totals_row
from crsd.model.moves import Move, Work
from crsd.model.totals import DAY_S, HOUR_S, Overload, Totals
from crsd.model.words.units import GIB
from crsd.protocol.archive import Query
from crsd.protocol.ledger import Ledger, Record

START = 20_000 * DAY_S
REASON = "pve1 (CPU 87%, memory 50%) is short of CPU, and falls to 71%; pve3 rises from 32% to 48%"


def record(key, at=START, sid="vm:1", outcome="succeeded", route="ab", name="", by="crsd", **more):
    work = Work.OUTSIDE if by == "outside" else Work.EVENNESS
    move = Move(sid, *route, work, REASON, 40.0, 20.0, name=name, by=by)
    return Record(str(key), 1, move, at, 10.0, outcome, **{"size": GIB} | more)


def rows(*records, **parts):
    return rows_of(Ledger(records=records, **parts))


def hour(at, seconds=HOUR_S, cpu=4.0, **overloads):
    return Totals(at, seconds, cpu, 1.2 * cpu, 16, 32 * GIB, 40 * GIB, 64 * GIB, 10.0, overloads)


def ids(file, **query):
    return [each.id for each in file.read(lambda database: answers.page(database, Query(**query))).migrations]


def a_year(until, migrations):
    """Rows for so many migrations of 2,000 guests among 32 nodes, and for every hour."""
    rng = random.Random(0)
    nodes = [f"pve{number}" for number in range(1, 33)]
    start = until - 365 * DAY_S
    for number in range(migrations):
        vmid = 100 + int(2000 * rng.random() ** 2)
        outcome, detail = ("failed", "online migrate failure") if rng.random() < 0.03 else ("succeeded", "")
        size = rng.choice([2, 4, 8, 16]) * GIB
        figures = {
            "size": size,
            "transferred": size,
            "downtime_s": rng.random() / 5,
            "imbalance_measured": rng.random(),
        }
        at = rng.uniform(start, until)
        route = rng.sample(nodes, 2)
        yield from rows(
            record(f"3-{number:016x}", at, f"vm:{vmid}", outcome, route, f"web{vmid}", detail=detail, **figures)
        )
    for at in range(int(start // HOUR_S + 1) * HOUR_S, int(until), HOUR_S):
        overloads = {rng.choice(nodes): Overload(rng.uniform(0, HOUR_S), rng.random())} if rng.random() < 0.1 else {}
        yield totals_row(str(at), hour(at, cpu=rng.uniform(2, 6) + 4 * (at - start) / (until - start), **overloads))
