"""Nothing untrue is said, and no one is blamed unfairly: twins, odd guests, refusals and what is retained."""

import re
from itertools import combinations
from typing import TYPE_CHECKING

from crsd.protocol.agent import Stats
from crsd.protocol.ledger import Ledger, Record
from crsd.protocol.operator import Status
from tests.simulator.checks.common import ODD, REFUSALS, RETAINED, SHORT, TWINS, Findings
from tests.simulator.checks.facts import Attempt, Receipt
from tests.simulator.world.hypervisors import NO_ANSWER
from tests.simulator.world.network import Link
from tests.simulator.world.process import Process

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

_LATELY_INTERVALS = 10
_NODES_FAULT = re.compile(r"(n\d+) (did not answer|cannot write its journal|cannot be reached|has no fresh stats)")


def _has_seen_twins(world: "World", receipt: Receipt, node: str) -> bool:
    """Whether two processes of one name have each measured well after the other's first report was handed over."""
    interval_s = world.timing.interval_s
    since_s = world.timeline.now_s - _LATELY_INTERVALS * interval_s
    lives = [life for life in receipt.lives.get(node, {}).values() if life[1] > since_s]
    return any(min(one[1], other[1]) - max(one[0], other[0]) >= interval_s for one, other in combinations(lives, 2))


def avoids_twins(world: "World", attempt: Attempt) -> Findings:
    for node in (attempt.move.source, attempt.move.target):
        if _has_seen_twins(world, attempt.leader, node):
            yield TWINS, f"{attempt.id} goes ahead, although two machines call themselves {node}"


def status_tells_of_twins(world: "World", receipt: Receipt, status: Status) -> Findings:
    since_s = world.timeline.now_s - _LATELY_INTERVALS * world.timing.interval_s
    for node, lives in receipt.lives.items():
        if _has_seen_twins(world, receipt, node) and not any(f"themselves {node}," in own for own in status.warnings):
            yield TWINS, f"the status does not say that two machines call themselves {node}"
        has_guests = any(boot in world.witness.twin_boots and life[1] > since_s for boot, life in lives.items())
        if has_guests and any((drain.node, drain.state) == (node, "done") for drain in status.drains):
            yield TWINS, f"the status calls {node} empty, and a machine of that name has reported a guest"


def reports_its_node(world: "World", stats: Stats) -> Findings:
    if stats.trouble not in ("", NO_ANSWER):
        yield ODD, f"an agent is silent although its hypervisor answers: {stats.trouble}"


def blames_no_guest(world: "World", ledger: Ledger, record: Record) -> Findings:
    log = ledger.guests.get(record.move.sid)
    if log and log.refused and _NODES_FAULT.search(log.cause):
        yield REFUSALS, f"{record.move.sid} waits a backoff, because {log.cause}"


def node_at_fault(record: Record) -> str:
    found = _NODES_FAULT.search(record.detail) if record.outcome == "refused" else None
    return found[1] if found else ""


def does_not_spin(world: "World", attempt: Attempt) -> Findings:
    for node in (attempt.move.source, attempt.move.target):
        refused_s = attempt.leader.at_fault_s.get(node)
        if refused_s is not None and refused_s < attempt.round_s < refused_s + 2 * world.timing.interval_s * SHORT:
            yield REFUSALS, f"{attempt.id} asks {node} again {attempt.round_s - refused_s:.0f} s after its refusal"


def retains_again(world: "World", process: Process, link: Link, connected_s: float, channel: str) -> Findings:
    """Asked a while after a process that had something to retain has connected."""
    undisturbed = process.alive and process.frozen_until_s < connected_s and link.connected_s == connected_s
    is_retained = any(topic.endswith(f"/{process.seat.identity}/{channel}") for topic in link.broker.retained)
    if undisturbed and link.sound_since(connected_s + 1e-6) and not is_retained:
        yield RETAINED, f"{link.broker.name} lacks the {channel} of {process.seat.identity}, which has connected to it"
