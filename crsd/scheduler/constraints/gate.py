"""The one gate that every move passes, whichever policy, drain or rule asked for it.

`mobility` says whether a unit may leave at all. `barriers` says where it may not go: each check is written once, as
the nodes that it closes and the words for why. A mask of targets and the refusal of one target are both read from
that list, so they cannot disagree.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from crsd.model.cluster import Guest, Rule
from crsd.model.moves import Chain, Reason, Refusal, Work
from crsd.model.text import count, listed
from crsd.model.units import show_size
from crsd.scheduler.constraints.overrides import BarrierKind, BarrierKinds, Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import LARGE_RULE, Assignment, Unit, footprint
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState, Wait

HIGHEST_CEILING = 0.97
"""How far a drain's own ceiling, or the relief of a node that is out of memory, may fill a target."""

_HOST_CPU_MODELS = frozenset({"host", "host-passthrough", "host-model", "max", "maximum"})
_RESTING = {
    "cooldown": Wait(Refusal(Reason.COOLDOWN, "it moved a short while ago", "limits.cooldown")),
    "backoff": Wait(Refusal(Reason.BACKOFF, "it waits after a migration that failed", "limits.backoff")),
    "parked": Wait(Refusal(Reason.PARKED, "it is parked until `crsd retry`", "limits.max_attempts")),
}


class Barrier(NamedTuple):
    """One check: the nodes that it closes to a unit, and why for any one of them."""

    kind: BarrierKind
    closed: Flags
    why: Callable[[int], Refusal]


def vendor_bound(guest: Guest) -> bool:
    """Whether the guest sees its host's own CPU."""
    return guest.cpu_model.partition(",")[0].casefold() in _HOST_CPU_MODELS


def steps_of(moves: Chain) -> list[Chain]:
    """A chain cut into the parts that the gate admits whole: single moves and bundles."""
    return [tuple(step) for _, step in groupby(moves, lambda move: (move.bundle or move.sid, move.source, move.target))]


class Gate:
    """The checks, for one cluster and one state of the ledger."""

    def __init__(self, index: ClusterIndex, leader_state: LeaderState) -> None:
        self.index, self.leader_state = index, leader_state
        self.limits = index.settings.limits
        self.highest_ceiling = max(self.limits.memory_ceiling, HIGHEST_CEILING)
        self.draining = index.flags(leader_state.draining)
        self.in_service: Flags = index.online & ~self.draining
        self.receiving: Flags = self.in_service & ~index.flags(leader_state.avoided_targets)
        self._priorities: dict[int, tuple[Floats, float]] = {}

    def mobility(self, assignment: Assignment, unit: Unit, overrides: Overrides) -> tuple[Guest, Refusal] | None:
        """The first member that may not leave its node, and why."""
        for guest in unit:
            if refusal := self._immobile(assignment, guest, overrides):
                return guest, refusal
        if assignment.held and not overrides.begun:
            bundles = self.index.rulebook.bundles
            bundle = bundles.get(unit[0].sid, ())
            fewer = assignment.held if len(assignment.held) < len(bundle) else bundle
            if mate := min(
                (sid for sid in fewer if sid in assignment.held and bundles.get(sid) is bundle), default=None
            ):
                return unit[0], Refusal(Reason.MIGRATING, f"it waits for {mate}, which it must stay with, to arrive")
        return None

    def holds(
        self, assignment: Assignment, unit: Unit, overrides: Overrides, guest: Guest | None = None
    ) -> Refusal | None:
        """Why a unit may not leave, as told of one member, the first by default."""
        found = self.mobility(assignment, unit, overrides)
        return self._told_of(guest or unit[0], assignment, overrides, *found) if found else None

    def obstacles(
        self, assignment: Assignment, unit: Unit, overrides: Overrides, within: Flags | None = None
    ) -> dict[str, Refusal]:
        """By sid: why each member may not leave, or has nowhere to go. Empty if the unit can move."""
        if found := self.mobility(assignment, unit, overrides):
            return {guest.sid: self._told_of(guest, assignment, overrides, *found) for guest in unit}
        nowhere = self.nowhere(assignment, unit, overrides, within)
        return {guest.sid: nowhere for guest in unit} if nowhere else {}

    def _told_of(
        self, guest: Guest, assignment: Assignment, overrides: Overrides, culprit: Guest, refusal: Refusal
    ) -> Refusal:
        """What it means for one member of a unit that the culprit may not leave."""
        if own := self._immobile(assignment, guest, overrides):
            return own
        if refusal.reason is Reason.MIGRATING and culprit.sid not in assignment.held:
            return refusal
        return replace(refusal, detail=f"it stays together with {culprit.sid}, which cannot move: {refusal.detail}")

    def _immobile(self, assignment: Assignment, guest: Guest, overrides: Overrides) -> Refusal | None:
        index, sid = self.index, guest.sid
        if sid in assignment.held:
            return Refusal(Reason.MIGRATING, f"it is on its way to {index.names[assignment.node_of(sid)]}")
        if index.nodes[index.number[guest.node]].state == "offline":
            return Refusal(Reason.NODE_UNAVAILABLE, f"its node {guest.node} is offline")
        if guest.state == "unknown":
            return Refusal(Reason.UNKNOWN_STATE, "its state is unknown")
        evacuated = overrides.work is Work.DRAIN and not overrides.makes_room
        level, origin = index.rulebook.automation.get(sid, ("auto", ""))
        if level == "auto" or guest.automation == "never":
            level, origin = guest.automation, "automation"
        if level == "never":
            return Refusal(Reason.AUTOMATION, "it is set never to be moved", origin)
        if guest.blockers:
            return Refusal(Reason.BLOCKED, f"it is tied to its node by {listed(guest.blockers)}")
        if frozen := index.rulebook.frozen.get(sid):
            return frozen
        if level == "drain-only" and not evacuated:
            return Refusal(Reason.AUTOMATION, "it is set to move only when its node is drained", origin)
        if guest.is_container and guest.state == "running" and not (evacuated or self.limits.move_containers):
            return Refusal(Reason.CONTAINER, "a container restarts when it is moved", "limits.move_containers")
        if guest.lock:
            return Refusal(Reason.LOCKED, f"it is locked ({guest.lock})")
        rest = self.leader_state.waits.get(sid) or (_RESTING[guest.resting] if guest.resting else None)
        if rest and rest.refusal.reason is Reason.COOLDOWN:
            cooldown = WORK_TABLE[overrides.work].cooldown
            if overrides.begun or cooldown == "ignored" or (cooldown == "quarter" and rest.quarter_over):
                return None
        return rest.refusal if rest else None

    def ceiling(self, overrides: Overrides) -> float:
        """The share of its memory that a target may reach."""
        return self.limits.memory_ceiling if overrides.ceiling is None else min(overrides.ceiling, self.highest_ceiling)

    def room(self, assignment: Assignment, overrides: Overrides) -> Floats:
        """By node: the bytes that it may still take."""
        # The half byte lets a guest fill a node exactly, whichever way the product was rounded.
        return self.ceiling(overrides) * self.index.maxmem + 0.5 - self.index.reserve - assignment.mem

    def barriers(self, assignment: Assignment, unit: Unit, overrides: Overrides) -> Iterator[Barrier]:
        """Every check on where a unit may go that the terms do not waive, the most lasting first."""
        checks = chain(
            self._node_barriers(unit, overrides), self.ties(assignment, unit), self._memory(assignment, unit, overrides)
        )
        return (barrier for barrier in checks if barrier.kind not in overrides.waived)

    def targets(self, assignment: Assignment, unit: Unit, overrides: Overrides) -> Flags:
        """By node: whether the unit may go there, if it may leave at all."""
        closed = np.zeros(len(self.receiving), dtype=bool)
        closed[assignment.node_of(unit[0].sid)] = True
        for barrier in self.barriers(assignment, unit, overrides):
            closed |= barrier.closed
        return ~closed

    def refusal(self, assignment: Assignment, unit: Unit, target: int, overrides: Overrides) -> Refusal | None:
        """Why the unit may not move to this target."""
        return self.holds(assignment, unit, overrides) or next(
            (barrier.why(target) for barrier in self.barriers(assignment, unit, overrides) if barrier.closed[target]),
            None,
        )

    def nowhere(
        self, assignment: Assignment, unit: Unit, overrides: Overrides, within: Flags | None = None
    ) -> Refusal | None:
        """Why no target, or none of those given, will take the unit: told of the one that comes closest."""
        left = np.ones(len(self.receiving), dtype=bool) if within is None else within.copy()
        left[assignment.node_of(unit[0].sid)] = False
        others = int(left.sum())
        if not others:
            return Refusal(Reason.NO_TARGET, "there is no other node for it")
        for barrier in self.barriers(assignment, unit, overrides):
            if not (passed := left & ~barrier.closed).any():
                refusal = barrier.why(int(np.where(left, self.room(assignment, overrides), -np.inf).argmax()))
                rest = f"; {count(others - 1, 'other node')} cannot take it either" if others > 1 else ""
                return replace(refusal, detail=refusal.detail + rest)
            left = passed
        return None

    def _node_barriers(self, unit: Unit, overrides: Overrides) -> Iterator[Barrier]:
        index = self.index
        cores = max(guest.maxcpu for guest in unit)

        def too_small(node: int) -> Refusal:
            return Refusal(Reason.CORES, f"{index.names[node]} has {index.maxcpu[node]:g} cores, {cores:g} are needed")

        yield Barrier(
            BarrierKind.FIXED, ~(index.online if overrides.returning else self.receiving), self._not_receiving
        )
        yield Barrier(BarrierKind.FIXED, index.maxcpu < cores, too_small)

    def _not_receiving(self, number: int) -> Refusal:
        node = self.index.nodes[number]
        if node.state != "online":
            state = "offline" if node.state == "offline" else "in maintenance"
            return Refusal(Reason.NODE_UNAVAILABLE, f"{node.name} is {state}")
        if self.draining[number]:
            return Refusal(Reason.DRAINING, f"{node.name} is draining")
        return Refusal(Reason.TARGET_RESTING, f"{node.name} rests after failed migrations", "limits.cooldown")

    def _memory(self, assignment: Assignment, unit: Unit, overrides: Overrides) -> Iterator[Barrier]:
        index, size = self.index, footprint(unit)

        def too_full(node: int) -> Refusal:
            share = (assignment.mem[node] + index.reserve[node] + size) / max(index.maxmem[node], 1)
            reserve = f" with its reserve of {show_size(index.reserve[node])}" if index.reserve[node] else ""
            detail = (
                f"{show_size(size)} more would fill {index.names[node]} to {share:.1%}{reserve},"
                f" above the ceiling of {self.ceiling(overrides) * 100:g}%"
            )
            own = overrides.ceiling is not None and overrides.work is Work.DRAIN
            return Refusal(Reason.MEMORY, detail, "--ceiling" if own else "limits.memory_ceiling")

        if size:
            yield Barrier(BarrierKind.MEMORY, self.room(assignment, overrides) < size, too_full)

    def ties(self, assignment: Assignment, unit: Unit) -> Iterator[Barrier]:
        """The barriers that are particular to a unit: its allowed nodes, its CPU and its rules."""
        rulebook = self.index.rulebook
        for guest in unit:
            yield from self._hardware(guest)
            for rule in rulebook.of.get(guest.sid, ()):
                if rule.type == "nodes":
                    yield from self._nodes_rule(rule, assignment.node_of(guest.sid))
        for rule in rulebook.shared_by(unit):
            yield from (self._apart_rule if rule.type == "apart" else self._together_rule)(assignment, rule, unit)

    def likeness(self, assignment: Assignment, unit: Unit) -> Hashable:
        """A value that units share only if they have the same ties; None for one that has none."""
        guest, index = unit[0], self.index
        rules = index.rulebook.of.get(guest.sid)
        if len(unit) > 1 or guest.sid in assignment.held:
            return guest.sid
        bound = guest.cpu_model and vendor_bound(guest)
        vendor = index.nodes[index.number[guest.node]].cpu_vendor if bound else ""
        if rules:
            return guest.allowed_nodes, vendor, assignment.node_of(guest.sid), *map(id, rules)
        return (guest.allowed_nodes, vendor) if vendor or guest.allowed_nodes is not None else None

    def untied(self, assignment: Assignment, unit: Unit, waived: BarrierKinds = frozenset()) -> Flags:
        """By node: whether the unit's ties leave it open."""
        closed = np.zeros(len(self.receiving), dtype=bool)
        for barrier in self.ties(assignment, unit):
            if barrier.kind not in waived:
                closed |= barrier.closed
        return ~closed

    def _hardware(self, guest: Guest) -> Iterator[Barrier]:
        index = self.index
        vendor = index.nodes[index.number[guest.node]].cpu_vendor

        def not_allowed(node: int) -> Refusal:
            detail = f"{guest.sid} cannot run on {index.names[node]}, only on {listed(guest.allowed_nodes or ())}"
            return Refusal(Reason.NOT_ALLOWED, detail if guest.allowed_nodes else "it has no allowed node")

        def other_vendor(node: int) -> Refusal:
            detail = f"{guest.sid} uses its host's {vendor} CPU, and {index.names[node]} has {index.vendors[node]}"
            return Refusal(Reason.CPU_VENDOR, detail)

        if guest.allowed_nodes is not None:
            yield Barrier(BarrierKind.FIXED, ~index.flags(guest.allowed_nodes), not_allowed)
        if vendor and vendor_bound(guest):
            yield Barrier(BarrierKind.VENDOR, (index.vendors != vendor) & (index.vendors != ""), other_vendor)

    def priorities(self, rule: Rule) -> tuple[Floats, float]:
        """A nodes rule's priority for each node, and the highest in service. A node left out has minus infinity."""
        if id(rule) not in self._priorities:
            ranks = np.full(len(self.receiving), -np.inf)
            classes = {priority: rank for rank, priority in enumerate(sorted(set(rule.nodes.values())))}
            ranks[[self.index.number[name] for name in rule.nodes]] = [classes[own] for own in rule.nodes.values()]
            self._priorities[id(rule)] = ranks, float(ranks.max(where=self.in_service, initial=-np.inf))
        return self._priorities[id(rule)]

    def _nodes_rule(self, rule: Rule, source: int) -> Iterator[Barrier]:
        ranks, best = self.priorities(rule)
        names = self.index.names
        outside = ranks == -np.inf

        def left_out(node: int) -> Refusal:
            return Refusal(Reason.RULE, f"{names[node]} is not in {describe(rule)}")

        def outranked(node: int) -> Refusal:
            return Refusal(Reason.RULE, f"{describe(rule)} prefers another node to {names[node]}", "failback")

        if rule.strict:
            yield Barrier(BarrierKind.BROKEN if outside[source] else BarrierKind.FIXED, outside, left_out)
        if rule.failback:
            yield Barrier(BarrierKind.FAILBACK, ranks < best, outranked)
        elif not (rule.strict or outside[source]) and best > -np.inf:
            yield Barrier(BarrierKind.SOFT, outside, left_out)

    def company(self, assignment: Assignment, rule: Rule, unit: Unit) -> Floats:
        """By node: how many of a rule's guests count there, leaving out the unit's own."""
        company = assignment.rule_counts(rule).counted.copy()
        for sid in self._members(rule, unit):
            for node in assignment.nodes_of(sid):
                company[node] -= 1
        return company

    def _members(self, rule: Rule, unit: Unit) -> list[str]:
        return [guest.sid for guest in unit if self.index.rulebook.binds(rule, guest.sid)]

    def _apart_rule(self, assignment: Assignment, rule: Rule, unit: Unit) -> Iterator[Barrier]:
        names = self.index.names
        company = self.company(assignment, rule, unit)

        def beside(node: int) -> Refusal:
            if len(rule.guests) > LARGE_RULE and company[node] > 1:
                return Refusal(Reason.RULE, f"{names[node]} has {company[node]:.0f} guests of {describe(rule)}")
            partners = [sid for sid in rule.guests if node in assignment.nodes_of(sid)]
            return Refusal(Reason.RULE, f"{names[node]} has {listed(partners)}, against {describe(rule)}")

        if len(unit) > 1 and len(self._members(rule, unit)) > 1:
            yield self._breaking(rule)
        # A soft rule may have more guests than there are nodes. It then keeps them from crowding further.
        bearable = 0 if rule.strict else company[assignment.node_of(unit[0].sid)]
        yield Barrier(BarrierKind.PARTNER if rule.strict else BarrierKind.SOFT_PARTNER, company > bearable, beside)

    def _together_rule(self, assignment: Assignment, rule: Rule, unit: Unit) -> Iterator[Barrier]:
        def away(node: int) -> Refusal:
            return Refusal(Reason.RULE, f"{self.index.names[node]} has no other guest of {describe(rule)}")

        others = assignment.rule_counts(rule).placed.copy()
        for sid in self._members(rule, unit):
            others[assignment.node_of(sid)] -= 1
        if others[assignment.node_of(unit[0].sid)]:
            yield self._breaking(rule)
        elif others[self.in_service].any():
            yield Barrier(BarrierKind.BROKEN if rule.strict else BarrierKind.SOFT, others == 0, away)

    def _breaking(self, rule: Rule) -> Barrier:
        """For a unit that would break the rule wherever it went."""
        refusal = Refusal(Reason.RULE, f"the move would break {describe(rule)}")
        return Barrier(
            BarrierKind.FIXED if rule.strict else BarrierKind.SOFT, np.ones_like(self.receiving), lambda _: refusal
        )

    def step_refusal(self, assignment: Assignment, step: Chain, overrides: Overrides) -> Refusal | None:
        """Why a planned move, or the moves of a bundle, cannot be made from this layout."""
        index = self.index
        for move in step:
            if move.sid not in index.guests:
                return Refusal(Reason.ABSENT, f"{move.sid} is gone")
            if move.sid not in assignment.held and index.names[assignment.node_of(move.sid)] != move.source:
                return Refusal(Reason.ABSENT, f"{move.sid} is not on {move.source}")
        if step[0].target not in index.number:
            return Refusal(Reason.NODE_UNAVAILABLE, f"{step[0].target} is gone")
        unit = tuple(index.guests[move.sid] for move in step)
        return self.refusal(assignment, unit, index.number[step[0].target], overrides)
