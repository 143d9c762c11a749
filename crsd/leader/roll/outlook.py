"""The checks before a roll: for every node, whether it can be emptied and whether the cluster can do without it.

Guests come home before the next node's turn, so each drain is planned on the cluster as it is now, except
for the guests that an earlier drain leaves elsewhere.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from crsd.leader.balancer import RoundInput
from crsd.leader.roll.holdups import is_stopped
from crsd.leader.roll.homecoming import homecoming
from crsd.leader.roll.steps import ALLOW_UPDATES
from crsd.model.cluster import Cluster
from crsd.model.locks import PASSING_LOCKS
from crsd.model.moves import Move, Reason, cpu_warnings
from crsd.model.needs import DOUBLE_UP
from crsd.model.survey import Survey
from crsd.model.words.names import Names
from crsd.model.words.risks import explained_risks
from crsd.model.words.text import listed, show_guest
from crsd.protocol.operator import Request
from crsd.protocol.roll import NodeOutlook, Roll, RollOutlook
from crsd.protocol.timing import Timing
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.whole_plan import plan
from crsd.settings.schema import Settings

GUESSED_UPDATE_S = 600.0


@dataclass(frozen=True, slots=True)
class Prospect:
    """What the checks go by."""

    settings: Settings
    round_input: RoundInput
    surveys: Mapping[str, Survey | str]
    """For each node in its turn: its survey, or why there is none."""
    objections: tuple[str, ...]
    """What speaks against any roll now."""
    last_roll: Roll | None


def outlook_of(question: Request, prospect: Prospect) -> RollOutlook:
    snapshot = prospect.round_input.snapshot
    shown = [node.out_s for node in prospect.last_roll.nodes if node.out_s] if prospect.last_roll else []
    update_s = median(shown) if shown else GUESSED_UPDATE_S
    cluster, state = _undisturbed(snapshot.cluster, prospect.round_input.leader_state)
    nodes = []
    warnings = [
        *_lock_warnings(snapshot.cluster, prospect.surveys),
        *_maintenance_warnings(cluster, state, prospect.surveys),
    ]
    for name, survey in prospect.surveys.items():
        if isinstance(survey, str):
            nodes.append(NodeOutlook(name, objections=(survey,)))
            continue
        node, of_cpu = _drained(name, survey, question, cluster, state, prospect.settings)
        away, cluster = homecoming(name, node.moves, cluster, state, prospect.settings, question.ceiling)
        node = replace(node, away=Names(snapshot.guests).skipped(away))
        duration_s = update_s + _moving_s(node.moves, prospect)
        nodes.append(replace(node, objections=tuple(_objections(survey, question)), duration_s=duration_s))
        warnings += (f"{name}: {warning}" for warning in of_cpu)
    warnings += explained_risks([move for node in nodes for move in node.moves], cluster.nodes, snapshot.guests)
    warnings += _survey_warnings({name: own for name, own in prospect.surveys.items() if isinstance(own, Survey)})
    return RollOutlook(tuple(nodes), prospect.objections, tuple(warnings), update_s)


def _undisturbed(cluster: Cluster, state: LeaderState) -> tuple[Cluster, LeaderState]:
    """Without what a roll waits out: backups and their like, backoffs, and resting nodes."""
    guests = tuple(replace(guest, lock="") if guest.lock in PASSING_LOCKS else guest for guest in cluster.guests)
    waits = {sid: wait for sid, wait in state.waits.items() if wait.refusal.reason is not Reason.BACKOFF}
    calm = replace(state, waits=waits, avoided_targets=frozenset(), restoring=frozenset(), ordered={})
    return replace(cluster, guests=guests), calm


def _drained(
    name: str, survey: Survey, question: Request, cluster: Cluster, state: LeaderState, settings: Settings
) -> tuple[NodeOutlook, list[str]]:
    double_up = DOUBLE_UP in question.risks
    made = plan(
        cluster, settings, drain=[name], ceiling=question.ceiling, standing=state, balance=False, double_up=double_up
    )
    guests = {guest.sid: guest for guest in cluster.guests}
    moves = tuple(move for move in made.moves if WORK_TABLE[move.work].evacuates)
    left_to_ha = survey.ha_moves if survey.may_maintain else ()
    left = [
        each
        for each in made.skipped
        if each.node == name and each.sid not in left_to_ha and each.refusal.reason is not Reason.MIGRATING
    ]
    node = NodeOutlook(
        name,
        moves,
        restarts=tuple(move.sid for move in moves if guests[move.sid].restarts_when_moved),
        stays=tuple(each for each in left if is_stopped(guests[each.sid])),
        blockers=tuple(each for each in left if not is_stopped(guests[each.sid])),
    )
    return node, cpu_warnings(moves, made.before, made.after)


def _moving_s(moves: Sequence[Move], prospect: Prospect) -> float:
    """There and back. Each migration is confirmed by a report, and its successor started by a round."""
    settings = prospect.settings
    guests = prospect.round_input.snapshot.guests
    durations = prospect.round_input.leader_state.durations
    between_s = settings.agent.interval + settings.balancer.interval
    each_s = [durations.likely_s(guests[move.sid], move.source, move.target) + between_s for move in moves]
    one_way_s = max(math.fsum(each_s) / settings.limits.moves_per_node, *each_s, 0.0)
    return 2 * one_way_s + Timing.of(settings).silence_s


def _objections(survey: Survey, question: Request) -> Iterator[str]:
    yield from survey.faults
    yield from survey.recoveries
    yield from survey.objections
    if survey.update.state == "running":
        yield "an earlier run of crsd-update.service has yet to end"
    if not (survey.may_update or (question.roll and question.roll.runner)):
        yield f"it does not allow updates: {ALLOW_UPDATES}"


def _lock_warnings(cluster: Cluster, nodes: Mapping[str, object]) -> Iterator[str]:
    locked = [
        f"{show_guest(guest.sid, guest.name)} ({guest.lock})"
        for guest in cluster.guests
        if guest.lock in PASSING_LOCKS and guest.node in nodes and not guest.migrating_to
    ]
    if locked:
        yield f"the roll will wait for any of these locks that is still there: {listed(locked)}"


def _maintenance_warnings(cluster: Cluster, state: LeaderState, nodes: Mapping[str, object]) -> Iterator[str]:
    for node in cluster.nodes:
        if node.state == "maintenance" and node.name in nodes and node.name not in state.draining:
            way_out = f"`crsd drain {node.name}` beforehand leaves it empty"
            effect = "the roll will wait for you to end that before its guests return"
            yield f"{node.name} is in maintenance, and {effect}: {way_out}"


def _survey_warnings(surveys: Mapping[str, Survey]) -> Iterator[str]:
    way_out = "`systemctl enable --now crsd-maintenance.path` allows it"
    if nodes := [name for name, own in surveys.items() if own.maintenance == "off" and not own.may_maintain]:
        yield f"{listed(nodes)} will not be put in HA maintenance: {way_out}"
    if nodes := [name for name, own in surveys.items() if own.has_osds and not (own.noout or own.can_switch_noout)]:
        yield f"Ceph's noout will not be set for {listed(nodes)}: {way_out}"
