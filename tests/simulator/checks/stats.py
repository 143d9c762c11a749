"""Guarantees 1 and 4: fresh stats, and room on the target."""

from typing import TYPE_CHECKING

from crsd.model.words.units import show_size
from crsd.protocol.operator import Status
from tests.simulator.checks.common import FRESH, LONG, ROOM, Findings
from tests.simulator.checks.facts import Attempt, Receipt

if TYPE_CHECKING:
    from tests.simulator.world.whole import World


def _stale(world: "World", receipt: Receipt, node: str) -> bool:
    report, silence_s = receipt.reports.get(node), 3 * world.setup.settings.agent.interval
    return report is None or world.timeline.now_s - report.measured_s - report.quickest_s > silence_s * LONG + 0.5


def nodes_are_fresh(world: "World", attempt: Attempt) -> Findings:
    for node in (attempt.move.source, attempt.move.target):
        if _stale(world, attempt.leader, node):
            yield FRESH, f"{attempt.id} goes ahead without fresh stats of {node}"


def status_is_fresh(world: "World", receipt: Receipt, status: Status) -> Findings:
    empty = [drain.node for drain in status.drains if drain.state == "done"]
    for node in (*empty, *(agent.name for agent in status.agents if agent.live)):
        if _stale(world, receipt, node):
            yield FRESH, f"the status shows {node} as live or drained without fresh stats"


def target_has_room(world: "World", attempt: Attempt) -> Findings:
    hypervisors, target = world.hypervisors, attempt.move.target
    if attempt.admitted_on_s is None:
        yield ROOM, f"{attempt.id} starts, and {target} has not admitted it"
        return
    coming = [sid for sid, transfer in hypervisors.moving.items() if transfer.target == target and transfer.by_crsd]
    needed = hypervisors.used(target) + sum(hypervisors.guests[sid].footprint for sid in (attempt.move.sid, *coming))
    # No one can answer for what others took after the sample on which the guest was admitted.
    needed -= sum(size for at_s, node, size in hypervisors.added if node == target and at_s >= attempt.admitted_on_s)
    # A guest admitted later, under a higher ceiling, may have got there first.
    peers = [a for a in world.witness.attempts.values() if a.move.target == target and a.admitted_on_s is not None]
    ceiling = min(max(a.ceiling for a in peers if (a.admitted_on_s or 0) >= attempt.admitted_on_s), 0.97)
    configured = world.setup.settings.nodes.get(target)
    room = ceiling * hypervisors.nodes[target].maxmem - (configured.reserve if configured else 0)
    if hypervisors.guests[attempt.move.sid].footprint and needed > room + 1:
        yield ROOM, f"{attempt.id} fills {target} to {show_size(needed)}, and it may hold {show_size(room)}"
