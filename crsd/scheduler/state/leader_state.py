"""What the leader tells the planner beyond the cluster itself, and what one round gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from crsd.model.durations import Durations
from crsd.model.moves import Chain, Move, NodeLoad, Refusal, Skipped


@dataclass(frozen=True, slots=True)
class Wait:
    """Why a guest is left alone for now: its reason is COOLDOWN, BACKOFF, PARKED or FROZEN."""

    refusal: Refusal
    quarter_over: bool = False
    """For a cooldown: whether overload and strict rules may already move the guest."""
    quarter: Refusal | None = None
    """Until then: what they are told, since they wait less long."""
    by_hand: bool = False
    """For a cooldown: whether a person has chosen the guest's node."""


@dataclass(frozen=True, slots=True)
class Pending:
    """What is left of a chain that has begun. `ready` means that its previous move has ended and settled."""

    moves: Chain
    ready: bool


@dataclass(frozen=True, slots=True)
class Ordered:
    """Moves that an operator has ordered and whose turn has come, and whether they may add no overload or lose no
    headroom."""

    moves: Chain
    spares_nodes: bool = False
    keeps_headroom: bool = False
    staying: Mapping[str, Refusal] = field(default_factory=dict)
    """By sid: the guests that it may neither move nor take along, whatever the gate says."""


@dataclass(frozen=True, slots=True)
class LeaderState:
    """The ledger as the gate needs it. The default is a cluster with no history, which is what `plan` assumes."""

    draining: Mapping[str, float | None] = field(default_factory=dict)
    """Each node being drained, with the ceiling given for that drain."""
    waits: Mapping[str, Wait] = field(default_factory=dict)
    """By sid. A guest's own `resting` counts where it has no entry here."""
    failed_targets: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By sid: where it failed to go. Any other target is preferred."""
    avoided_targets: frozenset[str] = frozenset()
    """Targets that have failed three guests in a row."""
    relieved: frozenset[str] = frozenset()
    """Nodes that were lately relieved of pressure. Their use looks modest, so evening out would fill them again."""
    busy: Mapping[str, int] = field(default_factory=dict)
    """By node: the migrations that take up its `moves_per_node`."""
    disturbed: frozenset[str] = frozenset()
    """Nodes whose stats a migration disturbs, from its start until both nodes have reported after its end."""
    migrations: int = 0
    """Migrations that run or are settling. Those of unknown outcome are left out, so that they stop no policy."""
    pending: Mapping[str, Pending] = field(default_factory=dict)
    """By chain id. These guests are not yet marked `migrating_to`."""
    moves_last_hour: int = 0
    paused: bool = False
    rolling: bool = False
    """A roll is under way, or has stopped."""
    blackout: str | None = None
    other_balancer: str = ""
    unannounced_risks: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By draining node: the risks that its operator was not warned of, and that its drain therefore leaves alone."""
    pins: Mapping[str, Refusal] = field(default_factory=dict)
    dismissed: Mapping[str, Mapping[str, Refusal]] = field(default_factory=dict)
    """By sid and target."""
    ordered: Mapping[str, Ordered] = field(default_factory=dict)
    """By key, oldest first."""
    restoring: frozenset[str] = frozenset()
    """The nodes whose guests are coming back after a drain."""
    durations: Durations = field(default_factory=Durations)
    doubling: frozenset[str] = frozenset()
    """The draining nodes whose guests may join others of their `apart` groups, if no node is left without one."""


@dataclass(frozen=True, slots=True)
class Decision:
    """One round's decision."""

    start: tuple[Chain, ...] = ()
    """New chains. The first move of each is safe now, beside all that runs and all else that this round starts."""
    resume: tuple[str, ...] = ()
    """The pending chains whose next move is safe now, likewise."""
    stuck: Mapping[str, Refusal] = field(default_factory=dict)
    """The ready chains whose next move the gate refuses."""
    ended: Mapping[str, Refusal | None] = field(default_factory=dict)
    """By key: the ordered moves that the gate refuses for good, and with None those that are made already."""
    waiting: Mapping[str, Refusal] = field(default_factory=dict)
    """By key: what other ordered moves wait for."""
    advice: tuple[Move, ...] = ()
    """What would be done but for the mode, a pause or a budget."""
    idle: Refusal | None = None
    """Why nothing more is started."""
    refusals: tuple[Skipped, ...] = ()
    """Guests that a drain, a repair or an overloaded node wants moved, and what stops each."""
    broken_rules: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    imbalance: float = 0.0
    loads: tuple[NodeLoad, ...] = ()
    headroom: Mapping[str, bool] = field(default_factory=dict)
    """By node: whether the others could hold its guests if it failed."""
