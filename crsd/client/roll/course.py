"""Checks, starts, resumes and aborts a rolling update. Each function takes a `Client` first, so `call` runs it."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from crsd.client.api import Client
from crsd.client.roll.follow import Follower, Listener, ShellCommand
from crsd.client.roll.kept import KeptCommand
from crsd.client.roll.results import RollResult
from crsd.client.roll.runner import Runner, unfit_name
from crsd.model.errors import UnavailableError
from crsd.model.needs import DOUBLE_UP
from crsd.protocol.roll import RollProgress, RollRequest


def _ignore(_event: object) -> None:
    pass


async def plan_roll(
    client: Client,
    nodes: Sequence[str] = (),
    ceiling: float | None = None,
    double_up: bool = False,
    run: ShellCommand | None = None,
) -> RollResult:
    """Check these nodes, or all, and touch none."""
    asked = RollRequest(runner="any" if run else "")
    reply = await client.ask("plan_roll", nodes=tuple(nodes), ceiling=ceiling, risks=_risks(double_up), roll=asked)
    if reply.outlook is None:
        raise UnavailableError("the leader's reply lacks what was asked for")
    unfit = [f"{node.name!r}: {why}" for node in reply.outlook.nodes if run and (why := unfit_name(node.name))]
    result = RollResult.of(replace(reply.outlook, objections=(*reply.outlook.objections, *unfit)))
    own = client.settings.node
    if run and any(node.name == own for node in result.nodes):
        warning = f"this machine is {own}: if the command reboots it, the roll stops there until `crsd roll --resume`"
        return replace(result, warnings=(*result.warnings, warning))
    return result


async def roll(
    client: Client,
    nodes: Sequence[str] = (),
    *,
    run: ShellCommand | None = None,
    ceiling: float | None = None,
    double_up: bool = False,
    timeout_s: float | None = None,
    reason: str = "",
    wait: bool = False,
    notify: Listener = _ignore,
) -> RollResult:
    """Check the nodes, and roll them unless that is refused. With `run` it waits in any case."""
    result = await plan_roll(client, nodes, ceiling, double_up, run)
    notify(result)
    if result.state == "refused":
        return result
    asked = RollRequest(secrets.token_hex(8), _mark(run), timeout_s)
    risks = {risk for node in result.nodes for move in node.moves for risk in move.risks}.union(_risks(double_up))
    names = tuple(node.name for node in result.nodes)
    if run:
        KeptCommand(client.settings.cluster).keep(asked.id, run.line)
    await client.order("roll", nodes=names, ceiling=ceiling, risks=tuple(sorted(risks)), roll=asked, reason=reason)
    return await _follow(client, asked, run, notify, replace(result, changed=True), wait=wait)


async def resume_roll(
    client: Client,
    *,
    run: ShellCommand | None = None,
    ceiling: float | None = None,
    double_up: bool = False,
    timeout_s: float | None = None,
    reason: str = "",
    wait: bool = False,
    notify: Listener = _ignore,
) -> RollResult:
    """Go on at the node where the roll has stopped, or follow one that still runs."""
    latest = await _latest(client)
    if latest is None:
        return RollResult("refused", "there is no roll to resume")
    asked = RollRequest(latest.id, _mark(run), timeout_s)
    reply = await client.order("resume_roll", ceiling=ceiling, risks=_risks(double_up), roll=asked, reason=reason)
    if run:
        KeptCommand(client.settings.cluster).keep(asked.id, run.line)
    return await _follow(client, asked, run, notify, RollResult("", "", changed=bool(reply.changed)), wait=wait)


async def abort_roll(client: Client, *, reason: str = "", wait: bool = False, notify: Listener = _ignore) -> RollResult:
    """Update no more nodes. The one whose turn it is gets its guests back, if it is well."""
    latest = await _latest(client)
    if latest is None:
        return RollResult("aborted", "there is no roll to abort")
    asked = RollRequest(latest.id)
    reply = await client.order("abort_roll", roll=asked, reason=reason)
    return await _follow(client, asked, None, notify, RollResult("", "", changed=bool(reply.changed)), wait=wait)


async def kept_command(client: Client) -> str | None:
    """The command that this user last gave for the latest roll, on this machine."""
    latest = await _latest(client)
    return KeptCommand(client.settings.cluster).recall(latest.id) if latest else None


async def last_roll(client: Client) -> RollResult | None:
    """The latest roll, which the status leaves out once it has ended."""
    report = (await client.ask("follow_roll")).roll
    return RollResult("", "").after(report) if report else None


async def _latest(client: Client) -> RollProgress | None:
    report = (await client.ask("follow_roll")).roll
    return report.progress if report else None


async def _follow(
    client: Client, asked: RollRequest, run: ShellCommand | None, notify: Listener, result: RollResult, *, wait: bool
) -> RollResult:
    result = await Follower(client, asked.id, Runner(asked.runner), run, notify).follow(result, wait=wait or bool(run))
    if result.state in ("done", "aborted"):
        KeptCommand(client.settings.cluster).forget(asked.id)
    return result


def _mark(run: ShellCommand | None) -> str:
    return secrets.token_hex(8) if run else ""


def _risks(double_up: bool) -> tuple[str, ...]:
    return (DOUBLE_UP,) if double_up else ()
