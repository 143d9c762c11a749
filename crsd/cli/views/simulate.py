"""Replays for people: their progress, and their scores side by side."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from crsd.cli.views.layout import Rows, cell
from crsd.files.scenario import MONDAY, Scenario
from crsd.model.resources import RESOURCE_WORDS
from crsd.model.words.text import count, printable
from crsd.model.words.units import GIB, show_duration, show_size
from crsd.replay.overloads import Obstacle, Spell, obstacles_of
from crsd.replay.run import Replay
from crsd.replay.what_if import WhatIf

_MOST_SPELLS = 6


@contextlib.contextmanager
def replay_progress(out: Console, label: str) -> Iterator[Callable[[float], None]]:
    """Gives what shows the share of a replay that is done: as a bar, or in a log as a line now and then."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=out, transient=True)
    task = bar.add_task(printable(label), total=1)
    quarters = [] if out.is_terminal else [0.75, 0.5, 0.25]

    def show(done: float) -> None:
        bar.update(task, completed=done)
        if quarters and done >= quarters[-1]:
            out.print(f"{printable(label)}: {quarters.pop():.0%} replayed", soft_wrap=True)

    with bar if out.is_terminal else contextlib.nullcontext():
        yield show


def print_scores(out: Console, scenario: Scenario, replays: Mapping[str, Replay], what_if: WhatIf) -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column(overflow="fold")
    for heading in ("overload", "out of\nmemory", "moves", "returns", "failed", "moved", "imbalance"):
        table.add_column(heading, justify="right", no_wrap=True)
    for label, replay in replays.items():
        score = replay.score
        table.add_row(
            printable(label),
            f"{score.overload:,.1f}",
            show_duration(60 * score.out_of_memory_minutes),
            *(f"{number:,}" for number in (score.migrations, score.returns, score.failed)),
            show_size(score.moved_gib * GIB),
            f"{score.imbalance:.1f}%",
        )
    cluster = scenario.cluster
    size = f"{count(len(cluster.nodes), 'node')} and {count(len(cluster.guests), 'guest')}"
    scaled = f", at {100 * what_if.scale:g}% of their load" if what_if.scale != 1 else ""
    without = f", without {', '.join(what_if.without)}" if what_if.without else ""
    out.print(printable(f"{size} over {show_duration(scenario.duration_s)}{scaled}{without}") + "\n")
    out.print(table)
    out.print("\nOverload: hours times percentage points above 80% CPU or 90% memory.")
    out.print("Returns: moves back to a node that the guest left less than 6 hours before.")


def print_overloads(out: Console, scenario: Scenario, spells: Sequence[Spell], label: str) -> None:
    """The worst spells, and what stood in the way over all of them."""
    if (whole := sum(spell.overload for spell in spells)) < 0.05:
        return
    out.print(cell(""), cell(f"Where the overload lay, under {label}", "bold"), sep="\n")
    rows = [
        [
            *map(cell, (spell.node, RESOURCE_WORDS[spell.resource], _when(scenario, spell.start))),
            *map(cell, (show_duration(round(spell.end - spell.start)), f"{spell.peak:.0%}", f"{spell.overload:,.1f}")),
            cell(spell.obstacles[0].code),
        ]
        for spell in spells[:_MOST_SPELLS]
    ]
    out.print(Rows(rows, ("Node", "Short of", "From", "For", "Peak", "Overload", "Mostly"), ("Peak", "Overload")))
    if rest := spells[_MOST_SPELLS:]:
        out.print(f"  and {sum(spell.overload for spell in rest):,.1f} in {count(len(rest), 'smaller spell')}")
    out.print(cell(""), cell("What stood in the way", "bold"), sep="\n")
    weighty = (obstacle for obstacle in obstacles_of(spells) if obstacle.overload >= whole / 200)
    out.print(Rows([[cell(f"{one.overload / whole:4.0%}"), cell(one.code), cell(_words(one))] for one in weighty]))


def _when(scenario: Scenario, time_s: float) -> str:
    if scenario.start_s == MONDAY:
        return f"day {time_s // 86400 + 1:.0f} {time_s % 86400 // 3600:02.0f}:{time_s % 3600 // 60:02.0f}"
    return f"{datetime.fromtimestamp(scenario.start_s + time_s):%a %d %b %H:%M}"


def _words(obstacle: Obstacle) -> str:
    return f"{obstacle.reason} ({obstacle.setting})" if obstacle.setting else obstacle.reason
