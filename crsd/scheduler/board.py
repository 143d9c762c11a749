"""What a policy sees of the cluster, and what planned moves would make of the nodes' loads."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from crsd.model.moves import Chain, Move, NodeLoad, Reason, Refusal, Work
from crsd.scheduler.candidates import Candidates
from crsd.scheduler.gate import Gate
from crsd.scheduler.mover import Effort, Mover, Step
from crsd.scheduler.options import Options
from crsd.scheduler.policy import Proposal
from crsd.scheduler.standing import Standing
from crsd.scheduler.survey import Layout
from crsd.scheduler.terms import Terms
from crsd.scheduler.usage import UsageModel, imbalance_of


class GatedBoard:
    """The `Board` that policies are given."""

    def __init__(self, gate: Gate, layout: Layout, usage: UsageModel, standing: Standing) -> None:
        self.gate, self.layout, self.usage, self.standing = gate, layout, usage, standing
        self._options: dict[Work, Options] = {}

    @cached_property
    def candidates(self) -> Candidates:
        """The units behind the options."""
        return Candidates(self.gate, self.layout)

    def options(self, work: Work) -> Options:
        """The moves that the gate admits for this kind of work, leaving mode and budgets aside."""
        if work not in self._options:
            self._options[work] = self.candidates.options(work)
        return self._options[work]

    def following(self, moves: Iterable[Move]) -> "GatedBoard":
        """The board once these moves have been made on its layout and usage model. This one is then spent."""
        board = GatedBoard(self.gate, self.layout, self.usage, self.standing)
        board.candidates = self.candidates
        board.candidates.note_moves(move.sid for move in moves)
        return board

    def terms(self, sid: str, work: Work) -> Iterator[Terms]:
        """The terms on which a guest may be balanced: the usual ones, then any that its node's plight earns."""
        yield Terms(work)
        if work is Work.OVERLOAD and (eased := self.candidates.relief().get(self.layout.node_of(sid))):
            yield from (replace(eased, ceiling=None), eased)

    def admit(self, proposal: Proposal) -> Chain | Refusal:
        """A policy's proposal as moves, if the gate lets all of it through."""
        mover, source = Mover(self.gate, self.layout.copy(), Effort()), self.layout.node_of(proposal.sid)
        legs = [(proposal.sid, self.gate.survey.number[proposal.target])]
        if proposal.back:
            legs.append((proposal.back, source))
        steps = []
        for sid, target in legs:
            step = self._step(mover.layout, sid, target, proposal.work)
            if isinstance(step, Refusal):
                return step
            mover.apply([step])
            steps.append(step)
        return mover.chain(steps, proposal.reason)

    def _step(self, layout: Layout, sid: str, target: int, work: Work) -> Step | Refusal:
        refusals = []
        for terms in self.terms(sid, work):
            unit = self.layout.unit(sid, soft=not terms.waived)
            refusal = self.gate.refusal(layout, unit, target, terms)
            if not refusal and any(guest.sid in self.layout.moved for guest in unit):
                refusal = Refusal(Reason.COOLDOWN, "a guest that it stays with has just moved", "limits.cooldown")
            if not refusal:
                return Step(unit, layout.node_of(sid), target, terms)
            refusals.append(refusal)
        return refusals[-1]


class Forecast:
    """The nodes' loads in the configured view, as moves are made one by one."""

    def __init__(self, gate: Gate) -> None:
        self._gate, self.usage = gate, gate.survey.usage
        serving = (name for name, own in zip(gate.survey.names, gate.in_service.tolist(), strict=True) if own)
        self._loads = {name: self.usage.shares(name).load for name in serving}
        self.imbalance = imbalance_of(list(self._loads.values()))

    def detach(self) -> UsageModel:
        """The usage model, as a copy that this forecast may change."""
        if self.usage is self._gate.survey.usage:
            self.usage = self.usage.copy()
        return self.usage

    def make(self, moves: Chain) -> Chain:
        """Make the moves, and give them back with the imbalance before and after each."""
        made = []
        for move in moves:
            self.detach().move_guest(move.sid, move.target)
            for name in self._loads.keys() & {move.source, move.target}:
                self._loads[name] = self.usage.shares(name).load
            before, self.imbalance = self.imbalance, imbalance_of(list(self._loads.values()))
            made.append(replace(move, imbalance_before=before, imbalance_after=self.imbalance))
        return tuple(made)

    def loads(self, layout: Layout) -> tuple[NodeLoad, ...]:
        """Each node's shares, and its number of guests in this layout."""
        survey, draining = self._gate.survey, self._gate.standing.draining
        guests = list(map(len, survey.residents))
        for sid, node in layout.moved.items():
            if sid not in layout.held:
                guests[survey.number[survey.guests[sid].node]] -= 1
                guests[node] += 1
        return tuple(
            NodeLoad(
                node.name,
                *self.usage.shares(node.name),
                number,
                "draining" if node.name in draining and node.state != "offline" else node.state,
            )
            for node, number in zip(survey.nodes, guests, strict=True)
        )
