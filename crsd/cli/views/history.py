"""The history of migrations and orders, for people."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from crsd.cli.views.layout import Rows, TextRow, cell, guest_cell, report_console, route
from crsd.client.results import EndedMigration, GivenOrder, HistoryResult
from crsd.model.moves import Work
from crsd.model.words.units import show_duration, show_size
from crsd.report.words import show_downtime

_IMBALANCES = ("Before", "Predicted", "Measured")
_HEADINGS = ("Started", "Guest", "Move", "Outcome", "Took", "By", *_IMBALANCES, "Reason")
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


def print_history(history: HistoryResult, *, narrowed: bool) -> None:
    """The orders go first, so that the latest migration is the last line."""
    out = report_console()
    if history.orders:
        out.print(Rows(list(map(_order_row, history.orders)), ("Ordered", "By", "Order"), indent=0))
        out.print()
    none = "No such migration is on record." if narrowed else "No migration is on record."
    out.print(HistoryView(history.migrations) if history.migrations else none)


def outcome_in_words(migration: EndedMigration) -> Text:
    if migration.outcome != "succeeded":
        how = f": {migration.detail}"
    else:
        how = "" if migration.work == Work.OUTSIDE else f" in {show_duration(migration.duration_s)}"
    return Text.assemble(cell(migration.outcome, _STYLES[migration.outcome]), cell(how))


def _when(time: str) -> Text:
    local = datetime.fromisoformat(time).astimezone()
    return cell(f"{local:%b %d %H:%M}" if local.year == datetime.now().year else f"{local:%Y %b %d %H:%M}")


def _order_row(order: GivenOrder) -> TextRow:
    why = cell(f" Reason: {order.reason}") if order.reason else cell("")
    return _when(order.time), cell(order.by), cell(order.order, "bold") + cell(f": {order.message}", "dim") + why


def _migration_row(migration: EndedMigration, plain: bool) -> TextRow:
    reason = cell("; ".join([migration.reason, *_costs(migration)]), "dim")
    if migration.detail:
        reason += cell("; ", "dim") + cell(migration.detail, "" if migration.outcome == "succeeded" else "red")
    return (
        _when(migration.time),
        guest_cell(migration),
        route(migration, plain=plain),
        cell(migration.outcome, _STYLES[migration.outcome]),
        cell("-" if migration.work == Work.OUTSIDE else show_duration(migration.duration_s)),
        cell(migration.by),
        *(cell("-" if imbalance is None else f"{imbalance:.1f}%") for imbalance in _imbalances(migration)),
        reason,
    )


def _imbalances(migration: EndedMigration) -> tuple[float | None, ...]:
    """Before, predicted and measured. crsd has predicted nothing for another's migration."""
    if migration.work == Work.OUTSIDE:
        return None, None, None
    return migration.imbalance_before, migration.imbalance_after, migration.imbalance_measured


def _costs(migration: EndedMigration) -> Iterator[str]:
    if migration.transferred is not None:
        yield f"{show_size(migration.transferred)} copied"
    elif migration.size and migration.outcome == "succeeded":
        yield f"{show_size(migration.size)} of memory"
    if migration.downtime_s is not None:
        yield f"down for {show_downtime(migration.downtime_s)}"


def _in_words(migration: EndedMigration) -> Text:
    known = zip(_imbalances(migration), ("before", "predicted", "measured"), strict=True)
    effect = ", ".join(f"{imbalance:.1f}% {when}" for imbalance, when in known if imbalance is not None)
    parts = [f"by {migration.by}", migration.reason, *_costs(migration), *([f"imbalance {effect}"] if effect else [])]
    return outcome_in_words(migration) + cell("".join(f"; {part}" for part in parts), "dim")
