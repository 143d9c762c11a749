"""How far each drain has come. A node is called empty only if nothing at all speaks against that."""

from collections import defaultdict
from collections.abc import Iterator

from crsd.leader.balancer import RoundInput
from crsd.leader.term import TermState
from crsd.model.moves import Reason, Refusal, Skipped
from crsd.protocol.operator import Drain
from crsd.scheduler.constraints.work import WORK_TABLE

_PASSING = frozenset({Reason.MOVES_PER_NODE, Reason.BACKOFF, Reason.MIGRATING, Reason.HOLD})
"""A drain that only these hold up will go on by itself before long."""


def drains_of(state: TermState, now: RoundInput) -> tuple[Drain, ...]:
    """Each drain's progress. The last decision only counts for a drain that it knew of."""
    ledger = state.balancer.writer.ledger
    if not ledger.draining:
        return ()
    located = defaultdict[str, set[str]](set)
    for guest in now.snapshot.cluster.guests:
        for node in (guest.node, guest.migrating_to):
            if node and node in ledger.draining:
                located[node].add(guest.sid)
    refused = _refusals(state, now)
    busy = _is_busy(state, now)
    progress = []
    for node in sorted(ledger.draining):
        besides = {sid: why for sid, why in _besides(state, now, node) if sid not in located[node]}
        reasons = refused | besides
        sids = sorted(located[node] | besides.keys())
        left = tuple(Skipped(sid, node, reasons[sid]) for sid in sids if sid in reasons)
        final = len(left) == len(sids) and not any(skipped.refusal.reason in _PASSING for skipped in left)
        if not sids and node in now.snapshot.fresh:
            progress.append(Drain(node, "done" if _is_confirmed(state, node, now.now_s) else "running", 0))
        else:
            progress.append(Drain(node, "stuck" if final and not busy else "running", len(sids), left))
    return tuple(progress)


def _refusals(state: TermState, now: RoundInput) -> dict[str, Refusal]:
    ledger = state.balancer.writer.ledger
    refused = {skipped.sid: skipped.refusal for skipped in state.decision.refusals}
    for key in state.balancer.tracker.stalled(now.now_s):
        refused[ledger.flights[key].move.sid] = Refusal(Reason.UNKNOWN_STATE, "the outcome of its migration is unknown")
    if ledger.paused:
        paused = Refusal(Reason.PAUSED, "crsd is paused: run `crsd resume`")
        refused = {move.sid: paused for move in state.decision.advice} | refused
        refused |= {move.sid: paused for chain in ledger.chains.values() for move in chain.todo}
    return refused


def _is_busy(state: TermState, now: RoundInput) -> bool:
    """Whether the reasons that guests have for staying may be about to change."""
    tracker = state.balancer.tracker
    if state.round_input is None or state.round_input.leader_state != now.leader_state:
        return True
    if tracker.has_brief_wait(now.now_s) or now.leader_state.restoring:
        return True
    stalled = tracker.stalled(now.now_s)
    migrations = tracker.writer.ledger.flights.values()
    return any(not WORK_TABLE[each.move.work].automatic for each in migrations if each.id not in stalled)


def _besides(state: TermState, now: RoundInput, node: str) -> Iterator[tuple[str, Refusal]]:
    """The guests that a node may hold, or is about to, although the snapshot places them elsewhere or nowhere."""
    guests = now.snapshot.guests
    if report := state.balancer.reports.latest.get(node):
        for sid, guest in report.guests.items():
            # A stopped definition of a guest that is known to be elsewhere is a leftover.
            if guest.state == "running" and node in now.snapshot.fresh:
                reason = Reason.FROZEN if sid in now.snapshot.frozen else Reason.MIGRATING
                yield sid, Refusal(reason, f"both {node} and {guests[sid].node} report it")
            elif guests[sid].state == "unknown":
                yield sid, Refusal(Reason.UNKNOWN_STATE, f"it may be running on {guests[sid].node}, which is silent")
        for sid in report.sample.arriving:
            yield sid, Refusal(Reason.MIGRATING, f"it is on its way to {node}")
    for chain in state.balancer.writer.ledger.chains.values():
        for move in chain.todo if chain.undoing else ():
            if move.target == node:
                yield move.sid, Refusal(Reason.MIGRATING, f"it is to go back to {node}")
    is_twin = state.receiver.has_twin(node, now.now_s)
    for sid in state.receiver.guests_of_other_boots(node, now.now_s) - guests.keys():
        detail = f"another machine that calls itself {node} has reported it, or it has just been removed"
        yield sid, Refusal(Reason.UNKNOWN_STATE if is_twin else Reason.HOLD, detail)


def _is_confirmed(state: TermState, node: str, now_s: float) -> bool:
    """Whether the node was measured after the order, and has been known long enough for a twin to have spoken."""
    is_recent = state.balancer.reports.latest[node].sampled_s >= state.drains_since_s.get(node, now_s)
    return is_recent and now_s >= state.receiver.agents[node].first_s + state.receiver.silence_s
