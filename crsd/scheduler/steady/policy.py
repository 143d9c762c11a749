"""The `steady` policy as the planner sees it: hold times, and the words for why nothing moves."""

import numpy as np

from crsd.model.moves import Reason, Refusal, Verdict, Work
from crsd.model.units import show_duration
from crsd.scheduler.history import History
from crsd.scheduler.policy import Board, Proposal
from crsd.scheduler.steady.outlook import Outlook
from crsd.scheduler.steady.price import EAGERNESS, prices
from crsd.scheduler.steady.prospects import Focus, Prospects
from crsd.settings.schema import Settings

MOST_AT_ONCE = 32
"""Sources served in one of the leader's rounds."""

_SETTING = "balancer.steady.eagerness"
_ONLY_COUNTED = Refusal(Reason.NO_GAIN, "guests are only counted, so nothing is balanced", "balancer.usage")
_NO_GAIN = Refusal(Reason.NO_GAIN, "no move would repay its price", _SETTING)
_NO_OVERLOAD = Refusal(Reason.NO_GAIN, "only overload is relieved, and its node is not overloaded", _SETTING)
_WAITING = Refusal(Reason.MIGRATING, "balancing goes on once the migrations have ended and their nodes have reported")

Decision = tuple[Proposal, ...] | Refusal


class SteadyPolicy:
    """Moves a guest once the expected gain has been above the price of the move for the hold time."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings, self._history = settings.balancer.steady, history
        self._since_s: dict[str, float] = {}
        """By node: since when a move off it has paid. Which guest would go may change meanwhile."""
        self._turn = 0
        self._seen: tuple[Board, int, Prospects] | None = None
        self._decided: tuple[list[str], Decision] | None = None

    def decide(self, board: Board, now_s: float) -> Decision:
        """The moves whose hold time is over, or why there are none."""
        if board.usage.usage == "basic":
            return _ONLY_COUNTED
        if self._seen is None or self._seen[0] is not board or self._seen[1] != self._history.version:
            # The old arrays go first: in a large cluster they are a good part of the leader's memory.
            self._seen = self._decided = None
            self._turn += 1
            self._seen = board, self._history.version, self._prospects(board, Focus(self._since_s, self._turn))
        prospects = self._seen[2]
        # A node keeps its place during a migration, so that it sheds one guest after another without a new hold.
        kept = {node: since_s for node, since_s in self._since_s.items() if node in board.standing.disturbed}
        self._since_s = kept | {node: self._since_s.get(node, now_s) for node in prospects.best}
        ripe = [node for node in prospects.best if now_s - self._since_s[node] >= self._settings.hold]
        if self._decided is None or self._decided[0] != ripe:
            self._decided = ripe, self._decision(board, prospects, ripe[:MOST_AT_ONCE])
        return self._decided[1]

    def propose(self, board: Board) -> Decision:
        """The moves that pay now."""
        if board.usage.usage == "basic":
            return _ONLY_COUNTED
        prospects = self._prospects(board)
        return self._decision(board, prospects, list(prospects.best))

    def appraise(self, board: Board, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        """What moving this unit to each target would gain, against its price."""
        if board.usage.usage == "basic":
            return tuple(Verdict(target, _ONLY_COUNTED.detail, _ONLY_COUNTED) for target in targets)
        outlook, eagerness = self._outlook(board), self._settings.eagerness
        unit = [board.usage.guests[sid] for sid in sids if sid in outlook.row]
        if not unit:
            return tuple(_verdict(target, 0.0) for target in targets)
        source, demand = outlook.node_of(unit[0].sid), outlook.demand([unit])
        work = Work.OVERLOAD if outlook.over[source].any() else Work.EVENNESS
        if work is Work.EVENNESS and eagerness == 1:
            return tuple(Verdict(target, _NO_OVERLOAD.detail, _NO_OVERLOAD) for target in targets)
        price = prices([unit], demand, work, outlook, board.standing, eagerness)
        added = outlook.change(np.arange(len(outlook.nodes)), demand.repeat(len(outlook.nodes), axis=0))
        worth = dict(zip(outlook.nodes, (-outlook.change(np.array([source]), -demand) - added) / price, strict=True))
        return tuple(_verdict(target, worth.get(target, 0.0)) for target in targets)

    def _outlook(self, board: Board) -> Outlook:
        return Outlook(board.usage, self._history, self._settings, EAGERNESS[self._settings.eagerness][1])

    def _prospects(self, board: Board, focus: Focus | None = None) -> Prospects:
        return Prospects(board, self._outlook(board), self._settings.eagerness, focus)

    def _decision(self, board: Board, prospects: Prospects, ripe: list[str]) -> Decision:
        if ripe:
            return prospects.side_by_side(ripe) or _WAITING
        if prospects.best:
            node, hold = next(iter(prospects.best)), show_duration(self._settings.hold)
            detail = f"a move off {node} would pay, but the gain must first last for {hold}"
            return Refusal(Reason.HOLD, detail, "balancer.steady.hold")
        return _WAITING if board.standing.disturbed else _NO_GAIN


def _verdict(target: str, worth: float) -> Verdict:
    """`worth` is the gain over the price."""
    if worth > 1:
        return Verdict(target, f"the expected gain is {worth:.1f} times the price of the move")
    if worth >= 0.01:
        detail = f"the expected gain is only {int(100 * worth)}% of the price of the move"
        return Verdict(target, detail, Refusal(Reason.NO_GAIN, detail, _SETTING))
    detail = "it would leave the cluster " + ("worse off" if worth < -0.01 else "no better off")
    return Verdict(target, detail, Refusal(Reason.NO_GAIN, detail))
