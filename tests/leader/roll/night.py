"""The rig with nodes that answer errands, and whose own updates reboot them."""

from dataclasses import replace

from crsd.actions import RunErrand
from crsd.client.roll.results import RollResult
from crsd.model.survey import Survey, UpdateRun
from crsd.protocol.roll import RollRequest
from tests.leader.rig import Rig

REBOOT_S = 40


class Night(Rig):
    """`surveys` has what each node says beyond its guests, and `ends` how its next updates end."""

    def __init__(self, guests, nodes="abc", **options):
        self.surveys = dict.fromkeys(nodes, Survey(may_update=True))
        self.ends, self.errands, self.updates, self._reboots = {}, [], [], {}
        self.dead = set()
        """The nodes that do not come back."""
        super().__init__(guests, nodes, **options)
        self.home = self.places()
        self.ready().until(lambda: len(self.status().nodes) == len(nodes))

    def places(self):
        return {sid: guest.node for sid, guest in self.guests.items()}

    def say(self, nodes, **facts):
        for node in nodes:
            self.surveys[node] = replace(self.surveys[node], **facts)

    def change(self, sid, **facts):
        self.guests[sid] = replace(self.guests[sid], **facts)

    def check(self, nodes="", runner="", **fields):
        return RollResult.of(
            self.ask("plan_roll", nodes=tuple(nodes), roll=RollRequest(runner=runner), **fields).outlook
        )

    def begin(self, nodes="abc", runner="", name="r1", **fields):
        return self.ask("roll", nodes=tuple(nodes), roll=RollRequest(name, runner), **fields)

    def tell(self, verb, runner="", **fields):
        return self.ask(verb, roll=RollRequest("r1", runner), **fields)

    @property
    def roll(self):
        return self.leader and self.leader.balancer.writer.ledger.roll

    def reach(self, node, step):
        self.until(lambda: self.roll and (self.roll.node.name, self.roll.step) == (node, step))

    def stop(self, seconds=1200):
        """The report once the roll no longer runs."""
        self.until(lambda: self.roll and self.roll.state != "running", seconds)
        self.ready()
        return self.ask("follow_roll").roll

    def _perform(self, name, actions):
        super()._perform(name, [action for action in actions if not isinstance(action, RunErrand)])
        for action in actions:
            if isinstance(action, RunErrand):
                self._carry_out(name, action.errand)
                survey = replace(self.surveys[name], guests=tuple(self._running(name)))
                self._perform(name, self.machines[name].surveyed(survey, "", self.now))

    def _running(self, node):
        return [sid for sid in self.on(node) if self.guests[sid].state == "running"]

    def _carry_out(self, node, errand):
        if errand != "survey":
            self.errands.append((node, errand))
        if errand == "update":
            assert (self._running(node), self._reboots) == ([], {})
            self.updates.append(node)
            self.say([node], update=UpdateRun(f"run{len(self.updates)}", "running"))
            self._reboots[node] = self.now + 5
        elif errand.endswith("noout"):
            self.say(self.surveys, noout=errand == "set-noout")
        elif errand.endswith("maintenance"):
            self.say([node], maintenance="on" if errand == "enter-maintenance" else "off")

    def _step(self):
        super()._step()
        for node, down_s in list(self._reboots.items()):
            daemons = [name for name in (node, f"leader-{node}") if name in self.disks]
            if self.now == down_s:
                for name in daemons:
                    self.kill(name)
            elif self.now >= down_s + REBOOT_S and node not in self.dead:
                del self._reboots[node]
                end = self.ends[node].pop(0) if self.ends.get(node) else "done"
                self.say([node], update=replace(self.surveys[node].update, state=end, detail="as the test says"))
                for name in daemons:
                    self.boot(name)
