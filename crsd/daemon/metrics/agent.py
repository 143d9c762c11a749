"""The agent's metrics."""

from collections.abc import Iterator

from prometheus_client import Metric

from crsd.agent.machine import Agent
from crsd.daemon.metrics.common import OUTCOMES, counter, gauge


def agent_metrics(agent: Agent, now_s: float) -> Iterator[Metric]:
    journal, received_s = agent.journal, agent.leader_seen_s
    yield gauge("agent_driver_ok", "Whether the hypervisor answers.", not agent.error)
    yield gauge("agent_sample_age_seconds", "The age of its last sample.", now_s - agent.sampled_s)
    yield gauge("agent_guests", "Guests in its last sample.", len(agent.sample.guests) if agent.sample else 0)
    yield gauge("agent_epoch", "The highest epoch that it has seen.", journal.epoch)
    if received_s is not None:
        yield gauge("agent_leader_age_seconds", "Since the leader's last heartbeat.", now_s - received_s)
    yield gauge("agent_migrations_running", "Migrations from this node under way.", len(journal.running))
    reserved = sum(reservation.memory for reservation in journal.holds.values())
    yield gauge("agent_held_memory_bytes", "Memory reserved for guests on their way here.", reserved)
    outcomes = {outcome: agent.outcomes[outcome] for outcome in OUTCOMES}
    yield counter("agent_migrations", "Migrations from this node, as its driver judged them.", outcomes, "outcome")
    yield counter("agent_refusals", "Commands that it refused.", dict(agent.refusals), "reason")
