"""The cluster as a policy sees it, behind the gate."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property

from crsd.model.moves import Chain, Move, Reason, Refusal, Work
from crsd.scheduler.capacity.headroom import Headroom
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.policies.base import Proposal, legs_of
from crsd.scheduler.policies.effect import effect
from crsd.scheduler.policies.movable import MovableUnits
from crsd.scheduler.policies.options import Options
from crsd.scheduler.policies.relief import eased_nodes, room_for_large_units, with_relief
from crsd.scheduler.search.draft import Draft, Step
from crsd.scheduler.state.assignment import Assignment, Unit
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.state.usage import UsageModel


class GatedView:
    """The `PolicyView` that policies are given."""

    def __init__(self, gate: Gate, assignment: Assignment, usage: UsageModel, leader_state: LeaderState) -> None:
        self.gate = gate
        self.assignment = assignment
        self.usage = usage
        self.leader_state = leader_state
        self.made: list[Move] = []
        self._options: dict[Work, Options] = {}
        self._narrow: Callable[[Options], Options] | None = None
        self._headroom: Headroom | None = None

    @cached_property
    def movable(self) -> MovableUnits:
        """The units behind the options."""
        return MovableUnits(self.gate, self.assignment)

    def options(self, work: Work) -> Options:
        """The moves that the gate admits for this kind of work, leaving mode and budgets aside."""
        if work not in self._options:
            usual = self.movable.options(work)
            if self._narrow and WORK_TABLE[work].keeps_headroom:
                usual = self._narrow(usual)
            self._options[work] = with_relief(self.movable, usual) if work is Work.OVERLOAD else usual
        return self._options[work]

    @property
    def headroom(self) -> Headroom:
        """The losses of a node that are survived."""
        self._headroom = self._headroom or Headroom(self.gate, self.assignment)
        return self._headroom

    def narrowed(self, narrow: Callable[[Options], Options]) -> "GatedView":
        """The same cluster, with fewer options for the work that keeps headroom."""
        twin = copy(self)
        twin._options, twin._narrow = {}, narrow
        return twin

    def making_room(self, node: str) -> Iterator[list[tuple[Unit, str]]]:
        """Ways to take a large unit off a node that is short of memory: units with their targets, that one last."""
        index = self.gate.index
        for steps in room_for_large_units(self.movable, index.number[node], ~index.flags(self.leader_state.disturbed)):
            *aside, (sid, target) = legs = [(step.unit[0].sid, index.names[step.target]) for step in steps]
            if not isinstance(self.admit(Proposal(sid, target, Work.OVERLOAD, aside=tuple(aside))), Refusal):
                running = (tuple(guest for guest in step.unit if guest.state == "running") for step in steps)
                yield [(unit, target) for unit, (_, target) in zip(running, legs, strict=True)]

    def overloaded(self) -> set[str]:
        """The nodes in service that are overloaded."""
        flags = self.gate.overloaded(self.assignment).tolist()
        return {name for name, overloaded in zip(self.gate.index.names, flags, strict=True) if overloaded}

    def overrides(self, sid: str, work: Work) -> Iterator[Overrides]:
        """The overrides with which a guest may be balanced: none at first, then any that its node has earned."""
        yield Overrides(work)
        if work is Work.OVERLOAD and (eased := eased_nodes(self.movable).get(self.assignment.node_of(sid))):
            yield from (replace(eased, ceiling=None), eased)

    def admit(self, proposal: Proposal) -> Chain | Refusal:
        """A policy's proposal as moves, if the gate lets all of it through."""
        draft = Draft(self.gate, self.assignment.copy())
        steps: list[Step] = []
        for sid, target in legs_of(proposal, self.assignment):
            step = self._step(draft.assignment, sid, target, proposal.work, len(steps) < len(proposal.aside))
            if isinstance(step, Refusal):
                return step
            draft.apply([step])
            steps.append(step)
        swap = proposal.back and f"{proposal.sid} and {proposal.back} change places"
        clauses = (effect(steps, self.assignment, self.usage), swap, proposal.reason)
        return draft.chain(steps, "; ".join(filter(None, clauses)))

    def refresh(self, moves: Chain) -> None:
        """Catch up with these moves, which have been made on the view's assignment and usage model."""
        self.made += moves
        self._options = {}
        self._headroom = self._headroom and self._headroom.after(self._headroom.legs(moves))
        self.movable.note_moves(move.sid for move in moves)

    def _step(self, trial: Assignment, sid: str, target: int, work: Work, makes_room: bool) -> Step | Refusal:
        refusals = []
        for usual in self.overrides(sid, work):
            overrides = replace(usual, makes_room=True) if makes_room else usual
            unit = self.assignment.unit(sid, soft=not overrides.waived)
            refusal = self.gate.refusal(trial, unit, target, overrides)
            if not refusal and any(guest.sid in self.assignment.moved for guest in unit):
                refusal = Refusal(Reason.COOLDOWN, "a guest that it stays with has just moved", "limits.cooldown")
            if not refusal:
                return Step(unit, trial.node_of(sid), target, overrides)
            refusals.append(refusal)
        return refusals[-1]
