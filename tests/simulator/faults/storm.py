"""When faults strike, and whom; and the shifting load and the orders that keep the leader busy meanwhile.

A random moment would seldom fall within a command's few milliseconds, so half of the faults lie in wait for a step.
"""

from collections.abc import Sequence
from dataclasses import replace

from crsd.actions import Action, Migrate, Save
from crsd.model.moves import Move
from crsd.protocol.agent import Command, Result
from crsd.protocol.ledger import Ledger
from crsd.protocol.operator import Reply
from crsd.protocol.topics import Envelope
from tests.simulator.faults import kinds
from tests.simulator.faults.decisions import Decisions
from tests.simulator.world.process import Process, Seat, Written
from tests.simulator.world.whole import World

_DURATIONS_S = ((0.2, 4), (4, 20), (15, 45), (30, 100))
_STEPS = (
    *("admit", "prepare", "commit", "commit", "release"),
    *("answer to admit", "answer to prepare", "answer to commit"),
    *("save", "written", "ledger", "reply", "migrate"),
)
_COMMON = (kinds.crash, kinds.freeze, kinds.noise)
_VERBS = ("drain", "drain", "drain", "pause", "pause", "retry", "status", "status", "explain", "plan", "snapshot")


def _step_of(action: Action | Written) -> str:
    match action:
        case Envelope(message=Command(step=step)):
            return step
        case Envelope(message=Result(step=step)):
            return f"answer to {step}"
        case Envelope(message=Ledger() | Reply()):
            return action.channel.name
        case Save() | Written() | Migrate():
            return type(action).__name__.lower()
        case _:
            return ""


class Storm:
    """Each seed uses only some kinds of fault, so that each kind is at times frequent."""

    def __init__(self, world: World, only: Sequence[kinds.Fault]) -> None:
        self._world, self._rng, self._timeline = world, world.rng, world.timeline
        rng, end_s, hypervisors = world.rng, world.setup.storm_s, world.hypervisors
        possible = [*kinds.FAULTS, *(kinds.ETCD_FAULTS * 2 if world.setup.settings.leader.election == "etcd" else ())]
        self._kinds = only or [*rng.sample(possible, rng.randint(2, 7)), *rng.sample(_COMMON, rng.randint(0, 3))]
        self._awaited: list[str] = []
        hypervisors.failure_rate = rng.choice((0, 0, 0.2, 0.6))
        hypervisors.misreport_rate = rng.choice((0, 0.2, 0.5))
        hypervisors.doomed = {sid for sid in hypervisors.guests if rng.random() < 0.12}
        world.ambush = self._ambush
        for _ in range(rng.randint(1, 5)):
            self._timeline.at(rng.uniform(10, end_s), self._strike_anywhere)
        for _ in range(rng.randint(1, 5)):
            self._timeline.at(rng.uniform(20, 0.7 * end_s), self._awaited.append, rng.choice(_STEPS))
        for _ in range(rng.randint(1, 4)):
            self._timeline.at(rng.uniform(50, end_s), self._shift_load)
        for _ in range(rng.randint(0, 4)):
            self._timeline.at(rng.uniform(30, end_s), self._order)
        Decisions(world)
        self._timeline.at(end_s, self._awaited.clear)

    def _leader(self) -> Seat:
        return self._world.witness.leader or self._world.candidates[0]

    def _strike_anywhere(self) -> None:
        world, rng = self._world, self._rng
        seat = rng.choice((self._leader(), rng.choice(world.candidates), rng.choice(world.seats)))
        self._strike(seat, world.witness.latest_move if rng.random() < 0.5 else None)

    def _ambush(self, process: Process, action: Action | Written) -> bool:
        if not self._awaited or (step := _step_of(action)) not in self._awaited:
            return False
        self._awaited.remove(step)
        self._timeline.happened(f"fault before {step}", f"of {process.seat.identity}")
        victims, move = [process.seat, process.seat, self._leader()], self._world.witness.latest_move
        if isinstance(action, Envelope) and isinstance(action.message, Command):
            victims += [self._world.agents[action.to[0]]] * 3
        if move:
            victims += [self._world.agents[move.source], self._world.agents[move.target]]
        for _ in range(self._rng.choice((1, 1, 2))):
            self._strike(self._rng.choice(victims), move)
        return True

    def _strike(self, seat: Seat, move: Move | None) -> None:
        world, rng = self._world, self._rng
        sid = move.sid if move else rng.choice(list(world.hypervisors.guests))
        until_s = min(self._timeline.now_s + rng.uniform(*rng.choice(_DURATIONS_S)), world.setup.storm_s)
        blow, fault = kinds.Blow(seat, sid, move.target if move else seat.node, until_s), rng.choice(self._kinds)
        self._timeline.happened(fault.__name__, f"({seat.identity}, {sid}, {blow.node}) until {until_s:.3f}")
        fault(world, blow)

    def _shift_load(self) -> None:
        guests = self._world.hypervisors.guests
        hot = self._rng.choice(list(guests.values())).node
        self._timeline.happened("load shifts", f"to {hot}")
        for sid, guest in guests.items():
            guests[sid] = replace(guest, cpu=round(self._rng.uniform(*((3, 7) if guest.node == hot else (0, 1))), 1))

    def _order(self) -> None:
        world, rng = self._world, self._rng
        verb, nodes, move = rng.choice(_VERBS), (rng.choice(list(world.agents)),), world.witness.latest_move
        if rng.random() < 0.3:
            self._awaited.append("reply")
        undone_s = self._timeline.now_s + rng.uniform(1, 120)
        if verb == "drain":
            world.operator.ask(verb, nodes=nodes, ceiling=rng.choice((None, None, 0.95)))
            if undone_s < world.setup.storm_s:
                ending = rng.choice(("undrain", "restore"))
                self._timeline.at(undone_s, lambda: world.operator.ask(ending, nodes=nodes))
        elif verb in ("retry", "explain"):
            world.operator.ask(verb, sid=move.sid if move else rng.choice(list(world.hypervisors.guests)))
        else:
            world.operator.ask(verb)
            if verb == "pause" and undone_s < world.setup.storm_s:
                self._timeline.at(undone_s, world.operator.ask, "resume")
