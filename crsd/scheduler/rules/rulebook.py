"""All rules of a cluster in one place: those of its file or hypervisor, of the configuration, and of tags."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from crsd.model.cluster import Automation, Guest, Rule
from crsd.model.errors import nearest
from crsd.model.moves import Reason, Refusal
from crsd.model.text import listed
from crsd.scheduler.rules.contradictions import contradictions
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.rules.tags import read_tags
from crsd.settings.schema import Settings

_MOST_WARNINGS = 100
_SUGGESTIONS = 20
"""Finding the nearest name is slow, so only this many warnings get one."""


def count_violations(rule: Rule, places: Sequence[Hashable], permitted: Collection[Hashable] = ()) -> int:
    """The fewest moves that would repair a rule whose guests are in these places. `permitted` is for a nodes rule."""
    if rule.type == "nodes":
        return sum(place not in permitted for place in places)
    distinct = len(set(places))
    if rule.type == "apart":
        return len(places) - distinct
    return 0 if distinct < 2 else len(places) - max(Counter(places).values())


class Rulebook:
    """The rules that bind the guests that exist. It does not depend on where they are, or on their load."""

    def __init__(
        self, nodes: Sequence[str], guests: Mapping[str, Guest], given: Iterable[Rule], settings: Settings
    ) -> None:
        tagged = read_tags((guest for guest in guests.values() if guest.tags), nodes)
        self.warnings = tagged.warnings
        self.unsatisfiable = tagged.unsatisfiable
        """The guests that nothing may move until somebody corrects the rules."""
        self._nodes = frozenset(nodes)
        self._sids = frozenset(guests)

        self.automation: dict[str, tuple[Automation, str]] = {}
        """The strictest level that a tag or the configuration gives a guest, and where it was set."""
        configured = [(sid, own.automation, f'guests."{sid}".automation') for sid, own in settings.guests.items()]
        for sid, level, origin in configured + tagged.automation:
            if level == "never" or (level == "drain-only" and sid not in self.automation):
                self.automation[sid] = (level, origin)
        self._warn_of_unknown("[guests] in the configuration", settings.guests, self._sids, "guest")
        self._warn_of_unknown("[nodes] in the configuration", settings.nodes, self._nodes, "node")

        stated = [*given, *(entry.rule() for entry in settings.rules), *tagged.rules]
        known = sorted(filter(None, map(self._known_part, stated)), key=_order)
        together = [rule for rule in known if rule.type == "together"]
        strict = _merged([rule for rule in together if rule.strict])
        soft = _merged([rule for rule in together if not rule.strict])
        self.rules = (*strict, *soft, *(rule for rule in known if rule.type != "together"))
        self.has_soft_rules = not all(rule.strict for rule in self.rules)
        self.bundles = {sid: rule.guests for rule in strict for sid in rule.guests}
        """For each guest in a strict `together` rule, all that it is bound to, itself included."""
        self.companions = {sid: rule.guests for rule in _merged(together) for sid in rule.guests}
        """The same, by strict and soft rules alike."""
        self.of: dict[str, list[Rule]] = {}
        for rule in self.rules:
            for sid in rule.guests:
                self.of.setdefault(sid, []).append(rule)

        gravest = []
        for sids, text in contradictions(self.rules, self.bundles, nodes):
            gravest.append(f"{text}; crsd leaves {listed(sids)} in place")
            for sid in sids:
                self.unsatisfiable.setdefault(sid, Refusal(Reason.CONTRADICTION, text))
        self.warnings[:0] = gravest
        if len(self.warnings) > _MOST_WARNINGS:
            self.warnings[_MOST_WARNINGS:] = [f"and {len(self.warnings) - _MOST_WARNINGS} more about the rules"]

    def mates(self, sid: str, *, soft: bool) -> tuple[str, ...]:
        """The guests that strict rules, or soft ones too, bind this one to, itself included. Empty if none do."""
        return (self.companions if soft else self.bundles).get(sid, ())

    def binds(self, rule: Rule, sid: str) -> bool:
        """Whether the guest is in one of this book's rules, found without going through the rule."""
        return any(own is rule for own in self.of.get(sid, ()))

    def shared_by(self, guests: Iterable[Guest]) -> Collection[Rule]:
        """The `together` and `apart` rules of these guests, each once."""
        rules = (rule for guest in guests for rule in self.of.get(guest.sid, ()))
        return {id(rule): rule for rule in rules if rule.type != "nodes"}.values()

    def _known_part(self, rule: Rule) -> Rule | None:
        """The rule without guests and nodes that do not exist, or None if it then says nothing."""
        if not (self._sids.issuperset(rule.guests) and self._nodes.issuperset(rule.nodes)):
            self._warn_of_unknown(describe(rule), rule.guests, self._sids, "guest")
            self._warn_of_unknown(describe(rule), rule.nodes, self._nodes, "node")
        sids = tuple(sorted(self._sids.intersection(rule.guests)))
        if rule.type != "nodes":
            return replace(rule, guests=sids) if len(sids) > 1 else None
        nodes = {node: priority for node, priority in rule.nodes.items() if node in self._nodes}
        if rule.strict and not nodes:
            for sid in sids:
                self.unsatisfiable.setdefault(sid, Refusal(Reason.RULE, f"{describe(rule)} names no known node"))
        return replace(rule, guests=sids, nodes=nodes) if sids and nodes else None

    def _warn_of_unknown(self, where: str, names: Iterable[str], known: frozenset[str], noun: str) -> None:
        if unknown := sorted(set(names) - known):
            hint = nearest(unknown[0], known) if len(self.warnings) < _SUGGESTIONS else ""
            self.warnings.append(f"{where} names the unknown {noun}{'s' * (len(unknown) > 1)} {listed(unknown)}{hint}")


def _order(rule: Rule) -> tuple[object, ...]:
    return rule.guests, rule.type, not rule.strict, sorted(rule.nodes.items()), rule.failback, rule.name


def _merged(rules: Sequence[Rule]) -> list[Rule]:
    """One `together` rule for each set of rules that overlap."""
    of: dict[str, list[int]] = {}
    for number, rule in enumerate(rules):
        for sid in rule.guests:
            of.setdefault(sid, []).append(number)
    merged, seen = [], set[int]()
    for first in range(len(rules)):
        if first in seen:
            continue
        seen.add(first)
        group = [first]
        for number in group:
            touching = {other for sid in rules[number].guests for other in of.pop(sid, ())} - seen
            seen |= touching
            group.extend(touching)
        sids = sorted({sid for number in group for sid in rules[number].guests})
        names = sorted({rules[number].name for number in group} - {""})
        merged.append(replace(rules[first], guests=tuple(sids), name=listed(names)))
    return merged
