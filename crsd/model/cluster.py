"""Nodes, guests and rules: one type for live, saved and simulated clusters.

These are plain frozen dataclasses, since a leader makes 50,000 of them in each interval. The annotations bound
what pydantic accepts when they arrive in a message.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from crsd.model.units import MAX_BYTES

Name = Annotated[str, Field(min_length=1, max_length=255)]
Label = Annotated[str, Field(max_length=255)]
Cores = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]
Bytes = Annotated[int, Field(ge=0, le=MAX_BYTES)]

NodeState = Literal["online", "maintenance", "offline"]
GuestState = Literal["running", "stopped", "template", "unknown"]
Automation = Literal["auto", "drain-only", "never"]
Resting = Literal["cooldown", "backoff", "parked"]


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

    @property
    def is_container(self) -> bool:
        """Whether it is a container, which cannot be migrated live."""
        return self.sid.startswith("ct:")

    @property
    def restarts_when_moved(self) -> bool:
        """Whether it is a running container."""
        return self.state == "running" and self.sid.startswith("ct:")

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


@dataclass(frozen=True, slots=True)
class Rule:
    """Where guests may run. `nodes` maps a node to its priority; `name` tells people where the rule came from."""

    type: Literal["together", "apart", "nodes"]
    guests: tuple[Name, ...]
    strict: bool = True
    nodes: Mapping[Name, int] = field(default_factory=dict, hash=False)
    failback: bool = True
    name: Label = ""


@dataclass(frozen=True, slots=True)
class Cluster:
    """A cluster at one moment."""

    nodes: tuple[Node, ...]
    guests: tuple[Guest, ...] = ()
    rules: tuple[Rule, ...] = ()
