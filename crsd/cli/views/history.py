"""Past migrations and explanations, for people."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from crsd.cli.views.listing import Listing, Row, route
from crsd.cli.views.loads import cell
from crsd.model.moves import Explanation, Verdict
from crsd.model.units import show_duration
from crsd.protocol.ledger import Record

RECORDS_EXPLAINED = 5
_HEADINGS = ("Started", "Guest", "Move", "Outcome", "Took", "Before", "Predicted", "Measured", "Reason")
_STYLES = {"succeeded": "green", "failed": "red", "refused": "yellow", "unknown": "red"}


@dataclass(frozen=True, slots=True)
class HistoryView:
    """Oldest first, in local time: a table, or sentences where that would not fit. The percentages are imbalances."""

    records: Sequence[Record]
    indent: int = 0

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        plain = options.ascii_only
        rows = [_record_row(record, plain) for record in self.records]
        table = Listing(rows, headings=_HEADINGS, indent=self.indent)
        if table.cells_width <= options.max_width:
            yield table
        else:
            told = ((*row[:3], _told(record)) for row, record in zip(rows, self.records, strict=True))
            yield Listing(told, indent=self.indent)


def outcome_in_words(record: Record) -> Text:
    how = f" in {show_duration(record.duration_s)}" if record.outcome == "succeeded" else f": {record.detail}"
    return Text.assemble(cell(record.outcome, _STYLES[record.outcome]), cell(how))


def _record_row(record: Record, plain: bool) -> Row:
    move, measured = record.move, record.imbalance_measured
    reason = cell(move.reason, "dim")
    if record.detail:
        reason += cell("; ", "dim") + cell(record.detail, "" if record.outcome == "succeeded" else "red")
    return (
        cell(f"{datetime.fromtimestamp(record.started_at):%b %d %H:%M}"),
        cell(move.sid),
        route(move.source, move.target, plain=plain),
        cell(record.outcome, _STYLES[record.outcome]),
        cell(show_duration(record.duration_s)),
        cell(f"{move.imbalance_before:5.1f}%"),
        cell(f"{move.imbalance_after:8.1f}%"),
        cell(f"{'-':>8}" if measured is None else f"{measured:7.1f}%"),
        reason,
    )


def _told(record: Record) -> Text:
    move, measured = record.move, record.imbalance_measured
    effect = f"imbalance {move.imbalance_before:.1f}% before, {move.imbalance_after:.1f}% predicted"
    effect += "" if measured is None else f", {measured:.1f}% measured"
    return outcome_in_words(record) + cell(f"; {move.reason}; {effect}", "dim")


def explanation_view(explanation: Explanation, records: Sequence[Record]) -> Group:
    parts: list[RenderableType] = [cell(explanation.summary, "bold")]
    if explanation.rules:
        parts += ["", cell("Its rules", "bold"), Listing((cell(rule),) for rule in explanation.rules)]
    if explanation.targets:
        rows = (_verdict_row(verdict, explanation) for verdict in explanation.targets)
        parts += ["", cell("Target by target", "bold"), Listing(rows)]
    if not records:
        return Group(*parts, "", cell("No migration of it is on record.", "dim"))
    latest = HistoryView(records[-RECORDS_EXPLAINED:], indent=2)
    return Group(*parts, "", cell("Its latest migrations", "bold"), latest)


def _verdict_row(verdict: Verdict, explanation: Explanation) -> Row:
    refusal = verdict.refusal
    if refusal is None:
        return cell(verdict.target), cell("yes", "green"), cell(verdict.detail)
    if verdict.detail == refusal.detail and refusal == explanation.refusal:
        return cell(verdict.target), cell("no", "red"), cell("for the reason above", "dim")
    why = cell(verdict.detail if refusal.detail in verdict.detail else f"{verdict.detail}; {refusal.detail}")
    return cell(verdict.target), cell("no", "red"), why + cell(f" ({refusal.setting})" * bool(refusal.setting), "dim")
