"""Nodes' loads as bars."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text

from crsd.cli.views.layout import cell, table
from crsd.model.moves import MeasuredLoad, NodeLoad
from crsd.model.resources import Resource
from crsd.model.words.text import printable

BAR_CELLS = 12
_FEWEST_CELLS = 4


def colour(measured: MeasuredLoad | None, resource: Resource) -> str:
    """The planner's judgement of a load as a colour. There is none if the leader's release does not send it."""
    if measured is None:
        return ""
    if resource in measured.overloaded:
        return "red"
    return "yellow" if resource in measured.near else "green"


def bar(share: float, style: str, *, before: float | None = None, plain: bool = False, cells: int = BAR_CELLS) -> Text:
    """A share as a bar and a percentage. `plain` keeps to ASCII."""
    full, empty, arrow = "#.>" if plain else "█░→"
    filled = round(min(max(share, 0), 1) * cells)
    start = "" if before is None else f"{before:4.0%} {arrow} "
    if not cells:
        return Text.assemble(start.removeprefix(" "), (f"{share:3.0%}", style))
    return Text.assemble(start, (full * filled, style), (empty * (cells - filled), "dim"), f" {share:4.0%}")


@dataclass(frozen=True, slots=True)
class _Fitted:
    """A table with the longest bars that leave it on one line a row, or else with none."""

    with_cells: Callable[[int], Table]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = self.with_cells(BAR_CELLS)
        excess = console.measure(rows, options=options.update_width(2 * options.max_width)).maximum - options.max_width
        cells = BAR_CELLS - math.ceil(excess / 2)
        yield rows if excess <= 0 else self.with_cells(cells if cells >= _FEWEST_CELLS else 0)


def load_table(
    loads: Sequence[NodeLoad], *, before: Sequence[NodeLoad] = (), plain: bool = False, reporting: Container[str] = ()
) -> RenderableType:
    """A row of bars for each node. With `before`, each number follows the one that it replaces.

    A node whose agent is `reporting` is not called offline.
    """
    return _Fitted(partial(_load_table, loads, before, plain, reporting))


def _load_table(
    loads: Sequence[NodeLoad], before: Sequence[NodeLoad], plain: bool, reporting: Container[str], cells: int
) -> Table:
    earlier = {load.name: load for load in before}
    rows = table("Node", "CPU", "Memory", "Guests", right=["Guests"])
    for load in loads:
        was = earlier.get(load.name)
        name = cell(load.name)
        if load.state == "offline" and load.name in reporting:
            name.append(" (no fresh stats)", "yellow")
        elif load.state != "online":
            name.append(f" ({printable(load.state)})", "yellow")
        guests = f"{was.guests} {'>' if plain else '→'} {load.guests}" if was else str(load.guests)
        if load.state == "offline":
            rows.add_row(name, "", "", guests)
            continue
        cpu = bar(load.cpu, colour(load.measured, "cpu"), before=was.cpu if was else None, plain=plain, cells=cells)
        mem = bar(load.mem, colour(load.measured, "memory"), before=was.mem if was else None, plain=plain, cells=cells)
        rows.add_row(name, cpu, mem, guests)
    return rows
