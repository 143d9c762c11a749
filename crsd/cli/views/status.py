"""`crsd status` for people: who leads, the loads, what it does and why, then whatever else there is to know."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator

from rich.console import Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.text import Text

from crsd.cli.common import print_error, print_json_error
from crsd.cli.views.layout import Rows, TextRow, cell, guest_cell, report_console, route
from crsd.cli.views.loads import load_table
from crsd.cli.views.orders.in_force import in_force_rows, pause_in_words, waiting_rows
from crsd.cli.views.staying import staying
from crsd.client.results import DrainProgress, RunningMigration, SkippedGuest, StatusResult
from crsd.model.errors import UnavailableError
from crsd.model.moves import MeasuredLoad, Reason
from crsd.model.resources import RESOURCE_WORDS
from crsd.model.words.text import count, listed, printable, show_guest
from crsd.model.words.units import show_duration
from crsd.settings.schema import LEADER_PREFIX

MOST_ROWS = 12
_MODES = {"advise": "moves guests only when told to", "rules": "repairs rules, but does not balance"}
_PHASES = {"running": ("running", "cyan"), "settling": ("ended", "dim"), "unknown": ("outcome unknown", "red")}
_NEEDS_OPERATOR = (Reason.PARKED, Reason.FROZEN, Reason.STRANDED)


def print_status(status: StatusResult) -> None:
    out = report_console()
    out.print(status_view(status, plain=out.options.ascii_only), crop=False)


def watch_in_a_pipe(
    statuses: Iterable[StatusResult | UnavailableError], show: Callable[[StatusResult], None], *, as_json: bool
) -> None:
    for status in statuses:
        if isinstance(status, UnavailableError):
            print_error(status)
            if as_json:
                print_json_error(str(status))
            continue
        if not as_json:
            print(f"--- {time.strftime('%X')}")
        show(status)
        sys.stdout.flush()


def watch_on_screen(statuses: Iterable[StatusResult | UnavailableError], interval_s: float) -> None:
    out = report_console()
    view = Group()
    since = ""
    with Live(cell("Asking the leader", "dim"), console=out, screen=True, refresh_per_second=2) as screen:
        for status in statuses:
            if isinstance(status, UnavailableError):
                top = cell(f"{since and f'As of {since}: '}{status}", "bold red")
            else:
                view = status_view(status, plain=out.options.ascii_only)
                since = time.strftime("%X")
                top = cell(f"{since}, every {interval_s:g} s. Ctrl-C ends.", "dim")
            screen.update(Group(top, "", view), refresh=True)


def status_view(status: StatusResult, *, plain: bool) -> Group:
    parts: list[RenderableType] = [_heading(status), ""]
    if status.nodes:
        reporting = {agent.name for agent in status.agents if agent.reporting}
        parts += [load_table(status.nodes, plain=plain, reporting=reporting), ""]
    parts.append(_facts(status))
    parts += _stranded(status)
    advice = ((guest_cell(move), route(move, plain=plain), cell(move.reason)) for move in status.advice)
    parts += _section("Migrations", (_migration_row(migration, plain) for migration in status.migrations))
    parts += _section("Ordered", waiting_rows(status, plain=plain))
    parts += _section("Would do now", advice)
    if status.advice and not status.paused:
        parts.append(cell("  `crsd advice` has the whole plan, and `crsd approve` says yes.", "dim"))
    for drain in status.drains:
        hindered = (guest for guest in drain.left if guest.code != Reason.MOVES_PER_NODE)
        is_rolled = status.roll and status.roll.node == drain.node
        title = f"{drain.node} is drained for the roll, with {count(drain.remaining, 'guest')} left"
        parts += _section(title if is_rolled else _drain_title(drain), skipped_rows(hindered, MOST_ROWS), always=True)
    parts += _section("Held back", skipped_rows(_other_skipped(status), MOST_ROWS))
    parts += _section("Orders in force", in_force_rows(status))
    parts += _section("Broken rules", ((cell(rule, "red"),) for rule in status.broken_rules))
    parts += _section("Warnings", ((cell(warning, "yellow"),) for warning in _warnings(status)))
    return Group(*parts)


def _stranded(status: StatusResult) -> Iterator[RenderableType]:
    for guest in status.stranded:
        yield ""
        shown = show_guest(guest.sid, guest.name)
        yield cell(f"{shown} on {' and '.join(guest.nodes)} is stranded: {guest.problem}", "bold red")
        # A wrapped line could be pasted as two commands, or leave its comment behind.
        yield Segments([Segment(f"  {printable(command)}\n") for command in guest.commands])


def skipped_rows(skipped: Iterable[SkippedGuest], most: int | None = None) -> list[TextRow]:
    return [
        (cell(one.who), cell(one.where), cell(one.why, "red" if one.code in _NEEDS_OPERATOR else ""))
        for one in staying(skipped, most)
    ]


def _other_skipped(status: StatusResult) -> list[SkippedGuest]:
    """The guests that cannot move and that no other section shows, first those that need an operator."""
    shown = {guest.sid for drain in status.drains for guest in drain.left} | {move.sid for move in status.advice}
    shown |= {move.sid for entry in status.ordered if entry.state == "ordered" for move in entry.moves}
    waiting = (guest for guest in status.resting if guest.code != Reason.COOLDOWN)
    skipped = {guest.sid: guest for guest in (*status.refusals, *waiting) if guest.sid not in shown}
    return sorted(skipped.values(), key=lambda guest: guest.code not in _NEEDS_OPERATOR)


def _heading(status: StatusResult) -> Text:
    others = (member.name.removeprefix(LEADER_PREFIX) for member in status.candidates if member.live)
    standby = [name for name in others if name != status.leader]
    leaders = f"is led by {status.leader} (epoch {status.epoch}), with {listed(standby) or 'no one'} standing by"
    return Text.assemble("Cluster ", cell(status.cluster, "bold"), " ", cell(leaders))


def _facts(status: StatusResult) -> Rows:
    mode = cell(status.mode) + (cell(f" ({_MODES[status.mode]})", "dim") if status.mode in _MODES else "")
    mode += cell(f", policy {status.policy}")
    facts = {"Mode": cell(pause_in_words(status), "bold yellow") + "; " + mode if status.paused else mode}
    if status.nodes:
        facts["Imbalance"] = cell(f"{status.imbalance:.1f}%")
    if lacking := [node for node, room in status.headroom.items() if not room]:
        facts["Headroom"] = cell(f"the others could not hold the guests of {listed(lacking)}", "yellow")
    elif status.headroom:
        facts["Headroom"] = cell("the others could hold the movable guests of any one node")
    if pressed := [
        _waiting(load.name, load.measured) for load in status.nodes if load.measured and load.measured.pressed
    ]:
        facts["Pressure"] = cell(listed(pressed), "red")
    if cooling := [show_guest(entry.sid, entry.name) for entry in status.resting if entry.code == Reason.COOLDOWN]:
        facts["Cooldown"] = cell(listed(cooling))
    if roll := status.roll:
        facts["Roll"] = cell(f"{roll.summary}; {roll.fix}", "bold red") if roll.fix else cell(roll.summary, "cyan")
    facts["Now"] = cell(status.summary, "bold")
    return Rows([(cell(name, "dim"), text) for name, text in facts.items()], indent=0)


def _waiting(node: str, load: MeasuredLoad) -> str:
    waits = (f"for {RESOURCE_WORDS[one]} {getattr(load.pressure, one):.0f}%" for one in load.pressed)
    return f"tasks on {node} wait {' and '.join(waits)} of the time"


def _section(title: str, rows: Iterable[TextRow], *, always: bool = False) -> list[RenderableType]:
    if not (every := list(rows)) and not always:
        return []
    parts: list[RenderableType] = ["", cell(title, "bold"), Rows(every[:MOST_ROWS])]
    if len(every) > MOST_ROWS:
        parts.append(cell(f"  and {len(every) - MOST_ROWS} more, which --json lists", "dim"))
    return parts


def _migration_row(migration: RunningMigration, plain: bool) -> TextRow:
    phase, style = _PHASES[migration.phase]
    state = cell(f"{phase} ({show_duration(round(migration.age_s))})", style)
    return guest_cell(migration), route(migration, plain=plain), state, cell(migration.reason)


def _drain_title(drain: DrainProgress) -> str:
    if drain.state == "done":
        return f"{drain.node} is drained, and stays empty until `crsd undrain`"
    if drain.state == "stuck":
        return f"The drain of {drain.node} is stuck, with {count(drain.remaining, 'guest')} left"
    return f"Draining {drain.node}: {count(drain.remaining, 'guest')} to go"


def _warnings(status: StatusResult) -> Iterator[str]:
    if status.ready and not status.agents:
        yield "no agent has reported: start `crsd agent` on each node, or run `crsd doctor`"
    for agent in status.agents:
        if not agent.live:
            yield f"node {agent.name}: {agent.trouble or 'no fresh stats'}"
    for candidate in status.candidates:
        if candidate.trouble or not candidate.live:
            yield f"{candidate.name}: {candidate.trouble or f'silent for {show_duration(candidate.age_s or 0)}'}"
    yield from (matter.detail for matter in status.matters if matter.kind == "undelivered")
    yield from status.warnings
