"""Nodes' loads as bars, and the plain tables that hold them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from crsd.model.moves import NodeLoad
from crsd.model.text import printable
from crsd.settings.schema import Settings

BAR_CELLS = 12
_FEWEST_CELLS = 4
_NEAR = 0.1
"""A bar turns yellow this far below the share at which it turns red."""


def table(*headings: str, right: Sequence[str] = ()) -> Table:
    """A table without lines. A cell that is too wide is folded, so that no name is ever cut short."""
    columns = (Column(name, justify="right" if name in right else "left", overflow="fold") for name in headings)
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def cell(text: object, style: str = "") -> Text:
    """Other people's text, shown as it is written."""
    return Text(printable(text), style)


def bar(share: float, high: float, *, before: float | None = None, plain: bool = False, cells: int = BAR_CELLS) -> Text:
    """A share as a bar with its figure, red above `high`. `plain` keeps to ASCII."""
    full, empty, arrow = "#.>" if plain else "█░→"
    filled = round(min(max(share, 0), 1) * cells)
    colour = "red" if share > high else "yellow" if share > high - _NEAR else "green"
    start = "" if before is None else f"{before:4.0%} {arrow} "
    if not cells:
        return Text.assemble(start.removeprefix(" "), (f"{share:3.0%}", colour))
    return Text.assemble(start, (full * filled, colour), (empty * (cells - filled), "dim"), f" {share:4.0%}")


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
    loads: Sequence[NodeLoad], settings: Settings, *, before: Sequence[NodeLoad] = (), plain: bool = False
) -> RenderableType:
    """A row of bars for each node. With `before`, each figure follows the one that it replaces."""
    return _Fitted(partial(_load_table, loads, settings, before, plain))


def _load_table(
    loads: Sequence[NodeLoad], settings: Settings, before: Sequence[NodeLoad], plain: bool, cells: int
) -> Table:
    high = settings.balancer.steady
    earlier = {load.name: load for load in before}
    rows = table("Node", "CPU", "Memory", "Guests", right=["Guests"])
    for load in loads:
        was = earlier.get(load.name)
        name = cell(load.name)
        if load.state != "online":
            name.append(f" ({printable(load.state)})", "yellow")
        guests = f"{was.guests} {'>' if plain else '→'} {load.guests}" if was else str(load.guests)
        if load.state == "offline":
            rows.add_row(name, "", "", guests)
            continue
        cpu = bar(load.cpu, high.cpu_high, before=was.cpu if was else None, plain=plain, cells=cells)
        mem = bar(load.mem, high.memory_high, before=was.mem if was else None, plain=plain, cells=cells)
        rows.add_row(name, cpu, mem, guests)
    return rows
