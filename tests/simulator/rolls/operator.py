"""A second operator, who runs `crsd roll` and does what its messages say."""

import math
from collections.abc import Generator
from typing import Any

from crsd.client.roll.results import RollResult
from crsd.client.roll.runner import Runner
from crsd.model.needs import DOUBLE_UP
from crsd.protocol.operator import Reply
from crsd.protocol.roll import RollProgress, RollReport, RollRequest, UpdateEnd
from tests.simulator.rolls.nodes import Odds, Upkeep
from tests.simulator.world.operator import SESSION, Operator

Script = Generator[float | dict[str, Any], Reply | None, Any]
"""Gives a time to wait, or a request, for which it is sent the answer or None."""


class RollOperator(Operator):
    def __init__(self, upkeep: Upkeep) -> None:
        super().__init__(upkeep.world)
        rng = self._rng = upkeep.world.rng
        self.is_done = False
        self.last: RollProgress | None = None
        self._upkeep = upkeep
        self._by_command = rng.random() < Odds.command
        self._runner = Runner("")
        self._abort_at, self._killed_at = (
            rng.choice(("draining", "starting", "starting", "updating", "updating", "returning"))
            if rng.random() < Odds.interruption
            else ""
            for _ in range(2)
        )
        self._script = self._night()
        self._timeline.after(rng.uniform(25, 35), self._go_on, None)

    def ask(self, verb: str, **fields: object) -> None:
        super().ask(verb, id=f"{SESSION}-roll{len(self.runs)}", **fields)

    def _go_on(self, reply: Reply | None) -> None:
        step = self._script.send(reply)
        if isinstance(step, dict):
            self.ask(**step)
        else:
            self._timeline.after(step, self._go_on, None)

    def _end(self, reply: Reply | None, text: str) -> None:
        super()._end(reply, text)
        if not self.is_done:
            self._timeline.after(0, self._go_on, reply)

    def _night(self) -> Script:
        """After an abort or a loss, it may try the next roll at once, so only crsd keeps a second node in."""
        for number in (1, 2):
            if not (yield from self._start(f"roll{number}")):
                break
            state = yield from self._see_through(f"roll{number}")
            self._timeline.happened(f"roll {state}")
            if state == "done" or not self._upkeep.updates or self._rng.random() < 0.5:
                break
        self.is_done = True
        yield math.inf

    def _start(self, roll: str) -> Script:
        names = list(self._world.agents)
        nodes = tuple(self._rng.sample(names, min(len(names), self._rng.choice((2, 2, 2, 2, 3)))))
        for _ in range(4):
            self._new_runner()
            asked = {"nodes": nodes, "risks": (DOUBLE_UP,), "roll": RollRequest(roll, self._runner.mark)}
            reply = yield {"verb": "plan_roll", **asked}
            if reply and reply.outlook and RollResult.of(reply.outlook).state == "planned":
                self._upkeep.roll = roll
                yield {"verb": "roll", **asked}
                return True
            yield 15
        self._timeline.happened("roll refused")
        return False

    def _see_through(self, roll: str) -> Script:
        resumes = 0
        while True:
            is_near = self._runner.mark and self.last and self.last.step in ("securing", "starting", "updating")
            yield 3 if is_near or self._abort_at == "starting" else 10
            asked_s = self._timeline.now_s
            reply = yield {"verb": "follow_roll", "roll": self._runner.sign_of_life()}
            if reply is None:
                continue
            if reply.roll is None or reply.roll.progress.id != roll:
                if not self._runner.updating:
                    return "lost"
                continue
            progress = self.last = reply.roll.progress
            if progress.step == self._abort_at and progress.state == "running":
                self._abort_at = ""
                yield {"verb": "abort_roll", "roll": RollRequest(roll)}
            elif (yield from self._run(reply.roll, self._timeline.now_s - asked_s)) or progress.state == "running":
                continue
            elif progress.state != "failed":
                return progress.state
            elif not self._upkeep.out():
                resumes += 1
                self._new_runner()
                verb = "resume_roll" if "--resume" in progress.fix and resumes < 3 else "abort_roll"
                yield {"verb": verb, "roll": RollRequest(roll, self._runner.mark)}

    def _run(self, report: RollReport, took_s: float) -> Script:
        """What `crsd.client.roll.follow` does with a report. True if the command has more to do."""
        runner = self._runner
        if runner.mark and report.progress.step == self._killed_at:
            self._timeline.happened("the roll's command is killed")
            self._killed_at, self._runner = "", Runner("")
            return False
        if runner.begins(report, took_s):

            def ended(end: UpdateEnd) -> None:
                runner.ended(end, "as drawn")

            self._upkeep.update(report.progress.node, ended, by_command=True)
        if news := runner.news(report):
            yield {"verb": "end_update", "roll": news}
        return bool(news or runner.updating)

    def _new_runner(self) -> None:
        self._runner = Runner(f"runner{len(self.runs)}" if self._by_command else "")
