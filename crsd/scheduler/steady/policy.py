"""The `steady` policy."""

from dataclasses import dataclass

import numpy as np

from crsd.model.moves import Reason, Refusal, Verdict, Work
from crsd.model.units import show_duration
from crsd.scheduler.history import Figures, History
from crsd.scheduler.policy import Board, Proposal
from crsd.scheduler.steady.outlook import Outlook
from crsd.settings.schema import Settings

PRICES = {1: 2.0, 2: 2.0, 3: 1.0, 4: 0.5, 5: 0.25}
FIXED_PRICE, SIZE_PRICE = 0.1, 0.06
TARGETS = 8
EAGERNESS = "balancer.steady.eagerness"


@dataclass(frozen=True, slots=True)
class Candidate:
    """The best move off one node."""

    proposal: Proposal
    source: str
    profit: float


class SteadyPolicy:
    """Moves a guest when the expected gain has been above the price of the move for the hold time."""

    def __init__(self, settings: Settings, history: History | None = None) -> None:
        self._settings, self._history = settings.balancer.steady, history or History()
        self._since_s: dict[str, float] = {}
        self._seen: tuple[Board, int] | None = None
        self._found: list[Candidate] | Refusal = []

    def decide(self, board: Board, now_s: float) -> tuple[Proposal, ...] | Refusal:
        """The moves whose hold time is over, or why there are none."""
        if self._seen is None or self._seen[0] is not board or self._seen[1] != self._history.version:
            self._seen, self._found = (board, self._history.version), self._search(board)
        found, disturbed = self._found, board.standing.disturbed
        kept = {node: since for node, since in self._since_s.items() if node in disturbed}
        if isinstance(found, Refusal):
            self._since_s = kept
            return found
        self._since_s = kept | {move.source: self._since_s.get(move.source, now_s) for move in found}
        hold = self._settings.hold
        if ripe := [move for move in found if now_s - self._since_s[move.source] >= hold]:
            return _side_by_side(ripe, disturbed)
        detail = f"moving {found[0].proposal.sid} would pay, but the gain must first last for {show_duration(hold)}"
        return Refusal(Reason.HOLD, detail, "balancer.steady.hold")

    def propose(self, board: Board) -> tuple[Proposal, ...] | Refusal:
        """The moves that pay now."""
        found = self._search(board)
        return found if isinstance(found, Refusal) else _side_by_side(found, board.standing.disturbed)

    def appraise(self, board: Board, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        """What moving this unit to each target would gain, against its price."""
        outlook = Outlook(board.usage, self._history, self._settings)
        verdicts = []
        for target in targets:
            gain = 0.0
            if target in outlook.place and all(sid in outlook.row for sid in sids):
                demand = outlook.of([[board.usage.guests[sid] for sid in sids]])
                ends = np.array([outlook.where[outlook.row[sids[0]]], outlook.place[target]])
                gain = -outlook.change(ends, np.vstack([-demand, demand])).sum()
                gain /= self._price(outlook, demand, np.array([len(sids)]))[0]
            detail = f"the expected gain is {max(gain, 0):.0%} of the price of the move"
            verdicts.append(Verdict(target, detail, None if gain > 1 else Refusal(Reason.NO_GAIN, detail, EAGERNESS)))
        return tuple(verdicts)

    def _price(self, outlook: Outlook, demand: Figures, guests: np.ndarray) -> Figures:
        size = demand[:, 0, 1] * outlook.worth[1]
        price: Figures = PRICES[self._settings.eagerness] * (FIXED_PRICE * guests + SIZE_PRICE * size)
        return price

    def _search(self, board: Board) -> list[Candidate] | Refusal:
        if board.usage.usage == "basic":
            return Refusal(Reason.NO_GAIN, "guests are only counted, so nothing is balanced", "balancer.usage")
        outlook = Outlook(board.usage, self._history, self._settings)
        hot = (outlook.shares[:, 0] > outlook.lines).any(axis=1)
        calm = np.array([name not in board.standing.disturbed for name in outlook.nodes], bool)
        found = self._best(board, outlook, Work.OVERLOAD, hot & calm)
        if self._settings.eagerness > 1:
            found += self._best(board, outlook, Work.EVENNESS, ~hot & calm)
        return found or Refusal(Reason.NO_GAIN, "no move would repay its price", EAGERNESS)

    def _best(self, board: Board, outlook: Outlook, work: Work, sources: np.ndarray) -> list[Candidate]:
        if not sources.any():
            return []
        options = board.options(work)
        place = np.array([outlook.place.get(name, -1) for name in options.nodes], np.intp)
        units = np.flatnonzero((place[options.source] >= 0) & sources[place[options.source]])
        if not len(units):
            return []
        source, demand = place[options.source[units]], outlook.of([options.units[unit] for unit in units])
        price = self._price(outlook, demand, np.array([len(options.units[unit]) for unit in units]))
        relief = -outlook.change(source, -demand) - price
        bound = relief[:, None] - outlook.least_change(demand)[:, place]
        bound[~(options.allowed(units) & (place >= 0))] = -1
        hopeful = np.flatnonzero(bound.max(axis=1) > 0)
        targets = np.argsort(-bound[hopeful], axis=1, kind="stable")[:, :TARGETS]
        unit, target = np.repeat(hopeful, targets.shape[1]), targets.ravel()
        unit, target = unit[bound[unit, target] > 0], target[bound[unit, target] > 0]
        profit = relief[unit] - outlook.change(place[target], demand[unit])
        found: dict[str, Candidate] = {}
        for pair in np.lexsort((target, unit, -profit.round(5))):
            node = outlook.nodes[source[unit[pair]]]
            if profit[pair] > 0 and node not in found:
                cpu, mem = outlook.shares[source[unit[pair]], 0]
                reason = (
                    f"{'relieves' if work is Work.OVERLOAD else 'evens out'} {node} (CPU {cpu:.0%}, memory {mem:.0%})"
                )
                proposal = Proposal(options.units[units[unit[pair]]][0].sid, options.nodes[target[pair]], work, reason)
                found[node] = Candidate(proposal, node, float(profit[pair]))
        return list(found.values())


def _side_by_side(found: list[Candidate], disturbed: frozenset[str]) -> tuple[Proposal, ...] | Refusal:
    """The best moves that share no node, so that each pays whatever becomes of the others."""
    taken, chosen = set(disturbed), []
    for move in found:
        if taken.isdisjoint(ends := (move.source, move.proposal.target)):
            taken.update(ends)
            chosen.append(move.proposal)
    return tuple(chosen) or Refusal(Reason.MIGRATING, "the next move waits for a migration to end")
