"""A cluster that carries out what `Planner.round` starts, with the least of a ledger, and checks each start."""

import random
from collections import Counter
from dataclasses import replace

from crsd.model.cluster import Cluster
from crsd.scheduler.planner import Planner
from crsd.scheduler.state.history import History
from crsd.scheduler.state.leader_state import LeaderState, Pending
from tests.scheduler.world import Judge


class Stage:
    """Migrations take from one to four rounds, and never fail."""

    def __init__(self, given, config, drain=(), seed=0):
        self.given, self.config, self.drain = given, config, dict.fromkeys(drain)
        self.judge, self.rng = Judge(given, drain), random.Random(seed)
        self.planner = Planner(config, History())
        self.where = dict(self.judge.start)
        self.flights, self.chains, self.made, self.rounds = {}, {}, [], 0
        self.most_at_once = self.dropped = 0

    def cluster(self):
        judge, going = self.judge, {move.sid: move.target for move in self.flights}
        guests = (replace(g, node=self.where[g.sid], migrating_to=going.get(g.sid)) for g in self.given.guests)
        nodes = (
            node if node.mem is None else replace(node, mem=judge.memory(self.where, node.name) + node.arcsize)
            for node in self.given.nodes
        )
        return Cluster(tuple(nodes), tuple(guests), self.given.rules)

    def busy(self):
        return Counter(node for move in self.flights for node in (move.source, move.target))

    def leader_state(self):
        pending = {name: Pending(rest, last not in self.flights) for name, (last, rest) in self.chains.items()}
        busy = self.busy()
        return LeaderState(
            self.drain, busy=busy, disturbed=frozenset(busy), migrations=len(self.flights), pending=pending
        )

    def round(self):
        self.rounds += 1
        for move in [move for move, ends in self.flights.items() if ends <= self.rounds]:
            self.where[move.sid] = move.target
            del self.flights[move]
        decided = self.planner.round(self.cluster(), self.leader_state(), 10.0 * self.rounds)
        for name in decided.stuck:
            self.dropped += 1
            del self.chains[name]
        for moves in [*(self.chains.pop(name)[1] for name in decided.resume), *decided.start]:
            self._launch(moves)
        flying = {move.sid for move in self.flights}
        staying = {sid for sid, node in self.where.items() if node in self.drain} - flying
        listed = {entry.sid for entry in decided.refusals}
        assert staying <= listed
        assert listed.isdisjoint(move.sid for move in self.flights if move.source in self.drain)
        return decided

    def _launch(self, moves):
        move = moves[0]
        arriving = [other.sid for other in self.flights if other.target == move.target]
        assert self.where[move.sid] == move.source
        assert all(other.sid != move.sid for other in self.flights)
        self.judge.ceiling = move.ceiling or 0.9
        assert not (fault := self.judge.objection(self.where, move.sid, move.target, arriving)), (fault, move)
        self.flights[move] = self.rounds + self.rng.randint(1, 4)
        assert max(self.busy().values()) <= self.config.limits.moves_per_node
        self.most_at_once = max(self.most_at_once, len(self.flights))
        self.made.append(move)
        if moves[1:]:
            self.chains[f"chain {len(self.made)}"] = move, moves[1:]

    def run(self, calm_rounds=1):
        """Until nothing has been under way for so many rounds. Gives the last one."""
        calm = 0
        while calm < calm_rounds:
            decided = self.round()
            calm = 0 if self.flights or self.chains or decided.stuck else calm + 1
            assert self.rounds < 50 + 20 * len(self.where), "it never comes to rest"
        return decided
