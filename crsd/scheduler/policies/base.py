"""What the planner asks of a balancing policy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from crsd.model.moves import Move, Refusal, Verdict, Work
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.policies.options import Options
from crsd.scheduler.state.assignment import Assignment, Unit
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.state.usage import UsageModel


class PolicyView(Protocol):
    """The cluster with the moves planned so far, behind the gate. Both parts are built on first use."""

    @property
    def leader_state(self) -> LeaderState: ...

    @property
    def usage(self) -> UsageModel:
        """The usage model in the configured view. A policy only reads it."""

    @property
    def made(self) -> Sequence[Move]:
        """The moves that a whole plan has made on this view, in order. Nothing else changes a view."""

    def options(self, work: Work) -> Options:
        """The moves that the gate admits for this kind of work, leaving mode and budgets aside."""

    @property
    def headroom(self) -> Headroom:
        """The losses of a node that are survived."""

    def narrowed(self, narrow: Callable[[Options], Options]) -> "PolicyView":
        """The same cluster, with fewer options for the work that keeps headroom."""

    def making_room(self, node: str) -> Iterator[list[tuple[Unit, str]]]:
        """Ways to take a large unit off a node that is short of memory: units with their targets, that one last."""

    def overloaded(self) -> set[str]:
        """The nodes in service that are overloaded, by their measured load."""


@dataclass(frozen=True, slots=True)
class Proposal:
    """One unit, named by its first sid, and where it should go."""

    sid: str
    target: str
    work: Work
    reason: str = ""
    """What the policy has to add to the words on what the move does for the nodes."""
    back: str = ""
    """For a swap: the first sid of a unit on the target that then goes to the source. Both make one chain."""
    aside: tuple[tuple[str, str], ...] = ()
    """Units on the target that leave it first, to make room: each one's first sid, and where it goes."""


def legs_of(proposal: Proposal, assignment: Assignment) -> list[tuple[str, int]]:
    """Each unit's first sid and the number of its target, in the order in which they move."""
    number = assignment.index.number
    legs = [(sid, number[target]) for sid, target in (*proposal.aside, (proposal.sid, proposal.target))]
    return [*legs, (proposal.back, assignment.node_of(proposal.sid))] if proposal.back else legs


PolicyDecision = tuple[Proposal, ...] | Refusal
"""Proposals, those that relieve an overload first, or why there are none."""


class Policy(Protocol):
    """Chooses balancing moves. Its only state is how long a gain has lasted, and what it has cached."""

    def decide(self, view: PolicyView, now_s: float) -> PolicyDecision:
        """The leader's call, once in each round: proposals whose hold time is over, or why there are none.

        Several proposals are safe and worthwhile in the order given, even if some are left out.
        """

    def propose(self, view: PolicyView) -> PolicyDecision:
        """The same with hold times taken as elapsed, and with no effect on later calls to `decide`."""

    def appraise(self, view: PolicyView, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        """For `explain`: what moving this unit to each target would bring, and the setting that it falls short of."""
