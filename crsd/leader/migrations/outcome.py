"""The hypervisor decides the outcome: judges an ended migration by where the reports show the guest."""

from dataclasses import dataclass, replace

from crsd.leader.cluster.reports import NodeReport, NodeReports
from crsd.model.hypervisor import Outcome
from crsd.protocol.ledger import Migration


@dataclass(slots=True)
class MigrationEnd:
    """When this leader learned that a migration was over, and when the reports last showed its guest on the move."""

    received_s: float
    moving_s: float


def judge(
    migration: Migration, end: MigrationEnd, reports: NodeReports, now_s: float, patience_s: float
) -> Outcome | None:
    """The outcome, or None while the reports cannot tell.

    Only samples begun after the end count. Two nodes' samples are of different moments, so reports that contradict
    the agent or each other get `patience_s` to catch up.
    """
    told, move = migration.outcome, migration.move
    if told is None:
        return None
    source, target = (_since(reports, name, end.received_s, now_s) for name in (move.source, move.target))
    # A driver can give up on a migration that still runs, and an agent that has lost its journal knows of none.
    arriving = target is not None and move.sid in target.sample.arriving
    seen = (report.guests.get(move.sid) for report in (source, target) if report)
    if arriving or any(guest and guest.lock == "migrate" for guest in seen):
        end.moving_s = now_s
        # A lock can outlive its migration, but only the target can show that nothing arrives.
        if arriving or not (source and target) or told.result != "failed" or now_s < end.received_s + patience_s:
            return None
    if source and target:
        return _by_both(migration, told, source, target, patient=now_s < end.moving_s + patience_s)
    # One node's word is enough where it confirms the agent's, and the other has fallen silent.
    if told.result == "succeeded" and target and not reports.is_fresh(move.source, now_s):
        return told if move.sid in target.guests else None
    if told.result in ("failed", "refused") and source and not reports.is_fresh(move.target, now_s):
        return told if move.sid in source.guests else None
    return None


def _since(reports: NodeReports, node: str, ended_s: float, now_s: float) -> NodeReport | None:
    return reports.latest[node] if reports.is_fresh(node, now_s) and reports.latest[node].sampled_s >= ended_s else None


def _by_both(
    migration: Migration, told: Outcome, source: NodeReport, target: NodeReport, *, patient: bool
) -> Outcome | None:
    move, former = migration.move, migration.guest.state
    left = source.guests.get(move.sid)
    arrived = target.guests.get(move.sid)
    if left and arrived and left.state == arrived.state == "running":
        return None if patient else Outcome("unknown", f"it runs on both {move.source} and {move.target}")
    if arrived and (left is None or arrived.state == "running"):
        if told.result == "succeeded":
            return told
        if arrived.state == former:
            return Outcome("succeeded", f"it is on {move.target}, although the agent said: {told.detail}")
        return None if patient else Outcome("failed", f"it is on {move.target}, but {arrived.state}: {told.detail}")
    if left and told.result == "succeeded":
        return None if patient else Outcome("failed", f"it is on {move.source}, although the migration succeeded")
    if left:
        return replace(told, result="failed") if told.result == "unknown" else told
    return None if patient else told
