"""The overview, the list of nodes, and a node."""

import asyncio
from collections.abc import Sequence

from fastapi import APIRouter
from starlette.responses import Response

from crsd.client.api import Client
from crsd.client.results import StatusResult
from crsd.model.errors import InputError
from crsd.model.moves import NodeLoad
from crsd.model.words.lookup import require_node
from crsd.model.words.text import count, listed
from crsd.web.pages.guests import ORDERINGS, guest_sheet
from crsd.web.pages.loads import Inventory, NodeRow, by_name, by_need, node_row
from crsd.web.pages.visit import Visit, Visiting, sheet_of
from crsd.web.pages.weeks import node_weeks, week_chart

router = APIRouter()

MOST_ON_OVERVIEW = 12
NODES_PER_PAGE = 25
LATEST_MIGRATIONS = 5


@router.get("/")
async def overview(visit: Visiting) -> Response:
    status = visit.status.value
    loads = status.nodes if status else ()
    is_large = len(loads) > MOST_ON_OVERVIEW
    shown = by_need(loads)[: MOST_ON_OVERVIEW // 2] if is_large else by_name(loads)
    rows, latest = await asyncio.gather(_rows(visit, shown), visit.ask(Client.archive, "", "", 0.0, LATEST_MIGRATIONS))
    return visit.page(
        "overview.html",
        verdict=status and verdict(status),
        rows=rows,
        tiles=[node_row(load) for load in by_name(loads)] if is_large else [],
        latest=latest,
    )


def verdict(status: StatusResult) -> tuple[str, str]:
    """A level, and whether all is well in one sentence."""
    needing = [matter for matter in status.matters if matter.level != "notice"]
    overloaded = [row.name for row in map(node_row, by_name(status.nodes)) if row.level == "critical" and row.bars]
    clauses = []
    if overloaded:
        clauses.append(f"{listed(overloaded, 2)} {'is' if len(overloaded) == 1 else 'are'} overloaded")
    if needing:
        clauses.append(f"{count(len(needing), 'thing')} {'needs' if len(needing) == 1 else 'need'} a person")
    if status.paused:
        clauses.append("crsd is paused")
    if clauses:
        return needing[0].level if needing else "warning", f"{', and '.join(clauses)}."
    if not (status.ready and status.nodes):
        return "notice", "Waiting for the nodes' reports."
    if draining := [load.name for load in by_name(status.nodes) if load.state == "draining" and load.guests]:
        return "notice", f"Draining {listed(draining, 2)}."
    if away := [load.name for load in by_name(status.nodes) if load.state != "online"]:
        return "notice", f"All is well, with {listed(away, 2)} out of service."
    return "good", "All is well."


@router.get("/nodes")
async def nodes(visit: Visiting, sort: str = "", page: int = 1) -> Response:
    loads = visit.status.value.nodes if visit.status.value else ()
    sheet = sheet_of((by_need if sort == "load" else by_name)(loads), page, NODES_PER_PAGE)
    return visit.page("nodes.html", sheet=sheet, rows=await _rows(visit, sheet.rows))


@router.get("/nodes/{name:path}")
async def node(visit: Visiting, name: str, sort: str = "", page: int = 1) -> Response:
    if (status := visit.status.value) is None:
        return visit.page("node.html", name=name)
    loads = {load.name: load for load in status.nodes}
    try:
        require_node(name, loads)
    except InputError as error:
        return visit.missing("Nodes", error)
    inventory, settings, weeks = await asyncio.gather(
        visit.ask(Inventory.fetch), visit.ask(Client.settings_in_force), visit.ask(node_weeks, (name,))
    )
    known = inventory.value
    return visit.page(
        "node.html",
        name=name,
        row=node_row(loads[name], known, settings.value),
        inventory=inventory,
        node=known and known.nodes.get(name),
        weeks=weeks,
        week_chart=week_chart,
        guests=guest_sheet(known.residents.get(name, ()) if known else (), sort or "memory", page),
        sort=sort if sort in ORDERINGS else "memory",
    )


async def _rows(visit: Visit, loads: Sequence[NodeLoad]) -> list[NodeRow]:
    inventory, settings = await asyncio.gather(visit.ask(Inventory.fetch), visit.ask(Client.settings_in_force))
    return [node_row(load, inventory.value, settings.value) for load in loads]
