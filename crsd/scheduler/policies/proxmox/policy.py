"""`policy = "proxmox"`: threshold, hold and margin around the choice of one move."""

from dataclasses import replace
from itertools import compress

import numpy as np

from crsd.model.cluster import Guest
from crsd.model.moves import Reason, Refusal, Verdict, Work
from crsd.model.resources import Use
from crsd.scheduler.policies.base import PolicyDecision, PolicyView, Proposal
from crsd.scheduler.policies.options import Options
from crsd.scheduler.policies.proxmox.alternatives import Alternatives
from crsd.scheduler.policies.proxmox.bruteforce import best_by_imbalance
from crsd.scheduler.policies.proxmox.ranked import best_by_score
from crsd.scheduler.policies.proxmox.topsis import TIE
from crsd.scheduler.state.arrays import Flags
from crsd.scheduler.state.usage import UsageModel, imbalance_of
from crsd.settings.schema import Settings

METHODS = {"bruteforce": best_by_imbalance, "topsis": best_by_score}


def best_move(usage: UsageModel, options: Options, method: str) -> tuple[tuple[Guest, ...], str] | None:
    """The unit and the target that a method picks, even if that move improves nothing."""
    choice = METHODS[method](Alternatives(usage, options))
    return None if choice is None else (options.units[choice.unit], options.nodes[choice.target])


def _leaving(options: Options, sources: Flags) -> Options:
    """The options of the units on these nodes."""
    keep = sources[options.source]
    arrays = {
        name: getattr(options, name)[keep] for name in ("source", "footprint", "arrival_size", "cores", "restriction")
    }
    return replace(options, units=tuple(compress(options.units, keep)), **arrays)


def _count(options: Options) -> int:
    starts = range(0, len(options.units), 1024)
    return sum(int(np.count_nonzero(options.allowed(slice(start, start + 1024)))) for start in starts)


class _Loads:
    """The loads of the nodes that are balanced, and what one move would make of them."""

    def __init__(self, view: PolicyView) -> None:
        self._usage = view.usage
        names = [name for name in self._usage.online() if name not in view.leader_state.draining]
        self._loads = {name: self._usage.load(name) for name in names}
        self.imbalance = imbalance_of(list(self._loads.values()))

    def after(self, unit: tuple[Guest, ...], target: str) -> float:
        """The imbalance once these guests are on the target."""
        loads = self._loads.copy()
        for name in loads.keys() & {target, *(guest.node for guest in unit)}:
            cpu, mem = self._usage.use(name)
            for guest in unit:
                weight = self._usage.weight(guest, name)
                sign = (name == target) - (name == guest.node)
                cpu = max(cpu + sign * weight.cpu, 0)
                mem = max(mem + sign * weight.mem, 0)
            loads[name] = self._usage.load(name, Use(cpu, mem))
        return imbalance_of(list(loads.values()))


class ProxmoxPolicy:
    """One move at a time, judged by the imbalance at this instant."""

    def __init__(self, settings: Settings) -> None:
        self._limits = settings.balancer.proxmox
        self._rounds_above = 0
        self._view: PolicyView | None = None
        self._chosen: PolicyDecision | None = None

    def decide(self, view: PolicyView, now_s: float) -> PolicyDecision:
        """The move of this round, once the imbalance has been above the threshold for `hold` rounds in a row."""
        if view is not self._view:
            # The same view comes again for as long as nothing changes.
            self._loads = _Loads(view)
            self._view = view
            self._chosen = None
        loads = self._loads
        if refusal := self._obstacle(view, loads):
            self._rounds_above = 0
            return refusal
        self._rounds_above += 1
        if self._rounds_above < self._limits.hold:
            rounds = f"{self._rounds_above} of {self._limits.hold} rounds"
            detail = f"the imbalance of {loads.imbalance:.1f}% has been above the threshold for {rounds}"
            return Refusal(Reason.HOLD, detail, "balancer.proxmox.hold")
        self._chosen = self._chosen or self._choose(view, loads)
        return self._chosen

    def propose(self, view: PolicyView) -> PolicyDecision:
        """The next move, with the hold taken as elapsed."""
        loads = _Loads(view)
        return self._obstacle(view, loads) or self._choose(view, loads)

    def appraise(self, view: PolicyView, sids: tuple[str, ...], targets: tuple[str, ...]) -> tuple[Verdict, ...]:
        """The imbalance that moving these guests to each target would leave."""
        loads = _Loads(view)
        unit = tuple(view.usage.guests[sid] for sid in sids)
        obstacle = self._obstacle(view, loads)
        verdicts = []
        for target in targets:
            after = loads.after(unit, target)
            detail = f"the imbalance would go from {loads.imbalance:.1f}% to {after:.1f}%"
            verdicts.append(Verdict(target, detail, obstacle or self._short_of_margin(detail, loads.imbalance, after)))
        return tuple(verdicts)

    def _obstacle(self, view: PolicyView, loads: _Loads) -> Refusal | None:
        if view.usage.usage == "basic":
            return Refusal(Reason.NO_GAIN, "guest counts are not balanced", "balancer.usage")
        if view.leader_state.migrations:
            return Refusal(Reason.MIGRATING, "the proxmox policy waits until no migration runs", "balancer.policy")
        threshold = 100 * self._limits.threshold
        if loads.imbalance <= threshold + TIE:
            detail = f"the imbalance of {loads.imbalance:.1f}% is within the threshold of {threshold:g}%"
            return Refusal(Reason.NO_GAIN, detail, "balancer.proxmox.threshold")
        return None

    def _short_of_margin(self, effect: str, before: float, after: float) -> Refusal | None:
        # Even with no margin a move must gain something, or an idle guest would be passed around for ever.
        if before - after > TIE and before - after >= self._limits.margin * before - TIE:
            return None
        detail = f"{effect}, which is short of the margin of {100 * self._limits.margin:g}%"
        return Refusal(Reason.NO_GAIN, detail, "balancer.proxmox.margin")

    def _choose(self, view: PolicyView, loads: _Loads) -> PolicyDecision:
        usual = view.options(Work.EVENNESS)
        found = self._choose_among(view, loads, usual)
        if isinstance(found, Refusal) and (overloaded := view.overloaded()):
            # The gate may admit more from an overloaded node, such as guests that are still cooling down.
            sources = np.array([name in overloaded for name in usual.nodes], bool)
            urgent = _leaving(view.options(Work.OVERLOAD), sources)
            if _count(urgent) > _count(_leaving(usual, sources)):
                relief = self._choose_among(view, loads, urgent)
                return found if isinstance(relief, Refusal) else relief
        return found

    def _choose_among(self, view: PolicyView, loads: _Loads, options: Options) -> PolicyDecision:
        best = best_move(view.usage, options, self._limits.method)
        if best is None:
            return Refusal(Reason.NO_TARGET, f"the imbalance is {loads.imbalance:.1f}%, but no guest may move")
        unit, target = best
        after = loads.after(unit, target)
        change = f"the imbalance from {loads.imbalance:.1f}% to {after:.1f}%"
        effect = f"the best move, {unit[0].sid} to {target}, would take {change}"
        work = Work.OVERLOAD if unit[0].node in view.overloaded() else Work.EVENNESS
        refusal = self._short_of_margin(effect, loads.imbalance, after)
        return refusal or (Proposal(unit[0].sid, target, work, f"lowers {change}"),)
