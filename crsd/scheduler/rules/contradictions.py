"""Strict rules that no arrangement of the guests could satisfy, however much room there were."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain

from crsd.model.cluster import NODE_SCOPE, Rule
from crsd.model.words.text import listed
from crsd.scheduler.rules.describe import describe
from crsd.scheduler.rules.domains import Domains

_Bundle = tuple[str, ...]
Contradiction = tuple[tuple[str, ...], str]
"""The guests that it concerns, and its description."""


def is_bundling(rule: Rule) -> bool:
    """Whether the rule binds its guests to one node, so that they move as one."""
    return rule.type == "together" and rule.scope == NODE_SCOPE


def contradictions(
    rules: Sequence[Rule], bundles: Mapping[str, _Bundle], number: Mapping[str, int], domains: Callable[[Rule], Domains]
) -> Iterator[Contradiction]:
    """Each contradiction among these rules, of which those that bundle are merged already.

    An `apart` group that merely outnumbers its domains is not among them: it is spread instead.
    """
    strict = [rule for rule in rules if rule.strict]
    joined = {sid: rule for rule in strict if is_bundling(rule) for sid in rule.guests}
    housed: dict[tuple[str, str], list[Rule]] = {}
    for rule in (rule for rule in strict if rule.type == "together" and not is_bundling(rule)):
        for sid in rule.guests:
            housed.setdefault((rule.scope, sid), []).append(rule)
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
        yield from _in_one_domain(rule, housed)
        own = domains(rule)
        if len(members) <= own.count:
            places = {
                bundle: frozenset(own.of[number[node]] for node in homes[bundle])
                for bundle in members
                if bundle in homes
            }
            for crowd in _crowds(places):
                yield _too_few_homes(rule, crowd, homes, confining)


def _in_one_domain(apart: Rule, housed: Mapping[tuple[str, str], list[Rule]]) -> Iterator[Contradiction]:
    """`housed` has each guest's `together` rules, by scope and sid."""
    mates: dict[int, tuple[Rule, list[str]]] = {}
    for sid in apart.guests if housed else ():
        for together in housed.get((apart.scope, sid), ()):
            mates.setdefault(id(together), (together, []))[1].append(sid)
    for together, sids in mates.values():
        if len(sids) > 1:
            yield tuple(sids), f"{describe(apart)} contradicts {describe(together)}"


def _confining(rules: Sequence[Rule], bundles: Mapping[str, _Bundle]) -> dict[_Bundle, list[Rule]]:
    """The `nodes` rules of each bundle. A guest on its own is a bundle of one."""
    confining: dict[_Bundle, list[Rule]] = {}
    for rule in rules:
        if rule.type == "nodes":
            for bundle in dict.fromkeys(bundles.get(sid, (sid,)) for sid in rule.guests):
                confining.setdefault(bundle, []).append(rule)
    return confining


def _too_few_homes(
    apart: Rule, crowd: list[_Bundle], homes: Mapping[_Bundle, frozenset[str]], confining: Mapping[_Bundle, list[Rule]]
) -> Contradiction:
    shared = sorted(frozenset[str]().union(*(homes[bundle] for bundle in crowd)))
    limits = list(dict.fromkeys(limit for bundle in crowd for limit in confining[bundle]))
    text = f"{describe(apart)} contradicts {_all_of(limits)}: {len(crowd)} guests have only {listed(shared)}"
    return tuple(chain(*crowd)), text


def _all_of(rules: Sequence[Rule]) -> str:
    return " and ".join(map(describe, rules[:3])) + (f" and {len(rules) - 3} more" if len(rules) > 3 else "")


def _crowds(homes: Mapping[_Bundle, frozenset[int]]) -> Iterator[list[_Bundle]]:
    """Sets of bundles that have fewer domains between them than they number: where a bipartite matching fails."""
    holder: dict[int, _Bundle] = {}
    seat: dict[_Bundle, int] = {}
    for newcomer in homes:
        reached_by: dict[int, _Bundle] = {}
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
