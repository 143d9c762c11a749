"""The archive's file: its limits, and what a bad disk or a wrong clock does to it."""

import contextlib
import resource
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest

from crsd.daemon.archive import answers, table
from crsd.daemon.archive.file import ArchiveFile
from crsd.model.totals import DAY_S
from crsd.protocol.archive import Query
from tests.daemon.archive.entries import START, ids, record, rows


@pytest.fixture
def file(tmp_path):
    return ArchiveFile(tmp_path / "archive.db")


def days(numbers):
    return rows(*(record(number, START + number * DAY_S) for number in numbers))


def test_the_oldest_days_go_once_there_are_400(file):
    file.add(days(range(450)))
    assert ids(file) == [str(number) for number in range(50, 450)]


@pytest.mark.parametrize("wrong", [START + 3650 * DAY_S, 1e300, 0, -5])
def test_a_wrong_clock_erases_nothing(file, wrong):
    file.add(days(range(365)))
    file.add(rows(record("wrong", wrong)))
    assert len(ids(file)) == 366


def test_the_oldest_days_go_when_it_is_too_large(file, monkeypatch):
    monkeypatch.setattr(table, "MAX_SIZE", sum(row.size for row in days(range(90, 100))))
    for first in range(10, 100, 10):
        file.add(days(range(first, first + 10)))
    assert ids(file) == [str(number) for number in range(90, 100)]


@pytest.mark.parametrize("order", [1, -1])
def test_the_fullest_copy_of_a_record_wins_in_either_order(file, order):
    best = record("a", imbalance_measured=12.0)
    for copy in [record("a", size=None), best, record("a", outcome="unknown", detail="x" * 100)][::order]:
        file.add(rows(copy))
    assert file.read(lambda database: answers.page(database, Query())).migrations == (best,)


@contextlib.contextmanager
def no_room():
    """No file of this process can be written to."""
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("earlier", [[], ["0"]])
def test_a_full_disk_is_told_and_loses_nothing(file, earlier, capsys):
    file.add(days(map(int, earlier)))
    with no_room():
        file.add(days([1]))
        answered, trouble = ids(file), file.trouble
    assert answered == [*earlier, "1"]
    assert trouble.startswith(f"cannot be stored or read: {file.path}")
    assert "archive not stored" in capsys.readouterr().out
    file.add([])
    assert (file.trouble, ids(ArchiveFile(file.path))) == ("", [*earlier, "1"])


def one_byte(data):
    return data.replace(b'"id":"200"', b'"id":"2X0"')


def one_page(data):
    start = data.index(b'"id":"200"') // 4096 * 4096
    return data[:start] + bytes(4096) + data[start + 4096 :]


@pytest.mark.parametrize(
    ("damage", "kept"), [(one_byte, 299), (one_page, 280), (lambda data: b"", 0), (lambda data: b"junk" * 999, 0)]
)
def test_a_damaged_file_is_set_aside_and_what_is_whole_is_kept(file, damage, kept):
    file.add(days(range(300)))
    file.path.write_bytes(damaged := damage(file.path.read_bytes()))
    file.verify()
    file.add(days([300]))
    assert kept < len(ids(file)) <= 300
    (aside,) = file.path.parent.glob("archive.db.corrupt-*")
    assert aside.read_bytes() == damaged
    assert f"was damaged, and may have gaps; remove {aside}" in file.trouble
    aside.unlink()
    file.look_for_damaged()
    assert file.trouble == ""


def test_damage_that_comes_later_never_reaches_an_answer(file):
    file.add(days(range(300)))
    file.path.write_bytes(one_byte(file.path.read_bytes()))
    assert ids(file) == [str(number) for number in range(300) if number != 200]
    assert "was damaged" in file.trouble


def test_a_later_format_is_left_untouched(file):
    file.add(days([0]))
    with contextlib.closing(sqlite3.connect(file.path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = file.path.read_bytes()
    file.add(days([1]))
    assert (ids(file), file.path.read_bytes()) == (["1"], before)
    assert "it has format 2, and this release reads up to 1" in file.trouble


def test_format_1_opens_whole(file):
    """That file is never remade."""
    shutil.copy(Path(__file__).parent.parent / "format-1/archive.db", file.path)
    file.verify()
    summary = file.read(lambda database: answers.summary(database, Query(), START + DAY_S))
    assert (file.trouble, summary.by, summary.orders) == ("", {"crsd": 1, "outside": 1}, {"drain": 1})
    assert summary.periods[0].totals.overloads["a"].seconds == 600
