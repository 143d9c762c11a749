"""Colours and widths."""

import io
import json

import pytest
from rich.console import Console

from crsd.cli.views.history import HistoryView
from crsd.cli.views.layout import UNBOUNDED
from crsd.cli.views.loads import load_table
from crsd.cli.views.status import status_view
from crsd.client.results import EndedMigration, StatusResult
from crsd.model.moves import MeasuredLoad, Move, NodeLoad, Reason, Refusal, Skipped, Work
from crsd.protocol.ledger import Record
from crsd.protocol.operator import MigrationStatus, Status
from tests.cli.test_planning import run

RED, GREEN, YELLOW = (f"\x1b[{code}m█" for code in (31, 32, 33))
REASON = "relieves pve1, which is short of CPU: CPU use goes from 87% to 62% on pve1, and from 5% to 49% on pve3"
MOVE = Move("vm:101", "pve1", "pve3", Work.OVERLOAD, REASON, 53.9, 20.1)


def drawn(view, width=UNBOUNDED, *, colour=False):
    out = Console(file=io.StringIO(), width=width, color_system="standard" if colour else None, no_color=False)
    out.print(view)
    return out.file.getvalue()


def colours(text):
    return sorted((one for one in (RED, GREEN, YELLOW) if one in text), key=text.index)


@pytest.mark.parametrize(
    ("share", "measured", "expected"),
    [
        (0.3, MeasuredLoad(0.3, 0.3, ("cpu",), ("cpu", "memory")), [RED, YELLOW]),
        (0.95, MeasuredLoad(0.95, 0.95), [GREEN]),
        (0.95, None, []),
    ],
    ids=["low thresholds", "high thresholds", "an older leader"],
)
def test_bars_have_the_colour_of_the_leaders_judgement(share, measured, expected):
    assert colours(drawn(load_table([NodeLoad("n1", share, share, 1, measured=measured)]), colour=True)) == expected


@pytest.mark.parametrize(
    ("reserve", "expected"), [("0GiB", [GREEN]), ("35GiB", [GREEN, YELLOW]), ("45GiB", [GREEN, RED])]
)
def test_place_counts_the_reserve(tmp_path, monkeypatch, reserve, expected):
    (tmp_path / "c.json").write_text(json.dumps({"nodes": [{"name": "a", "maxcpu": 8, "maxmem": "100GiB"}]}))
    (tmp_path / "c.toml").write_text(f'nodes.a.reserve = "{reserve}"\nbalancer.steady.memory_high = "90%"')
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    done = run("place", tmp_path / "c.json", "--config", tmp_path / "c.toml", "--maxcpu", 2, "--maxmem", "50GiB")
    assert colours(done.stdout) == expected


def views():
    blocked = Skipped("vm:110", "pve1", Refusal(Reason.BLOCKED, "it is tied to its node by hostpci0"))
    parts = {"advice": (MOVE,), "refusals": (blocked,), "migrations": (MigrationStatus("1", MOVE, "running", 3),)}
    status = Status("lab", "pve1", 1, True, "advise", "steady", False, 53.9, "1 migration under way", **parts)
    history = [EndedMigration.of(Record("1", 1, MOVE, 0, 2, "failed", "the target is full", 50.0))]
    return status_view(StatusResult.of(status), plain=False), HistoryView(history)


@pytest.mark.parametrize("width", [60, 80, 120])
def test_a_narrow_terminal_loses_no_word(width):
    for view in views():
        text = drawn(view, width)
        assert max(map(len, text.splitlines())) <= width
        assert "vm:101  pve1 → pve3" in text
        assert all(word in text for word in REASON.split())


def test_a_pipe_has_a_guest_and_its_reason_on_one_line():
    for view in views():
        lines = drawn(view).splitlines()
        assert all(REASON in line for line in lines if "vm:101" in line)
        assert any(REASON in line for line in lines)
        assert [line.rstrip() for line in lines] == lines
