"""What an agent and its driver tell each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from crsd.model.cluster import Bytes, Guest, GuestState, Label, Name, Node, Rule
from crsd.model.moves import Reason


@dataclass(frozen=True, slots=True)
class Sample:
    """One node and its guests now.

    A guest that is still arriving is not among `guests`. One that is leaving, at anyone's wish, is, with the
    lock 'migrate'. A guest whose CPU cannot be measured yet has `cpu` None, and keeps its last known value.
    """

    node: Node
    guests: tuple[Guest, ...] = ()
    rules: tuple[Rule, ...] = ()
    """The hypervisor's own rules, as far as they concern these guests."""
    runs: Mapping[str, str] = field(default_factory=dict)
    """For each running guest, a mark that changes when it is restarted, and only then."""
    arriving: Mapping[str, int] = field(default_factory=dict)
    """For each guest on its way here, the bytes of it that `node.mem` already holds."""
    leaving: Mapping[str, str] = field(default_factory=dict)
    """For each guest here that is on its way at anyone's wish: its target, where the driver can tell."""
    obstacle: str = ""
    """Why this node can neither send nor receive guests, such as a lost quorum."""
    other_balancer: str = ""
    """If the hypervisor's own balancer is on: a sentence on how to turn one of the two off."""


@dataclass(frozen=True, slots=True)
class MigrationSpec:
    """A command to move a guest from this node. `state` is the state in which it must arrive."""

    id: Name
    sid: Name
    target: Name
    state: GuestState = "running"
    started_at: float = 0.0
    """The source's wall clock at the start, by which a driver finds its task again after a crash."""
    risks: tuple[Label, ...] | None = None
    """The kinds of risk to which the leader has agreed; None from a leader that knows of no risks."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a migration ended, judged by where the guest is. 'refused' means that nothing was tried."""

    result: Literal["succeeded", "failed", "refused", "unknown"]
    detail: str = ""
    reason: Reason = Reason.HYPERVISOR
    transferred: Bytes | None = field(default=None, compare=False)
    """The bytes that went to the target, where the hypervisor tells."""
    downtime_s: Annotated[float, Field(ge=0, le=1e9)] | None = field(default=None, compare=False)
    """How long the guest stood still, likewise."""


@dataclass(frozen=True, slots=True)
class Finding:
    """The result of one of `crsd doctor`'s checks, with the commands or steps that fix it."""

    check: str
    level: Literal["ok", "warning", "error"]
    detail: str
    fix: str = ""
