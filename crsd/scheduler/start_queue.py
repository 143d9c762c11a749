"""Which of the planned moves may start this instant.

Plans are made for the cluster as it will be once all that is under way has arrived. Here each is checked again with
every migration that runs, or is started in this round, counted on both of its nodes.
"""

from collections import Counter
from copy import copy
from dataclasses import replace

from crsd.model.moves import Chain, Move, Reason, Refusal, steps_of
from crsd.model.words.text import count
from crsd.scheduler.constraints.barrier import BarrierKind
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import PAUSED, budgeted, forbidden
from crsd.scheduler.state.assignment import Assignment


class StartQueue:
    """The migrations of one round, as they are admitted."""

    def __init__(self, gate: Gate) -> None:
        """Decide on the pending chains first, and set aside the room that they still need."""
        self.gate = gate
        self.index = gate.index
        self.leader_state = gate.leader_state
        self.assignment = Assignment.at_present(self.index)
        self.busy = Counter(self.leader_state.busy)
        self.started: list[Chain] = []
        self.resumed: list[str] = []
        self.stuck: dict[str, Refusal] = {}
        self.waiting: list[tuple[Chain, Refusal]] = []
        """Chains, or what is left of them, that are only waiting for their turn."""
        self.advised: list[tuple[Chain, Refusal]] = []
        """Chains that the mode, a pause or a budget forbids."""
        self.launched: list[Move] = []
        self._spent = sum(budgeted(pending.moves) for pending in self.leader_state.pending.values())
        """Moves that `moves_per_hour` must still cover."""
        for chain_id, pending in self.leader_state.pending.items():
            if pending.moves:
                self._continue(chain_id, pending.moves, pending.ready)
        for pending in self.leader_state.pending.values():
            self.reserve(pending.moves)

    def fork(self) -> "StartQueue":
        """A queue that goes on from here without changing this one."""
        twin = copy(self)
        twin.assignment = self.assignment.copy()
        twin.busy = self.busy.copy()
        twin.launched = self.launched.copy()
        twin.started = self.started.copy()
        twin.waiting = self.waiting.copy()
        twin.advised = self.advised.copy()
        return twin

    def deferred(self) -> list[tuple[Chain, Refusal]]:
        """Every planned move that does not start now, with the reason."""
        stuck = [(self.leader_state.pending[chain_id].moves, refusal) for chain_id, refusal in self.stuck.items()]
        return self.advised + self.waiting + stuck

    def reserve(self, moves: Chain) -> None:
        """Keep room for these moves, and their guests out of other plans."""
        index = self.index
        for move in moves:
            if move.sid in index.guests and move.target in index.number:
                self.assignment.begin(index.guests[move.sid], index.number[move.target])

    def offer(self, chains: list[Chain]) -> bool:
        """Start those of these chains that can start, and keep room for the others. True if all started."""
        later = [moves for moves in chains if not self._start(moves)]
        for moves in later:
            self.reserve(moves)
        return not later

    def _start(self, moves: Chain) -> bool:
        cost = budgeted(moves)
        if refusal := PAUSED if self.leader_state.paused else self._forbidden(moves, cost + self._spent):
            self.advised.append((moves, refusal))
            return False
        if refusal := self._no_slot(moves[0]) or self._too_early(moves):
            self.waiting.append((moves, refusal))
            return False
        self._spent += cost
        self.started.append(moves)
        self._launch(moves)
        self.reserve(moves)
        return True

    def _launch(self, moves: Chain) -> None:
        self.busy.update((moves[0].source, moves[0].target))
        self.launched.append(moves[0])
        self._await(moves[1:], moves[0].sid)

    def _await(self, moves: Chain, previous: str) -> None:
        if moves:
            self.waiting.append((moves, Refusal(Reason.MOVES_PER_NODE, f"it waits for {previous} to move first")))

    def _no_slot(self, move: Move) -> Refusal | None:
        for node in (move.source, move.target):
            if self.busy[node] >= self.gate.limits.moves_per_node:
                detail = f"it waits its turn: {node} is busy with {count(self.busy[node], 'migration')}"
                return Refusal(Reason.MOVES_PER_NODE, detail, "limits.moves_per_node")
        return None

    def _too_early(self, moves: Chain) -> Refusal | None:
        """The whole chain must hold on its own, or room would be made that it then could not use."""
        steps = steps_of(moves)
        trial = self.assignment if len(steps) == 1 else self.assignment.copy()
        for step in steps:
            if refusal := self.gate.step_refusal(trial, step, Overrides.of(step[0], moves)):
                return Refusal(Reason.MOVES_PER_NODE, f"it waits for other migrations to end: for now {refusal.detail}")
            if len(steps) > 1:
                trial.make(step)
        return None

    def _continue(self, chain_id: str, moves: Chain, ready: bool) -> None:
        """Other chains' reservations are left out here: each was admitted with the earlier ones counted in full."""
        if not ready:
            self._await(moves, "another guest")
            return
        gate = self.gate
        step = steps_of(moves)[0]
        ahead = self._members_on_target(step)
        overrides = replace(Overrides.of(step[0], step), begun=True)
        if ahead:
            overrides = overrides.waiving(frozenset({BarrierKind.DISMISSED}))
        if any(wait.refusal.reason is Reason.PARKED for sid in ahead if (wait := self.leader_state.waits.get(sid))):
            overrides = replace(overrides, returning=True, ceiling=gate.highest_ceiling)

        unsafe = gate.step_refusal(self.assignment, step, overrides)
        refusal = unsafe and gate.step_refusal(self.assignment.settled(), step, overrides)
        # A bundle that is half moved breaks its rule until it is whole again, so only a pause stops it.
        if refusal := refusal or (None if ahead else self._forbidden(moves, 0)):
            self.stuck[chain_id] = refusal
        elif self.leader_state.paused:
            self.waiting.append((moves, PAUSED))
        elif unsafe:
            self._await(moves, "another guest")
        elif no_slot := self._no_slot(moves[0]):
            self.waiting.append((moves, no_slot))
        else:
            self.resumed.append(chain_id)
            self._launch(moves)
            self.reserve(moves[:1])

    def _members_on_target(self, step: Chain) -> list[str]:
        """The guests of the step's bundle that are on its target already."""
        index, move = self.index, step[0]
        group = index.rulebook.companions.get(move.sid, ())
        return [sid for sid in group if index.names[self.assignment.node_of(sid)] == move.target]

    def _forbidden(self, moves: Chain, spending: int) -> Refusal | None:
        return forbidden(moves, self.index.settings, self.leader_state, spending)
