"""Strict rules that no arrangement of the guests could satisfy, however much room there were."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from crsd.model.cluster import Rule
from crsd.model.text import listed
from crsd.scheduler.rules.describe import describe

_Bundle = tuple[str, ...]
Contradiction = tuple[tuple[str, ...], str]
"""The guests that it concerns, and its description."""


def contradictions(
    rules: Sequence[Rule], bundles: Mapping[str, _Bundle], nodes: Sequence[str]
) -> Iterator[Contradiction]:
    """Each contradiction among these rules, of which the `together` rules are merged already."""
    strict = [rule for rule in rules if rule.strict]
    joined = {sid: rule for rule in strict if rule.type == "together" for sid in rule.guests}
    confining = _confining(strict, bundles)

    homes: dict[_Bundle, frozenset[str]] = {}
    for bundle, limits in confining.items():
        if common := frozenset(limits[0].nodes).intersection(*(rule.nodes for rule in limits[1:])):
            homes[bundle] = common
        else:
            clashing = [*limits, joined[bundle[0]]] if len(bundle) > 1 else limits
            yield bundle, f"no node satisfies {_all_of(clashing)}"

    for rule in (rule for rule in strict if rule.type == "apart"):
        members = Counter(bundles.get(sid, (sid,)) for sid in rule.guests)
        for bundle in (bundle for bundle, times in members.items() if times > 1):
            yield bundle, f"{describe(rule)} contradicts {describe(joined[bundle[0]])}"
        if len(members) > len(nodes):
            text = f"{describe(rule)} needs {len(members)} nodes, and the cluster has {len(nodes)}"
            yield tuple(chain(*members)), f"{text}: take guests out of it, or use a soft rule to spread them"
        else:
            yield from _too_few_homes(rule, {bundle: homes[bundle] for bundle in members if bundle in homes}, confining)


def _confining(rules: Sequence[Rule], bundles: Mapping[str, _Bundle]) -> dict[_Bundle, list[Rule]]:
    """The `nodes` rules of each bundle. A guest on its own is a bundle of one."""
    confining: dict[_Bundle, list[Rule]] = {}
    for rule in rules:
        if rule.type == "nodes":
            for bundle in dict.fromkeys(bundles.get(sid, (sid,)) for sid in rule.guests):
                confining.setdefault(bundle, []).append(rule)
    return confining


def _too_few_homes(
    apart: Rule, homes: Mapping[_Bundle, frozenset[str]], confining: Mapping[_Bundle, list[Rule]]
) -> Iterator[Contradiction]:
    for crowd in _crowds(homes):
        shared = sorted(frozenset[str]().union(*(homes[bundle] for bundle in crowd)))
        limits = list(dict.fromkeys(limit for bundle in crowd for limit in confining[bundle]))
        text = f"{describe(apart)} contradicts {_all_of(limits)}: {len(crowd)} guests have only {listed(shared)}"
        yield tuple(chain(*crowd)), text


def _all_of(rules: Sequence[Rule]) -> str:
    return " and ".join(map(describe, rules[:3])) + (f" and {len(rules) - 3} more" if len(rules) > 3 else "")


def _crowds(homes: Mapping[_Bundle, frozenset[str]]) -> Iterator[list[_Bundle]]:
    """Sets of bundles that have fewer nodes between them than they number: where a bipartite matching fails."""
    holder: dict[str, _Bundle] = {}
    seat: dict[_Bundle, str] = {}
    for newcomer in homes:
        reached_by: dict[str, _Bundle] = {}
        crowd, queue = [newcomer], deque([newcomer])
        free = None
        while queue and free is None:
            bundle = queue.popleft()
            for node in sorted(homes[bundle] - reached_by.keys()):
                reached_by[node] = bundle
                if node not in holder:
                    free = node
                    break
                crowd.append(holder[node])
                queue.append(holder[node])
        if free is None:
            yield sorted(crowd)
        while free is not None:
            bundle = holder[free] = reached_by[free]
            seat[bundle], free = free, seat.get(bundle)
