"""Puts what the leader knows into the parts of `crsd status`."""

from collections import defaultdict

from crsd.control.balancer import Balancer, Situation
from crsd.control.replica import Replica
from crsd.control.reports import Reports
from crsd.model.moves import Reason, Refusal, Skipped, Work
from crsd.model.text import count
from crsd.model.units import show_duration
from crsd.protocol.operator import Drain, InFlight, Member
from crsd.scheduler.standing import Round
from crsd.version import VERSION

_PASSING = frozenset({Reason.MOVES_PER_NODE, Reason.BACKOFF, Reason.MIGRATING, Reason.HOLD})
"""A drain that only these hold up will go on by itself before long."""


def in_flight(balancer: Balancer, now_s: float) -> tuple[InFlight, ...]:
    stalled, clock_s = balancer.stalled(now_s), balancer.books.clock(now_s)
    return tuple(
        InFlight(
            key, f.move, "unknown" if key in stalled else "settling" if f.outcome else "running", clock_s - f.started_s
        )
        for key, f in balancer.books.ledger.flights.items()
    )


def summary(migrations: tuple[InFlight, ...], idle: Refusal | None) -> str:
    """One sentence on why the leader is or is not acting."""
    if active := sum(migration.phase != "unknown" for migration in migrations):
        return f"{count(active, 'migration')} under way"
    return str(idle) if idle else "nothing to do"


def resting(situation: Situation) -> tuple[Skipped, ...]:
    guests, rests = situation.picture.guests, sorted(situation.standing.rests.items())
    return tuple(Skipped(sid, guests[sid].node, rest.refusal) for sid, rest in rests if sid in guests)


def drains(balancer: Balancer, now: Situation, then: Situation | None, decision: Round) -> tuple[Drain, ...]:
    """Each drain's progress. `decision` was made on `then`, and only counts for a drain that it knew of."""
    ledger = balancer.books.ledger
    if not ledger.draining:
        return ()
    remaining = defaultdict[str, list[str]](list)
    for guest in now.picture.cluster.guests:
        for node in (guest.node, guest.migrating_to):
            if node and node in ledger.draining:
                remaining[node].append(guest.sid)
    stalled = balancer.stalled(now.now_s)
    held = {skipped.sid: skipped.refusal for skipped in decision.refusals}
    moves = [flight.move for flight in ledger.flights.values() if flight.id not in stalled]
    current = then is not None and then.standing == now.standing
    busy = not current or any(move.work == Work.DRAIN for move in moves)
    for key in stalled:
        held[ledger.flights[key].move.sid] = Refusal(Reason.UNKNOWN_STATE, "the outcome of its migration is unknown")
    if ledger.paused:
        paused = Refusal(Reason.PAUSED, "crsd is paused: run `crsd resume`")
        held = {move.sid: paused for move in decision.advice} | held
        held |= {move.sid: paused for chain in ledger.chains.values() for move in chain.todo}
    progress = []
    for node in sorted(ledger.draining):
        sids = sorted(remaining[node])
        left = tuple(Skipped(sid, node, held[sid]) for sid in sids if sid in held)
        final = len(left) == len(sids) and not any(skipped.refusal.reason in _PASSING for skipped in left)
        if not sids and node in now.picture.fresh:
            progress.append(Drain(node, "done", 0))
        else:
            progress.append(Drain(node, "stuck" if final and not busy else "running", len(sids), left))
    return tuple(progress)


def agents(balancer: Balancer, reports: Reports, now_s: float) -> tuple[Member, ...]:
    members = []
    for node, speaker in sorted(reports.speakers.items()):
        info, stats, view = speaker.info, speaker.stats, balancer.fleet.views.get(node)
        live, age_s = balancer.fleet.is_fresh(node, now_s), now_s - speaker.heard_s
        trouble = (stats and stats.trouble) or (view and view.trouble) or ""
        if not live and (not trouble or age_s > reports.silence_s):
            trouble = f"no figures for {show_duration(now_s - view.sampled_s)}" if view else "no figures yet"
        facts = (info.version, info.driver, trouble, info.settings) if info else ("", "", trouble, {})
        members.append(Member(node, live, age_s if stats else None, *facts))
    return tuple(members)


def candidates(identity: str, replica: Replica, lease_s: float, now_s: float) -> tuple[Member, ...]:
    members = [Member(identity, True, 0.0, VERSION, "", replica.trouble, replica.settings)]
    for name, peer in sorted(replica.peers.items()):
        said, age_s = peer.presence, now_s - peer.heard_s
        members.append(Member(name, age_s < lease_s, age_s, said.version, "", said.trouble, said.settings))
    return tuple(members)
