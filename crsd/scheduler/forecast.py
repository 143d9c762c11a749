"""What planned moves would make of the nodes' loads."""

from dataclasses import replace

import numpy as np

from crsd.model.moves import Chain, MeasuredLoad, Move, NodeLoad
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.usage import UsageModel, imbalance_of


class Forecast:
    """The nodes' loads in the configured view, as moves are made one by one."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._made: list[Move] = []
        self.usage = gate.index.usage
        serving = (name for name, own in zip(gate.index.names, gate.in_service.tolist(), strict=True) if own)
        self._place = {name: place for place, name in enumerate(serving)}
        self._loads = np.array(list(map(self.usage.load, self._place)))
        self.imbalance = imbalance_of(self._loads)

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
            for name in self._place.keys() & {move.source, move.target}:
                self._loads[self._place[name]] = self.usage.load(name)
            before = self.imbalance
            self.imbalance = imbalance_of(self._loads)
            made.append(replace(move, imbalance_before=before, imbalance_after=self.imbalance))
        self._made += made
        return tuple(made)

    def loads(self, assignment: Assignment) -> tuple[NodeLoad, ...]:
        """Each node's shares, and its number of guests in this assignment."""
        index = self._gate.index
        guests = list(map(len, index.residents))
        for sid, number in assignment.moved.items():
            if sid not in assignment.in_transit:
                guests[index.number[index.guests[sid].node]] -= 1
                guests[number] += 1

        loads = []
        for node, own, measured in zip(index.nodes, guests, self._measured(), strict=True):
            draining = node.name in self._gate.leader_state.draining and node.state != "offline"
            state = "draining" if draining else node.state
            loads.append(NodeLoad(node.name, *self.usage.shares(node.name), own, state, measured))
        return tuple(loads)

    def _measured(self) -> list[MeasuredLoad]:
        index = self._gate.index
        assignment = Assignment.at_present(index)
        for move in self._made:
            assignment.move(index.guests[move.sid], index.number[move.target])
        rows = enumerate(zip(assignment.cpu.tolist(), assignment.mem.tolist(), strict=True))
        return [index.measured_load(node, cpu, mem) for node, (cpu, mem) in rows]
