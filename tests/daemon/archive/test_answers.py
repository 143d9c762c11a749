import pytest

from crsd.client.report import ReportResult
from crsd.daemon.archive import answers
from crsd.daemon.archive.file import ArchiveFile
from crsd.daemon.archive.rows import totals_row
from crsd.model.totals import DAY_S, HOUR_S, Overload
from crsd.model.words.units import GIB
from crsd.protocol.archive import Query
from crsd.protocol.orders import OrderRecord
from tests.daemon.archive.entries import START, hour, ids, record, rows

NOW = START + 10 * DAY_S
ORDERS = (
    OrderRecord("o1", "drain", "operator-ann", "new disks", START, "a is being drained.", nodes=("a",)),
    OrderRecord("o2", "pin", "operator-ann", "", START + DAY_S, "vm:1 is pinned.", sids=("vm:1",)),
)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    file = ArchiveFile(tmp_path_factory.mktemp("archive") / "archive.db")
    records = [
        record(1, START, name="old", size=None),
        record(2, START + 23 * HOUR_S, route="ba", name="db", size=3 * GIB, downtime_s=0.2, imbalance_measured=10.0),
        record(3, START + 2 * DAY_S, "vm:2", "failed", "bc", detail="no route"),
        record(4, START + 2 * DAY_S, "vm:2", "refused", "bc"),
        record(5, START + 2 * DAY_S, "vm:2", "unknown", "bc"),
        record(7, NOW + 400 * DAY_S, "vm:9"),
    ]
    outside = (record(6, START + 9 * DAY_S, "vm:3", route="cb", by="outside"),)
    file.add(rows(*records, outside=outside, recent_orders=ORDERS))
    # Two leaders share the first hour.
    hours = [hour(START, 900, 2.0, a=Overload(900, 1.5)), hour(START, 2700, 6.0, a=Overload(900, 1.0))]
    hours += [hour(START + DAY_S, b=Overload(3600, 4.0))]
    file.add([totals_row(str(number), totals) for number, totals in enumerate(hours)])
    return file


def report(file, since=0.0, **query):
    summary = file.read(lambda database: answers.summary(database, Query(since=since, **query), NOW))
    return ReportResult.of(summary, "test", since)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"guest": "vm:2"}, "345"),
        ({"node": "c"}, "3456"),
        ({"since": START + DAY_S, "node": "b", "guest": "vm:3"}, "6"),
        ({"since": START + 1}, "234567"),
        ({"limit": 2}, "67"),
    ],
)
def test_filters(file, query, found):
    assert ids(file, **query) == list(found)


@pytest.mark.parametrize(
    ("query", "found"), [({}, ORDERS), ({"node": "a"}, ORDERS[:1]), ({"guest": "vm:1"}, ORDERS[1:])]
)
def test_orders(file, query, found):
    assert file.read(lambda database: answers.page(database, Query("order", **query))).orders == found


def test_pages_lose_nothing_among_equal_times(file):
    pages = [file.read(lambda database: answers.page(database, Query(limit=3)))]
    while pages[-1].rest:
        pages.append(file.read(lambda database: answers.page(database, Query(limit=3, before=pages[-1].rest))))
    assert [("".join(each.id for each in page.migrations), page.older) for page in pages] == [
        ("567", 4),
        ("234", 1),
        ("1", 0),
    ]


def test_the_sums(file):
    made = report(file)
    assert (made.migrations, made.failed, made.refused, made.moved_gib) == (5, 2, 1, 4)
    assert (made.by, made.orders) == ({"crsd": 4, "outside": 1}, {"drain": 1, "pin": 1})
    assert (made.overload, made.overloaded_hours, [node.name for node in made.nodes]) == (6.5, 1.5, ["b", "a"])
    assert (made.use.watched_hours, made.use.cpu, made.use.cpu_peak) == pytest.approx((2, 4.5 / 16, 7.2 / 16))
    assert (made.imbalance_before, made.imbalance_after, made.longest_downtime_s) == (40, 10, 0.2)
    guests = [(guest.sid, guest.name, guest.migrations, guest.failed) for guest in made.guests]
    assert guests == [("vm:1", "db", 2, 0), ("vm:2", "", 2, 2), ("vm:3", "", 1, 0)]
    assert [failure.id for failure in made.failures] == ["3", "5"]
    assert ["dated in the future" in made.warnings[0], "kept no sizes" in made.warnings[1]] == [True, True]


def test_days_are_the_askers_and_a_short_span_goes_by_hours(file):
    assert [period.migrations for period in report(file).periods] == [2, 0, 2, 1]
    assert [period.migrations for period in report(file, utc_offset_s=2 * HOUR_S).periods] == [1, 1, 2, 1]
    recent = report(file, NOW - 2 * DAY_S)
    assert (recent.step_s, recent.migrations, recent.use, recent.overload) == (HOUR_S, 1, None, 0)


def test_daily_totals(file):
    days = file.read(lambda database: answers.page(database, Query("totals"))).days
    assert [(day.at, day.seconds, day.cpu, day.maxcpu) for day in days] == [
        (START, 3600, 5, 16),
        (START + DAY_S, 3600, 4, 16),
    ]
