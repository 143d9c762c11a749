"""Puts what the leader knows into the parts of `crsd status`."""

from collections import defaultdict

from crsd.leader.balancer import Balancer, RoundInput
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.ledger.replica import Replica
from crsd.model.moves import Reason, Refusal, Skipped, Work
from crsd.model.text import count
from crsd.model.units import show_duration
from crsd.protocol.operator import Drain, Member, MigrationStatus
from crsd.scheduler.state.leader_state import Decision
from crsd.version import VERSION

_PASSING = frozenset({Reason.MOVES_PER_NODE, Reason.BACKOFF, Reason.MIGRATING, Reason.HOLD})
"""A drain that only these hold up will go on by itself before long."""


def migrations(balancer: Balancer, now_s: float) -> tuple[MigrationStatus, ...]:
    stalled = balancer.stalled(now_s)
    clock_s = balancer.writer.clock(now_s)
    return tuple(
        MigrationStatus(
            key, f.move, "unknown" if key in stalled else "settling" if f.outcome else "running", clock_s - f.started_s
        )
        for key, f in balancer.writer.ledger.flights.items()
    )


def summary(migrations: tuple[MigrationStatus, ...], idle: Refusal | None) -> str:
    """One sentence on why the leader is or is not acting."""
    if active := sum(migration.phase != "unknown" for migration in migrations):
        return f"{count(active, 'migration')} under way"
    return str(idle) if idle else "nothing to do"


def waits(round_input: RoundInput) -> tuple[Skipped, ...]:
    guests = round_input.snapshot.guests
    waits = sorted(round_input.leader_state.waits.items())
    return tuple(Skipped(sid, guests[sid].node, wait.refusal) for sid, wait in waits if sid in guests)


def drains(balancer: Balancer, now: RoundInput, then: RoundInput | None, decision: Decision) -> tuple[Drain, ...]:
    """Each drain's progress. `decision` was made on `then`, and only counts for a drain that it knew of."""
    ledger = balancer.writer.ledger
    if not ledger.draining:
        return ()
    remaining = defaultdict[str, list[str]](list)
    for guest in now.snapshot.cluster.guests:
        for node in (guest.node, guest.migrating_to):
            if node and node in ledger.draining:
                remaining[node].append(guest.sid)
    stalled = balancer.stalled(now.now_s)
    refused = {skipped.sid: skipped.refusal for skipped in decision.refusals}
    moves = [migration.move for migration in ledger.flights.values() if migration.id not in stalled]
    current = then is not None and then.leader_state == now.leader_state
    busy = not current or any(move.work == Work.DRAIN for move in moves)
    for key in stalled:
        refused[ledger.flights[key].move.sid] = Refusal(Reason.UNKNOWN_STATE, "the outcome of its migration is unknown")
    if ledger.paused:
        paused = Refusal(Reason.PAUSED, "crsd is paused: run `crsd resume`")
        refused = {move.sid: paused for move in decision.advice} | refused
        refused |= {move.sid: paused for chain in ledger.chains.values() for move in chain.todo}
    progress = []
    for node in sorted(ledger.draining):
        sids = sorted(remaining[node])
        left = tuple(Skipped(sid, node, refused[sid]) for sid in sids if sid in refused)
        final = len(left) == len(sids) and not any(skipped.refusal.reason in _PASSING for skipped in left)
        if not sids and node in now.snapshot.fresh:
            progress.append(Drain(node, "done", 0))
        else:
            progress.append(Drain(node, "stuck" if final and not busy else "running", len(sids), left))
    return tuple(progress)


def agents(balancer: Balancer, receiver: ReportReceiver, now_s: float) -> tuple[Member, ...]:
    members = []
    for node, agent in sorted(receiver.agents.items()):
        info = agent.info
        stats = agent.stats
        report = balancer.reports.latest.get(node)
        live = balancer.reports.is_fresh(node, now_s)
        age_s = now_s - agent.received_s
        error = (stats and stats.trouble) or (report and report.error) or ""
        if not live and (not error or age_s > receiver.silence_s):
            error = f"no stats for {show_duration(now_s - report.sampled_s)}" if report else "no stats yet"
        facts = (info.version, info.driver, error, info.settings) if info else ("", "", error, {})
        members.append(Member(node, live, age_s if stats else None, *facts))
    return tuple(members)


def candidates(identity: str, replica: Replica, lease_s: float, now_s: float) -> tuple[Member, ...]:
    members = [Member(identity, True, 0.0, VERSION, "", replica.error, replica.settings)]
    for name, peer in sorted(replica.peers.items()):
        said = peer.presence
        age_s = now_s - peer.received_s
        members.append(Member(name, age_s < lease_s, age_s, said.version, "", said.trouble, said.settings))
    return tuple(members)
