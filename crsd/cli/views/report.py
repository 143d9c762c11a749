"""A report for the terminal."""

from rich.console import Group, RenderableType

from crsd.cli.views.history import HistoryView
from crsd.cli.views.layout import Rows, cell
from crsd.client.report import ReportResult
from crsd.model.words.text import show_guest
from crsd.report.words import findings, longest_overloaded, moves_in_words, show_hours, span_in_words

FAILURES_SHOWN = 5


def report_view(report: ReportResult) -> Group:
    rows = [(cell(name, "bold"), cell(text)) for name, text in findings(report)]
    parts: list[RenderableType] = [cell(f"Cluster {report.cluster}, {span_in_words(report)}", "bold"), "", Rows(rows)]
    if overloaded := longest_overloaded(report):
        nodes = [(cell(node.name), cell(show_hours(node.overloaded_hours))) for node in overloaded]
        parts += ["", cell("Overloaded longest", "bold"), Rows(nodes)]
    if report.guests:
        guests = [
            (
                cell(show_guest(guest.sid, guest.name)),
                cell(moves_in_words(guest.migrations, guest.failed, guest.moved_gib)),
            )
            for guest in report.guests
        ]
        parts += ["", cell("Moved most", "bold"), Rows(guests)]
    if report.failures:
        parts += ["", cell("Latest failures", "bold"), HistoryView(report.failures[-FAILURES_SHOWN:], indent=2)]
    return Group(*parts)
