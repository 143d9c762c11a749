"""The leader's metrics. Only the elected candidate describes the cluster, so that sums over candidates are right."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import get_args

from prometheus_client import Histogram, Metric

from crsd.daemon.metrics.common import OUTCOMES, counter, gauge
from crsd.leader.candidate import Leader
from crsd.leader.status import status_of
from crsd.model.cluster import Cluster
from crsd.model.matters import KINDS
from crsd.model.moves import Reason, Work
from crsd.model.resources import RESOURCES
from crsd.protocol.operator import Status
from crsd.settings.schema import Mode, Settings


def round_histogram() -> Histogram:
    buckets = (0.001, 0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
    return Histogram("crsd_round_duration_seconds", "The time that a round takes.", buckets=buckets, registry=None)


def leader_metrics(leader: Leader, now_s: float, wall_s: float) -> Iterable[Metric]:
    """Reads the leader now. The large families are built as the result is iterated, which any thread may do."""
    state = leader.term_state(now_s)
    candidate = list(_candidate(leader, now_s))
    if state is None or state.round_input is None:
        return candidate
    status = status_of(state, now_s, wall_s)
    cluster = state.round_input.snapshot.cluster
    guests = _guests(cluster) if leader.settings.leader.guest_metrics else ()
    return itertools.chain(candidate, _cluster(status, leader.settings), _nodes(status), guests)


def _candidate(leader: Leader, now_s: float) -> Iterator[Metric]:
    balancer = leader.balancer
    yield gauge("is_leader", "1 on the elected candidate.", leader.term_state(now_s) is not None)
    yield gauge("epoch", "The highest epoch that it knows of.", leader.election.highest_epoch)
    yield gauge("candidates", "Live candidates, this one included.", 1 + len(leader.replica.live_peers(now_s)))
    outcomes: dict[tuple[str, str], int] = {(outcome, work): 0 for outcome in OUTCOMES for work in Work}
    yield counter(
        "migrations",
        "Migrations that ended while it led.",
        {**outcomes, **balancer.tracker.outcomes},
        "outcome",
        "work",
    )
    refusals = {reason: balancer.round_log.refusals[reason] for reason in Reason}
    yield counter("refusals", "Refusals, each counted when it begins.", refusals, "reason")
    deliveries = {outcome: leader.courier.outcomes[outcome] for outcome in ("sent", "failed", "dropped")}
    yield counter("notifications", "Tries to deliver a notification, and those given up.", deliveries, "outcome")
    yield counter("reports_over_limit", "Reports dropped for too many nodes or guests.", leader.receiver.over_limit)


def _cluster(status: Status, settings: Settings) -> Iterator[Metric]:
    modes = {mode: mode == status.mode for mode in get_args(Mode)}
    yield gauge("mode", "1 for the mode in force.", modes, "mode")
    yield gauge("paused", "Whether it is paused.", status.paused)
    yield gauge("imbalance_ratio", "The imbalance, from 0 to 1.", status.imbalance / 100)
    phases = Counter(migration.phase for migration in status.migrations)
    migrations = {phase: phases[phase] for phase in ("running", "settling", "unknown")}
    yield gauge("migrations_in_flight", "Migrations under way.", migrations, "phase")
    yield gauge("advised_moves", "Moves held back by the mode, a pause or a budget.", len(status.advice))
    yield gauge("moves_per_hour_limit", "The setting limits.moves_per_hour.", settings.limits.moves_per_hour)
    waits = Counter(skipped.refusal.reason for skipped in status.resting)
    yield gauge("parked_guests", "Guests parked after failed migrations.", waits[Reason.PARKED])
    yield gauge("frozen_guests", "Guests that two nodes report as running.", waits[Reason.FROZEN])
    yield gauge("stranded_guests", "Guests that only a person can bring back.", len(status.stranded))
    errors = Counter(error.check for error in status.errors)
    yield gauge("twins", "Names that two agents, or two candidates, use.", errors["twins"])
    yield gauge("orders_missed", "Whether it has paused itself, as it may have missed orders.", errors["orders"])
    timed = {reason: waits[reason] for reason in (Reason.COOLDOWN, Reason.BACKOFF)}
    yield gauge("resting_guests", "Guests that wait for a time.", timed, "reason")
    yield gauge("broken_rules", "Rules that do not hold.", len(status.broken_rules))
    matters = Counter(matter.kind for matter in status.matters or ())
    yield gauge("matters", "Things that need a person.", {kind: matters[kind] for kind in KINDS}, "kind")


def _nodes(status: Status) -> Iterator[Metric]:
    agents = status.agents
    loads = [load for load in status.nodes if load.state != "offline"]
    yield gauge("node_up", "Whether the node's stats are fresh.", {a.name: a.live for a in agents}, "node")
    ages = {agent.name: agent.age_s for agent in agents if agent.age_s is not None}
    yield gauge("node_report_age_seconds", "Since the node's last report.", ages, "node")
    measured = {load.name: load.measured for load in loads if load.measured}
    cpu = {name: load.cpu for name, load in measured.items()}
    yield gauge("node_cpu_ratio", "The share of its CPU in use.", cpu, "node")
    memory = {name: load.mem for name, load in measured.items()}
    yield gauge("node_memory_ratio", "The share of its memory in use.", memory, "node")
    over = {name: bool(load.overloaded) for name, load in measured.items()}
    yield gauge("node_overloaded", "Whether it is above cpu_high or memory_high, or under pressure.", over, "node")
    pressures = {(name, one): getattr(load.pressure, one, None) for name, load in measured.items() for one in RESOURCES}
    waiting = {key: percent / 100 for key, percent in pressures.items() if percent is not None}
    yield gauge("node_pressure_ratio", "The share of time in which its tasks wait.", waiting, "node", "resource")
    yield gauge("node_guests", "The guests on it.", {load.name: load.guests for load in loads}, "node")
    yield gauge("node_headroom", "Whether the others could hold its guests if it failed.", status.headroom, "node")
    remaining = {drain.node: drain.remaining for drain in status.drains}
    yield gauge("drain_remaining_guests", "Guests still on a node that is being drained.", remaining, "node")


def _guests(cluster: Cluster) -> Iterator[Metric]:
    running = {(guest.sid, guest.node): guest for guest in cluster.guests if guest.state == "running"}
    cores = {key: guest.cpu_used for key, guest in running.items()}
    yield gauge("guest_cpu_cores", "The cores that a guest keeps busy.", cores, "sid", "node")
    memory = {key: guest.footprint for key, guest in running.items()}
    yield gauge("guest_memory_bytes", "The memory that a guest costs its host.", memory, "sid", "node")
    names = {(guest.sid, guest.name): 1 for guest in running.values()}
    yield gauge("guest_info", "1, to join a guest's name to its other metrics.", names, "sid", "name")
