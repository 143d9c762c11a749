"""Consoles, cells and tables, as every view uses them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from crsd.model.moves import Move
from crsd.model.text import printable

UNBOUNDED = 100_000

Row = Sequence[Text]


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in what it prints. Pass other people's text through `cell` first."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def report_console(*, stderr: bool = False) -> Console:
    """A console that wraps for a terminal only, so that grep finds a guest and its reason on one line."""
    out = console(stderr=stderr)
    if not out.is_terminal:
        out.width = UNBOUNDED
    return out


def cell(text: object, style: str = "") -> Text:
    """Other people's text, shown as it is written."""
    return Text(printable(text), style)


def route(move: Move, *, plain: bool) -> Text:
    return cell(f"{move.source} {'>' if plain else '→'} {move.target}")


def table(*headings: str, right: Sequence[str] = ()) -> Table:
    """A table without lines. A cell that is too wide is folded, so that no name is ever cut short."""
    columns = (Column(name, justify="right" if name in right else "left", overflow="fold") for name in headings)
    return Table(*columns, box=None, pad_edge=False, header_style="bold", show_header=any(headings))


@dataclass(frozen=True, slots=True)
class Rows:
    """An indented table whose lines end with their text: Rich would pad each to the longest sentence."""

    rows: Sequence[Row]
    headings: Sequence[str] = ()
    right: Sequence[str] = ()
    indent: int = 2

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if not self.rows:
            return
        grid = table(*(self.headings or [""] * len(self.rows[0])), right=self.right)
        for row in self.rows:
            grid.add_row(*row)
        indented = Padding.indent(grid, self.indent)
        for segments in console.render_lines(indented, options.update(height=None), pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line


def width_of(rows: Iterable[Row]) -> int:
    """The columns that these rows take if no cell wraps."""
    return sum(max(text.cell_len for text in column) + 2 for column in zip(*rows, strict=True))
