"""`crsd history` and `crsd report` against running daemons."""

import json
import shutil
import time
from pathlib import Path

import pytest

from crsd.client.api import Client, call
from crsd.daemon.archive import table
from crsd.daemon.archive.file import ArchiveFile
from crsd.daemon.store import Store
from crsd.model.totals import DAY_S
from crsd.model.words.units import GIB
from crsd.protocol.ledger import Ledger
from tests.cli.live.stage import guest
from tests.daemon.archive.entries import ids, record, rows
from tests.support import settings, wait_for

GUESTS = [guest("vm:1", name="db01"), guest("vm:2", "n2", maxcpu=8, cpu=7.6, automation="never")]


def archive_of(stage, number):
    return ArchiveFile(stage.folder / f"state{number}/archive.db")


def test_a_drain_shows_with_its_order_its_costs_and_the_load(stage):
    old = record("old", time.time() - 100 * DAY_S, "vm:9", route=("gone", "n1"), name="deleted")
    archive_of(stage, 0).add(rows(old))
    stage.start(GUESTS, agent={"sim": {"wander": "0%"}})
    stage.ask("drain", nodes=("n1",), reason="new <disks>")
    stage.until(lambda status: status.drains[0].state == "done" and not status.migrations)

    found = stage.json("history", "db01", "--since", "1h")
    moved = found["migrations"][-1]
    assert (moved["by"], moved["name"], moved["size"]) == (stage.json("history")["orders"][0]["by"], "db01", 4 * GIB)
    assert (moved["transferred"], moved["downtime_s"], found["omitted"]) == (4 * GIB, 0.002, 0)
    text = stage.crsd("history", "--node", "n1").stdout
    assert all(part in text for part in ("vm:1 (db01)", "4 GiB copied; down for 2ms", "new <disks>", "vm:9 (deleted)"))
    for arguments in (["deleted"], ["--node", "gone"]):
        assert [each["id"] for each in stage.json("history", *arguments)["migrations"]] == ["old"]
    assert stage.crsd("history", "9", "--since", "30d").stdout == "No such migration is on record.\n"
    assert "did you mean 'db01'" in stage.crsd("history", "db1", status=2).stderr
    assert "there is no node 'n9'" in stage.crsd("history", "--node", "n9", status=2).stderr

    report = stage.json("report", "--html", page := stage.folder / "report.html")
    assert (report["migrations"], report["failed"], report["moved_gib"], report["orders"]) == (1, 0, 4, {"drain": 1})
    (node,) = report["nodes"]
    assert node["name"] == "n2"
    # n2 is at 95% of its CPU, which is 15 points above the line.
    assert report["overload"] == pytest.approx(15 * report["overloaded_hours"], rel=0.05)
    assert "vm:1 (db01)" in page.read_text()
    assert stage.json("report", "--since", "1y")["migrations"] == 2
    assert "cannot be written" in stage.crsd("report", "--html", stage.folder / "no/such.html", status=2).stderr
    day = call(settings(**stage.tables), Client.daily_totals, DAY_S)[-1]
    assert (day.maxcpu, day.maxmem, day.cpu_peak) == pytest.approx((24, 192 * GIB, 8.1), rel=0.07)


def test_explain_has_the_migrations_that_have_left_the_ledger(stage):
    archive_of(stage, 0).add(rows(record("old", time.time() - 100 * DAY_S, "vm:1")))
    assert [each["id"] for each in stage.start(GUESTS).json("explain", "db01")["migrations"]] == ["old"]


def test_a_new_candidate_catches_up_and_answers_the_same_after_a_failover(stage, monkeypatch):
    monkeypatch.setattr(table, "ANSWER_SIZE", 100_000)
    now = time.time()
    archive_of(stage, 0).add(rows(*(record(number, now - number * 9000) for number in range(1, 2501))))
    archive_of(stage, 1).add(rows(record("its own", now - 60)))
    stage.start(GUESTS).ask("pause")
    stage.start_daemon("leader", "n2")
    wait_for(lambda: ids(archive_of(stage, 1), since=now - 2501 * 9000, before=(now - 2499 * 9000, "")), "the oldest")
    wait_for(lambda: "its own" in ids(archive_of(stage, 0), limit=1), "the leader to catch up too")

    shown = stage.crsd("history", "--json", "--since", "1y")
    assert (json.loads(shown.stdout)["omitted"], "leaves out 501 older migrations" in shown.stderr) == (501, True)
    assert len(stage.json("history", "--last", "2100")["migrations"]) == 2100
    before = stage.json("history", "--all")
    assert (len(before["migrations"]), len(before["orders"])) == (2501, 1)
    watched = stage.json("report")["use"]["watched_hours"]
    summary = Client.report, now - DAY_S
    wait_for(lambda: archive_of(stage, 1).read(_watched) >= watched * 3600 - 1e-6, "the totals")
    stage.stop("leader n1")
    stage.until(lambda status: status.leader == "n2")
    assert stage.json("history", "--all") == before
    assert call(settings(**stage.tables), *summary).use.watched_hours >= watched


def _watched(database):
    return database.execute("SELECT total(rank) FROM entries WHERE kind = 'totals'").fetchone()[0]


def test_the_first_releases_records_are_carried_over_and_a_standbys_damage_is_told(stage):
    for number in (0, 1):
        (stage.folder / f"state{number}").mkdir()
    shutil.copy(Path(__file__).parents[2] / "daemon/format-1/leader.db", stage.folder / "state0")
    stored = [each.id for each in Store(stage.folder / "state0/leader.db").load_document(Ledger).records]
    archive_of(stage, 1).path.write_text("not a database, whatever it once was")
    stage.describe(GUESTS)
    stage.start_daemon("leader", "n1")
    stage.until()
    stage.start_daemon("leader", "n2")
    stage.until(lambda status: any("the history on n2 was damaged" in warning for warning in status.warnings))
    assert "the history on n2 was damaged" in stage.crsd("history").stderr
    assert stored
    wait_for(lambda: set(stored) <= set(ids(archive_of(stage, 1))), "the records to reach the standby")
