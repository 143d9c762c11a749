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
from crsd.model.text import count
from crsd.model.units import show_size
from crsd.scheduler.options import Flags, Floats
from crsd.scheduler.permits import WORK_TABLE
from crsd.scheduler.rules.names import describe, listed
from crsd.scheduler.standing import Rest, Standing
from crsd.scheduler.survey import LARGE_RULE, Layout, Survey, Unit, footprint
from crsd.scheduler.terms import Kind, Kinds, Terms

HIGHEST_CEILING = 0.97
"""How far a drain's own ceiling, or the relief of a node that is out of memory, may fill a target."""

_HOST_CPU_MODELS = frozenset({"host", "host-passthrough", "host-model", "max", "maximum"})
_RESTING = {
    "cooldown": Rest(Refusal(Reason.COOLDOWN, "it moved a short while ago", "limits.cooldown")),
    "backoff": Rest(Refusal(Reason.BACKOFF, "it waits after a migration that failed", "limits.backoff")),
    "parked": Rest(Refusal(Reason.PARKED, "it is parked until `crsd retry`", "limits.max_attempts")),
}


class Barrier(NamedTuple):
    """One check: the nodes that it closes to a unit, and why for any one of them."""

    kind: Kind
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

    def __init__(self, survey: Survey, standing: Standing) -> None:
        self.survey, self.standing = survey, standing
        self.limits = survey.settings.limits
        self.highest_ceiling = max(self.limits.memory_ceiling, HIGHEST_CEILING)
        self.draining = survey.flags(standing.draining)
        self.in_service: Flags = survey.online & ~self.draining
        self.receiving: Flags = self.in_service & ~survey.flags(standing.resting_nodes)
        self._priorities: dict[int, tuple[Floats, float]] = {}

    def mobility(self, layout: Layout, unit: Unit, terms: Terms) -> tuple[Guest, Refusal] | None:
        """The first member that may not leave its node, and why."""
        for guest in unit:
            if refusal := self._immobile(layout, guest, terms):
                return guest, refusal
        if layout.held and not terms.begun:
            bundles = self.survey.rulebook.bundles
            bundle = bundles.get(unit[0].sid, ())
            fewer = layout.held if len(layout.held) < len(bundle) else bundle
            if mate := min((sid for sid in fewer if sid in layout.held and bundles.get(sid) is bundle), default=None):
                return unit[0], Refusal(Reason.MIGRATING, f"it waits for {mate}, which it must stay with, to arrive")
        return None

    def holds(self, layout: Layout, unit: Unit, terms: Terms, guest: Guest | None = None) -> Refusal | None:
        """Why a unit may not leave, as told of one member, the first by default."""
        found = self.mobility(layout, unit, terms)
        return self._told_of(guest or unit[0], layout, terms, *found) if found else None

    def obstacles(self, layout: Layout, unit: Unit, terms: Terms, within: Flags | None = None) -> dict[str, Refusal]:
        """By sid: why each member may not leave, or has nowhere to go. Empty if the unit can move."""
        if found := self.mobility(layout, unit, terms):
            return {guest.sid: self._told_of(guest, layout, terms, *found) for guest in unit}
        nowhere = self.nowhere(layout, unit, terms, within)
        return {guest.sid: nowhere for guest in unit} if nowhere else {}

    def _told_of(self, guest: Guest, layout: Layout, terms: Terms, culprit: Guest, refusal: Refusal) -> Refusal:
        """What it means for one member of a unit that the culprit may not leave."""
        if own := self._immobile(layout, guest, terms):
            return own
        if refusal.reason is Reason.MIGRATING and culprit.sid not in layout.held:
            return refusal
        return replace(refusal, detail=f"it stays together with {culprit.sid}, which cannot move: {refusal.detail}")

    def _immobile(self, layout: Layout, guest: Guest, terms: Terms) -> Refusal | None:
        survey, sid = self.survey, guest.sid
        if sid in layout.held:
            return Refusal(Reason.MIGRATING, f"it is on its way to {survey.names[layout.node_of(sid)]}")
        if survey.nodes[survey.number[guest.node]].state == "offline":
            return Refusal(Reason.NODE_UNAVAILABLE, f"its node {guest.node} is offline")
        if guest.state == "unknown":
            return Refusal(Reason.UNKNOWN_STATE, "its state is unknown")
        evacuated = terms.work is Work.DRAIN and not terms.makes_room
        level, origin = survey.rulebook.automation.get(sid, ("auto", ""))
        if level == "auto" or guest.automation == "never":
            level, origin = guest.automation, "automation"
        if level == "never":
            return Refusal(Reason.AUTOMATION, "it is set never to be moved", origin)
        if guest.blockers:
            return Refusal(Reason.BLOCKED, f"it is tied to its node by {listed(guest.blockers)}")
        if frozen := survey.rulebook.frozen.get(sid):
            return frozen
        if level == "drain-only" and not evacuated:
            return Refusal(Reason.AUTOMATION, "it is set to move only when its node is drained", origin)
        if guest.is_container and guest.state == "running" and not (evacuated or self.limits.move_containers):
            return Refusal(Reason.CONTAINER, "a container restarts when it is moved", "limits.move_containers")
        if guest.lock:
            return Refusal(Reason.LOCKED, f"it is locked ({guest.lock})")
        rest = self.standing.rests.get(sid) or (_RESTING[guest.resting] if guest.resting else None)
        if rest and rest.refusal.reason is Reason.COOLDOWN:
            cooldown = WORK_TABLE[terms.work].cooldown
            if terms.begun or cooldown == "ignored" or (cooldown == "quarter" and rest.quarter_over):
                return None
        return rest.refusal if rest else None

    def ceiling(self, terms: Terms) -> float:
        """The share of its memory that a target may reach."""
        return self.limits.memory_ceiling if terms.ceiling is None else min(terms.ceiling, self.highest_ceiling)

    def room(self, layout: Layout, terms: Terms) -> Floats:
        """By node: the bytes that it may still take."""
        # The half byte lets a guest fill a node exactly, whichever way the product was rounded.
        return self.ceiling(terms) * self.survey.maxmem + 0.5 - self.survey.reserve - layout.mem

    def barriers(self, layout: Layout, unit: Unit, terms: Terms) -> Iterator[Barrier]:
        """Every check on where a unit may go that the terms do not waive, the most lasting first."""
        checks = chain(self._node_barriers(unit, terms), self.ties(layout, unit), self._memory(layout, unit, terms))
        return (barrier for barrier in checks if barrier.kind not in terms.waived)

    def targets(self, layout: Layout, unit: Unit, terms: Terms) -> Flags:
        """By node: whether the unit may go there, if it may leave at all."""
        closed = np.zeros(len(self.receiving), dtype=bool)
        closed[layout.node_of(unit[0].sid)] = True
        for barrier in self.barriers(layout, unit, terms):
            closed |= barrier.closed
        return ~closed

    def refusal(self, layout: Layout, unit: Unit, target: int, terms: Terms) -> Refusal | None:
        """Why the unit may not move to this target."""
        return self.holds(layout, unit, terms) or next(
            (barrier.why(target) for barrier in self.barriers(layout, unit, terms) if barrier.closed[target]), None
        )

    def nowhere(self, layout: Layout, unit: Unit, terms: Terms, within: Flags | None = None) -> Refusal | None:
        """Why no target, or none of those given, will take the unit: told of the one that comes closest."""
        left = np.ones(len(self.receiving), dtype=bool) if within is None else within.copy()
        left[layout.node_of(unit[0].sid)] = False
        others = int(left.sum())
        if not others:
            return Refusal(Reason.NO_TARGET, "there is no other node for it")
        for barrier in self.barriers(layout, unit, terms):
            if not (passed := left & ~barrier.closed).any():
                refusal = barrier.why(int(np.where(left, self.room(layout, terms), -np.inf).argmax()))
                rest = f"; {count(others - 1, 'other node')} cannot take it either" if others > 1 else ""
                return replace(refusal, detail=refusal.detail + rest)
            left = passed
        return None

    def _node_barriers(self, unit: Unit, terms: Terms) -> Iterator[Barrier]:
        survey, cores = self.survey, max(guest.maxcpu for guest in unit)

        def too_small(node: int) -> Refusal:
            return Refusal(
                Reason.CORES, f"{survey.names[node]} has {survey.maxcpu[node]:g} cores, {cores:g} are needed"
            )

        yield Barrier(Kind.FIXED, ~(survey.online if terms.returning else self.receiving), self._not_receiving)
        yield Barrier(Kind.FIXED, survey.maxcpu < cores, too_small)

    def _not_receiving(self, number: int) -> Refusal:
        node = self.survey.nodes[number]
        if node.state != "online":
            state = "offline" if node.state == "offline" else "in maintenance"
            return Refusal(Reason.NODE_UNAVAILABLE, f"{node.name} is {state}")
        if self.draining[number]:
            return Refusal(Reason.DRAINING, f"{node.name} is draining")
        return Refusal(Reason.TARGET_RESTING, f"{node.name} rests after failed migrations", "limits.cooldown")

    def _memory(self, layout: Layout, unit: Unit, terms: Terms) -> Iterator[Barrier]:
        survey, size = self.survey, footprint(unit)

        def too_full(node: int) -> Refusal:
            share = (layout.mem[node] + survey.reserve[node] + size) / max(survey.maxmem[node], 1)
            reserve = f" with its reserve of {show_size(survey.reserve[node])}" if survey.reserve[node] else ""
            detail = (
                f"{show_size(size)} more would fill {survey.names[node]} to {share:.1%}{reserve},"
                f" above the ceiling of {self.ceiling(terms) * 100:g}%"
            )
            own = terms.ceiling is not None and terms.work is Work.DRAIN
            return Refusal(Reason.MEMORY, detail, "--ceiling" if own else "limits.memory_ceiling")

        if size:
            yield Barrier(Kind.MEMORY, self.room(layout, terms) < size, too_full)

    def ties(self, layout: Layout, unit: Unit) -> Iterator[Barrier]:
        """The barriers that are particular to a unit: its allowed nodes, its CPU and its rules."""
        rulebook = self.survey.rulebook
        for guest in unit:
            yield from self._hardware(guest)
            for rule in rulebook.of.get(guest.sid, ()):
                if rule.type == "nodes":
                    yield from self._nodes_rule(rule, layout.node_of(guest.sid))
        for rule in rulebook.shared_by(unit):
            yield from (self._apart_rule if rule.type == "apart" else self._together_rule)(layout, rule, unit)

    def likeness(self, layout: Layout, unit: Unit) -> Hashable:
        """A value that units share only if they have the same ties; None for one that has none."""
        guest, survey = unit[0], self.survey
        rules = survey.rulebook.of.get(guest.sid)
        if len(unit) > 1 or guest.sid in layout.held:
            return guest.sid
        bound = guest.cpu_model and vendor_bound(guest)
        vendor = survey.nodes[survey.number[guest.node]].cpu_vendor if bound else ""
        if rules:
            return guest.allowed_nodes, vendor, layout.node_of(guest.sid), *map(id, rules)
        return (guest.allowed_nodes, vendor) if vendor or guest.allowed_nodes is not None else None

    def untied(self, layout: Layout, unit: Unit, waived: Kinds = frozenset()) -> Flags:
        """By node: whether the unit's ties leave it open."""
        closed = np.zeros(len(self.receiving), dtype=bool)
        for barrier in self.ties(layout, unit):
            if barrier.kind not in waived:
                closed |= barrier.closed
        return ~closed

    def _hardware(self, guest: Guest) -> Iterator[Barrier]:
        survey = self.survey
        vendor = survey.nodes[survey.number[guest.node]].cpu_vendor

        def not_allowed(node: int) -> Refusal:
            detail = f"{guest.sid} cannot run on {survey.names[node]}, only on {listed(guest.allowed_nodes or ())}"
            return Refusal(Reason.NOT_ALLOWED, detail if guest.allowed_nodes else "it has no allowed node")

        def other_vendor(node: int) -> Refusal:
            detail = f"{guest.sid} uses its host's {vendor} CPU, and {survey.names[node]} has {survey.vendors[node]}"
            return Refusal(Reason.CPU_VENDOR, detail)

        if guest.allowed_nodes is not None:
            yield Barrier(Kind.FIXED, ~survey.flags(guest.allowed_nodes), not_allowed)
        if vendor and vendor_bound(guest):
            yield Barrier(Kind.VENDOR, (survey.vendors != vendor) & (survey.vendors != ""), other_vendor)

    def priorities(self, rule: Rule) -> tuple[Floats, float]:
        """A nodes rule's priority for each node, and the highest in service. A node left out has minus infinity."""
        if id(rule) not in self._priorities:
            ranks = np.full(len(self.receiving), -np.inf)
            classes = {priority: rank for rank, priority in enumerate(sorted(set(rule.nodes.values())))}
            ranks[[self.survey.number[name] for name in rule.nodes]] = [classes[own] for own in rule.nodes.values()]
            self._priorities[id(rule)] = ranks, float(ranks.max(where=self.in_service, initial=-np.inf))
        return self._priorities[id(rule)]

    def _nodes_rule(self, rule: Rule, source: int) -> Iterator[Barrier]:
        ranks, best = self.priorities(rule)
        names, outside = self.survey.names, ranks == -np.inf

        def left_out(node: int) -> Refusal:
            return Refusal(Reason.RULE, f"{names[node]} is not in {describe(rule)}")

        def outranked(node: int) -> Refusal:
            return Refusal(Reason.RULE, f"{describe(rule)} prefers another node to {names[node]}", "failback")

        if rule.strict:
            yield Barrier(Kind.BROKEN if outside[source] else Kind.FIXED, outside, left_out)
        if rule.failback:
            yield Barrier(Kind.FAILBACK, ranks < best, outranked)
        elif not (rule.strict or outside[source]) and best > -np.inf:
            yield Barrier(Kind.SOFT, outside, left_out)

    def company(self, layout: Layout, rule: Rule, unit: Unit) -> Floats:
        """By node: how many of a rule's guests count there, leaving out the unit's own."""
        company = layout.census(rule).counted.copy()
        for sid in self._members(rule, unit):
            for node in layout.nodes_of(sid):
                company[node] -= 1
        return company

    def _members(self, rule: Rule, unit: Unit) -> list[str]:
        return [guest.sid for guest in unit if self.survey.rulebook.binds(rule, guest.sid)]

    def _apart_rule(self, layout: Layout, rule: Rule, unit: Unit) -> Iterator[Barrier]:
        names, company = self.survey.names, self.company(layout, rule, unit)

        def beside(node: int) -> Refusal:
            if len(rule.guests) > LARGE_RULE and company[node] > 1:
                return Refusal(Reason.RULE, f"{names[node]} has {company[node]:.0f} guests of {describe(rule)}")
            partners = [sid for sid in rule.guests if node in layout.nodes_of(sid)]
            return Refusal(Reason.RULE, f"{names[node]} has {listed(partners)}, against {describe(rule)}")

        if len(unit) > 1 and len(self._members(rule, unit)) > 1:
            yield self._breaking(rule)
        # A soft rule may have more guests than there are nodes. It then keeps them from crowding further.
        bearable = 0 if rule.strict else company[layout.node_of(unit[0].sid)]
        yield Barrier(Kind.PARTNER if rule.strict else Kind.SOFT_PARTNER, company > bearable, beside)

    def _together_rule(self, layout: Layout, rule: Rule, unit: Unit) -> Iterator[Barrier]:
        def away(node: int) -> Refusal:
            return Refusal(Reason.RULE, f"{self.survey.names[node]} has no other guest of {describe(rule)}")

        others = layout.census(rule).placed.copy()
        for sid in self._members(rule, unit):
            others[layout.node_of(sid)] -= 1
        if others[layout.node_of(unit[0].sid)]:
            yield self._breaking(rule)
        elif others[self.in_service].any():
            yield Barrier(Kind.BROKEN if rule.strict else Kind.SOFT, others == 0, away)

    def _breaking(self, rule: Rule) -> Barrier:
        """For a unit that would break the rule wherever it went."""
        refusal = Refusal(Reason.RULE, f"the move would break {describe(rule)}")
        return Barrier(Kind.FIXED if rule.strict else Kind.SOFT, np.ones_like(self.receiving), lambda _: refusal)

    def step_refusal(self, layout: Layout, step: Chain, terms: Terms) -> Refusal | None:
        """Why a planned move, or the moves of a bundle, cannot be made from this layout."""
        survey = self.survey
        for move in step:
            if move.sid not in survey.guests:
                return Refusal(Reason.ABSENT, f"{move.sid} is gone")
            if move.sid not in layout.held and survey.names[layout.node_of(move.sid)] != move.source:
                return Refusal(Reason.ABSENT, f"{move.sid} is not on {move.source}")
        if step[0].target not in survey.number:
            return Refusal(Reason.NODE_UNAVAILABLE, f"{step[0].target} is gone")
        unit = tuple(survey.guests[move.sid] for move in step)
        return self.refusal(layout, unit, survey.number[step[0].target], terms)
