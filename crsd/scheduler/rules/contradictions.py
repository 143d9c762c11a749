"""Strict rules that no arrangement of the guests could satisfy, however much room there were."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from crsd.model.cluster import Rule
from crsd.model.text import listed
from crsd.scheduler.rules.describe import describe


def contradictions(
    rules: Sequence[Rule], bundles: Mapping[str, tuple[str, ...]], nodes: Sequence[str]
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each contradiction: the guests that it concerns, and its description. `together` rules are merged already."""
    strict = [rule for rule in rules if rule.strict]
    joined = {sid: rule for rule in strict if rule.type == "together" for sid in rule.guests}
    confining: dict[tuple[str, ...], list[Rule]] = {}
    for rule in strict:
        if rule.type == "nodes":
            for bundle in dict.fromkeys(bundles.get(sid, (sid,)) for sid in rule.guests):
                confining.setdefault(bundle, []).append(rule)

    homes: dict[tuple[str, ...], frozenset[str]] = {}
    for bundle, limits in confining.items():
        if common := frozenset(limits[0].nodes).intersection(*(rule.nodes for rule in limits[1:])):
            homes[bundle] = common
        else:
            clashing = [*limits, joined[bundle[0]]] if len(bundle) > 1 else limits
            yield bundle, f"no node satisfies {_all_of(clashing)}"

    for rule in strict:
        if rule.type != "apart":
            continue
        members: dict[tuple[str, ...], int] = {}
        for sid in rule.guests:
            bundle = bundles.get(sid, (sid,))
            members[bundle] = members.get(bundle, 0) + 1
        for bundle, times in members.items():
            if times > 1:
                yield bundle, f"{describe(rule)} contradicts {describe(joined[bundle[0]])}"
        if len(members) > len(nodes):
            everyone = tuple(sid for bundle in members for sid in bundle)
            text = f"{describe(rule)} needs {len(members)} nodes, and the cluster has {len(nodes)}"
            yield everyone, f"{text}: take guests out of it, or use a soft rule to spread them"
            continue
        for crowd in _crowds({bundle: homes[bundle] for bundle in members if bundle in homes}):
            shared = sorted(frozenset[str]().union(*(homes[bundle] for bundle in crowd)))
            limits = list(dict.fromkeys(limit for bundle in crowd for limit in confining[bundle]))
            text = f"{describe(rule)} contradicts {_all_of(limits)}: {len(crowd)} guests have only {listed(shared)}"
            yield tuple(sid for bundle in crowd for sid in bundle), text


def _all_of(rules: Sequence[Rule]) -> str:
    return " and ".join(map(describe, rules[:3])) + (f" and {len(rules) - 3} more" if len(rules) > 3 else "")


def _crowds(homes: Mapping[tuple[str, ...], frozenset[str]]) -> Iterator[list[tuple[str, ...]]]:
    """Sets of bundles that have fewer nodes between them than they number: where a bipartite matching fails."""
    holder: dict[str, tuple[str, ...]] = {}
    seat: dict[tuple[str, ...], str] = {}
    for newcomer in homes:
        reached_by: dict[str, tuple[str, ...]] = {}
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
