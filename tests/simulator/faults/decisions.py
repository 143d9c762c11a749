"""What an operator decides during the storm: moves, approvals, dismissals, pins, timed pauses and restores."""

from tests.simulator.world.whole import World


class Decisions:
    def __init__(self, world: World) -> None:
        self._world, self._rng, self._timeline = world, world.rng, world.timeline
        kinds = (self._move, self._move, self._judge, self._judge, self._pin, self._pin, self._pause, self._retry)
        for _ in range(self._rng.randint(0, 5)):
            self._timeline.at(self._rng.uniform(20, world.setup.storm_s), self._rng.choice(kinds))

    def _guest(self) -> str:
        move = self._world.witness.latest_move
        return move.sid if move and self._rng.random() < 0.3 else self._rng.choice(list(self._world.hypervisors.guests))

    def _move(self) -> None:
        self._world.operator.ask("move", sid=self._guest(), nodes=(self._rng.choice(list(self._world.agents)),))

    def _judge(self) -> None:
        self._world.operator.ask("advice")
        self._timeline.after(self._rng.choice((1.5, 1.5, 20)), self._answer)

    def _answer(self) -> None:
        operator, rng = self._world.operator, self._rng
        replies = [run.reply.proposed for run in operator.runs.values() if run.reply and run.reply.proposed]
        if ids := [name for chain in replies[-1].chains for name in chain.ids] if replies else []:
            chosen = rng.sample(ids, rng.randint(1, len(ids)))
            if rng.random() < 0.6:
                operator.ask("approve", ids=chosen)
            else:
                operator.ask("dismiss", ids=chosen, for_s=rng.uniform(20, 200))

    def _pin(self) -> None:
        operator, rng = self._world.operator, self._rng
        guests = sorted({self._guest() for _ in range(rng.randint(1, 5))})
        operator.ask("pin", guests=guests, for_s=rng.choice((None, rng.uniform(10, 200))))
        if rng.random() < 0.3:
            self._timeline.after(rng.uniform(1, 120), lambda: operator.ask("unpin", guests=guests))

    def _pause(self) -> None:
        self._world.operator.ask("pause_for", for_s=self._rng.uniform(5, 90))

    def _retry(self) -> None:
        self._world.operator.ask("retry_all")
