"""Fills the report's page. It has no script and fetches nothing, so it can be mailed or printed."""

from collections.abc import Callable
from datetime import datetime, tzinfo

from jinja2 import Environment, PackageLoader, StrictUndefined

from crsd.client.report import ReportedPeriod, ReportResult
from crsd.model.totals import DAY_S
from crsd.model.words.text import printable, show_guest
from crsd.model.words.units import GIB, show_size
from crsd.report.charts import Chart, Layer, TimeAxis
from crsd.report.words import findings, longest_overloaded, show_hours, span_in_words
from crsd.version import VERSION


def report_page(report: ReportResult) -> str:
    templates = Environment(
        loader=PackageLoader("crsd.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "printable": printable,
        "hours": show_hours,
        "gib": lambda gib: show_size(gib * GIB),
        "guest": lambda guest: show_guest(guest.sid, guest.name),
        "local": lambda time: f"{datetime.fromisoformat(time).astimezone():%Y-%m-%d %H:%M}",
    }
    return templates.get_template("report.html.jinja").render(
        report=report,
        span=span_in_words(report),
        findings=list(findings(report)),
        charts=charts_of(report),
        nodes=longest_overloaded(report),
        version=VERSION,
    )


def charts_of(report: ReportResult, zone: tzinfo | None = None) -> list[Chart]:
    """Moves, failures, overload and use, as far as they are on record."""
    if not report.periods:
        return []
    axis = TimeAxis(report, zone)
    step = "day" if report.step_s == DAY_S else "hour"
    moves = [
        Layer("succeeded", "first", lambda period: period.migrations - period.failed),
        Layer("failed", "bad", lambda period: period.failed),
    ]
    failures = [Layer("failed", "bad", lambda period: period.failed)]
    overload = [Layer("overloaded", "warm", lambda period: period.overloaded_hours if period.use else None)]
    use = [
        Layer("CPU", "first", _use("cpu")),
        Layer("CPU peak", "first peak", _use("cpu_peak")),
        Layer("memory", "second", _use("mem")),
        Layer("memory peak", "second peak", _use("mem_peak")),
    ]
    charts = [
        axis.bars(f"Migrations per {step}", moves, "{:,.0f}".format, least=1),
        axis.bars(f"Failures per {step}", failures, "{:,.0f}".format, least=1),
    ]
    if report.use:
        title = f"Hours of overload per {step}, summed over nodes"
        charts += [axis.bars(title, overload, lambda hours: f"{round(hours, 2):g}", least=0.01)]
        charts += [axis.shares("Use of the whole cluster", use)]
    return charts


def _use(name: str) -> Callable[[ReportedPeriod], float | None]:
    return lambda period: getattr(period.use, name) if period.use else None
