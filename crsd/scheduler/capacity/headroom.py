"""Whether the other nodes could hold a node's running guests if it failed, and what a move would change about that.

`orphans.py` says which guests count. A yes rests on a packing that was found; a very tight one may be missed.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.moves import Chain, Reason, Refusal
from crsd.scheduler.capacity.orphans import Restarts
from crsd.scheduler.capacity.proof import Proof, prove
from crsd.scheduler.capacity.slack import Slack
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.state.assignment import Assignment

SETTING = "limits.keep_headroom"

Leg = tuple[Guest, int]
"""A guest, and the node that it moves to."""


class Headroom:
    """That of one assignment, once all that is under way has arrived. A node is packed only when it is in doubt."""

    def __init__(self, gate: Gate, assignment: Assignment) -> None:
        self.restarts = Restarts(gate)
        self.assignment = assignment.settled()
        self._slack = Slack(self.restarts, self.assignment)
        self._proofs: dict[int, Proof | None] = {}
        self._measure()

    def _measure(self) -> None:
        self.rooms = self.restarts.rooms(self.assignment)
        self._in_doubt: list[int] = np.flatnonzero(self.restarts.may_fail > self._slack.ample(self.rooms)).tolist()

    def by_node(self) -> dict[str, bool]:
        """For each node that is not offline: whether its loss is survived."""
        exposed = set(self.exposed())
        return {self.assignment.index.names[node]: node not in exposed for node in self.restarts.mortal}

    def exposed(self) -> list[int]:
        """The nodes whose loss is not survived."""
        return [node for node in self._in_doubt if not self.survives(node)]

    def survives(self, node: int) -> bool:
        if node not in self._proofs:
            if node not in self._in_doubt:
                return True
            self._proofs[node] = prove(self.restarts.orphans(self.assignment, [node]), self.rooms)
        return self._proofs[node] is not None

    def legs(self, moves: Chain) -> list[Leg]:
        index = self.assignment.index
        return [(index.guests[move.sid], index.number[move.target]) for move in moves]

    def after(self, legs: Sequence[Leg]) -> Self:
        """The headroom once these moves are made. Proofs that they leave standing are kept."""
        twin = copy(self)
        twin.assignment = self.assignment.copy()
        for guest, target in legs:
            twin._slack = twin._slack.after(guest, twin.assignment.node_of(guest.sid), target)
            twin.assignment.move(guest, target)
        twin._measure()
        twin._proofs = {}
        if self._proofs:
            changed = self._concerned(legs)
            rooms = {target: float(twin.rooms[target]) for _, target in legs}
            taken = sum(guest.arrival_size for guest, _ in legs)
            for node, proof in self._proofs.items():
                if proof and node not in changed and (kept := proof.after(rooms, taken)):
                    twin._proofs[node] = kept
        return twin

    def objection(self, legs: Sequence[Leg], after: "Headroom") -> Refusal | None:
        """What is lost by these moves, which lead to `after`."""
        names = self.assignment.index.names
        if (lost := next((node for node in after.exposed() if self.survives(node)), None)) is not None:
            return Refusal(Reason.HEADROOM, f"the guests of {names[lost]} would no longer fit if it failed", SETTING)
        # A guest that is left no other node is not counted, so that would pass for a gain.
        if any(self.restarts.partner_rules((guest,)) for guest, _ in legs):
            nodes = self._concerned(legs)
            tied = after._tied(nodes.intersection(after._in_doubt))
            if tied and (new := tied - self._tied(nodes)):
                return Refusal(Reason.HEADROOM, f"{min(new)} would have nowhere to start if its node failed", SETTING)
        return None

    def _concerned(self, legs: Sequence[Leg]) -> set[int]:
        """The nodes whose guests these moves change, or whose guests' rules they bear on."""
        nodes = {node for guest, target in legs for node in (self.assignment.node_of(guest.sid), target)}
        for rule in self.restarts.partner_rules(tuple(guest for guest, _ in legs)):
            nodes.update(np.flatnonzero(self.assignment.rule_counts(rule).placed).tolist())
        return nodes

    def _tied(self, nodes: Iterable[int]) -> set[str]:
        return {guest.sid for node in nodes for guest in self.restarts.orphans(self.assignment, [node]).tied}
