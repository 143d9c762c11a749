"""The routes under /api/v1. They ask the leader afresh, so a script sees what it has just done."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from fastapi import APIRouter, Body, Depends, Path, Query, Request, Security
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from crsd.client import moves
from crsd.client.api import Client
from crsd.client.check import CheckResult
from crsd.client.config import SettingsResult
from crsd.client.history import PAGE
from crsd.client.offline import PlaceResult
from crsd.client.report import ReportResult
from crsd.client.results import ExplainResult, HistoryResult, PlanResult, StatusResult
from crsd.files.cluster_file import dump_cluster
from crsd.model.capacity import CapacityResult
from crsd.model.cluster import Label, Name
from crsd.model.errors import InputError
from crsd.report.since import parse_since
from crsd.web.console import console_of
from crsd.web.orders import ORDERS, Ceiling, Order, checked, give, require_operator
from crsd.web.values import Cores, Memory, Names, Since


@dataclass(frozen=True, slots=True)
class Failure:
    error: str


router = APIRouter(
    # The guards check the token. This only puts it in the description.
    dependencies=[Security(HTTPBearer(auto_error=False, scheme_name="token"))],
    responses={
        "4XX": {"model": Failure, "description": "A mistake in the request, or no right to make it"},
        503: {"model": Failure, "description": "No leader answers, or it cannot do this now"},
    },
)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class StatusOptions(Options):
    check: bool = False


class HistoryOptions(Options):
    guest: Label = ""
    node: Label = ""
    since: Since | None = None
    last: int = Field(PAGE, ge=1)
    all: bool = False


class ReportOptions(Options):
    since: Since | None = Field(None, description="By default 30d.")


class CapacityOptions(Options):
    maxcpu: Cores | None = None
    maxmem: Memory | None = None


class PlanOptions(Options):
    drain: list[Name] = []
    ceiling: Ceiling | None = None
    double_up: bool = False


class Place(Options):
    maxcpu: Cores
    maxmem: Memory
    count: int | None = Field(None, ge=1, le=10_000)
    tags: Names = ()


async def _client(request: Request) -> AsyncIterator[Client]:
    async with Client(console_of(request).settings) as client:
        yield client


Leader = Annotated[Client, Depends(_client)]


def _json(result: object, status: int = 200) -> Response:
    return Response(to_json(result, by_alias=False), status, media_type="application/json")


@router.get("/status", response_model=StatusResult | CheckResult)
async def status(client: Leader, options: Annotated[StatusOptions, Query()]) -> Response:
    """What the leader sees and does. With `check`, only whether all is well."""
    result = await client.status()
    return _json(CheckResult.of(result) if options.check else result)


@router.get("/advice", response_model=moves.AdviceResult)
async def advice(client: Leader) -> Response:
    """Every move that crsd would make, in order."""
    return _json(await moves.advice(client))


@router.get("/history", response_model=HistoryResult)
async def history(client: Leader, options: Annotated[HistoryOptions, Query()]) -> Response:
    """Migrations by anyone, and orders."""
    last = None if options.all else options.last
    return _json(await client.archive(options.guest, options.node, options.since or 0.0, last))


@router.get("/report", response_model=ReportResult)
async def report(client: Leader, options: Annotated[ReportOptions, Query()]) -> Response:
    """What crsd did in a period, and what that gained."""
    return _json(await client.report(parse_since("30d") if options.since is None else options.since))


@router.get("/capacity", response_model=CapacityResult)
async def capacity(client: Leader, options: Annotated[CapacityOptions, Query()]) -> Response:
    """The losses that are survived. With `maxmem`, how many more such guests fit."""
    if options.maxcpu is not None and options.maxmem is None:
        raise InputError("needs maxmem too", place="maxcpu")
    return _json(await client.capacity(1 if options.maxcpu is None else options.maxcpu, options.maxmem))


@router.get("/guests/{guest:path}", response_model=ExplainResult)
async def explain(client: Leader, guest: Annotated[Name, Path(description="A sid, a VMID or a name.")]) -> Response:
    """Why a guest stays or moves, target by target."""
    try:
        return _json(await client.explain(guest))
    except InputError as error:
        raise HTTPException(404, str(error)) from None


@router.get("/plan", response_model=PlanResult)
async def plan(client: Leader, options: Annotated[PlanOptions, Query()]) -> Response:
    """The moves that the leader would make, also if nodes were drained."""
    return _json(await client.plan(options.drain, options.ceiling, double_up=options.double_up))


@router.get("/snapshot", response_model=dict[str, Any])
async def snapshot(client: Leader) -> Response:
    """The cluster, as a cluster file."""
    return _json(dump_cluster(await client.snapshot()))


@router.get("/config", response_model=SettingsResult)
async def show_config(client: Leader, key: Label = "") -> Response:
    """The settings that the leader works with, and where each comes from."""
    return _json(await client.show_settings(key))


@router.post("/place", response_model=PlaceResult)
async def place(client: Leader, options: Place) -> Response:
    """Where new guests would go. This changes nothing, so a viewer may ask."""
    return _json(await client.place(options.maxcpu, options.maxmem, options.count, options.tags))


def _giving(kind: type[Order]) -> Callable[..., Awaitable[Response]]:
    async def route(request: Request, order: Order | None = None) -> Response:
        result = await give(request, order or checked(kind, {}))
        return _json(result, 409 if getattr(result, "state", "") == "refused" else 200)

    route.__annotations__["order"] = Annotated[kind | None, Body()]
    return route


for _verb, _kind in ORDERS.items():
    _result = get_type_hints(_kind.give)["return"]
    router.add_api_route(
        f"/{_verb}",
        _giving(_kind),
        methods=["POST"],
        name=_verb,
        description=_kind.__doc__,
        dependencies=[Depends(require_operator)],
        response_model=_result,
        responses={409: {"model": _result, "description": "Refused, with the reason"}}
        if _kind.may_be_refused
        else None,
    )
