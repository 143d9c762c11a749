"""The lines that tell of migrations while someone waits for them."""

import time
from typing import assert_never

from rich.console import Console
from rich.text import Text

from crsd.cli.views.history import outcome_in_words
from crsd.cli.views.layout import cell, guest_cell, route
from crsd.client.results import EndedMigration, RunningMigration
from crsd.client.watch import LeaderFound, LeaderLost, WatchEvent
from crsd.model.moves import Move


def note(out: Console, text: Text, move: Move | None = None) -> None:
    line = cell(f"{time.strftime('%X')}  ", "dim")
    if move:
        way = route(move, plain=out.options.ascii_only)
        line += guest_cell(move) + "  " + way + (" (to make room)  " if move.makes_room else "  ")
    out.print(line + text)


def note_event(out: Console, event: WatchEvent, what: str) -> None:
    """`what` is being waited for: 'the drain'."""
    match event:
        case LeaderLost():
            note(out, cell(f"no leader answers; still waiting, since {what} outlasts a failover", "yellow"))
        case LeaderFound(name, epoch):
            note(out, cell(f"{name} leads (epoch {epoch}), and carries on", "yellow"))
        case RunningMigration():
            note(out, cell("started", "dim"), event)
        case EndedMigration():
            note(out, outcome_in_words(event), event)
        case _:
            assert_never(event)
