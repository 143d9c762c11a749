"""Puts what the leader knows into the answer to `crsd status`."""

from collections import defaultdict
from collections.abc import Iterator

from crsd.leader.balancer import Balancer, RoundInput
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.ledger.replica import Replica
from crsd.leader.stranded import stranded_guests
from crsd.leader.term import TermState
from crsd.model.hypervisor import Finding
from crsd.model.moves import Reason, Refusal, Skipped
from crsd.model.text import count
from crsd.model.units import show_duration
from crsd.protocol.operator import Drain, Member, MigrationStatus, Status
from crsd.protocol.timing import SILENT_INTERVALS
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.leader_state import Decision
from crsd.settings.schema import LEADER_PREFIX
from crsd.version import VERSION

_PASSING = frozenset({Reason.MOVES_PER_NODE, Reason.BACKOFF, Reason.MIGRATING, Reason.HOLD})
"""A drain that only these hold up will go on by itself before long."""


def status_of(state: TermState, now_s: float, wall_s: float) -> Status:
    """What the leader sees and does in this term."""
    balancer = state.balancer
    settings = balancer.settings
    decision = state.decision
    idle = state.decision.idle
    round_input = balancer.round_input(now_s, wall_s)
    migrations = _migrations(balancer, now_s)
    errors = tuple(_errors(state))
    if state.replica.error:
        idle = Refusal(Reason.STORAGE, f"the ledger cannot be stored: {state.replica.error}", "state_dir")
    elif state.round_input is None:
        idle = Refusal(Reason.WARMING_UP, "newly elected, and still reading the agents' journals")
    return Status(
        cluster=settings.cluster,
        leader=settings.node,
        epoch=state.term.epoch,
        ready=state.round_input is not None,
        mode=settings.balancer.mode,
        policy=settings.balancer.policy,
        paused=balancer.writer.ledger.paused,
        imbalance=decision.imbalance,
        summary=_summary(migrations, idle),
        idle=idle,
        nodes=decision.loads,
        headroom=dict(decision.headroom),
        migrations=migrations,
        advice=decision.advice,
        drains=_drains(balancer, round_input, state.round_input, decision),
        resting=_waits(round_input),
        refusals=decision.refusals,
        broken_rules=decision.broken_rules,
        warnings=decision.warnings,
        agents=_agents(balancer, state.receiver, now_s),
        candidates=_candidates(LEADER_PREFIX + settings.node, state.replica, settings.leader.lease, now_s),
        stranded=stranded_guests(round_input.snapshot, balancer.reports),
        errors=errors,
    )


def _errors(state: TermState) -> Iterator[Finding]:
    if error := state.balancer.rules_error:
        fix = "crsd doctor  # on those nodes; or take the pool out of the rule"
        yield Finding("rules", "error", error, fix)


def _migrations(balancer: Balancer, now_s: float) -> tuple[MigrationStatus, ...]:
    stalled = balancer.tracker.stalled(now_s)
    clock_s = balancer.writer.clock(now_s)
    return tuple(
        MigrationStatus(
            key, f.move, "unknown" if key in stalled else "settling" if f.outcome else "running", clock_s - f.started_s
        )
        for key, f in balancer.writer.ledger.flights.items()
    )


def _summary(migrations: tuple[MigrationStatus, ...], idle: Refusal | None) -> str:
    """One sentence on why the leader is or is not acting."""
    if active := sum(migration.phase != "unknown" for migration in migrations):
        return f"{count(active, 'migration')} under way"
    return str(idle) if idle else "nothing to do"


def _waits(round_input: RoundInput) -> tuple[Skipped, ...]:
    guests = round_input.snapshot.guests
    waits = sorted(round_input.leader_state.waits.items())
    return tuple(Skipped(sid, guests[sid].node, wait.refusal) for sid, wait in waits if sid in guests)


def _drains(balancer: Balancer, now: RoundInput, then: RoundInput | None, decision: Decision) -> tuple[Drain, ...]:
    """Each drain's progress. `decision` was made on `then`, and only counts for a drain that it knew of."""
    ledger = balancer.writer.ledger
    if not ledger.draining:
        return ()
    remaining = defaultdict[str, list[str]](list)
    for guest in now.snapshot.cluster.guests:
        for node in (guest.node, guest.migrating_to):
            if node and node in ledger.draining:
                remaining[node].append(guest.sid)
    stalled = balancer.tracker.stalled(now.now_s)
    refused = {skipped.sid: skipped.refusal for skipped in decision.refusals}
    moves = [migration.move for migration in ledger.flights.values() if migration.id not in stalled]
    current = then is not None and then.leader_state == now.leader_state
    busy = not current or any(WORK_TABLE[move.work].evacuates for move in moves)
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


def _agents(balancer: Balancer, receiver: ReportReceiver, now_s: float) -> tuple[Member, ...]:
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
        reporting = stats is not None and age_s < (SILENT_INTERVALS * info.interval_s if info else receiver.silence_s)
        members.append(Member(node, live, age_s if stats else None, *facts, reporting))
    return tuple(members)


def _candidates(identity: str, replica: Replica, lease_s: float, now_s: float) -> tuple[Member, ...]:
    members = [Member(identity, True, 0.0, VERSION, "", replica.error, replica.settings)]
    for name, peer in sorted(replica.peers.items()):
        said = peer.presence
        age_s = now_s - peer.received_s
        members.append(Member(name, age_s < lease_s, age_s, said.version, "", said.trouble, said.settings))
    return tuple(members)
