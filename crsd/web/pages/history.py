"""The history: the nodes' weeks, migrations and orders, the report, and both as files."""

import asyncio
import csv
import io
import re
import time
from collections.abc import Sequence
from datetime import tzinfo
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel
from starlette.responses import Response

from crsd.client.api import Client
from crsd.client.history import PAGE
from crsd.client.report import ReportResult
from crsd.client.results import EndedMigration, HistoryResult
from crsd.model.errors import InputError
from crsd.model.words.text import printable
from crsd.report.page import charts_of, report_page
from crsd.report.since import parse_since
from crsd.report.words import findings, longest_overloaded
from crsd.web.answers import Answer
from crsd.web.console import console_of
from crsd.web.pages.loads import Inventory, by_name
from crsd.web.pages.visit import Visiting, sheet_of
from crsd.web.pages.weeks import node_weeks, week_chart

router = APIRouter()

CHARTS_PER_PAGE = 6
ROWS_PER_PAGE = 25
_COLUMNS = (
    *("time", "sid", "name", "source", "target", "outcome", "duration_s", "downtime_s", "size", "transferred"),
    *("by", "work", "reason", "detail", "id"),
)


class Filters(BaseModel):
    """The leader applies the first three."""

    since: str = "7d"
    guest: str = ""
    node: str = ""
    outcome: str = ""
    by: str = ""
    page: int = 1
    orders: int = 1
    charts: int = 1

    def kept(self, migrations: Sequence[EndedMigration]) -> list[EndedMigration]:
        return [one for one in migrations if self.outcome in ("", one.outcome) and self.is_by(one.by)]

    def is_by(self, who: str) -> bool:
        return self.by.strip().casefold() in who.casefold()


@router.get("/history")
async def history(visit: Visiting, filters: Annotated[Filters, Query()]) -> Response:
    names = [load.name for load in by_name(visit.status.value.nodes)] if visit.status.value else []
    charted = sheet_of([name for name in names if filters.node in ("", name)], filters.charts, CHARTS_PER_PAGE)
    found, inventory = await asyncio.gather(
        visit.ask(_archive, filters.guest.strip(), filters.node, filters.since, PAGE), visit.ask(Inventory.fetch)
    )
    weeks = await visit.ask(node_weeks, tuple(charted.rows)) if charted.rows else Answer([], time.time())
    result = found.value or HistoryResult(())
    return visit.page(
        "history.html",
        filters=filters,
        names=names,
        found=found,
        migrations=sheet_of(filters.kept(result.migrations)[::-1], filters.page, ROWS_PER_PAGE),
        orders=sheet_of([one for one in result.orders[::-1] if filters.is_by(one.by)], filters.orders, ROWS_PER_PAGE),
        charted=charted,
        weeks=weeks,
        inventory=inventory,
        week_chart=week_chart,
    )


@router.get("/history.csv")
async def history_file(request: Request, filters: Annotated[Filters, Query()]) -> Response:
    async with Client(console_of(request).settings) as client:
        result = await _archive(client, filters.guest.strip(), filters.node, filters.since, None)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    writer.writerows([_cell(getattr(one, name)) for name in _COLUMNS] for one in filters.kept(result.migrations))
    # Excel takes a file for UTF-8 only by its byte-order mark.
    return _download(text.getvalue().encode("utf-8-sig"), "crsd-history.csv", "text/csv")


@router.get("/history/report")
async def report(visit: Visiting, since: str = "30d") -> Response:
    found = await visit.ask(_report, since, visit.zone)
    result = found.value
    return visit.page(
        "report.html",
        since=since,
        report=found,
        findings=list(findings(result)) if result else [],
        charts=charts_of(result, visit.zone) if result else [],
        overloaded=longest_overloaded(result) if result else [],
    )


@router.get("/history/report.html")
async def report_file(request: Request, since: str = "30d") -> Response:
    async with Client(console_of(request).settings) as client:
        return _download(report_page(await _report(client, since)).encode(), "crsd-report.html", "text/html")


async def _archive(client: Client, guest: str, node: str, since: str, last: int | None) -> HistoryResult:
    return await client.archive(guest, node, _start(since), last)


async def _report(client: Client, since: str, zone: tzinfo | None = None) -> ReportResult:
    return await client.report(_start(since), zone)


def _start(since: str) -> float:
    try:
        return parse_since(since)
    except ValueError as error:
        raise InputError(str(error)) from None


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula, also after a semicolon where that parts the cells."""
    if isinstance(value, float):
        return round(value, 3)
    return re.sub(r"(^|;)(?=\s*[-=+@])", r"\1'", printable(value)) if isinstance(value, str) else value


def _download(content: bytes, name: str, kind: str) -> Response:
    return Response(content, media_type=kind, headers={"Content-Disposition": f'attachment; filename="{name}"'})
