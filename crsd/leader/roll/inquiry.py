"""Gathers what the checks before a roll go by: every node's survey, and what speaks against any roll."""

import math
from collections.abc import Iterator

from crsd.leader.balancer import Balancer
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.roll.outlook import Prospect
from crsd.leader.roll.steps import holds_drain
from crsd.leader.roll.surveys import Surveys
from crsd.model.survey import Survey
from crsd.model.words.lookup import require_node
from crsd.model.words.text import listed
from crsd.protocol.operator import Request
from crsd.protocol.timing import Timing


class Inquiry:
    """Serves one term."""

    def __init__(self, balancer: Balancer, receiver: ReportReceiver, surveys: Surveys) -> None:
        self._balancer = balancer
        self._receiver = receiver
        self._surveys = surveys
        self._began_s = self._asked_s = -math.inf

    def prospect(self, question: Request, now_s: float, wall_s: float) -> Prospect | None:
        """None while surveys are missing: ask again. Raises InputError for an unknown node."""
        balancer = self._balancer
        timing = Timing.of(balancer.settings)
        known = sorted(balancer.reports.latest)
        for node in question.nodes:
            require_node(node, known)
        nodes = tuple(dict.fromkeys(question.nodes or known))
        if now_s >= self._asked_s + timing.silence_s + timing.lease_s:
            self._began_s = now_s
        self._asked_s = now_s
        roll = balancer.writer.ledger.roll
        # Its steps are not to be kept waiting by other surveys.
        wanted = () if roll and roll.is_open else dict.fromkeys((*nodes, *known))
        surveys = {node: self._survey(node, now_s, thorough=node in nodes) for node in wanted}
        if None in surveys.values() and now_s < self._began_s + timing.silence_s + timing.lease_s / 2:
            return None
        self._asked_s = -math.inf
        objections = list(objections_to_roll(balancer, nodes, now_s))
        others = {node: own for node, own in surveys.items() if node not in nodes and isinstance(own, Survey)}
        if updating := [node for node, survey in others.items() if survey.update.state == "running"]:
            objections.append(f"crsd-update.service still runs on {listed(updating)}")
        own = {node: surveys[node] or "it does not answer" for node in nodes if node in surveys}
        return Prospect(balancer.settings, balancer.round_input(now_s, wall_s), own, tuple(objections), roll)

    def _survey(self, node: str, now_s: float, *, thorough: bool) -> Survey | str | None:
        agent = self._receiver.agents.get(node)
        if not (agent and agent.info and self._balancer.reports.is_fresh(node, now_s)):
            return "there are no fresh stats from it"
        if not agent.info.runs_errands:
            return f"its agent, of crsd {agent.info.version}, knows no rolls: upgrade crsd on it"
        answer = self._surveys.ask(node, self._began_s, now_s, thorough=thorough)
        return (answer.survey or f"it cannot be surveyed: {answer.error}") if answer else None


def objections_to_roll(balancer: Balancer, nodes: tuple[str, ...], now_s: float) -> Iterator[str]:
    """What the ledger and the reports have against a new roll."""
    ledger = balancer.writer.ledger
    reports = balancer.reports
    last = ledger.roll
    if last and last.is_open:
        state = "has stopped at" if last.state == "failed" else "is at"
        yield f"the roll of {last.by} {state} {last.node.name}: `crsd roll --resume`, or `crsd roll --abort`"
        return
    if last and holds_drain(last) and (last.node.update or last.doubted) and last.node.name in ledger.draining:
        node = last.node.name
        yield f"the last roll has left {node} out of service: once it is well, `crsd undrain {node} --restore`"
    if not nodes:
        yield "no agent has reported"
    if ledger.paused:
        yield "crsd is paused: `crsd resume` ends that"
    # A node that is drained and not in the roll may be switched off for good.
    needed = (node for node in sorted(reports.latest) if node in nodes or node not in ledger.draining)
    if silent := [node for node in needed if not reports.is_fresh(node, now_s)]:
        yield f"there are no fresh stats from {listed(silent)}: start that, or drain it and name the nodes to roll"
