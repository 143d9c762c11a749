"""Finding guests, and a guest."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence

from fastapi import APIRouter
from starlette.responses import Response

from crsd.client.api import Client
from crsd.client.results import TargetVerdict
from crsd.model.cluster import Guest
from crsd.model.errors import InputError
from crsd.web.answers import Answer
from crsd.web.pages.loads import Inventory, natural
from crsd.web.pages.visit import Sheet, Visiting, sheet_of
from crsd.web.pages.weeks import guest_week, week_chart

router = APIRouter()

GUESTS_PER_PAGE = 50
TARGETS_PER_PAGE = 10
ORDERINGS: Mapping[str, Callable[[Guest], float]] = {
    "name": lambda _guest: 0,
    "cpu": lambda guest: -guest.cpu_used,
    "memory": lambda guest: -guest.footprint,
}
"""The inventory is in the order of names."""


def guest_sheet(guests: Iterable[Guest], sort: str, page: int) -> Sheet[Guest]:
    return sheet_of(sorted(guests, key=ORDERINGS.get(sort, ORDERINGS["name"])), page, GUESTS_PER_PAGE)


def matching(guests: Iterable[Guest], text: str) -> list[Guest]:
    """The guests that have every word: anywhere in their sid, name, tags or pool, or whole after 'tag:' or 'pool:'."""
    found = list(guests)
    for word in text.casefold().split()[:10]:
        kind, _, value = word.partition(":")
        if kind == "tag":
            found = [one for one in found if value in map(str.casefold, one.tags)]
        elif kind == "pool":
            found = [one for one in found if value == one.pool.casefold()]
        else:
            found = [one for one in found if word in " ".join((one.sid, one.name, one.pool, *one.tags)).casefold()]
    return found


@router.get("/guests")
async def guests(visit: Visiting, find: str = "", sort: str = "", page: int = 1) -> Response:
    inventory = await visit.ask(Inventory.fetch)
    found = matching(inventory.value.guests.values() if inventory.value else (), find)
    sheet = guest_sheet(found, sort, page)
    return visit.page("guests.html", inventory=inventory, guests=sheet, sort=sort if sort in ORDERINGS else "name")


@router.get("/guests/{word:path}")
async def guest(visit: Visiting, word: str, page: int = 1) -> Response:
    explanation, inventory = await asyncio.gather(visit.ask(Client.explain, word), visit.ask(Inventory.fetch))
    if isinstance(explanation.error, InputError):
        return visit.missing("Guests", explanation.error)
    sid = explanation.value.sid if explanation.value else word
    known = inventory.value and inventory.value.guests.get(sid)
    return visit.page(
        "guest.html",
        sid=sid,
        guest=known,
        explanation=explanation,
        verdicts=sheet_of(_alike(explanation.value.targets) if explanation.value else [], page, TARGETS_PER_PAGE),
        targets=sorted(inventory.value.nodes, key=natural) if inventory.value else [],
        week=await visit.ask(guest_week, sid) if known else Answer(error=explanation.error or inventory.error),
        week_chart=week_chart,
    )


def _alike(verdicts: Sequence[TargetVerdict]) -> list[list[TargetVerdict]]:
    """Targets with the same verdict share a row."""
    groups: dict[object, list[TargetVerdict]] = {}
    for verdict in verdicts:
        groups.setdefault((verdict.detail, verdict.refusal), []).append(verdict)
    return list(groups.values())
