"""What a policy sees of the cluster, and what planned moves would make of the nodes' loads."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from crsd.model.moves import Chain, Move, NodeLoad, Reason, Refusal, Work
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.policies.base import Proposal
from crsd.scheduler.policies.movable import MovableUnits
from crsd.scheduler.policies.options import Options
from crsd.scheduler.search.draft import Draft, SearchBudget, Step
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.leader_state import LeaderState
from crsd.scheduler.state.usage import UsageModel, imbalance_of


class GatedView:
    """The `PolicyView` that policies are given."""

    def __init__(self, gate: Gate, assignment: Assignment, usage: UsageModel, leader_state: LeaderState) -> None:
        self.gate = gate
        self.assignment = assignment
        self.usage = usage
        self.leader_state = leader_state
        self._options: dict[Work, Options] = {}

    @cached_property
    def candidates(self) -> MovableUnits:
        """The units behind the options."""
        return MovableUnits(self.gate, self.assignment)

    def options(self, work: Work) -> Options:
        """The moves that the gate admits for this kind of work, leaving mode and budgets aside."""
        if work not in self._options:
            self._options[work] = self.candidates.options(work)
        return self._options[work]

    def following(self, moves: Iterable[Move]) -> "GatedView":
        """The board once these moves have been made on its layout and usage model. This one is then spent."""
        view = GatedView(self.gate, self.assignment, self.usage, self.leader_state)
        view.candidates = self.candidates
        view.candidates.note_moves(move.sid for move in moves)
        return view

    def overrides(self, sid: str, work: Work) -> Iterator[Overrides]:
        """The terms on which a guest may be balanced: the usual ones, then any that its node's plight earns."""
        yield Overrides(work)
        if work is Work.OVERLOAD and (eased := self.candidates.relief().get(self.assignment.node_of(sid))):
            yield from (replace(eased, ceiling=None), eased)

    def admit(self, proposal: Proposal) -> Chain | Refusal:
        """A policy's proposal as moves, if the gate lets all of it through."""
        draft = Draft(self.gate, self.assignment.copy(), SearchBudget())
        source = self.assignment.node_of(proposal.sid)
        legs = [(proposal.sid, self.gate.index.number[proposal.target])]
        if proposal.back:
            legs.append((proposal.back, source))
        steps = []
        for sid, target in legs:
            step = self._step(draft.assignment, sid, target, proposal.work)
            if isinstance(step, Refusal):
                return step
            draft.apply([step])
            steps.append(step)
        return draft.chain(steps, proposal.reason)

    def _step(self, assignment: Assignment, sid: str, target: int, work: Work) -> Step | Refusal:
        refusals = []
        for overrides in self.overrides(sid, work):
            unit = self.assignment.unit(sid, soft=not overrides.waived)
            refusal = self.gate.refusal(assignment, unit, target, overrides)
            if not refusal and any(guest.sid in self.assignment.moved for guest in unit):
                refusal = Refusal(Reason.COOLDOWN, "a guest that it stays with has just moved", "limits.cooldown")
            if not refusal:
                return Step(unit, assignment.node_of(sid), target, overrides)
            refusals.append(refusal)
        return refusals[-1]


class Forecast:
    """The nodes' loads in the configured view, as moves are made one by one."""

    def __init__(self, gate: Gate) -> None:
        self._gate, self.usage = gate, gate.index.usage
        serving = (name for name, own in zip(gate.index.names, gate.in_service.tolist(), strict=True) if own)
        self._loads = {name: self.usage.shares(name).load for name in serving}
        self.imbalance = imbalance_of(list(self._loads.values()))

    def detach(self) -> UsageModel:
        """The usage model, as a copy that this forecast may change."""
        if self.usage is self._gate.index.usage:
            self.usage = self.usage.copy()
        return self.usage

    def make(self, moves: Chain) -> Chain:
        """Make the moves, and give them back with the imbalance before and after each."""
        made = []
        for move in moves:
            self.detach().move_guest(move.sid, move.target)
            for name in self._loads.keys() & {move.source, move.target}:
                self._loads[name] = self.usage.shares(name).load
            before = self.imbalance
            self.imbalance = imbalance_of(list(self._loads.values()))
            made.append(replace(move, imbalance_before=before, imbalance_after=self.imbalance))
        return tuple(made)

    def loads(self, assignment: Assignment) -> tuple[NodeLoad, ...]:
        """Each node's shares, and its number of guests in this layout."""
        index = self._gate.index
        draining = self._gate.leader_state.draining
        guests = list(map(len, index.residents))
        for sid, node in assignment.moved.items():
            if sid not in assignment.held:
                guests[index.number[index.guests[sid].node]] -= 1
                guests[node] += 1
        return tuple(
            NodeLoad(
                node.name,
                *self.usage.shares(node.name),
                number,
                "draining" if node.name in draining and node.state != "offline" else node.state,
            )
            for node, number in zip(index.nodes, guests, strict=True)
        )
