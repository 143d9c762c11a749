"""Steering a policy away from targets that a guest has failed to reach."""

from bisect import bisect_left
from dataclasses import replace

import numpy as np

from crsd.model.moves import Refusal, Verdict
from crsd.scheduler.policies.base import Policy, PolicyDecision, PolicyView, Proposal


class AvoidFailedTargets:
    """A policy whose proposals go to another target, if the policy finds one worthwhile, in place of one that failed.

    Closing the failed target instead would stop the guest for good wherever that is the only one that helps.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def decide(self, view: PolicyView, now_s: float) -> PolicyDecision:
        return self._steered(view, self._policy.decide(view, now_s))

    def propose(self, view: PolicyView) -> PolicyDecision:
        return self._steered(view, self._policy.propose(view))

    def appraise(self, view: PolicyView, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        return self._policy.appraise(view, sids, targets)

    def _steered(self, view: PolicyView, decision: PolicyDecision) -> PolicyDecision:
        if isinstance(decision, Refusal) or not view.leader_state.failed_targets:
            return decision
        taken = {node for own in decision for node in (own.target, view.usage.guests[own.sid].node)}
        taken.update(node for own in decision for _, node in own.aside)
        steered = []
        for proposal in decision:
            is_alone = not (proposal.back or proposal.aside)
            if is_alone and (target := self._untried(view, proposal, taken | view.leader_state.disturbed)):
                taken.add(target)
                reason = f"not to {proposal.target}, as a migration there has failed"
                steered.append(replace(proposal, target=target, reason=reason))
            else:
                steered.append(proposal)
        return tuple(steered)

    def _untried(self, view: PolicyView, proposal: Proposal, taken: set[str]) -> str | None:
        """The least loaded worthwhile target that has not failed, if the proposal's own has."""
        options = view.options(proposal.work)
        place = bisect_left(options.units, proposal.sid, key=lambda unit: unit[0].sid)
        sids = tuple(guest.sid for guest in options.units[place])
        failed = {node for sid in sids for node in view.leader_state.failed_targets.get(sid, ())}
        if proposal.target not in failed:
            return None
        allowed = (options.nodes[node] for node in np.flatnonzero(options.allowed(np.array([place]))[0]))
        verdicts = self.appraise(view, sids, tuple(node for node in allowed if node not in failed | taken))
        worthwhile = (verdict.target for verdict in verdicts if not verdict.refusal)
        return min(worthwhile, key=view.usage.load, default=None)
