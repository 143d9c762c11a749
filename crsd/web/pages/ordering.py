"""Orders from the pages. Each has a page that says what will happen, and leaves a notice of what did.

The address holds what the order is about, and the form what the person adds.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastapi import APIRouter, Depends
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse, Response

from crsd.client import moves
from crsd.client.api import Client
from crsd.client.results import DrainResult, OrderResult, SkippedGuest
from crsd.client.roll.results import RollResult
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.names import Names
from crsd.model.words.text import count, listed, show_guest
from crsd.web import orders
from crsd.web.logins.sessions import Notice
from crsd.web.orders import ORDERS, Order, checked, give, require_operator
from crsd.web.pages.loads import Inventory, changes
from crsd.web.pages.settings import foresee_change, replay_change
from crsd.web.pages.templates import guest_address, node_address
from crsd.web.pages.visit import Visit, Visiting

router = APIRouter(prefix="/orders", dependencies=[Depends(require_operator)])

MOST_DETAILS = 8
_LISTS = ("nodes", "ids", "guests", "unset")
_SETTING = "set."
_IN_ADDRESS = (*_LISTS, "guest", "node", "ceiling", "double_up", "resume", "abort")
"""What an order's page shows of its address. A link must not slip in more, such as a reason or an end."""
_IN_FORM = ("reason", "for", "restore", "node", "ids", "ceiling", "double_up")


@router.get("/{verb}")
async def propose(visit: Visiting, verb: str) -> Response:
    return await _proposal(visit, verb, {})


@router.post("/config/replay")
async def replay(visit: Visiting) -> Response:
    await replay_change(visit, checked(orders.Config, _about(visit)))
    return RedirectResponse(f"/orders/config?{visit.request.query_params}", 303)


@router.post("/{verb}")
async def confirm(visit: Visiting, verb: str) -> Response:
    typed = _fields(await visit.request.form(max_files=0), _IN_FORM)
    try:
        order = checked(_kind(verb), _about(visit) | typed)
        result = await give(visit.request, order)
    except (InputError, UnavailableError) as error:
        return await _proposal(visit, verb, typed, error)
    visit.session.notices.append(_notice(result))
    return RedirectResponse(_origin(order), 303)


async def _proposal(visit: Visit, verb: str, typed: Mapping[str, object], error: Exception | None = None) -> Response:
    order = checked(_kind(verb), _about(visit))
    return visit.page(
        f"orders/{verb}.html",
        200 if error is None else 400 if isinstance(error, InputError) else 503,
        order=order,
        typed=typed,
        error=error,
        back=_origin(order),
        **await _foreseen(visit, order),
    )


def _kind(verb: str) -> type[Order]:
    if verb not in ORDERS:
        raise HTTPException(404)
    return ORDERS[verb]


def _about(visit: Visit) -> dict[str, object]:
    return _fields(visit.request.query_params, _IN_ADDRESS)


def _fields(sent: ImmutableMultiDict[str, Any], taken: tuple[str, ...]) -> dict[str, object]:
    """A field that is left empty is not given."""
    keys = [key for key in taken if str(sent.get(key, "")).strip()]
    fields = {key: sent.getlist(key) if key in _LISTS else sent[key] for key in keys}
    settings = {key.removeprefix(_SETTING): sent[key] for key in sent if key.startswith(_SETTING)}
    return fields | ({"set": settings} if settings else {})


async def _foreseen(visit: Visit, order: Order) -> dict[str, object]:
    """What its page needs in order to say what will happen."""
    facts: dict[str, object] = {"changes": changes}
    match order:
        case orders.Move() | orders.Roll(resume=False, abort=False):
            facts["preview"] = await visit.ask_afresh(_dry_run, order)
        case orders.Drain():
            facts["preview"] = await visit.ask_afresh(_dry_run, order)
            facts["inventory"] = await visit.ask(Inventory.fetch)
        case orders.Approve() | orders.Dismiss():
            facts["preview"] = await visit.ask_afresh(moves.advice)
        case orders.Config():
            facts |= await foresee_change(visit, order)
        case orders.OfGuests():
            inventory = (await visit.ask(Inventory.fetch)).value
            facts["named"] = listed(list(map(Names(inventory.guests if inventory else {}).show, order.named)))
        case orders.Retry():
            inventory = (await visit.ask(Inventory.fetch)).value
            facts["named"] = Names(inventory.guests if inventory else {}).show(order.guest or "")
    return facts


async def _dry_run(client: Client, order: Order) -> object:
    return await order.model_copy(update={"dry_run": True}).give(client)


def _origin(order: Order) -> str:
    """The page that shows its effect."""
    match order:
        case orders.Drain(nodes=(node,)) | orders.Undrain(nodes=(node,)):
            return node_address(node)
        case orders.Forget():
            return "/nodes"
        case orders.Move(guest=str(guest)) | orders.OfGuests(guest=str(guest)) | orders.Retry(guest=str(guest)):
            return guest_address(guest)
        case orders.Approve() | orders.Dismiss():
            return "/advice"
        case orders.Roll():
            return "/maintenance"
        case orders.Config():
            return "/settings"
    return "/"


def _notice(result: object) -> Notice:
    match result:
        case DrainResult():
            text = f"Draining {listed(result.nodes)}."
            if result.skipped:
                text += f" {count(len(result.skipped), 'guest')} will stay."
            return _told(text, result.skipped, result.warnings)
        case moves.MoveResult(state="refused"):
            return Notice("critical", f"Refused. {result.message}")
        case moves.MovesResult():
            return _told(result.message, result.skipped, result.warnings)
        case RollResult():
            objections = (*result.objections, *(text for node in result.nodes for text in node.objections))
            blockers = tuple(guest for node in result.nodes for guest in node.blockers)
            told = _told(f"{result.summary[:1].upper()}{result.summary[1:]}.", blockers, objections)
            return replace(told, level="critical") if result.state in ("refused", "failed") else told
        case orders.SettingsChanged():
            return Notice("good", " ".join(own.message for own in result.results))
        case OrderResult():
            return Notice("good", result.message)
    raise TypeError(f"no notice for {result!r}")


def _told(text: str, skipped: tuple[SkippedGuest, ...], warnings: tuple[str, ...]) -> Notice:
    details = [*warnings, *(f"{show_guest(one.sid, one.name)} stays on {one.node}: {one.reason}" for one in skipped)]
    more = [f"and {len(details) - MOST_DETAILS} more"] if len(details) > MOST_DETAILS else []
    return Notice("warning" if details else "good", text, (*details[:MOST_DETAILS], *more))
