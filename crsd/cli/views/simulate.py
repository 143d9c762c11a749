"""Replays for people: their progress, and their scores side by side."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from crsd.files.scenario import Scenario
from crsd.model.text import count, printable
from crsd.model.units import GIB, show_duration, show_size
from crsd.replay.run import Replay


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


def print_scores(out: Console, scenario: Scenario, replays: Mapping[str, Replay]) -> None:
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
    out.print(f"{size} over {show_duration(scenario.duration_s)}\n")
    out.print(table)
    out.print("\nOverload: hours times percentage points above 80% CPU or 90% memory.")
    out.print("Returns: moves back to a node that the guest left less than 6 hours before.")
