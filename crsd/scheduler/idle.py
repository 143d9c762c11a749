"""Why nothing is balanced, where a policy can say only that none of the moves open to it pays."""

import math
from collections import Counter
from dataclasses import replace

from crsd.model.moves import Reason, Refusal, Work
from crsd.model.words.text import count
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.policies.base import Policy, Proposal
from crsd.scheduler.policies.effect import shortage
from crsd.scheduler.policies.view import GatedView
from crsd.scheduler.state.leader_state import Decision

PERIOD_S = 60.0
GUESTS_PER_S = 100
"""Each trial costs a round, so a large cluster is looked at less often."""
MOST_TRIALS = 5
UNEVEN = 0.1
"""Nodes whose loads differ by less are even, whatever their guests could or could not do."""
_BY_CHOICE = ("balancer.usage", "balancer.proxmox.threshold")


class IdleReasons:
    """Puts the true reason into a decision. It keeps its answer while nothing that it rests on has changed."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._facts: object = None
        self._found: Refusal | None = None
        self._found_s = -math.inf

    def mend(self, decision: Decision, view: GatedView, now_s: float) -> Decision:
        idle = decision.idle
        if not idle or idle.reason not in (Reason.NO_GAIN, Reason.NO_TARGET) or idle.setting in _BY_CHOICE:
            return decision
        state = view.leader_state
        facts = (state.waits, state.avoided_targets, state.relieved, state.draining, view.overloaded())
        if facts != self._facts:
            self._found = None
        due_s = max(0 if facts != self._facts else PERIOD_S, len(view.gate.index.guests) // GUESTS_PER_S)
        if not 0 <= now_s - self._found_s < due_s:
            self._facts = facts
            self._found = why_idle(view, self._policy)
            self._found_s = now_s
        return replace(decision, idle=self._found) if self._found else decision


def why_idle(view: GatedView, policy: Policy) -> Refusal | None:
    """What keeps a policy that sees no gain from finding one. None if the cluster simply needs no move."""
    if view.gate.in_service.sum() < 2:
        return Refusal(Reason.NO_TARGET, "balancing needs two nodes in service")
    return _first_to_end(view, policy) or _stuck(view)


def _first_to_end(view: GatedView, policy: Policy) -> Refusal | None:
    """The wait after which a move would pay. Among many, it is found by halving, and may not be the very first."""
    state = view.leader_state
    if not (state.waits or state.avoided_targets or state.relieved):
        return None
    ends = sorted({_end(view, sid) for sid in state.waits} - {math.inf})
    found = _after(view, policy, math.inf)
    for _ in range(MOST_TRIALS):
        ends = [end for end in ends if found and end < (found.until or math.inf)]
        if not ends:
            break
        middle = len(ends) // 2
        if sooner := _after(view, policy, ends[middle]):
            found, ends = sooner, ends[:middle]
        else:
            ends = ends[middle + 1 :]
    return found


def _end(view: GatedView, sid: str) -> float:
    """When a wait stops binding the work that would move its guest."""
    wait = view.leader_state.waits[sid]
    index = view.gate.index
    is_urgent = sid in index.guests and index.guests[sid].node in view.overloaded()
    return (wait.quarter if is_urgent and wait.quarter else wait.refusal).until or math.inf


def _after(view: GatedView, policy: Policy, end: float) -> Refusal | None:
    """What now forbids the move that the policy would make once the waits have ended that end by this time."""
    state = view.leader_state
    state = replace(state, waits={sid: wait for sid, wait in state.waits.items() if _end(view, sid) > end})
    if end == math.inf:
        state = replace(state, avoided_targets=frozenset(), relieved=frozenset())
    proposed = policy.propose(GatedView(Gate(view.gate.index, state), view.assignment, view.usage, state))
    refused = [] if isinstance(proposed, Refusal) else [_refused(view, proposal) for proposal in proposed]
    return min(filter(None, refused), key=lambda refusal: refusal.until or math.inf, default=None)


def _refused(view: GatedView, proposal: Proposal) -> Refusal | None:
    refusal = view.admit(proposal)
    if not isinstance(refusal, Refusal):
        return None
    return replace(refusal, detail=f"{proposal.sid} would move to {proposal.target}, but {refusal.detail}")


def _stuck(view: GatedView) -> Refusal | None:
    """What holds the guests of the busiest node, if it is overloaded or stands out."""
    gate, index = view.gate, view.gate.index
    overloaded = view.overloaded()
    loads = {name: view.usage.load(name) for name, serves in zip(index.names, gate.in_service, strict=True) if serves}
    name = max(sorted(overloaded or loads), key=loads.__getitem__)
    if not overloaded and loads[name] - min(loads.values()) < UNEVEN:
        return None
    node = index.number[name]
    what = f"{name}, {shortage(view.assignment, node)}" if overloaded else f"{name}, the busiest node"
    running = {guest.sid: guest for guest in index.residents[node] if guest.state == "running"}
    entries = view.movable.stuck(index.flags([name]), Work.OVERLOAD if overloaded else Work.EVENNESS)
    stuck = {entry.sid: entry.refusal for entry in entries if entry.sid in running}
    weights = {sid: view.usage.load(name, view.usage.weight(guest, name)) for sid, guest in running.items()}
    if 2 * sum(weights[sid] for sid in stuck) <= sum(weights.values()):
        if not overloaded:
            return None
        return Refusal(Reason.NO_GAIN, f"no move off {what}, would help more than it burdens the other nodes")
    [(reason, alike)] = Counter(refusal.reason for refusal in stuck.values()).most_common(1)
    sid = max((sid for sid in stuck if stuck[sid].reason is reason), key=weights.__getitem__)
    some = "no guest can" if len(stuck) == len(running) else f"{len(stuck)} of {len(running)} guests cannot"
    others = f" and {count(alike - 1, 'other')} like it" if alike > 1 else ""
    return replace(stuck[sid], detail=f"{some} leave {what}; for {sid}{others}: {stuck[sid].detail}")
