"""Nodes, guests and rules: one type for live, saved and simulated clusters.

These are plain frozen dataclasses, since a leader makes 50,000 of them in each interval. The annotations bound
what pydantic accepts when they arrive in a message.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from crsd.model.words.units import MAX_BYTES

Name = Annotated[str, Field(min_length=1, max_length=255)]
Label = Annotated[str, Field(max_length=255)]
Text = Annotated[str, Field(max_length=1000)]
Cores = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]
Bytes = Annotated[int, Field(ge=0, le=MAX_BYTES)]
Percent = Annotated[float, Field(ge=0, le=100, allow_inf_nan=False)]

NodeState = Literal["online", "maintenance", "offline"]
GuestState = Literal["running", "stopped", "template", "unknown"]
Automation = Literal["auto", "drain-only", "never"]
Resting = Literal["cooldown", "backoff", "parked"]
NODE_SCOPE = "node"


@dataclass(frozen=True, slots=True)
class Objection:
    """What speaks against moving a guest. Without a `risk`, the move is impossible."""

    cause: Text
    """A clause, such as 'its only backup job runs on pve1 alone'."""
    fix: Text = ""
    """The way out, as an instruction."""
    risk: Label = ""
    """One of `needs.RISKS`. Nothing accepts a kind that this release does not know."""
    nodes: tuple[Name, ...] | None = None
    """The targets that it concerns; None for all."""


@dataclass(frozen=True, slots=True)
class Stranding:
    """A guest that a failed migration has left halted, locked or doubled, and how a person brings it back."""

    problem: Text
    commands: tuple[Text, ...] = ()
    """In order. Each is one shell line, with the node to run it on in a comment."""


@dataclass(frozen=True, slots=True)
class Pressure:
    """The percentage of time in which some of a node's tasks wait for a resource: Linux's PSI. None if unknown."""

    cpu: Percent | None = None
    memory: Percent | None = None


@dataclass(frozen=True, slots=True)
class Node:
    """A hypervisor. `cpu` and `mem` are the whole host's use; None means the sum of its guests."""

    name: Name
    maxcpu: Cores = 0
    maxmem: Bytes = 0
    cpu: Cores | None = None
    mem: Bytes | None = None
    arcsize: Bytes = 0
    reserve: Bytes = 0
    cpu_vendor: Label = ""
    state: NodeState = "online"
    offers: tuple[Label, ...] | None = None
    """As in `needs.py`. A node that does not tell is taken to offer all that guests need."""
    unseen: tuple[Label, ...] = ()
    """The kinds of offer that crsd cannot see here, and 'pool' if it cannot see the guests' pools."""
    free: Mapping[Label, Bytes] | None = field(default=None, hash=False)
    """What it has left of the things that guests take. None if it does not tell."""
    domains: Mapping[Name, Name] | None = field(default=None, hash=False)
    """Where it stands, by scope, such as {"rack": "r1", "room": "east"}."""
    pressure: Pressure | None = None


@dataclass(frozen=True, slots=True)
class Guest:
    """A VM or a container. `cpu` and `mem` of None mean its configured size.

    While `migrating_to` is set, the target's stats are those from before the start, without this guest.
    """

    sid: Name
    node: Name
    maxcpu: Cores = 0
    maxmem: Bytes = 0
    cpu: Cores | None = None
    mem: Bytes | None = None
    memhost: Bytes = 0
    name: Label = ""
    tags: tuple[Label, ...] = ()
    state: GuestState = "running"
    lock: Label = ""
    blockers: tuple[Label, ...] = ()
    allowed_nodes: tuple[Name, ...] | None = None
    cpu_model: Label = ""
    automation: Automation = "auto"
    migrating_to: Name | None = None
    resting: Resting | None = None
    pool: Label = ""
    needs: tuple[Label, ...] = ()
    """What a node must offer to run it, as in `needs.py`."""
    takes: Mapping[Label, Bytes] | None = field(default=None, hash=False)
    """What it uses up on a target besides memory, such as {"storage:local-lvm": 2**35} for disks that are copied."""
    preallocated: Bytes = 0
    """The memory that a target sets aside for it at once, however little of it is in use."""
    objections: tuple[Objection, ...] = ()
    """What its driver has found against moving it, beyond its needs."""
    stranded: Stranding | None = None

    @property
    def is_container(self) -> bool:
        """Whether it is a container, which cannot be migrated live."""
        return self.sid.startswith("ct:")

    @property
    def restarts_when_moved(self) -> bool:
        """Whether it is a running container."""
        return self.state == "running" and self.sid.startswith("ct:")

    @property
    def migrates_live(self) -> bool:
        """Whether it is a running VM."""
        return self.state == "running" and not self.sid.startswith("ct:")

    @property
    def cpu_used(self) -> float:
        """The cores that it keeps busy."""
        if self.state != "running":
            return 0.0
        return self.maxcpu if self.cpu is None else self.cpu

    @property
    def footprint(self) -> int:
        """The memory that it costs its host: `memhost`, else `mem`, else its configured size."""
        if self.state != "running":
            return 0
        return self.memhost or (self.maxmem if self.mem is None else self.mem)

    @property
    def arrival_size(self) -> int:
        """The memory that it takes on a target. Pages that its host has merged or swapped out arrive in full."""
        if self.state != "running":
            return 0
        size = (self.memhost or self.maxmem) if self.mem is None else self.mem
        size = self.memhost if self.memhost > size else size
        return self.preallocated if self.preallocated > size else size


@dataclass(frozen=True, slots=True)
class Rule:
    """Where guests may run. `nodes` maps a node to its priority; `name` tells people where the rule came from."""

    type: Literal["together", "apart", "nodes"]
    guests: tuple[Name, ...]
    strict: bool = True
    nodes: Mapping[Name, int] = field(default_factory=dict, hash=False)
    failback: bool = True
    name: Label = ""
    pool: Label = ""
    tag: Label = ""
    """A rule also binds the guests of its pool, and those with its tag."""
    scope: Name = NODE_SCOPE
    """What `apart` and `together` go by: the node, or one of the nodes' `domains`."""


@dataclass(frozen=True, slots=True)
class Cluster:
    """A cluster at one moment."""

    nodes: tuple[Node, ...]
    guests: tuple[Guest, ...] = ()
    rules: tuple[Rule, ...] = ()
