"""`crsd explain` for people."""

from collections.abc import Iterable

from rich.console import Group, RenderableType

from crsd.cli.views.history import HistoryView
from crsd.cli.views.layout import Rows, TextRow, cell
from crsd.client.results import ExplainResult, TargetVerdict
from crsd.model.words.text import listed

MIGRATIONS_EXPLAINED = 5


def explanation_view(explanation: ExplainResult) -> Group:
    parts: list[RenderableType] = [cell(explanation.summary, "bold")]
    if explanation.rules:
        parts += ["", cell("Its rules", "bold"), Rows([(cell(rule),) for rule in explanation.rules])]
    if explanation.targets:
        parts += ["", cell("Target by target", "bold"), Rows(_verdict_rows(explanation.targets))]
    if not explanation.migrations:
        return Group(*parts, "", cell("No migration of it is on record.", "dim"))
    latest = HistoryView(explanation.migrations[-MIGRATIONS_EXPLAINED:], indent=2)
    return Group(*parts, "", cell("Its latest migrations", "bold"), latest)


def _verdict_rows(verdicts: Iterable[TargetVerdict]) -> list[TextRow]:
    """Targets with the same verdict share a row."""
    alike: dict[object, list[TargetVerdict]] = {}
    for verdict in verdicts:
        alike.setdefault((verdict.detail, verdict.refusal), []).append(verdict)
    return [(cell(listed([one.target for one in own])), *_verdict(own[0])) for own in alike.values()]


def _verdict(verdict: TargetVerdict) -> TextRow:
    refusal = verdict.refusal
    if refusal is None:
        return cell("yes", "green"), cell(verdict.detail)
    why = cell(verdict.detail if refusal.detail in verdict.detail else f"{verdict.detail}; {refusal.detail}")
    return cell("no", "red"), why + cell(f" ({refusal.setting})" * bool(refusal.setting), "dim")
