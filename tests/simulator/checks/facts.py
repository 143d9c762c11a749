"""What the witness keeps for the checks. All times are true times."""

import math
from dataclasses import dataclass, field

from crsd.model.moves import Move
from crsd.protocol.agent import Info
from crsd.protocol.base import Term
from crsd.protocol.ledger import Ledger, Version


def term_of(version: Version) -> Term:
    return Term(version.epoch, version.writer)


@dataclass(frozen=True, slots=True)
class Report:
    """A node's stats in a candidate's hands."""

    boot: str
    revision: str
    measured_s: float
    handed_s: float
    quickest_s: float
    """The least time that any of that agent's reports took to get here. No receiver can know that part of an age."""


@dataclass(slots=True, eq=False)
class Receipt:
    """What one process has been handed, whatever it made of that."""

    highest: Term = Term(0, "")  # noqa: RUF009
    """The first term of the highest epoch in a heartbeat or a command."""
    heartbeat_s: float = -math.inf
    """When it was last handed another's heartbeat."""
    echoes_s: dict[int, float] = field(default_factory=dict)
    """By epoch: when it sent the newest of its own heartbeats or claims that have come back."""
    version: Version = Version()  # noqa: RUF009
    version_s: float = 0.0
    """The highest ledger that it has read, been handed or written, and since when."""
    reports: dict[str, Report] = field(default_factory=dict)
    infos: dict[str, Info] = field(default_factory=dict)
    error_s: dict[str, float] = field(default_factory=dict)
    journals_s: dict[str, float] = field(default_factory=dict)
    """By migration: when a report first carried its journal entry."""
    presences_s: dict[str, float] = field(default_factory=dict)
    """By candidate: when it sent the newest presence that has got here."""
    round_s: float = 0.0
    """When its latest round began."""
    told: dict[Term, int] = field(default_factory=dict)
    """By term: the highest sequence number that any report, heartbeat, presence or ledger has shown it."""
    ledgers: dict[Term, int] = field(default_factory=dict)
    """Likewise, of the ledgers themselves."""
    written: Ledger | None = None
    order: Version = Version()  # noqa: RUF009
    """For an agent, the newest order in a heartbeat; for a leader, the newest in its own."""
    lives: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)
    """By node and boot: when its first report was handed over, and when its newest was measured."""
    at_fault_s: dict[str, float] = field(default_factory=dict)
    """By node: when it last recorded a refusal that was this node's fault, and that began a wait."""
    refused_s: float = -math.inf
    has_info: bool = False


@dataclass(slots=True, eq=False)
class Attempt:
    """One migration, from the round that planned it."""

    id: str
    move: Move
    term: Term
    leader: Receipt
    round_s: float
    stats_s: float
    """When the oldest stats that the leader could still count were measured."""
    chain: tuple[Move, ...]
    """The moves that were planned with it, those already made included."""
    undoing: bool
    versions: dict[Term, int] = field(default_factory=dict)
    """For each term whose ledger has listed it: from which sequence number."""
    ceiling: float = 0.0
    admitted_on_s: float | None = None
    """When the sample was taken on which the target first admitted it."""
    committed: bool = False
    decided: bool = False
    closings: list[tuple[Term, int]] = field(default_factory=list)
    """The ledgers that first gave its outcome. There are several if one was lost."""
    closed_s: float | None = None
