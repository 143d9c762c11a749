"""Past migrations and explanations, for people."""

from collections.abc import Sequence
from datetime import datetime

from rich.console import Group, RenderableType
from rich.text import Text

from crsd.cli.listing import Listing, Row, route
from crsd.cli.loads import cell
from crsd.model.moves import Explanation, Verdict
from crsd.model.units import show_duration
from crsd.protocol.ledger import Record

RECORDS_EXPLAINED = 5
_HEADINGS = ("Started", "Guest", "Move", "Outcome", "Took", "Imbalance", "Measured", "Reason")
_STYLES = {"succeeded": "green", "failed": "red", "refused": "yellow", "unknown": "red"}


def history_view(records: Sequence[Record], *, plain: bool, indent: int = 0) -> Listing:
    """Oldest first, in local time. The imbalance goes from before the move to what was predicted for it."""
    return Listing((_record_row(record, plain) for record in records), headings=_HEADINGS, indent=indent)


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
        route(f"{move.imbalance_before:4.1f}", f"{move.imbalance_after:4.1f}%", plain=plain),
        cell("   -" if measured is None else f"{measured:4.1f}%"),
        reason,
    )


def explanation_view(explanation: Explanation, records: Sequence[Record], *, plain: bool) -> Group:
    parts: list[RenderableType] = [cell(explanation.summary, "bold")]
    if explanation.rules:
        parts += ["", cell("Its rules", "bold"), Listing((cell(rule),) for rule in explanation.rules)]
    if explanation.targets:
        rows = (_verdict_row(verdict) for verdict in explanation.targets)
        parts += ["", cell("Target by target", "bold"), Listing(rows)]
    if not records:
        return Group(*parts, "", cell("No migration of it is on record.", "dim"))
    latest = history_view(records[-RECORDS_EXPLAINED:], plain=plain, indent=2)
    return Group(*parts, "", cell("Its latest migrations", "bold"), latest)


def _verdict_row(verdict: Verdict) -> Row:
    refusal = verdict.refusal
    if refusal is None:
        return cell(verdict.target), cell("yes", "green"), cell(verdict.detail)
    why = cell(verdict.detail if refusal.detail in verdict.detail else f"{verdict.detail}; {refusal.detail}")
    return cell(verdict.target), cell("no", "red"), why + cell(f" ({refusal.setting})" * bool(refusal.setting), "dim")
