"""Nodes that an operator has removed. The ledger marks each, since a broker may go on retaining its facts."""

from collections.abc import Iterator, Mapping

from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.ledger.given import in_force, subject_of
from crsd.leader.ledger.replica import Replica
from crsd.leader.ledger.writer import LedgerWriter
from crsd.protocol.agent import Info, Stats
from crsd.protocol.base import Message
from crsd.protocol.orders import Given
from crsd.settings.schema import LEADER_PREFIX


class Removals:
    """A removed node is back with the first stats from any agent but the one that was reporting at its removal."""

    def __init__(self, writer: LedgerWriter, receiver: ReportReceiver, replica: Replica) -> None:
        self._writer = writer
        self._receiver = receiver
        self._replica = replica
        self._given: Mapping[str, Given] = {}
        self.marks: dict[str, Given] = {}
        self._infos: dict[str, Info] = {}
        """The latest facts of each, which come before the stats that bring it back."""
        self._heard_s: dict[str, float] = {}

    def knows(self, node: str) -> bool:
        return node in self._receiver.agents or LEADER_PREFIX + node in self._replica.peers

    def reporting_boot(self, node: str, now_s: float) -> str:
        """The mark of the node's agent, if that reports, with or without stats."""
        agent = self._receiver.agents.get(node)
        return agent.stats.boot if agent and agent.stats and self._receiver.is_reporting(agent, now_s) else ""

    def follow_ledger(self, now_s: float) -> bool:
        """Whether a node has gone, or is back."""
        if self._writer.ledger.given is self._given:
            return False
        self._given = self._writer.ledger.given
        before = self.marks
        self.marks = {node: given for given in in_force(self._writer.ledger, "forget") for node in given.about}
        for node in sorted(self.marks.keys() - before.keys()):
            if info := self._receiver.forget(node):
                self._infos[node] = info
        for node in sorted(before.keys() - self.marks.keys()):
            self._heard_s.pop(node, None)
            if info := self._infos.pop(node, None):
                self._receiver.receive_info(node, info, now_s)
        return self.marks.keys() != before.keys()

    def forget_candidates(self, now_s: float) -> None:
        """One that still runs may take over, so it counts until it is silent."""
        for name in self._replica.peers.keys() & {LEADER_PREFIX + node for node in self.marks}:
            self._replica.forget_if_silent(name, now_s)

    def holds_back(self, sender: str, message: Message, now_s: float, *, leading: bool) -> bool:
        """Whether a message from one of `marks` is to be dropped."""
        mark = self.marks[sender]
        if isinstance(message, Info):
            self._infos[sender] = message
        elif isinstance(message, Stats) and message.boot == mark.value:
            self._heard_s[sender] = now_s
        elif isinstance(message, Stats) and leading:
            # As at the end of a pin, the order keeps its version, so that an older ledger cannot bring it back.
            given = self._writer.ledger.given
            self._writer.change(given={key: own for key, own in given.items() if key != subject_of("forget", sender)})
            self.follow_ledger(now_s)
        return sender in self.marks

    def warnings(self, now_s: float) -> Iterator[str]:
        for node, heard_s in sorted(self._heard_s.items()):
            if now_s < heard_s + self._receiver.silence_s:
                yield f"{node} was removed, but its agent still reports: stop that, or restart it to have the node back"
