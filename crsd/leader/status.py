"""Puts what the leader knows into the answer to `crsd status`."""

from collections.abc import Iterator
from dataclasses import replace

from crsd.leader.balancer import Balancer, RoundInput
from crsd.leader.cluster.receiver import ReportReceiver
from crsd.leader.config.shown import settings_warnings
from crsd.leader.drains import drains_of
from crsd.leader.ledger.replica import Replica
from crsd.leader.ledger.shown import ordered_moves, orders_in_force
from crsd.leader.matters.ages import lasted_s
from crsd.leader.matters.find import matters_of
from crsd.leader.stranded import stranded_guests
from crsd.leader.term import AFTER_MISSED_ORDERS, TermState
from crsd.model.hypervisor import Finding
from crsd.model.moves import Move, Reason, Refusal, Skipped
from crsd.model.words.names import Names
from crsd.model.words.text import count
from crsd.model.words.units import show_duration
from crsd.protocol.operator import Member, MigrationStatus, Status
from crsd.settings.schema import LEADER_PREFIX
from crsd.version import VERSION


def status_of(state: TermState, now_s: float, wall_s: float) -> Status:
    """What the leader sees and does in this term."""
    balancer = state.balancer
    settings = balancer.settings
    decision = state.decision
    idle = state.decision.idle
    round_input = balancer.round_input(now_s, wall_s)
    migrations = _migrations(balancer, round_input, now_s)
    names = Names(round_input.snapshot.guests)
    stranded = stranded_guests(round_input.snapshot, balancer.reports)
    errors = tuple(_errors(state, now_s))
    if state.replica.error:
        idle = Refusal(Reason.STORAGE, f"the ledger cannot be stored: {state.replica.error}", "state_dir")
    elif balancer.writer.missed:
        idle = Refusal(Reason.PAUSED, "crsd has paused itself, as it may have missed orders: `crsd resume` ends that")
    elif state.round_input is None:
        idle = Refusal(Reason.WARMING_UP, "newly elected, and still reading the agents' journals")
    idle = idle and names.refusal(idle)
    status = Status(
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
        advice=names.moves(decision.advice),
        drains=tuple(replace(drain, left=names.skipped(drain.left)) for drain in drains_of(state, round_input)),
        resting=names.skipped(_waits(round_input)),
        refusals=names.skipped(decision.refusals),
        broken_rules=names.sentences(decision.broken_rules),
        warnings=names.sentences(_warnings(state, errors, now_s)),
        agents=_agents(balancer, state.receiver, now_s),
        candidates=_candidates(LEADER_PREFIX + settings.node, state.replica, settings.leader.lease, now_s),
        stranded=tuple(replace(guest, name=names.of(guest.sid)) for guest in stranded),
        errors=errors,
        roll=state.roller.progress(roll) if (roll := balancer.writer.ledger.roll) and roll.is_open else None,
        in_force=orders_in_force(balancer.writer.ledger, names, balancer.writer.clock(now_s), wall_s),
        ordered=ordered_moves(balancer.writer.ledger, decision.waiting, names),
    )
    matters = matters_of(status, lasted_s(balancer.writer, now_s), state.teller.courier.undelivered())
    return replace(status, matters=matters)


def _warnings(state: TermState, errors: tuple[Finding, ...], now_s: float) -> Iterator[str]:
    """Errors are among them, since that is all that a client of the first release shows."""
    planned = state.decision.warnings
    yield from (f"{error.detail}; {error.fix}" for error in errors if error.detail not in planned)
    yield from planned
    yield from settings_warnings(state.balancer, state.replica, now_s)
    for node, wait in sorted(state.balancer.tracker.node_waits.current(now_s).items()):
        yield f"{node} is left out for {show_duration(wait.length_s)} after a refusal: {wait.cause}"


def _errors(state: TermState, now_s: float) -> Iterator[Finding]:
    if missed := state.balancer.writer.missed:
        detail = f"crsd has paused itself, as it may have missed a pause or a drain: {missed}"
        yield Finding("orders", "error", detail, AFTER_MISSED_ORDERS)
    rename = "give each machine its own host name or `node`, and its own certificates"
    for node in state.receiver.twins(now_s):
        detail = f"two machines call themselves {node}, so no guest moves to or from that name"
        yield Finding("twins", "error", detail, rename)
    for name in state.replica.twins(now_s):
        detail = f"two leader candidates call themselves {name}, so an order may be stored on only one of them"
        yield Finding("twins", "error", detail, rename)
    if error := state.balancer.rules_error:
        fix = "crsd doctor  # on those nodes; or take the pool out of the rule"
        yield Finding("rules", "error", error, fix)


def _migrations(balancer: Balancer, round_input: RoundInput, now_s: float) -> tuple[MigrationStatus, ...]:
    stalled = balancer.tracker.stalled(now_s)
    clock_s = balancer.writer.clock(now_s)

    def likely_s(move: Move) -> float | None:
        guest = round_input.snapshot.guests.get(move.sid)
        return round_input.leader_state.durations.likely_s(guest, move.source, move.target) if guest else None

    return tuple(
        MigrationStatus(
            key,
            f.move,
            "unknown" if key in stalled else "settling" if f.outcome else "running",
            clock_s - f.started_s,
            likely_s(f.move),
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
        reporting = receiver.is_reporting(agent, now_s)
        members.append(Member(node, live, age_s if stats else None, *facts, reporting))
    return tuple(members)


def _candidates(identity: str, replica: Replica, lease_s: float, now_s: float) -> tuple[Member, ...]:
    members = [Member(identity, True, 0.0, VERSION, "", replica.error, replica.file.digests)]
    for name, peer in sorted(replica.peers.items()):
        said = peer.presence
        age_s = now_s - peer.received_s
        members.append(Member(name, age_s < lease_s, age_s, said.version, "", said.trouble, said.settings))
    return tuple(members)
