"""Puts agents' `Info` and `Stats` together into samples: the newest wins, and a late one counts as old."""

from collections import deque
from dataclasses import dataclass, field, replace

from crsd.leader.cluster.reports import NodeReports
from crsd.leader.cluster.twins import Boot, Boots
from crsd.model.hypervisor import Sample
from crsd.protocol.agent import Info, Stats, with_stats
from crsd.protocol.timing import SILENT_INTERVALS

MAX_NODES = 5000
MAX_GUESTS = 250_000
FORGET_NODE_S = 7 * 86400.0
_RETAINED = "retained facts"
LAG_WINDOW = 12
"""A report is as late as it took longer than the quickest of this many before it."""


@dataclass(slots=True)
class AgentRecord:
    """What one agent last said."""

    received_s: float
    first_s: float
    info: Info | None = None
    stats: Stats | None = None
    sampled_s: float = 0.0
    applied: bool = True
    lags_s: deque[float] = field(default_factory=lambda: deque(maxlen=LAG_WINDOW))
    former_boots: deque[str] = field(default_factory=lambda: deque(maxlen=4))
    boots: Boots = field(default_factory=Boots)


class ReportReceiver:
    """No clocks are compared: an agent's clock is only ever set against its own earlier readings."""

    def __init__(self, reports: NodeReports, silence_s: float) -> None:
        self.agents: dict[str, AgentRecord] = {}
        self.silence_s = silence_s
        self.over_limit = 0
        self._reports = reports
        self._guests = 0

    def _record_of(self, node: str, now_s: float) -> AgentRecord | None:
        if node not in self.agents and len(self.agents) >= MAX_NODES:
            self.over_limit += 1
            return None
        return self.agents.get(node) or self.agents.setdefault(node, AgentRecord(now_s, now_s))

    def receive_info(self, node: str, info: Info, now_s: float) -> None:
        if (agent := self._record_of(node, now_s)) is None:
            return
        guests = self._guests + len(info.guests) - (len(agent.info.guests) if agent.info else 0)
        if guests > MAX_GUESTS:
            self.over_limit += 1
            return
        if info.driver == "proxmox" and not info.tells_pools:
            info = info.model_copy(update={"node": replace(info.node, unseen=(*info.node.unseen, "pool"))})
        if agent.info is None:
            # These may be the retained facts of a twin that is too slow to have been seen yet.
            agent.boots.add(_RETAINED, Boot(now_s, now_s, info.interval_s, info=info))
        agent.info, self._guests = info, guests
        _attribute_info(agent)
        self._apply(node, agent)
        self._doubt_twins(node, agent, now_s)
        if node not in self._reports.latest:
            # Retained facts tell a new candidate which guests a silent node holds, and which rules bind them.
            self._reports.observe(Sample(info.node, info.guests, info.rules), now_s, 0, info.driver)
            self._reports.doubt(node, "no stats yet")

    def receive_stats(self, node: str, stats: Stats, now_s: float) -> bool:
        """Whether this is the node's newest report."""
        if (agent := self._record_of(node, now_s)) is None:
            return False
        if boot := agent.boots.note(stats.boot, stats.seq, stats.clock_s, self._interval_s(agent, stats.boot), now_s):
            if stats.revision:
                boot.revision, boot.guests = stats.revision, len(stats.guest_cpu)
            _attribute_info(agent)
        is_newest = self._take_stats(node, agent, stats, now_s)
        self._doubt_twins(node, agent, now_s)
        return is_newest

    def _interval_s(self, agent: AgentRecord, mark: str = "") -> float:
        boot = agent.boots.by_mark.get(mark)
        info = (boot and boot.info) or agent.info
        return info.interval_s if info else self.silence_s / SILENT_INTERVALS

    def _doubt_twins(self, node: str, agent: AgentRecord, now_s: float) -> None:
        if agent.boots.are_twins(now_s):
            self._reports.doubt(node, f"two machines call themselves {node}")
        elif agent.boots.may_be_twins(now_s):
            self._reports.doubt(node, "its agent has restarted, or a second machine has its name")
        else:
            self._reports.of_twins.pop(node, None)
            return
        self._reports.of_twins[node] = {sid for boot in agent.boots.others("", now_s) for sid in boot.sids}

    def has_twin(self, node: str, now_s: float) -> bool:
        return node in self.agents and self.agents[node].boots.are_twins(now_s)

    def twins(self, now_s: float) -> tuple[str, ...]:
        """The names that two machines use."""
        return tuple(sorted(node for node, agent in self.agents.items() if agent.boots.are_twins(now_s)))

    def presume_twins(self, node: str, now_s: float) -> None:
        """The ledger says that two machines use this name."""
        if agent := self._record_of(node, now_s):
            agent.boots.presume_twins(self._interval_s(agent), now_s)
            self._doubt_twins(node, agent, now_s)

    def guests_of_other_boots(self, node: str, now_s: float) -> set[str]:
        """What was lately reported under this name, by other processes than the one that we follow."""
        agent = self.agents.get(node)
        if agent is None or agent.stats is None:
            return set()
        return {sid for boot in agent.boots.others(agent.stats.boot, now_s) for sid in boot.sids}

    def _take_stats(self, node: str, agent: AgentRecord, stats: Stats, now_s: float) -> bool:
        last = agent.stats
        if last and last.boot != stats.boot:
            # Boots have no order. Should we have followed a stray report of an old one, silence corrects that.
            if stats.boot in agent.former_boots and now_s < agent.received_s + self.silence_s:
                return False
            agent.former_boots.append(last.boot)
            agent.lags_s.clear()
        elif last and stats.seq <= last.seq:
            return False
        lag_s = now_s - stats.clock_s
        step_s = stats.clock_s - last.clock_s if last else 0
        # Reports that were held up arrive in a burst, which counts as one: else it would push out the quick ones.
        if agent.lags_s and now_s - agent.received_s < step_s / 2:
            lag_s = min(lag_s, agent.lags_s.pop())
        agent.lags_s.append(lag_s)
        agent.stats = stats
        agent.received_s = now_s
        agent.applied = False
        agent.sampled_s = stats.clock_s + min(agent.lags_s)
        self._apply(node, agent)
        return True

    def _apply(self, node: str, agent: AgentRecord) -> None:
        info, stats = agent.info, agent.stats
        if stats is None or agent.applied:
            return
        if stats.trouble:
            self._reports.doubt(node, stats.trouble)
        elif info and info.revision == stats.revision and len(info.guests) == len(stats.guest_cpu):
            agent.applied = True
            # An agent's first sample has no CPU stats, and would make its node look idle.
            running = [cpu for guest, cpu in zip(info.guests, stats.guest_cpu, strict=True) if guest.state == "running"]
            if stats.cpu is not None or not running or any(cpu is not None for cpu in running):
                self._reports.observe(_sample(info, stats), agent.sampled_s, info.interval_s, info.driver)

    def forget_silent(self, now_s: float) -> None:
        """Drop the nodes that have been silent for a week, and the guests of twins that both have fallen silent."""
        for node in [node for node in self._reports.of_twins if not any(self.agents[node].boots.others("", now_s))]:
            del self._reports.of_twins[node]
        for node in [node for node, agent in self.agents.items() if now_s > agent.received_s + FORGET_NODE_S]:
            self.forget(node)

    def forget(self, node: str) -> Info | None:
        """Drop a node, and give its last facts."""
        agent = self.agents.pop(node, None)
        info = agent.info if agent else None
        self._guests -= len(info.guests) if info else 0
        self._reports.forget(node)
        return info

    def is_reporting(self, agent: AgentRecord, now_s: float) -> bool:
        """Whether its reports arrive, with or without fresh stats."""
        patience_s = SILENT_INTERVALS * agent.info.interval_s if agent.info else self.silence_s
        return agent.stats is not None and now_s < agent.received_s + patience_s


def _attribute_info(agent: AgentRecord) -> None:
    """Facts name no boot, so they belong to those whose stats name their revision."""
    boots = agent.boots.by_mark
    for boot in list(boots.values()):
        if agent.info and boot.revision == agent.info.revision:
            boot.info = agent.info
            if _RETAINED in boots and boots[_RETAINED].sids <= boot.sids:
                del boots[_RETAINED]


def _sample(info: Info, stats: Stats) -> Sample:
    free = info.node.free if stats.free is None else stats.free
    return Sample(
        node=replace(
            info.node, cpu=stats.cpu, mem=stats.mem, arcsize=stats.arcsize, free=free, pressure=stats.pressure
        ),
        guests=tuple(map(with_stats, info.guests, stats.guest_cpu, stats.guest_mem, stats.guest_memhost)),
        rules=info.rules,
        runs=info.runs,
        arriving=stats.arriving,
        leaving=info.leaving,
        obstacle=info.obstacle,
        other_balancer=info.other_balancer,
    )
