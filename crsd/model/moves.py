"""Moves, the plans that they make up, and the typed reasons against them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from hashlib import sha256
from itertools import groupby
from typing import Self

from pydantic_core import CoreSchema, core_schema

from crsd.model.cluster import Pressure
from crsd.model.resources import Resource, Thresholds, shares
from crsd.model.words.text import count, listed, show_guest


class Work(StrEnum):
    """What a move is for."""

    DRAIN = "drain"
    REPAIR = "repair"
    OVERLOAD = "overload"
    EVENNESS = "evenness"
    HEADROOM = "headroom"
    MANUAL = "manual"
    APPROVED = "approved"
    RESTORE = "restore"
    OUTSIDE = "outside"
    """A migration that someone else has made, and that crsd only records."""

    @classmethod
    def _named(cls, name: str) -> "Work":
        """The work of this name. If only a later release knows it, it keeps its name but is not among the members."""
        try:
            return cls(name)
        except ValueError:
            work = str.__new__(cls, name)
            work._name_ = work._value_ = name
            return work

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: object, _handler: object) -> CoreSchema:
        # A message may name any work, while `Work(name)` still catches a misspelling.
        known = core_schema.enum_schema(cls, list(cls), sub_type="str")
        other = core_schema.no_info_after_validator_function(cls._named, core_schema.str_schema(max_length=255))
        return core_schema.union_schema([known, other], mode="left_to_right", serialization={"type": "str"})

    def __deepcopy__(self, _memo: object) -> Self:
        return self


class Reason(StrEnum):
    """Why a move is not made. The values are metric labels and appear in JSON."""

    # Fit
    NODE_UNAVAILABLE = "node_unavailable"
    DRAINING = "draining"
    CORES = "cores"
    MEMORY = "memory"
    NO_TARGET = "no_target"
    PRESSURE = "pressure"
    RESTORING = "restoring"
    OVERLOAD = "overload"
    # Mobility
    ABSENT = "absent"
    UNKNOWN_STATE = "unknown_state"
    MIGRATING = "migrating"
    LOCKED = "locked"
    BLOCKED = "blocked"
    NOT_ALLOWED = "not_allowed"
    CPU_VENDOR = "cpu_vendor"
    RISK = "risk"
    STRANDED = "stranded"
    AUTOMATION = "automation"
    CONTAINER = "container"
    FROZEN = "frozen"
    # Rules
    RULE = "rule"
    CONTRADICTION = "contradiction"
    # Cooldown and retries
    COOLDOWN = "cooldown"
    BACKOFF = "backoff"
    PARKED = "parked"
    TARGET_RESTING = "target_resting"
    # Budget and mode
    MOVES_PER_NODE = "moves_per_node"
    MOVES_PER_HOUR = "moves_per_hour"
    BLACKOUT = "blackout"
    MODE = "mode"
    PAUSED = "paused"
    ROLLING = "rolling"
    OTHER_BALANCER = "other_balancer"
    # Orders
    PINNED = "pinned"
    DISMISSED = "dismissed"
    EXPIRED = "expired"
    # Policy
    NO_GAIN = "no_gain"
    HOLD = "hold"
    HEADROOM = "headroom"
    # Agents and the election
    EPOCH = "epoch"
    TOKEN = "token"
    STORAGE = "storage"
    NO_ANSWER = "no_answer"
    HYPERVISOR = "hypervisor"
    WARMING_UP = "warming_up"
    OTHER = "other"

    @classmethod
    def _missing_(cls, value: object) -> "Reason":
        # A newer release may know more reasons, and its messages must stay readable.
        return cls.OTHER


@dataclass(frozen=True, slots=True)
class Refusal:
    """A reason, the numbers behind it in words, and the setting that decided, if one did."""

    reason: Reason
    detail: str
    setting: str = ""
    until: float | None = field(default=None, compare=False)
    """The Unix time at which it ends by itself, if that is known. `detail` tells it too."""

    def __str__(self) -> str:
        return f"{self.detail} ({self.setting})" if self.setting else self.detail


@dataclass(frozen=True, slots=True)
class Move:
    """One planned migration. Imbalances are in percent."""

    sid: str
    source: str
    target: str
    work: Work
    reason: str
    imbalance_before: float = 0.0
    imbalance_after: float = 0.0
    makes_room: bool = False
    bundle: str = ""
    """The first sid of the `together` bundle that this move is part of."""
    ceiling: float | None = None
    """The memory ceiling under which the gate admitted it, if that is not `memory_ceiling`."""
    risks: tuple[str, ...] = ()
    """The kinds of risk that it takes, whether a drain takes them or the operator has accepted them."""
    name: str = field(default="", compare=False)
    """The guest's name when the move was planned."""
    by: str = "crsd"
    """Who causes it: `crsd`, an operator's identity, or `outside`."""
    order: str = ""
    """The key of the ledger's ordered moves that it belongs to, if any."""


Chain = tuple[Move, ...]
"""Moves that make sense only together and in this order: a bundle, a swap, or making room and using it."""


def move_id(move: Move) -> str:
    """What operators call a move. It depends on the guest and the two nodes alone."""
    return sha256("\0".join((move.sid, move.source, move.target)).encode()).hexdigest()[:8]


@dataclass(frozen=True, slots=True)
class AdvisedChain:
    """A part of the advice that is made whole or not at all."""

    moves: Chain
    needs: tuple[str, ...] = ()
    """The earlier chains without which it would be refused or would overload a node, each by its first move's id."""
    adds_overload: bool = False
    """Whether it does so even in its place in the plan, as a repair may."""

    @property
    def id(self) -> str:
        return move_id(self.moves[0])

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(map(move_id, self.moves))


def with_needs(chains: Sequence[AdvisedChain], ids: Iterable[str]) -> list[AdvisedChain]:
    """The chains that hold a move with one of these ids, and all that they need, in their order."""
    wanted = set(ids)
    found = []
    for chain in reversed(chains):
        if not wanted.isdisjoint(chain.ids):
            wanted.update(chain.needs)
            found.append(chain)
    return found[::-1]


def risk_warnings(moves: Iterable[Move]) -> list[str]:
    """A sentence for each kind of risk that these moves take."""
    takers: dict[str, list[str]] = {}
    for move in moves:
        for risk in move.risks:
            takers.setdefault(risk, []).append(move.sid)
    return [f"the risk {risk!r} is taken for {listed(sids)}" for risk, sids in sorted(takers.items())]


def steps_of(moves: Chain) -> list[Chain]:
    """A chain cut into the parts that the gate admits whole: single moves and bundles."""
    return [tuple(step) for _, step in groupby(moves, lambda move: (move.bundle or move.sid, move.source, move.target))]


@dataclass(frozen=True, slots=True)
class Skipped:
    """A guest that cannot move, or that a drain or repair leaves behind."""

    sid: str
    node: str
    refusal: Refusal
    name: str = field(default="", compare=False)

    def sentence(self) -> str:
        """The answer to an order to move it."""
        stays = "takes no order now" if self.refusal.reason is Reason.MIGRATING else f"stays on {self.node}"
        return f"{show_guest(self.sid, self.name)} {stays}: {self.refusal}."


def first_for_each(skipped: Iterable[Skipped]) -> tuple[Skipped, ...]:
    """One entry for each guest, in the order of their sids."""
    first: dict[str, Skipped] = {}
    for entry in skipped:
        first.setdefault(entry.sid, entry)
    return tuple(first[sid] for sid in sorted(first))


@dataclass(frozen=True, slots=True)
class MeasuredLoad:
    """The shares that a node really uses, whatever `balancer.usage` is, judged by the planner's thresholds."""

    cpu: float
    mem: float
    overloaded: tuple[Resource, ...] = ()
    """The resources that are above their threshold, with the node's reserve counted as used."""
    near: tuple[Resource, ...] = ()
    """Likewise, those that are above it or close to it."""
    pressure: Pressure | None = None
    """As the node reports it. What planned moves would make of it is not known."""
    pressed: tuple[Resource, ...] = ()
    """The resources that overload it by their pressure."""

    @classmethod
    def of(cls, cpu: float, mem: float, high: Thresholds, *, maxcpu: float, maxmem: float, reserve: float) -> Self:
        """The load of a node of this size that uses so many cores and bytes."""
        counted = shares(cpu, mem, maxcpu=maxcpu, maxmem=maxmem, reserve=reserve)
        used = shares(cpu, mem, maxcpu=maxcpu, maxmem=maxmem, reserve=0.0)
        return cls(*used, high.short_of(*counted), high.near().short_of(*counted))


@dataclass(frozen=True, slots=True)
class NodeLoad:
    """A node's shares of CPU and memory in the configured view. `state` is a node's state, or 'draining'."""

    name: str
    cpu: float
    mem: float
    guests: int
    state: str = "online"
    measured: MeasuredLoad | None = field(default=None, compare=False)
    """None from a leader whose release does not tell."""


def cpu_warnings(moves: Iterable[Move], before: Iterable[NodeLoad], after: Iterable[NodeLoad]) -> list[str]:
    """A sentence on the nodes that end up short of CPU, and busier than they were, if these moves drain a node."""
    loads = {load.name: load for load in after}
    if not any(loads[move.source].state == "draining" for move in moves):
        return []
    was = {load.name: load.measured.cpu for load in before if load.measured}
    short = sorted(
        (-load.measured.cpu, name)
        for name, load in loads.items()
        if load.measured and "cpu" in load.measured.overloaded and load.measured.cpu > was[name]
    )
    shown = [f"{name} at {-negated:.0%}" for negated, name in short]
    return [f"the drain leaves {count(len(short), 'node')} short of CPU: {listed(shown)}"] if short else []


@dataclass(frozen=True, slots=True)
class Plan:
    """Moves in an order that is safe one by one, and what they lead to."""

    imbalance: float
    imbalance_after: float
    moves: tuple[Move, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    before: tuple[NodeLoad, ...] = ()
    after: tuple[NodeLoad, ...] = ()
    warnings: tuple[str, ...] = ()
    complete: bool = True
    """False if a drain leaves a guest behind or a strict rule stays broken."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """What moving one guest to one target would bring, or what forbids it."""

    target: str
    detail: str
    refusal: Refusal | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    """Why a guest stays or is about to move, target by target."""

    sid: str
    node: str
    summary: str
    refusal: Refusal | None = None
    targets: tuple[Verdict, ...] = ()
    rules: tuple[str, ...] = ()
    name: str = field(default="", compare=False)
