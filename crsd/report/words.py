"""A report in words. The terminal and the page say the same."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from crsd.client.report import ReportedNode, ReportResult
from crsd.model.totals import HOUR_S
from crsd.model.words.text import count, listed
from crsd.model.words.units import GIB, show_duration, show_size

MOST_NODES = 10


def show_downtime(seconds: float) -> str:
    return f"{1000 * seconds:.0f}ms" if seconds < 1 else show_duration(seconds)


def span_in_words(report: ReportResult) -> str:
    since, until = (datetime.fromisoformat(time).astimezone() for time in (report.since, report.until))
    return f"{since:%Y-%m-%d %H:%M} to {until:%Y-%m-%d %H:%M %Z}"


def longest_overloaded(report: ReportResult) -> list[ReportedNode]:
    return [node for node in report.nodes[:MOST_NODES] if node.overloaded_hours]


def show_hours(hours: float) -> str:
    return show_duration(hours * HOUR_S)


def moves_in_words(migrations: int, failed: int, moved_gib: float) -> str:
    """'3 migrations, 1 failed; 16 GiB of memory moved'."""
    text = count(migrations, "migration") + (f", {failed} failed" if failed else "")
    return text + (f"; {show_size(moved_gib * GIB)} of memory moved" if moved_gib else "")


def findings(report: ReportResult) -> Iterator[tuple[str, str]]:
    """A heading and a sentence for each thing that the report can tell."""
    refused = f"; {report.refused} refused before the start" if report.refused else ""
    yield "Moves", moves_in_words(report.migrations, report.failed, report.moved_gib) + refused
    if report.migrations:
        yield "By", _shares(report.by)
        yield "For", _shares(report.work)
    if report.mean_duration_s is not None:
        downtime_s = report.longest_downtime_s
        longest = "" if downtime_s is None else f"; the longest downtime was {show_downtime(downtime_s)}"
        yield "Cost", f"a migration took {show_duration(report.mean_duration_s)} on average{longest}"
    if report.imbalance_before is not None and report.imbalance_after is not None:
        effect = f"{report.imbalance_before:.1f}% before a balancing move, and {report.imbalance_after:.1f}% after"
        yield "Gain", f"on average, the imbalance was {effect}"
    if report.orders:
        yield "Orders", _shares(report.orders)
    if (use := report.use) is None:
        yield "Overload", "not known, since no leader has recorded the load in this time"
        return
    watched = f"in the {show_hours(use.watched_hours)} that crsd has watched"
    if report.overloaded_hours:
        nodes = count(sum(node.overloaded_hours > 0 for node in report.nodes), "node")
        yield "Overload", f"{show_hours(report.overloaded_hours)}, summed over {nodes}, {watched}"
    else:
        yield "Overload", f"none {watched}"
    yield "CPU", f"{use.cpu:.0%} on average, {use.cpu_peak:.0%} at the peak"
    yield "Memory", f"{use.mem:.0%} on average, {use.mem_peak:.0%} at the peak"


def _shares(numbers: Mapping[str, int]) -> str:
    return listed([f"{name} {number}" for name, number in numbers.items()], 10)
