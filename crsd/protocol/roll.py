"""A roll: what the ledger keeps of it, and what an operator's command and the leader say about it.

States and steps are plain labels, so a ledger stays readable when a later release has more of them.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field

from crsd.model.cluster import Label, Name
from crsd.model.moves import Move, Skipped
from crsd.protocol.base import Ceiling, Counter, Detail, Nonce, Seconds

UpdateEnd = Literal["done", "failed", "unknown", "skipped"]
"""'skipped' means that it has not begun, and never will."""

ROLL = "crsd roll"
"""Its subject in the order log."""


@dataclass(frozen=True, slots=True)
class RollNode:
    """One node's part in a roll."""

    name: Name
    update: Label = ""
    """How its latest update has ended, as an `UpdateEnd`; 'begun' from its claim until then."""
    out_s: Seconds | None = None
    """The time from that claim until it was well again."""
    away: tuple[Skipped, ...] = ()
    """Its guests that could not return."""


@dataclass(frozen=True, slots=True)
class Claim:
    """Leave for one run of one node's update. It is stored everywhere before that run may begin."""

    id: Nonce
    at_s: Seconds
    runner: Label = ""
    """The operator's command that alone may use it. Empty for the node's own unit."""
    after_run: Label = ""
    """The mark of the unit's latest run before it."""
    forsaken: bool = False
    """An operator has resumed the stopped roll without that command, so its silence means that the update is over."""


@dataclass(frozen=True, slots=True)
class Roll:
    """The latest roll. It stays after its end, for those who wait."""

    id: Nonce
    by: Detail
    reason: Detail
    at: float
    nodes: Annotated[tuple[RollNode, ...], Field(min_length=1)]
    after: Label = ""
    """The id of the last migration before it."""
    last: Label | None = None
    """Once it has ended: the id of the last migration until then."""
    peers: tuple[Name, ...] = ()
    """The nodes that were up at its start. All must be up before one is updated."""
    runner: Label = ""
    """Who gets the next claim."""
    ceiling: Ceiling | None = None
    risks: tuple[Label, ...] = ()
    timeout_s: Seconds | None = None
    """In place of each step's own patience."""
    state: Label = "running"
    """'running', 'failed', 'done' or 'aborted'."""
    position: Counter = 0
    step: Label = "checking"
    claim: Claim | None = None
    """The node's latest. It is open while the node's `update` is 'begun'."""
    failure: Detail = ""
    aborting: bool = False
    """It ends once the node is back in service."""
    doubted: bool = False
    """Another leader may have carried it further, so it can only be aborted."""
    keeps_drain: bool = False
    """An operator has drained the node too, so it stays drained."""
    homeward: tuple[str, ...] = ()
    """The keys of the ordered moves that bring the node's guests back."""
    maintenance: bool = False
    noout: bool = False
    """Whether it may have put the node in HA maintenance, or set Ceph's flag, and so has that to undo."""

    @property
    def node(self) -> RollNode:
        """The one whose turn it is, or was last."""
        return self.nodes[min(self.position, len(self.nodes) - 1)]

    @property
    def is_open(self) -> bool:
        return self.state not in ("done", "aborted")

    @property
    def open_claim(self) -> Claim | None:
        return self.claim if self.node.update == "begun" else None

    def with_doubt(self, why: str) -> Self:
        """Stopped for good, since this may not be its latest state."""
        return replace(self, state="failed", doubted=True, failure=why) if self.is_open and not self.doubted else self

    def with_node(self, node: RollNode) -> Self:
        return replace(self, nodes=tuple(node if own.name == node.name else own for own in self.nodes))


@dataclass(frozen=True, slots=True)
class RollRequest:
    """The part of a request that concerns a roll."""

    id: Nonce = "0"
    """For `roll`: the new roll's, which makes a repeated order harmless. Otherwise the one that is meant."""
    runner: Label = ""
    """The asker's mark, if it runs the updates. The command itself is never sent."""
    timeout_s: Annotated[float, Field(gt=0, le=1e9)] | None = None
    claim: Label = ""
    """For `follow_roll`: the claim whose update it is running. For `end_update`: the one whose update has ended."""
    end: UpdateEnd = "unknown"
    detail: Detail = ""


@dataclass(frozen=True, slots=True)
class NodeProgress:
    """`state` is 'waiting', a step, 'done', 'failed' or 'aborted'. `update` is 'done', 'failed', 'unknown' or ''."""

    name: str
    state: str
    update: str = ""


@dataclass(frozen=True, slots=True)
class RollProgress:
    """How far the latest roll has come."""

    id: str
    state: str
    node: str
    step: str
    summary: str
    """One sentence: what it waits for, or why it has stopped and what to do."""
    nodes: tuple[NodeProgress, ...]
    by: str = ""
    reason: str = ""
    runs_command: bool = False
    aborting: bool = False
    fix: str = ""
    """What to do about a failure."""
    left: tuple[str, ...] = ()
    """What it has left switched on, with the way to undo each."""


@dataclass(frozen=True, slots=True)
class RollReport:
    """What a command that follows the roll is told."""

    progress: RollProgress
    away: tuple[Skipped, ...] = ()
    claim: str = ""
    """For the runner alone: its open claim."""
    may_begin: bool = False
    """For the runner alone: the node was found empty a moment ago, so that claim's update may begin now."""


@dataclass(frozen=True, slots=True)
class NodeOutlook:
    """What a roll would do about one node. A roll is refused for any `blockers` or `objections`."""

    name: str
    moves: tuple[Move, ...] = ()
    restarts: tuple[str, ...] = ()
    """The running containers among them."""
    stays: tuple[Skipped, ...] = ()
    """Stopped guests that cannot leave."""
    blockers: tuple[Skipped, ...] = ()
    """Running guests that cannot leave."""
    objections: tuple[str, ...] = ()
    duration_s: float = 0.0
    away: tuple[Skipped, ...] = ()
    """Guests that can leave, and not return."""


@dataclass(frozen=True, slots=True)
class RollOutlook:
    """The checks before a roll. Each duration includes `update_s`, which the last roll has shown or else is a guess."""

    nodes: tuple[NodeOutlook, ...]
    objections: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    update_s: float = 0.0
