"""What `crsd setup` and `crsd node` print with --json."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class NodeStep:
    node: str
    text: str


@dataclass(frozen=True, slots=True)
class NodeRoles:
    name: str
    address: str
    roles: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class LeftOut:
    node: str
    reason: str


@dataclass(frozen=True, slots=True)
class NodeFinding:
    """A finding of `crsd doctor`, and the nodes on which it is the same."""

    check: str
    level: Literal["warning", "error"]
    detail: str
    fix: str
    nodes: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class SetupResult:
    """It is `incomplete` if a node is left out, or an error is found afterwards."""

    state: Literal["planned", "refused", "done", "incomplete"]
    changed: bool = False
    nodes: tuple[NodeRoles, ...]
    steps: tuple[NodeStep, ...]
    problems: tuple[str, ...]
    left_out: tuple[LeftOut, ...]
    warnings: tuple[str, ...]
    findings: tuple[NodeFinding, ...] = ()
    consoles: tuple[str, ...] = ()
