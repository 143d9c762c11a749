"""`crsd status` for people: who leads, the loads, what it does and why, then whatever else there is to know."""

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from crsd.cli.views.listing import Listing, Row, route
from crsd.cli.views.loads import cell, load_table
from crsd.model.moves import Reason, Skipped
from crsd.model.text import count, listed
from crsd.model.units import show_duration
from crsd.protocol.operator import Drain, MigrationStatus, Status
from crsd.settings.schema import LEADER_PREFIX, Settings

MOST_ROWS = 12
_MODES = {"advise": "moves guests only for a drain", "rules": "repairs rules, but does not balance"}
_PHASES = {"running": ("running", "cyan"), "settling": ("ended", "dim"), "unknown": ("outcome unknown", "red")}
_TROUBLED = (Reason.PARKED, Reason.FROZEN)


def status_view(status: Status, settings: Settings, *, plain: bool) -> Group:
    parts: list[RenderableType] = [_heading(status), ""]
    if status.nodes:
        parts += [load_table(status.nodes, settings, plain=plain), ""]
    parts.append(_facts(status))
    advice = ((cell(m.sid), route(m.source, m.target, plain=plain), cell(m.reason)) for m in status.advice)
    shown = {entry.sid for drain in status.drains for entry in drain.left} | {move.sid for move in status.advice}
    held = {entry.sid: entry for entry in (*status.refusals, *_uncommon(status.resting)) if entry.sid not in shown}
    parts += _section("Migrations", (_migration_row(migration, plain) for migration in status.migrations))
    parts += _section("Would do now", advice)
    for drain in status.drains:
        hindered = (entry for entry in drain.left if entry.refusal.reason != Reason.MOVES_PER_NODE)
        parts += _section(_drain_title(drain), skipped_rows(hindered), always=True)
    parts += _section("Held back", skipped_rows(sorted(held.values(), key=lambda e: e.refusal.reason not in _TROUBLED)))
    parts += _section("Broken rules", ((cell(rule, "red"),) for rule in status.broken_rules))
    parts += _section("Warnings", ((cell(warning, "yellow"),) for warning in _warnings(status)))
    return Group(*parts)


def skipped_rows(skipped: Iterable[Skipped]) -> Iterator[Row]:
    for entry in skipped:
        style = "red" if entry.refusal.reason in _TROUBLED else ""
        yield cell(entry.sid), cell(f"on {entry.node}"), cell(entry.refusal, style)


def _heading(status: Status) -> Text:
    others = (member.name.removeprefix(LEADER_PREFIX) for member in status.candidates if member.live)
    standby = [name for name in others if name != status.leader]
    rest = f"is led by {status.leader} (epoch {status.epoch}), with {listed(standby) or 'no one'} standing by"
    return Text.assemble("Cluster ", cell(status.cluster, "bold"), " ", cell(rest))


def _facts(status: Status) -> Listing:
    mode = cell(status.mode) + (cell(f" ({_MODES[status.mode]})", "dim") if status.mode in _MODES else "")
    mode += cell(f", policy {status.policy}")
    facts = {"Mode": cell("paused until `crsd resume`", "bold yellow") + "; " + mode if status.paused else mode}
    if status.nodes:
        facts["Imbalance"] = cell(f"{status.imbalance:.1f}%")
    if lacking := [node for node, room in status.headroom.items() if not room]:
        facts["Headroom"] = cell(f"the others could not hold the guests of {listed(lacking)}", "yellow")
    elif status.headroom:
        facts["Headroom"] = cell("the others could hold the movable guests of any one node")
    if cooling := [entry.sid for entry in status.resting if entry.refusal.reason == Reason.COOLDOWN]:
        facts["Cooldown"] = cell(listed(cooling))
    facts["Now"] = cell(status.summary, "bold")
    return Listing(((cell(name, "dim"), text) for name, text in facts.items()), indent=0)


def _section(title: str, rows: Iterable[Row], *, always: bool = False) -> list[RenderableType]:
    if not (every := list(rows)) and not always:
        return []
    parts: list[RenderableType] = ["", cell(title, "bold"), Listing(every[:MOST_ROWS])]
    if len(every) > MOST_ROWS:
        parts.append(cell(f"  and {len(every) - MOST_ROWS} more, which --json lists", "dim"))
    return parts


def _migration_row(migration: MigrationStatus, plain: bool) -> Row:
    move = migration.move
    phase, style = _PHASES[migration.phase]
    state = cell(f"{phase} ({show_duration(round(migration.age_s))})", style)
    return cell(move.sid), route(move.source, move.target, plain=plain), state, cell(move.reason)


def _drain_title(drain: Drain) -> str:
    if drain.state == "done":
        return f"{drain.node} is drained, and stays empty until `crsd undrain`"
    if drain.state == "stuck":
        return f"The drain of {drain.node} is stuck, with {count(drain.remaining, 'guest')} left"
    return f"Draining {drain.node}: {count(drain.remaining, 'guest')} to go"


def _uncommon(resting: Iterable[Skipped]) -> Iterator[Skipped]:
    return (entry for entry in resting if entry.refusal.reason != Reason.COOLDOWN)


def _warnings(status: Status) -> Iterator[str]:
    if status.ready and not status.agents:
        yield "no agent has reported: start `crsd agent` on each node, or run `crsd doctor`"
    for agent in status.agents:
        if not agent.live:
            yield f"node {agent.name}: {agent.trouble or 'no fresh figures'}"
    for candidate in status.candidates:
        if candidate.trouble or not candidate.live:
            yield f"{candidate.name}: {candidate.trouble or f'silent for {show_duration(candidate.age_s or 0)}'}"
    yield from status.warnings
