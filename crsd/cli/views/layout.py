"""Consoles, cells and tables, as every view uses them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from crsd.model.moves import Move
from crsd.model.text import printable, show_guest

UNBOUNDED = 100_000
LEAST_FOR_SENTENCE = 30

TextRow = Sequence[Text]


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


def guest_cell(move: Move) -> Text:
    return cell(show_guest(move.sid, move.name))


def route(move: Move, *, plain: bool) -> Text:
    return cell(f"{move.source} {'>' if plain else '→'} {move.target}")


def table(*headings: str, right: Sequence[str] = ()) -> Table:
    """A table without lines. A cell that is too wide is folded, so that no name is ever cut short."""
    columns = (Column(name, justify="right" if name in right else "left", overflow="fold") for name in headings)
    return Table(*columns, box=None, pad_edge=False, header_style="bold", show_header=any(headings))


@dataclass(frozen=True, slots=True)
class Rows:
    """A table of short cells that end in a sentence, which goes below them where it would be too narrow beside them."""

    rows: Sequence[TextRow]
    headings: Sequence[str] = ()
    right: Sequence[str] = ()
    indent: int = 2

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if not self.rows:
            return
        view = Padding.indent(self._beside() if self.fits(options.max_width) else self._below(), self.indent)
        # Rich pads every line to the longest, which in a pipe can be very long.
        for segments in console.render_lines(view, options.update(height=None), pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line

    def fits(self, width: int) -> bool:
        """Whether the sentences have room beside the cells."""
        rows = [*self.rows, [cell(name) for name in self.headings]] if self.headings else self.rows
        cells = width_of(row[:-1] for row in rows)
        return not cells or self.indent + min(cells + LEAST_FOR_SENTENCE, width_of(rows)) <= width

    def _beside(self) -> Table:
        grid = table(*(self.headings or [""] * len(self.rows[0])), right=self.right)
        for row in self.rows:
            grid.add_row(*row)
        return grid

    def _below(self) -> Group:
        return Group(*(Group(Text("  ").join(row[:-1]), Padding.indent(row[-1], 2)) for row in self.rows))


def width_of(rows: Iterable[TextRow]) -> int:
    """The columns that these rows take if no cell wraps."""
    return sum(max(text.cell_len for text in column) + 2 for column in zip(*rows, strict=True))
