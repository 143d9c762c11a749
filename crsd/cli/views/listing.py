"""Rows of short cells that end in a sentence, laid out for whatever width there is."""

from collections.abc import Iterable, Sequence

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from crsd.cli.common import console
from crsd.cli.views.loads import cell

_GAP = 2
_LEAST_FOR_SENTENCE = 30
_UNBOUNDED = 100_000

Row = Sequence[Text]


def report_console(*, stderr: bool = False) -> Console:
    """A console that wraps for a terminal only, so that grep finds a guest and its reason on one line."""
    out = console(stderr=stderr)
    if not out.is_terminal:
        out.width = _UNBOUNDED
    return out


def route(source: str, target: str, *, plain: bool) -> Text:
    return cell(f"{source} {'>' if plain else '→'} {target}")


class Listing:
    """The cells line up. The sentence wraps beside them, or goes below them where that would leave it too narrow."""

    def __init__(self, rows: Iterable[Row], *, headings: Sequence[str] = (), indent: int = 2) -> None:
        self._headings = [cell(name, "bold") for name in headings]
        self._indent = indent
        self._rows = [self._headings, *rows] if headings else list(rows)
        self._widths = [max(text.cell_len for text in column) + _GAP for column in zip(*self._rows, strict=True)][:-1]

    @property
    def cells_width(self) -> int:
        """The columns that it takes without the sentences."""
        return self._indent + sum(self._widths) - _GAP

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = self._rows
        widths = self._widths
        start = self.cells_width + _GAP
        longest = max((row[-1].cell_len for row in rows), default=0)
        beside = not widths or options.max_width - start >= min(longest, _LEAST_FOR_SENTENCE)
        margin = start if beside else self._indent + _GAP
        for row in rows:
            line = Text(" " * self._indent)
            for text, width in zip(row, widths, strict=False):
                line += text + " " * (width - text.cell_len)
            sentence = list(row[-1].wrap(console, max(options.max_width - margin, 1))) if row[-1] else []
            lines = [Text(" " * margin) + part for part in sentence]
            if beside and lines:
                lines[0] = line + sentence[0]
            else:
                lines = [line] if row is self._headings else [line, *lines]
            for part in lines:
                part.rstrip()
                yield part
