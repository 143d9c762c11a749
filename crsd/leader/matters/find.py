"""Finds what needs a person. Notifications, `status`, `doctor` and the metrics all go by this one list."""

from collections.abc import Iterator, Mapping

from crsd.leader.ledger.given import PAUSE
from crsd.model.matters import KINDS, LEVELS, Matter
from crsd.model.moves import Reason
from crsd.model.words.text import count, listed, show_guest
from crsd.protocol.operator import Status
from crsd.scheduler.constraints.work import WORK_TABLE

LONG_ORDER_S = 86400.0
_KIND_OF_ERROR = {"orders": "orders_missed", "twins": "twins", "rules": "rule_unusable"}


def matters_of(status: Status, lasted_s: Mapping[str, float], undelivered: Mapping[str, str]) -> tuple[Matter, ...]:
    """The gravest first. `lasted_s` has the age of the pause and of each drain, `undelivered` each failing endpoint."""
    found = [
        *_errors(status),
        *_guests(status),
        *_roll(status),
        *_drains(status),
        *_rules(status),
        *_nodes(status),
        *_headroom(status),
        *_long_orders(status, lasted_s),
        *_endpoints(undelivered),
        *_advice(status),
    ]
    return tuple(sorted(found, key=lambda matter: LEVELS.index(matter.level)))


def _matter(kind: str, subject: str, detail: str, fix: str, guests: tuple[str, ...] = ()) -> Matter:
    return Matter(kind, KINDS[kind].level, subject, detail, fix, guests)


def _errors(status: Status) -> Iterator[Matter]:
    for error in status.errors:
        if kind := _KIND_OF_ERROR.get(error.check):
            yield _matter(kind, error.detail if kind == "twins" else "", error.detail, error.fix)
    for candidate in status.candidates:
        if candidate.live and candidate.trouble:
            detail = f"{candidate.name} cannot store the ledger: {candidate.trouble}"
            yield _matter("ledger_unstored", candidate.name, detail, "crsd doctor  # there")


def _guests(status: Status) -> Iterator[Matter]:
    for guest in status.stranded:
        detail = f"{show_guest(guest.sid, guest.name)} on {' and '.join(guest.nodes)}: {guest.problem}"
        yield _matter("guest_stranded", guest.sid, detail, "\n".join(guest.commands), (guest.sid,))
    for waiting in status.resting:
        if waiting.refusal.reason == Reason.PARKED:
            state = "is " + waiting.refusal.detail.removeprefix("it is ")
            detail = f"{show_guest(waiting.sid, waiting.name)} on {waiting.node} {state}"
            fix = "mend the cause that `crsd explain GUEST` shows, then `crsd retry GUEST`"
            yield _matter("guest_parked", waiting.sid, detail, fix, (waiting.sid,))
    for move in (migration.move for migration in status.migrations if migration.phase == "unknown"):
        detail = f"it is unknown whether {show_guest(move.sid, move.name)} is on {move.source} or {move.target}"
        fix = "start the silent node's agent; if that node is gone for good, find the guest, then `crsd retry GUEST`"
        yield _matter("outcome_unknown", move.sid, detail, fix, (move.sid,))


def _roll(status: Status) -> Iterator[Matter]:
    if status.roll and status.roll.state == "failed":
        yield _matter("roll_failed", status.roll.node, status.roll.summary, status.roll.fix)


def _rolled(status: Status) -> str:
    """The node whose drain and silence are a roll's business."""
    return status.roll.node if status.roll else ""


def _drains(status: Status) -> Iterator[Matter]:
    for drain in status.drains:
        if drain.state == "stuck" and drain.left and drain.node != _rolled(status):
            names = listed([show_guest(guest.sid, guest.name) for guest in drain.left])
            detail = f"the drain of {drain.node} is stuck, with {count(drain.remaining, 'guest')} left: {names}"
            fix = "`crsd status` says what holds each guest; `crsd undrain NODE` gives up"
            yield _matter("drain_stuck", drain.node, detail, fix, tuple(guest.sid for guest in drain.left))


def _rules(status: Status) -> Iterator[Matter]:
    fix = "`crsd plan` shows the repair, or what prevents it"
    if status.mode == "advise":
        fix += "; in mode advise, a repair waits for `crsd approve`"
    for rule in status.broken_rules:
        yield _matter("rule_broken", rule, f"{rule} is broken", fix)


def _nodes(status: Status) -> Iterator[Matter]:
    if status.ready and not status.agents:
        yield _matter("no_agents", "", "no agent has reported", "systemctl enable --now crsd-agent  # on each node")
    # A node is drained in order to be switched off.
    emptied = {drain.node for drain in status.drains if not drain.remaining or drain.node == _rolled(status)}
    for agent in status.agents:
        if not agent.live and agent.name not in emptied:
            detail = f"{agent.name} is silent, so no guest moves to or from it: {agent.trouble or 'no fresh stats'}"
            yield _matter("node_silent", agent.name, detail, "crsd doctor  # there, if the node is up")


def _headroom(status: Status) -> Iterator[Matter]:
    lacking = [node for node, has_room in status.headroom.items() if not has_room]
    # A cluster of one node never had any.
    if lacking and len(status.nodes) > 1:
        failing = lacking[0] if len(lacking) == 1 else f"one of {listed(lacking)}"
        detail = f"no headroom: if {failing} failed, the other nodes could not hold its guests"
        fix = "`crsd capacity` shows which would have no place: add memory or a node, or shrink guests"
        yield _matter("no_headroom", "", detail, fix)


def _long_orders(status: Status, lasted_s: Mapping[str, float]) -> Iterator[Matter]:
    def days(subject: str) -> int:
        return int(lasted_s.get(subject, 0) // LONG_ORDER_S)

    has_paused_itself = any(error.check == "orders" for error in status.errors)
    if status.paused and days(PAUSE) and not has_paused_itself:
        yield _matter("long_pause", "", f"crsd has been paused for {count(days(PAUSE), 'day')}", "crsd resume")
    for node in (drain.node for drain in status.drains if days(drain.node)):
        detail = f"the drain of {node} has lasted {count(days(node), 'day')}"
        yield _matter("long_drain", node, detail, "`crsd undrain NODE` puts it back in service")


def _endpoints(undelivered: Mapping[str, str]) -> Iterator[Matter]:
    for endpoint, why in undelivered.items():
        detail = f"notifications do not reach {endpoint}: {why}"
        yield _matter("undelivered", endpoint, detail, "crsd doctor --notify  # on the leader's machine")


def _advice(status: Status) -> Iterator[Matter]:
    # In mode auto, advice only waits for a budget or for the end of a pause, as ordered moves do in any mode.
    advice = [move for move in status.advice if WORK_TABLE[move.work].automatic]
    if advice and status.mode != "auto":
        moves = listed([f"{show_guest(move.sid, move.name)} to {move.target}" for move in advice])
        detail = f"crsd advises {count(len(advice), 'move')}: {moves}"
        fix = "`crsd advice` gives the reasons, and `crsd approve` makes the moves"
        yield _matter("advice", "", detail, fix, tuple(sorted({move.sid for move in advice})))
