"""The settings, the rules and the members; and what a change of settings would have done last week."""

import asyncio
import json
from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import JsonValue
from starlette.responses import RedirectResponse, Response

from crsd.client.api import Client
from crsd.client.config import SettingsResult
from crsd.model.cluster import Cluster
from crsd.model.errors import InputError
from crsd.model.words.doubts import warnings_to
from crsd.model.words.names import Names
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.strategies.violations import violations
from crsd.settings.cluster.overrides import overridden, warn_if_doubtful
from crsd.settings.schema import AgentSettings, BalancerSettings, Settings
from crsd.web.orders import Config
from crsd.web.pages.loads import natural
from crsd.web.pages.templates import address
from crsd.web.pages.visit import Visit, Visiting, sheet_of

router = APIRouter()

ROWS_PER_PAGE = 25


@dataclass(frozen=True, slots=True)
class RuleRow:
    text: str
    guests: int
    is_strict: bool
    holds: bool


@dataclass(frozen=True, slots=True)
class Change:
    """`new` is as a person would type it."""

    key: str
    old: str
    new: str


@router.get("/settings")
async def settings(visit: Visiting, rules: int = 1, agents: int = 1) -> Response:
    shown, found = await asyncio.gather(visit.ask(Client.show_settings), visit.ask(_rules))
    members = visit.status.value.agents if visit.status.value else ()
    in_order = sorted(members, key=lambda agent: (agent.live and not agent.trouble, natural(agent.name)))
    return visit.page(
        "settings.html",
        shown=shown,
        values={own.key: as_typed(own.value) for own in shown.value.settings} if shown.value else {},
        found=found,
        rules=sheet_of(found.value or [], rules, ROWS_PER_PAGE),
        agents=sheet_of(in_order, agents, ROWS_PER_PAGE),
    )


@router.get("/settings/change")
async def change_one(key: str, value: str = "") -> Response:
    return RedirectResponse(address("/orders/config", {f"set.{key}": value or "[]"}), 303)


async def foresee_change(visit: Visit, order: Config) -> dict[str, object]:
    """For the order's page."""
    shown = await visit.ask_afresh(Client.show_settings)
    changes, mistake = [], ""
    doubts = list[str]()
    try:
        changes = _changes(order, shown.value) if shown.value else []
    except InputError as error:
        mistake = str(error)
    with warnings_to(doubts.append):
        for change in changes:
            warn_if_doubtful(change.key, change.new)
    trial = visit.console.trials.look_at(tuple(changes))
    return {"preview": shown, "changed": changes, "mistake": mistake, "doubts": doubts, "trial": trial}


async def replay_change(visit: Visit, order: Config) -> None:
    async with Client(visit.console.settings) as client:
        changes = _changes(order, await client.show_settings())
        present = await client.settings_in_force()
    if visit.console.is_demo:
        # Its rounds come every second, which would make a week ten times as long to replay.
        balancer = present.balancer.model_copy(update={"interval": BalancerSettings().interval})
        present = present.model_copy(update={"balancer": balancer, "agent": AgentSettings()})
    changed = overridden(present, {key: json.dumps(value) for key, value in order.values.items()})[0]
    await visit.console.trials.begin(tuple(changes), present, changed)


def as_typed(value: JsonValue) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def _changes(order: Config, shown: SettingsResult) -> list[Change]:
    old = {own.key: own.value for own in shown.settings}
    different = ((key, value) for key, value in order.values.items() if value != old.get(key))
    return [Change(key, as_typed(old.get(key)), as_typed(value)) for key, value in different]


async def _rules(client: Client) -> list[RuleRow]:
    return await asyncio.to_thread(_judged, await client.snapshot(), await client.settings_in_force())


def _judged(cluster: Cluster, settings: Settings) -> list[RuleRow]:
    """Those that are broken first."""
    index = ClusterIndex(cluster, settings)
    assignment = Assignment.at_present(index)
    names = Names(index.guests)
    rows = (
        RuleRow(names.sentence(describe(rule)), len(rule.guests), rule.strict, not violations(assignment, rule))
        for rule in index.rulebook.rules
    )
    return sorted(rows, key=lambda row: (row.holds, not row.is_strict, row.text))
