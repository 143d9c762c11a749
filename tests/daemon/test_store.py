import sqlite3
import subprocess
import sys

import pytest

from crsd.agent.journal import Journal
from crsd.daemon.store import Store
from crsd.model.errors import InputError, UnavailableError
from crsd.protocol.ledger import Ledger

OLD = [b"first" * 2000, b"second"]


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "state" / "leader.db")
    assert store.save(OLD) == ""
    return store


def in_another_process(store, code):
    prelude = "import os, pathlib, resource\nfrom crsd.daemon.store import Store\n"
    prelude += f"store = Store(pathlib.Path({str(store.path)!r}))\n"
    return subprocess.run([sys.executable, "-c", prelude + code], capture_output=True, text=True, check=False)


def test_nothing_stored_is_not_an_error(tmp_path):
    assert Store(tmp_path / "none" / "x.db").load(list) is None


def test_a_crash_in_mid_write_leaves_the_former_state(store):
    crash = "def chunks():\n    yield from [os.urandom(2**20)] * 8\n    os._exit(9)\nstore.save(chunks())"
    assert in_another_process(store, crash).returncode == 9
    assert store.load(list) == OLD


def test_a_disk_that_fills_up_leaves_the_former_state(store):
    full = "resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))\nprint(store.save([os.urandom(2**20)]))"
    assert str(store.path) in in_another_process(store, full).stdout
    assert store.load(list) == OLD


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"not a database" * 99, lambda data: data[:5000], lambda data: data.replace(b"second", b"secund")],
    ids=["garbage", "cut short", "one bit"],
)
def test_a_damaged_file_is_set_aside_whole(store, damage):
    store.path.write_bytes(damaged := damage(store.path.read_bytes()))
    assert store.load(list) is None
    assert [file.read_bytes() for file in store.path.parent.iterdir()] == [damaged]
    assert store.save([b"new"]) == "" and store.load(list) == [b"new"]


def test_a_newer_schema_is_refused_and_left_untouched(store):
    database = sqlite3.connect(store.path)
    database.execute("PRAGMA user_version = 99")
    database.close()
    before = store.path.read_bytes()
    with pytest.raises(InputError, match=r"leader\.db.*schema 99.*upgrade"):
        store.load(list)
    assert "schema 99" in store.save([b"new"])
    assert store.path.read_bytes() == before


@pytest.mark.parametrize("kind", [Journal, Ledger])
def test_a_document_of_a_later_version_is_refused_and_left_untouched(store, kind):
    store.save([b'{"v": 2}'])
    before = store.path.read_bytes()
    with pytest.raises(InputError, match=r"leader\.db: it has version 2.*upgrade"):
        store.load_document(kind)
    assert store.path.read_bytes() == before


@pytest.mark.parametrize("stored", [b"{", b"[2]", b'{"v": "2"}', b'{"v": 1, "epoch": -1}'])
def test_a_document_that_makes_no_sense_is_set_aside(store, stored):
    store.save([stored])
    assert store.load_document(Journal) == Journal()
    assert [".corrupt-" in file.name for file in store.path.parent.iterdir()] == [True]


def test_a_file_that_cannot_be_read_is_not_taken_for_an_empty_one(tmp_path):
    (tmp_path / "agent.db").mkdir()
    with pytest.raises(UnavailableError, match=r"agent\.db"):
        Store(tmp_path / "agent.db").load(list)


def test_a_damaged_file_on_a_read_only_disk_is_set_aside_once_the_disk_is_back(store, monkeypatch):
    def refuse(*_):
        raise OSError(30, "Read-only file system")

    store.path.write_bytes(damaged := store.path.read_bytes().replace(b"second", b"secund"))
    with monkeypatch.context() as read_only:
        read_only.setattr("pathlib.Path.rename", refuse)
        assert store.load(list) is None
        assert "Read-only" in store.save([b"new"])
    assert store.save([b"new"]) == ""
    assert [file.read_bytes() for file in store.path.parent.glob("*.corrupt-*")] == [damaged]


def test_an_emptied_file_is_no_first_start_even_after_a_restart(store):
    store.path.write_bytes(b"")
    for reader in (Store(store.path), Store(store.path)):
        assert reader.load(list) is None
        assert "leader.db" in reader.damage


def test_a_first_write_that_fails_leaves_no_empty_file(tmp_path):
    def chunks():
        yield b"first"
        raise OSError("No space left on device")

    store = Store(tmp_path / "leader.db")
    assert "No space" in store.save(chunks())
    assert (store.load(list), store.damage) == (None, "")
