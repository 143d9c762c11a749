import contextlib
import os
import sqlite3
from types import SimpleNamespace

import pytest

from crsd.daemon.store import SCHEMA, Store
from crsd.doctor.machine import check_services, check_state
from tests.support import free_port, settings


def only(findings):
    (finding,) = findings
    return finding.level, finding.detail


def test_a_sound_state_directory_is_left_as_it_was(tmp_path):
    assert Store(tmp_path / "agent.db").save([b"journal"]) == ""
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert only(check_state(tmp_path))[0] == "ok"
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_missing_directory_is_not_made(tmp_path):
    assert only(check_state(tmp_path / "new"))[0] == "ok"
    assert not (tmp_path / "new").exists()


def test_a_file_in_its_place(tmp_path):
    (tmp_path / "file").touch()
    assert only(check_state(tmp_path / "file/state")) == ("error", f"{tmp_path}/file/state: Not a directory")


def test_a_newer_schema(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "leader.db")) as database:
        database.execute(f"PRAGMA user_version = {SCHEMA + 1}")
    level, detail = only(check_state(tmp_path))
    assert (level, f"leader.db has schema {SCHEMA + 1}" in detail) == ("error", True)


def test_a_file_that_was_set_aside(tmp_path):
    (tmp_path / "agent.db").write_bytes(b"rubbish" * 1000)
    assert Store(tmp_path / "agent.db").load(list) is None
    level, detail = only(check_state(tmp_path))
    assert (level, "was damaged" in detail) == ("warning", True)


@pytest.mark.parametrize(
    ("flag", "blocks", "level", "text"),
    [(os.ST_RDONLY, 10**6, "error", "read-only"), (0, 0, "error", "has only 0"), (0, 2560, "warning", "has only 10")],
)
def test_a_bad_disk(tmp_path, monkeypatch, flag, blocks, level, text):
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=flag, f_bavail=blocks, f_frsize=4096))
    found = only(check_state(tmp_path))
    assert (found[0], text in found[1]) == (level, True)


def test_only_a_service_that_belongs_here_is_missed():
    listen = {kind: {"listen": f"127.0.0.1:{free_port()}"} for kind in ("agent", "leader")}
    anonymous, named = settings(**listen), settings(**listen, mqtt={"leader": {"username": "leader-{node}"}})
    assert [finding.check for finding in check_services(anonymous, ["agent", "leader"])] == ["agent service"]
    assert [finding.check for finding in check_services(named, ["leader"])] == ["leader service"]
