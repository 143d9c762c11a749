"""The history of migrations, and explanations, for people."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from crsd.cli.views.layout import Rows, TextRow, cell, guest_cell, route
from crsd.client.results import EndedMigration
from crsd.model.units import show_duration

_IMBALANCES = ("Before", "Predicted", "Measured")
_HEADINGS = ("Started", "Guest", "Move", "Outcome", "Took", *_IMBALANCES, "Reason")
_STYLES = {"succeeded": "green", "failed": "red", "refused": "yellow", "unknown": "red"}


@dataclass(frozen=True, slots=True)
class HistoryView:
    """Oldest first, in local time: a table, or sentences where that would not fit. The percentages are imbalances."""

    migrations: Sequence[EndedMigration]
    indent: int = 0

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [_migration_row(migration, options.ascii_only) for migration in self.migrations]
        table = Rows(rows, _HEADINGS, right=_IMBALANCES, indent=self.indent)
        if table.fits(options.max_width):
            yield table
        else:
            sentences = [(*row[:3], _in_words(one)) for row, one in zip(rows, self.migrations, strict=True)]
            yield Rows(sentences, indent=self.indent)


def outcome_in_words(migration: EndedMigration) -> Text:
    succeeded = migration.outcome == "succeeded"
    how = f" in {show_duration(migration.duration_s)}" if succeeded else f": {migration.detail}"
    return Text.assemble(cell(migration.outcome, _STYLES[migration.outcome]), cell(how))


def _migration_row(migration: EndedMigration, plain: bool) -> TextRow:
    measured = migration.imbalance_measured
    reason = cell(migration.reason, "dim")
    if migration.detail:
        reason += cell("; ", "dim") + cell(migration.detail, "" if migration.outcome == "succeeded" else "red")
    return (
        cell(f"{datetime.fromisoformat(migration.time).astimezone():%b %d %H:%M}"),
        guest_cell(migration),
        route(migration, plain=plain),
        cell(migration.outcome, _STYLES[migration.outcome]),
        cell(show_duration(migration.duration_s)),
        cell(f"{migration.imbalance_before:.1f}%"),
        cell(f"{migration.imbalance_after:.1f}%"),
        cell("-" if measured is None else f"{measured:.1f}%"),
        reason,
    )


def _in_words(migration: EndedMigration) -> Text:
    effect = f"imbalance {migration.imbalance_before:.1f}% before, {migration.imbalance_after:.1f}% predicted"
    if migration.imbalance_measured is not None:
        effect += f", {migration.imbalance_measured:.1f}% measured"
    return outcome_in_words(migration) + cell(f"; {migration.reason}; {effect}", "dim")
