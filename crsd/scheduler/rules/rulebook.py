"""All rules of a cluster in one place: those of its file or hypervisor, of the configuration, and of tags."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from crsd.model.cluster import NODE_SCOPE, Automation, Guest, Node, Rule
from crsd.model.errors import nearest, suggest_or_list
from crsd.model.moves import Reason, Refusal
from crsd.model.words.text import listed
from crsd.scheduler.rules.contradictions import contradictions, is_bundling
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.rules.domains import Domains
from crsd.scheduler.rules.members import Members
from crsd.scheduler.rules.tags import Tagged, read_tags
from crsd.settings.schema import Settings

_MOST_WARNINGS = 100
_SUGGESTIONS = 20
"""Finding the nearest name is slow, so only this many warnings get one."""


class Rulebook:
    """The rules that bind the guests that exist. It does not depend on where they are, or on their load."""

    def __init__(
        self, cluster_nodes: Sequence[Node], guests: Mapping[str, Guest], given: Sequence[Rule], settings: Settings
    ) -> None:
        nodes = [node.name for node in cluster_nodes]
        tagged = read_tags((guest for guest in guests.values() if guest.tags), nodes)
        self.warnings = tagged.warnings
        self.unsatisfiable = tagged.unsatisfiable
        """The guests that nothing may move until somebody corrects the rules."""
        self.error = ""
        """Why a rule cannot be applied at all."""
        self._nodes = frozenset(nodes)
        self._members = Members(guests)
        self._sids = frozenset(guests)

        self.automation: dict[str, tuple[Automation, str]] = {}
        """The strictest level that a tag or the configuration gives a guest, and where it was set."""
        self._accepted_by_all: frozenset[str] = frozenset(settings.limits.accept_risks)
        self._accepted: dict[str, frozenset[str]] = {}
        self._read_guest_settings(settings, tagged)
        self._warn_of_unknown("[nodes] in the configuration", settings.nodes.keys() - self._nodes, self._nodes, "node")

        stated = [*given, *(entry.rule() for entry in settings.rules), *tagged.rules]
        self._require_pools(stated, cluster_nodes, guests)
        known = sorted(filter(None, map(self._known_part, stated)), key=_order)
        scopes = {NODE_SCOPE, *(rule.scope for rule in known)}
        self._domains = {scope: Domains(scope, cluster_nodes) for scope in scopes}
        known = self._with_known_scopes(known, cluster_nodes)
        # Guests that share only a rack are no bundle, so each of their rules must hold by itself after every move.
        together = list(filter(is_bundling, known))
        strict = _merged([rule for rule in together if rule.strict])
        soft = _merged([rule for rule in together if not rule.strict])
        self.bundles = {sid: rule.guests for rule in strict for sid in rule.guests}
        """For each guest in a strict `together` rule by node, all that it is bound to, itself included."""
        self.companions = {sid: rule.guests for rule in _merged(together) for sid in rule.guests}
        """The same, by strict and soft rules alike."""
        self.rules = (*strict, *soft, *(rule for rule in known if not is_bundling(rule)))
        self._outnumbered = {id(rule): text for rule in self.rules if (text := self._outnumbers(rule))}
        self.warnings += self._outnumbered.values()
        self.has_soft_rules = not all(rule.strict for rule in self.rules)
        self.of: dict[str, list[Rule]] = {}
        for rule in self.rules:
            for sid in rule.guests:
                self.of.setdefault(sid, []).append(rule)

        gravest = []
        number = {name: place for place, name in enumerate(nodes)}
        for sids, text in contradictions(self.rules, self.bundles, number, self.domains):
            gravest.append(f"{text}; crsd leaves {listed(sids)} in place")
            for sid in sids:
                self.unsatisfiable.setdefault(sid, Refusal(Reason.CONTRADICTION, text))
        self.warnings[:0] = filter(None, [self.error, *gravest])
        if len(self.warnings) > _MOST_WARNINGS:
            self.warnings[_MOST_WARNINGS:] = [f"and {len(self.warnings) - _MOST_WARNINGS} more about the rules"]
        self._inputs = self._inputs_of(cluster_nodes, guests, given)

    def applies_to(self, nodes: Sequence[Node], guests: Mapping[str, Guest], given: Sequence[Rule]) -> bool:
        """Whether a rulebook for this cluster, under the same settings, would be the same."""
        return self._inputs == self._inputs_of(nodes, guests, given)

    def _inputs_of(self, nodes: Sequence[Node], guests: Mapping[str, Guest], given: Sequence[Rule]) -> object:
        looked_up = self._members.looked_up
        labels = [
            (guest.sid, guest.name, guest.pool, guest.tags, guest.state == "template")
            for guest in guests.values()
            if looked_up or guest.tags
        ]
        homes = [guest.node for guest in guests.values()] if self.error else []
        return [(node.name, node.unseen, node.domains) for node in nodes], list(guests), labels, homes, given

    def accepted_risks(self, sid: str) -> frozenset[str]:
        """The kinds of risk that the configuration or a tag accepts for this guest."""
        return self._accepted.get(sid, self._accepted_by_all)

    def domains(self, rule: Rule) -> Domains:
        """The nodes, racks or rooms that a rule goes by."""
        return self._domains[rule.scope]

    def only_spreads(self, rule: Rule) -> str:
        """Why one of these strict `apart` rules can only spread its guests; empty if it can keep them apart."""
        return self._outnumbered.get(id(rule), "")

    def mates(self, sid: str, *, soft: bool) -> tuple[str, ...]:
        """The guests that strict rules, or soft ones too, bind this one to, itself included. Empty if none do."""
        return (self.companions if soft else self.bundles).get(sid, ())

    def binds(self, rule: Rule, sid: str) -> bool:
        """Whether the guest is in one of these rules, found without going through the rule."""
        return any(own is rule for own in self.of.get(sid, ()))

    def shared_by(self, guests: Iterable[Guest]) -> Collection[Rule]:
        """The `together` and `apart` rules of these guests, each once."""
        rules = (rule for guest in guests for rule in self.of.get(guest.sid, ()))
        return {id(rule): rule for rule in rules if rule.type != "nodes"}.values()

    def _with_known_scopes(self, rules: list[Rule], nodes: Sequence[Node]) -> list[Rule]:
        """The rules without the soft ones whose scope no node has. A strict one of that kind counts as broken."""
        given = {NODE_SCOPE, *(scope for node in nodes for scope in node.domains or ())}
        for scope in sorted({rule.scope for rule in rules} & given):
            if unknown := self._domains[scope].unknown:
                self.warnings.append(
                    f"no {scope} is given for {listed(unknown)}, so no guest of a rule by {scope} is safe there:"
                    f" set nodes.{unknown[0]}.domains"
                )
        for rule in (rule for rule in rules if rule.scope not in given):
            text = f"{describe(rule)} has the scope {rule.scope!r}, which no node has in its domains"
            text += suggest_or_list(rule.scope, given) if len(given) > 1 else ": set nodes.NAME.domains"
            self.warnings.append(text)
            self._keep_in_place(rule.guests if rule.strict else (), text)
        return [rule for rule in rules if rule.strict or rule.scope in given]

    def _outnumbers(self, rule: Rule) -> str:
        """A sentence, if this is a strict `apart` rule with more guests than domains."""
        domains = self.domains(rule)
        if rule.type != "apart" or not rule.strict or len(rule.guests) <= domains.count or not domains.known.any():
            return ""
        needed = len({self.bundles.get(sid, (sid,))[0] for sid in rule.guests})
        text = f"{describe(rule)} needs {needed} {rule.scope}s, and the cluster has {domains.count}"
        advice = "so crsd only spreads its guests: take some out of it, or use a soft rule"
        return f"{text}, {advice}" if needed > domains.count else ""

    def _read_guest_settings(self, settings: Settings, tagged: Tagged) -> None:
        levels = []
        accepted = list(tagged.accepted)
        for word, sids in self._look_up("[guests] in the configuration", settings.guests).items():
            own = settings.guests[word]
            levels += [(sid, own.automation, f'guests."{word}".automation') for sid in sids]
            accepted += [(sid, risk) for sid in sids for risk in own.accept_risks]
        for sid, level, origin in levels + tagged.automation:
            if level == "never" or (level == "drain-only" and sid not in self.automation):
                self.automation[sid] = (level, origin)
        for sid, risk in accepted:
            self._accepted[sid] = self.accepted_risks(sid) | {risk}

    def _look_up(self, where: str, words: Iterable[str]) -> dict[str, list[str]]:
        """The guests that each word names. Those that share a name stay in place, since either might be meant."""
        found = {word: self._members.called(word) for word in words}
        if unknown := [word for word, sids in found.items() if not sids]:
            known = self._sids if ":" in min(unknown) else self._sids.union(self._members.by_name)
            self._warn_of_unknown(where, unknown, known, "guest")
        for word, sids in found.items():
            if len(sids) > 1:
                text = f"{where} names {word!r}, which is the name of {listed(sids)}: write the one that is meant"
                self.warnings.append(text)
                self._keep_in_place(sids, text)
        return found

    def _require_pools(self, rules: list[Rule], nodes: Sequence[Node], guests: Mapping[str, Guest]) -> None:
        """A pool that crsd cannot see must not pass for an empty one. Any guest there might be a member."""
        pooled = [rule for rule in rules if rule.pool]
        if pooled and (hidden := [node.name for node in nodes if "pool" in node.unseen]):
            self.error = (
                f"{describe(pooled[0])} needs the guests' pools, which crsd cannot see on {listed(hidden)}:"
                " give its token the privilege Pool.Audit, and upgrade older agents"
            )
            self._keep_in_place((sid for sid, guest in guests.items() if guest.node in hidden), self.error)
            self._keep_in_place((sid for rule in pooled for sid in self._members.selected(rule)), self.error)

    def _keep_in_place(self, sids: Iterable[str], why: str) -> None:
        for sid in sids:
            self.unsatisfiable.setdefault(sid, Refusal(Reason.RULE, why))

    def _members_of(self, rule: Rule) -> tuple[str, ...]:
        sids = set(rule.guests)
        if not self._sids.issuperset(sids):
            sids = {sid for found in self._look_up(describe(rule), rule.guests).values() for sid in found}
        if rule.pool or rule.tag:
            sids.update(self._members.selected(rule))
        if rule.pool and rule.pool not in self._members.by_pool and not self.error:
            self._warn_of_unknown(describe(rule), [rule.pool], self._members.by_pool, "or empty pool")
        if rule.tag and rule.tag.casefold() not in self._members.by_tag:
            self._warn_of_unknown(describe(rule), [rule.tag], self._members.by_tag, "tag")
        return tuple(sorted(sids))

    def _known_part(self, rule: Rule) -> Rule | None:
        """The rule with its guests by sid, and without nodes that do not exist. None if it then says nothing."""
        sids = self._members_of(rule)
        if not self._nodes.issuperset(rule.nodes):
            self._warn_of_unknown(describe(rule), rule.nodes.keys() - self._nodes, self._nodes, "node")
        if rule.type != "nodes":
            return replace(rule, guests=sids) if len(sids) > 1 else None
        nodes = {node: priority for node, priority in rule.nodes.items() if node in self._nodes}
        if rule.strict and not nodes:
            self._keep_in_place(sids, f"{describe(rule)} names no known node")
        return replace(rule, guests=sids, nodes=nodes) if sids and nodes else None

    def _warn_of_unknown(self, where: str, names: Iterable[str], known: Collection[str], noun: str) -> None:
        if unknown := sorted(set(names)):
            hint = nearest(unknown[0], known) if len(self.warnings) < _SUGGESTIONS else ""
            self.warnings.append(f"{where} names the unknown {noun}{'s' * (len(unknown) > 1)} {listed(unknown)}{hint}")


def _order(rule: Rule) -> tuple[object, ...]:
    return (
        rule.guests,
        rule.type,
        not rule.strict,
        sorted(rule.nodes.items()),
        rule.failback,
        rule.name,
        rule.pool,
        rule.tag,
        rule.scope,
    )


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
        if len(group) == 1:
            merged.append(rules[first])
            continue
        sids = sorted({sid for number in group for sid in rules[number].guests})
        names = sorted({rules[number].name for number in group} - {""})
        merged.append(replace(rules[first], guests=tuple(sids), name=listed(names), pool="", tag=""))
    return merged
