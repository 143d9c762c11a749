"""The affinity rules that Proxmox's HA manager applies, which are not quite those in its configuration.

It drops every rule that takes part in a conflict, judging all conflicts on the rules as written. It then merges
positive rules that overlap, and extends the node rule and the negative rules of any member to all the others.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from crsd.drivers.proxmox.values import Row, flag, is_sid, number, text, words

FALLBACK_PRIORITY = -1
"""The priority of the nodes that a rule leaves out, unless it is strict."""


@dataclass(frozen=True, slots=True)
class HaRule:
    name: str
    type: Literal["together", "apart", "nodes"]
    members: frozenset[str]
    nodes: Mapping[str, int] = field(default_factory=dict, hash=False)
    strict: bool = False

    def priorities(self, cluster_nodes: Iterable[str]) -> dict[str, int]:
        """Every node on which a node rule lets its members run."""
        return dict.fromkeys(() if self.strict else cluster_nodes, FALLBACK_PRIORITY) | dict(self.nodes)


@dataclass(frozen=True, slots=True)
class Resolved:
    rules: tuple[HaRule, ...] = ()
    dropped: Mapping[str, str] = field(default_factory=dict)
    """By name: why HA ignores a rule."""


def resolve(rules: Iterable[Row], groups: Iterable[Row], resources: Iterable[Row], nodes: Collection[str]) -> Resolved:
    """The rules in force, from the rows of rules.cfg, groups.cfg and resources.cfg as the API gives them."""
    enabled = [row for row in rules if not flag(row.get("disable"))]
    written = [rule for row in enabled if (rule := _rule(row, nodes))] + list(_group_rules(groups, resources))
    dropped = {text(row.get("rule")): "Proxmox marks it as conflicting" for row in enabled if row.get("errors")}
    dropped |= {rule.name: why for involved, why in _conflicts(written, len(nodes)) for rule in involved}
    return Resolved(tuple(_infer([rule for rule in written if rule.name not in dropped])), dropped)


def _rule(row: Row, cluster_nodes: Collection[str]) -> HaRule | None:
    name = text(row.get("rule"))
    negative = row.get("affinity") == "negative"
    members = frozenset(filter(is_sid, words(row.get("resources"))))
    if row.get("type") == "resource-affinity" and (negative or row.get("affinity") == "positive"):
        return HaRule(name, "apart" if negative else "together", members)
    if row.get("type") != "node-affinity":
        return None
    nodes = _priorities(row.get("nodes"))
    if negative:
        nodes = {node: 0 for node in cluster_nodes if node not in nodes}
    return HaRule(name, "nodes", members, nodes, flag(row.get("strict")))


def _priorities(nodes: object) -> dict[str, int]:
    pairs = (word.partition(":") for word in words(nodes))
    return {node: int(number(priority) or 0) for node, _, priority in pairs if node}


def _group_rules(groups: Iterable[Row], resources: Iterable[Row]) -> Iterator[HaRule]:
    members = defaultdict(set)
    for resource in resources:
        members[text(resource.get("group"))].add(text(resource.get("sid")))
    for group in groups:
        if (name := text(group.get("group"))) and (sids := frozenset(members[name])):
            nodes = _priorities(group.get("nodes"))
            yield HaRule(f"ha-group-{name}", "nodes", sids, nodes, flag(group.get("restricted")))


class _Index:
    """The rules of one type, by member."""

    def __init__(self, rules: Iterable[HaRule], kind: str) -> None:
        self.rules = [rule for rule in rules if rule.type == kind]
        self.by_member: dict[str, list[HaRule]] = {}
        for rule in self.rules:
            for sid in rule.members:
                self.by_member.setdefault(sid, []).append(rule)

    def touching(self, members: Iterable[str]) -> list[HaRule]:
        found = {rule.name: rule for sid in members for rule in self.by_member.get(sid, ())}
        return [found[name] for name in sorted(found)]

    def connected(self) -> Iterator[tuple[frozenset[str], list[HaRule]]]:
        """Each set of rules that shared members link, with all its members."""
        done: set[str] = set()
        for rule in self.rules:
            if rule.members <= done:
                continue
            members, fresh = frozenset[str](), rule.members
            while fresh:
                members |= fresh
                fresh = frozenset(sid for linked in self.touching(fresh) for sid in linked.members) - members
            done |= members
            yield members, self.touching(members)


def _conflicts(rules: list[HaRule], node_count: int) -> Iterator[tuple[list[HaRule], str]]:
    placed, together, apart = (_Index(rules, kind) for kind in ("nodes", "together", "apart"))
    for sid, claims in sorted(placed.by_member.items()):
        if len(claims) > 1:
            yield claims, f"{sid} is in several node rules"
    for rule in together.rules + apart.rules:
        node_rules = placed.touching(rule.members)
        if len(rule.members) < 2:
            yield [rule], "it has fewer than two guests"
        if any(len(set(node_rule.nodes.values())) > 1 for node_rule in node_rules):
            yield [rule, *node_rules], f"guests of {rule.name} are in a node rule with several priorities"
    for rule in apart.rules:
        node_rules = placed.touching(rule.members)
        confined = sum(sid in placed.by_member for sid in rule.members)
        if len(rule.members) > node_count:
            yield [rule], "it keeps more guests apart than there are nodes"
        if confined > len({node for node_rule in node_rules for node in node_rule.nodes}):
            yield [rule, *node_rules], f"node rules leave too few nodes for {rule.name}"
    for members, linked in together.connected():
        if len(node_rules := placed.touching(members)) > 1:
            yield linked + node_rules, "guests that stay together are in different node rules"
        for rule in apart.touching(members):
            if len(rule.members & members) > 1:
                yield [rule, *linked], f"{rule.name} keeps guests apart that also stay together"


def _infer(rules: list[HaRule]) -> Iterator[HaRule]:
    placed, together, apart = (_Index(rules, kind) for kind in ("nodes", "together", "apart"))
    node_rules = {rule.name: rule for rule in placed.rules}
    for members, linked in together.connected():
        yield HaRule(" + ".join(rule.name for rule in linked), "together", members)
        for rule in placed.touching(members):
            node_rules[rule.name] = replace(rule, members=node_rules[rule.name].members | members)
        for rule in apart.touching(members):
            for sid in sorted(members - rule.members):
                yield replace(rule, members=rule.members - members | {sid})
    yield from apart.rules
    yield from node_rules.values()
