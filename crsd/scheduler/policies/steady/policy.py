"""The `steady` policy as the planner sees it: hold times, and the words for why nothing moves."""

import numpy as np

from crsd.model.moves import Reason, Refusal, Verdict, Work
from crsd.model.words.units import show_duration
from crsd.scheduler.policies.base import PolicyDecision, PolicyView
from crsd.scheduler.policies.steady.cost import CostModel
from crsd.scheduler.policies.steady.price import EAGERNESS, Prices
from crsd.scheduler.policies.steady.profitable import Focus, ProfitableMoves, RoundFocus
from crsd.scheduler.policies.steady.sweep import Sweep
from crsd.scheduler.state.history import History
from crsd.settings.schema import Settings

MOST_AT_ONCE = 32
"""Sources served in one of the leader's rounds."""
MOST_PROPOSED = 64
"""Sources served in one step of a whole plan. Further ones would find the good targets taken."""

_SETTING = "balancer.steady.eagerness"
_ONLY_COUNTED = Refusal(Reason.NO_GAIN, "guests are only counted, so nothing is balanced", "balancer.usage")
_NO_GAIN = Refusal(Reason.NO_GAIN, "no move would gain more than a migration costs", _SETTING)
_NO_OVERLOAD = Refusal(Reason.NO_GAIN, "only overload is relieved, and its node is not overloaded", _SETTING)
_WAITING = Refusal(Reason.MIGRATING, "balancing goes on once the migrations have ended and their nodes have reported")


class SteadyPolicy:
    """Moves a guest once the expected gain has been above the price of the move for the hold time."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings = settings.balancer.steady
        self._history = history
        self._since_s: dict[str, float] = {}
        """By node: since when a move off it has paid. Which guest would go may change meanwhile."""
        self._turn = 0
        self._seen: tuple[PolicyView, int, ProfitableMoves] | None = None
        self._decided: tuple[list[str], PolicyDecision] | None = None
        self._sweep: Sweep | None = None

    def decide(self, view: PolicyView, now_s: float) -> PolicyDecision:
        """The moves whose hold time is over, or why there are none."""
        if view.usage.usage == "basic":
            return _ONLY_COUNTED
        if self._seen is None or self._seen[0] is not view or self._seen[1] != self._history.version:
            # The old arrays go first: in a large cluster they are a good part of the leader's memory.
            self._seen = self._decided = None
            self._turn += 1
            self._seen = view, self._history.version, self._profitable(view, RoundFocus(self._since_s, self._turn))
        profitable = self._seen[2]
        # A node keeps its place during a migration, so that it sheds one guest after another without a new hold.
        kept = {node: since_s for node, since_s in self._since_s.items() if node in view.leader_state.disturbed}
        self._since_s = kept | {node: self._since_s.get(node, now_s) for node in profitable.best}
        hold_s = self._settings.hold
        ripe = [node for node in profitable.best if now_s - self._since_s[node] >= hold_s or node in profitable.urgent]
        if self._decided is None or self._decided[0] != ripe:
            self._decided = ripe, self._decision(view, profitable, ripe[:MOST_AT_ONCE])
        return self._decided[1]

    def propose(self, view: PolicyView) -> PolicyDecision:
        """The moves that pay now. Further on in a whole plan, some of them."""
        if view.usage.usage == "basic":
            return _ONLY_COUNTED
        profitable = self._sweep_of(view).step() if view.made else self._profitable(view)
        return self._decision(view, profitable, list(profitable.best)[:MOST_PROPOSED])

    def appraise(self, view: PolicyView, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        """What moving this unit to each target would gain, against its price."""
        if view.usage.usage == "basic":
            return tuple(Verdict(target, _ONLY_COUNTED.detail, _ONLY_COUNTED) for target in targets)
        cost_model = self._cost_model(view)
        eagerness = self._settings.eagerness
        unit = [view.usage.guests[sid] for sid in sids if sid in cost_model.row]
        if not unit:
            return tuple(_verdict(target, 0.0) for target in targets)
        source = cost_model.node_of(unit[0].sid)
        demand = cost_model.demand([unit])
        work = Work.OVERLOAD if cost_model.over[source].any() else Work.EVENNESS
        if work is Work.EVENNESS and eagerness == 1:
            return tuple(Verdict(target, _NO_OVERLOAD.detail, _NO_OVERLOAD) for target in targets)
        prices = Prices(cost_model, view.leader_state, work, eagerness)
        nodes = np.arange(len(cost_model.nodes))
        growth = sum(guest.arrival_size - guest.footprint for guest in unit)
        arriving = cost_model.on_arrival(demand, np.array([growth], float))
        relief = -cost_model.change(np.array([source]), -demand)
        added = cost_model.change(nodes, arriving.repeat(len(nodes), axis=0))
        price = prices.on_route(prices.off[source] * prices.of([unit], demand), arriving, source, nodes)
        worth = dict(zip(cost_model.nodes, (relief - added) / price, strict=True))
        return tuple(_verdict(target, worth.get(target, 0.0)) for target in targets)

    def _cost_model(self, view: PolicyView) -> CostModel:
        return CostModel(view.usage, self._history, self._settings, EAGERNESS[self._settings.eagerness][1])

    def _sweep_of(self, view: PolicyView) -> Sweep:
        if self._sweep is None or self._sweep.view is not view:
            self._sweep = Sweep(view, self._cost_model(view), self._settings.eagerness)
        return self._sweep

    def _profitable(self, view: PolicyView, focus: Focus | None = None) -> ProfitableMoves:
        return ProfitableMoves(view, self._cost_model(view), self._settings.eagerness, focus)

    def _decision(self, view: PolicyView, profitable: ProfitableMoves, ripe: list[str]) -> PolicyDecision:
        if ripe:
            return profitable.side_by_side(ripe) or _WAITING
        if profitable.best:
            node = next(iter(profitable.best))
            hold = show_duration(self._settings.hold)
            detail = f"a move off {node} would pay, but the gain must first last for {hold}"
            return Refusal(Reason.HOLD, detail, "balancer.steady.hold")
        return _WAITING if view.leader_state.disturbed else _NO_GAIN


def _verdict(target: str, worth: float) -> Verdict:
    """`worth` is the gain over the price."""
    if worth > 1:
        return Verdict(target, "the gain is worth a migration")
    if worth >= 0.01:
        detail = f"the expected gain is only {int(100 * worth)}% of what the migration costs"
        return Verdict(target, detail, Refusal(Reason.NO_GAIN, detail, _SETTING))
    detail = "it would leave the cluster " + ("worse off" if worth < -0.01 else "no better off")
    return Verdict(target, detail, Refusal(Reason.NO_GAIN, detail))
