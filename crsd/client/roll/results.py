"""What `crsd roll --json` prints. As in `client/results.py`, a field is never renamed or removed."""

from dataclasses import dataclass, replace
from typing import Self

from crsd.client.results import EndedMigration, SkippedGuest, skipped_guests
from crsd.model.moves import Move
from crsd.model.words.text import count
from crsd.protocol.roll import NodeOutlook, RollOutlook, RollReport


@dataclass(frozen=True, slots=True)
class RolledNode:
    """One node's part. The fields from `moves` on are what the checks before the roll have found."""

    name: str
    state: str
    """'waiting', 'refused', a step, 'done', 'failed' or 'aborted'."""
    update: str = ""
    """'done', 'failed', 'unknown', or empty if none has ended."""
    moves: tuple[Move, ...] = ()
    restarts: tuple[str, ...] = ()
    stays: tuple[SkippedGuest, ...] = ()
    """Stopped guests that cannot leave."""
    blockers: tuple[SkippedGuest, ...] = ()
    """Running guests that cannot leave."""
    objections: tuple[str, ...] = ()
    duration_s: float = 0.0
    away: tuple[SkippedGuest, ...] = ()
    """Guests that can leave, and not return."""

    @property
    def migrations(self) -> int:
        """There and back. A guest that only makes room does not go back."""
        return len(self.moves) + sum(move.source == self.name for move in self.moves) - len(self.away)

    @classmethod
    def of(cls, node: NodeOutlook) -> Self:
        return cls(
            node.name,
            "refused" if node.blockers or node.objections else "waiting",
            moves=node.moves,
            restarts=node.restarts,
            stays=skipped_guests(node.stays),
            blockers=skipped_guests(node.blockers),
            objections=node.objections,
            duration_s=node.duration_s,
            away=skipped_guests(node.away),
        )


@dataclass(frozen=True, slots=True)
class RollResult:
    """How far a roll has come. `duration_s` is its likely length, with `update_s` for each node's update."""

    state: str
    """'planned', 'refused', 'running', 'done', 'failed' or 'aborted'."""
    summary: str
    order: str = "roll"
    changed: bool = False
    nodes: tuple[RolledNode, ...] = ()
    migrations: tuple[EndedMigration, ...] = ()
    skipped: tuple[SkippedGuest, ...] = ()
    """The guests that could not return."""
    objections: tuple[str, ...] = ()
    """What speaks against it, beyond the nodes' own."""
    warnings: tuple[str, ...] = ()
    fix: str = ""
    left: tuple[str, ...] = ()
    """What it has left switched on, with the way to undo each."""
    duration_s: float = 0.0
    update_s: float = 0.0

    @classmethod
    def of(cls, outlook: RollOutlook) -> Self:
        nodes = tuple(map(RolledNode.of, outlook.nodes))
        is_refused = bool(outlook.objections) or any(node.state == "refused" for node in nodes)
        return cls(
            "refused" if is_refused else "planned",
            "the roll is refused, and nothing has moved"
            if is_refused
            else f"{count(len(nodes), 'node')} can be rolled",
            nodes=nodes,
            objections=outlook.objections,
            warnings=outlook.warnings,
            duration_s=sum(node.duration_s for node in nodes),
            update_s=outlook.update_s,
        )

    def after(self, report: RollReport) -> Self:
        """The result with the leader's latest word."""
        progress = report.progress
        known = {node.name: node for node in self.nodes}
        nodes = (
            replace(known.get(node.name) or RolledNode(node.name, ""), state=node.state, update=node.update)
            for node in progress.nodes
        )
        return replace(
            self,
            state=progress.state,
            summary=progress.summary,
            nodes=tuple(nodes),
            skipped=skipped_guests(report.away),
            fix=progress.fix,
            left=progress.left,
        )
