"""State that a release has stored opens whole in every later one. The files in format-N are never remade."""

import json
import shutil
from pathlib import Path

import pytest

from crsd.daemon.agent import AgentDaemon
from crsd.daemon.leader import LeaderDaemon
from crsd.daemon.store import Store
from crsd.model.errors import InputError
from crsd.model.words.units import GIB
from crsd.protocol.codec import encode
from crsd.scheduler.state.history import History
from tests.support import settings


@pytest.fixture
def first_release(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "state")
    return settings(node="n1", state_dir=tmp_path / "state", agent={"driver": "sim"})


def holds(data, stored):
    """Whether the data has all that was stored. It may have gained fields."""
    if isinstance(stored, dict):
        return all(key in data and holds(data[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(data) == len(stored) and all(map(holds, data, stored))
    return data == stored


def is_whole(document, daemon):
    return holds(json.loads(encode(document)), daemon.store.load(lambda chunks: json.loads(b"".join(chunks))))


def test_the_ledger_and_the_history_of_format_1(first_release):
    daemon = LeaderDaemon(first_release)
    ledger, history = daemon.machine.balancer.writer.ledger, daemon.machine.balancer.history
    assert ledger.paused and ledger.draining == {"a": None, "b": 0.95} and ledger.guests["vm:1"].parked
    assert is_whole(ledger, daemon)
    series = history.series("vm:2")
    assert (series.times, set(series.cpu), set(series.mem)) == (tuple(range(0, 1800, 300)), {3}, {12 * GIB})


def test_a_history_of_a_later_format_is_refused_and_left_untouched(first_release, monkeypatch):
    store = Store(first_release.state_dir / "history.db")
    with monkeypatch.context() as later:
        later.setattr("crsd.scheduler.state.history.FORMAT", 99)
        assert store.save(History().dump()) == ""
    before = store.path.read_bytes()
    with pytest.raises(InputError, match=r"history\.db: it has format 99.*upgrade"):
        LeaderDaemon(first_release)
    assert store.path.read_bytes() == before


def test_the_journal_of_format_1(first_release):
    daemon = AgentDaemon(first_release)
    assert [entry.migration.sid for entry in daemon.machine.journal.running] == ["vm:4"]
    assert is_whole(daemon.machine.journal, daemon)
