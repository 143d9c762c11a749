"""Keeping a policy's moves for evenness from using up headroom."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from crsd.model.moves import Reason, Refusal, Verdict, Work
from crsd.scheduler.capacity.headroom import Headroom, Leg
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.policies.base import Policy, PolicyDecision, PolicyView, Proposal, legs_of
from crsd.scheduler.policies.options import Options
from crsd.scheduler.state.assignment import arrival_size

CLOSED_S = 900.0
"""How long the leader remembers a refusal, so that it does not find and refuse the same move in every round."""
MOST_TRIES = 24
MOST_TRIES_IN_A_ROUND = 4
_PAIRS = 2
"""So many refusals at one target are put down to the guests' rules, if they have any, and later ones to their size."""


class KeepHeadroom:
    """A policy without the proposals that lose headroom. If none is left, it is asked again with those closed.

    Packing every loss for every possible move would cost too much, so only the policy's choices are judged.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._closed = _Closed()
        self._closed_s = -math.inf
        self._views: tuple[PolicyView, PolicyView] | None = None
        """The last round's view, and the same without the closed moves."""
        self._judged: tuple[PolicyDecision, PolicyDecision] | None = None

    def decide(self, view: PolicyView, now_s: float) -> PolicyDecision:
        if self._views is None or self._views[0] is not view:
            if self._closed.refusal and not 0 <= now_s - self._closed_s < CLOSED_S:
                self._closed = _Closed()
            self._views, self._judged = (view, self._closed.narrow(view)), None
        for _ in range(MOST_TRIES_IN_A_ROUND):
            decided = self._policy.decide(self._views[1], now_s)
            if self._judged and self._judged[0] is decided:
                return self._judged[1]
            if not self._closed.refusal:
                self._closed_s = now_s
            if kept := _kept(view, decided, self._closed):
                self._judged = decided, kept
                return kept
            self._views = view, self._closed.narrow(view)
        return self._closed.refusal or decided

    def propose(self, view: PolicyView) -> PolicyDecision:
        closed = _Closed()
        for _ in range(MOST_TRIES):
            if kept := _kept(view, self._policy.propose(closed.narrow(view)), closed):
                return kept
        return closed.refusal or ()

    def appraise(self, view: PolicyView, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        verdicts = self._policy.appraise(view, sids, targets)
        if view.usage.guests[sids[0]].node in view.overloaded():
            return verdicts

        def judged(verdict: Verdict) -> Verdict:
            legs = _legs(view.headroom, Proposal(sids[0], verdict.target, Work.EVENNESS))
            refusal = view.headroom.objection(legs, view.headroom.after(legs))
            return Verdict(verdict.target, f"{verdict.detail}, but {refusal.detail}", refusal) if refusal else verdict

        return tuple(verdict if verdict.refusal else judged(verdict) for verdict in verdicts)


class _Closed:
    """The moves that were refused, and those like them."""

    def __init__(self) -> None:
        self.refusal: Refusal | None = None
        """The first."""
        self._refused = Counter[str]()
        self._most: dict[str, float] = {}
        """By target: the bytes that a unit may still bring."""
        self._pairs: dict[str, set[str]] = {}
        """By a unit's first sid: targets."""

    def add(self, headroom: Headroom, proposal: Proposal, refusal: Refusal) -> None:
        sid, target = proposal.sid, proposal.target
        self.refusal = self.refusal or replace(refusal, detail=f"{sid} would move to {target}, but {refusal.detail}")
        self._refused[target] += 1
        unit = headroom.assignment.unit(sid, soft=True)
        if self._refused[target] <= _PAIRS and headroom.restarts.partner_rules(unit):
            self._pairs.setdefault(sid, set()).add(target)
        else:
            # Guests come in all sizes, and halving gets past them in a few tries.
            self._most[target] = arrival_size(unit) / (2 if target in self._most else 1) - 1

    def narrow(self, view: PolicyView) -> PolicyView:
        return view.narrowed(self._without) if self.refusal else view

    def _without(self, options: Options) -> Options:
        room = np.minimum(options.room, [self._most.get(name, np.inf) for name in options.nodes])
        masks, restriction = [*options.masks], options.restriction.copy()
        for place, unit in enumerate(options.units if self._pairs else ()):
            if targets := self._pairs.get(unit[0].sid):
                masks.append(masks[restriction[place]] & [name not in targets for name in options.nodes])
                restriction[place] = len(masks) - 1
        return replace(options, room=room, masks=np.array(masks), restriction=restriction)


def _kept(view: PolicyView, decision: PolicyDecision, closed: _Closed) -> PolicyDecision:
    """The decision without what loses headroom, which is added to `closed`. It is empty if all of it does."""
    if isinstance(decision, Refusal):
        is_the_cause = (
            decision.reason in (Reason.NO_GAIN, Reason.NO_TARGET) and closed.refusal and not view.overloaded()
        )
        return closed.refusal if closed.refusal and is_the_cause else decision
    if not any(WORK_TABLE[proposal.work].keeps_headroom for proposal in decision):
        return decision
    headroom, kept = view.headroom, []
    for proposal in decision:
        legs = _legs(headroom, proposal)
        after = headroom.after(legs)
        if WORK_TABLE[proposal.work].keeps_headroom and (refusal := headroom.objection(legs, after)):
            closed.add(headroom, proposal, refusal)
        else:
            kept.append(proposal)
            headroom = after
    return tuple(kept)


def _legs(headroom: Headroom, proposal: Proposal) -> list[Leg]:
    assignment = headroom.assignment
    return [(guest, node) for sid, node in legs_of(proposal, assignment) for guest in assignment.unit(sid, soft=True)]
