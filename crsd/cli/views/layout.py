"""Consoles, cells and tables, as every view uses them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text

from crsd.model.moves import Move
from crsd.model.words.text import printable, show_guest

UNBOUNDED = 100_000
LEAST_FOR_SENTENCE = 30
_GAP = "  "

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
        # Rich's own table takes a second for 500 rows.
        width = max(options.max_width - self.indent, 4)
        lines = self._beside(console, width) if self.fits(options.max_width) else self._below(console, width)
        for line in lines:
            line.rstrip()
            yield Segment(" " * self.indent)
            yield from line.render(console)
            yield Segment.line()

    def fits(self, width: int) -> bool:
        """Whether the sentences have room beside the cells."""
        rows = [*self.rows, [cell(name) for name in self.headings]] if self.headings else self.rows
        cells = width_of(row[:-1] for row in rows)
        return not cells or self.indent + min(cells + LEAST_FOR_SENTENCE, width_of(rows)) <= width

    def _beside(self, console: Console, width: int) -> Iterator[Text]:
        rows = [[cell(name, "bold") for name in self.headings], *self.rows] if any(self.headings) else self.rows
        widths = [max(text.cell_len for text in column) for column in zip(*rows, strict=True)]
        at_right = [name in self.right for name in self.headings or [""] * len(widths)]
        start = sum(widths[:-1]) + len(_GAP) * len(widths[:-1])
        for row in rows:
            *cells, sentence = map(_padded, row, widths, at_right)
            first, *more = _wrapped(sentence if at_right[-1] else row[-1], console, width - start)
            yield Text(_GAP).join([*cells, first])
            yield from (Text(" " * start) + line for line in more)

    def _below(self, console: Console, width: int) -> Iterator[Text]:
        for row in self.rows:
            yield from _wrapped(Text(_GAP).join(row[:-1]), console, width)
            yield from (Text(_GAP) + line for line in _wrapped(row[-1], console, width - len(_GAP)))


def _padded(text: Text, width: int, at_right: bool) -> Text:
    space = " " * (width - text.cell_len)
    return Text.assemble(space, text) if at_right else Text.assemble(text, space)


def _wrapped(text: Text, console: Console, width: int) -> Iterable[Text]:
    return [text] if text.cell_len <= width else text.wrap(console, width, overflow="fold")


def width_of(rows: Iterable[TextRow]) -> int:
    """The columns that these rows take if no cell wraps."""
    return sum(max(text.cell_len for text in column) + 2 for column in zip(*rows, strict=True))
