"""The pages that look ahead: advice, maintenance and capacity."""

from fastapi import APIRouter
from starlette.responses import Response

from crsd.client import moves
from crsd.client.api import Client
from crsd.client.roll.course import last_roll
from crsd.model.capacity import CapacityResult, Loss
from crsd.model.errors import InputError
from crsd.model.words.options import option_value, parse_cores, parse_memory
from crsd.report import capacity as words
from crsd.web.pages.loads import by_name, changes, natural
from crsd.web.pages.visit import Visiting, sheet_of

router = APIRouter()

MOVES_PER_PAGE = 20
LOSSES_PER_PAGE = 25


@router.get("/advice")
async def advice(visit: Visiting, page: int = 1) -> Response:
    answer = await visit.ask(moves.advice)
    result = answer.value
    return visit.page(
        "advice.html",
        advice=answer,
        sheet=sheet_of(result.advice if result else (), page, MOVES_PER_PAGE),
        changes=changes(result.before, result.after) if result else [],
    )


@router.get("/maintenance")
async def maintenance(visit: Visiting) -> Response:
    loads = by_name(visit.status.value.nodes if visit.status.value else ())
    return visit.page("maintenance.html", loads=loads, last=(await visit.ask(last_roll)).value)


@router.get("/capacity")
async def capacity(visit: Visiting, maxcpu: str = "4", maxmem: str = "16GiB", page: int = 1) -> Response:
    try:
        size = option_value("Cores", parse_cores, maxcpu), option_value("Memory", parse_memory, maxmem)
        mistake = ""
    except InputError as error:
        size, mistake = None, str(error)
    answer = await visit.ask(Client.capacity, *(size or ()))
    result = answer.value
    return visit.page(
        "capacity.html",
        capacity=answer,
        maxcpu=maxcpu,
        maxmem=maxmem,
        mistake=mistake,
        words=words,
        sheet=sheet_of(_worst_first(result) if result else (), page, LOSSES_PER_PAGE),
    )


def _worst_first(result: CapacityResult) -> list[Loss]:
    return sorted(
        result.losses, key=lambda loss: (loss.verdict == "yes", not loss.cpu_short, loss.scope, natural(loss.name))
    )
