"""What a balancing move does for the nodes, in an operator's words."""

from collections.abc import Mapping, Sequence

from crsd.model.moves import Work
from crsd.model.resources import RESOURCE_WORDS, RESOURCES, Resource, Use
from crsd.scheduler.search.draft import Step
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.usage import UsageModel

Changes = Mapping[str, tuple[Use, Use]]
"""By node, the source first: its shares before and after."""


def effect(steps: Sequence[Step], assignment: Assignment, usage: UsageModel) -> str:
    """'relieves a, which is short of CPU: CPU use goes from 84% to 62% on a, and from 5% to 49% on b'."""
    served = next((step for step in steps if not step.overrides.makes_room), steps[0])
    source, target = (assignment.index.names[node] for node in (served.source, served.target))
    changes = _changes([served, *(step for step in steps if step is not served)], assignment, usage)
    if served.overrides.work is Work.OVERLOAD:
        scarce = short_of(assignment, served.source)
        purpose = f"relieves {source}, {shortage(assignment, served.source)}" if scarce else f"relieves {source}"
        # A policy that takes the noise off may see an overload that the latest sample does not show.
        present, high = changes[source][0], Use(*assignment.index.thresholds_of(served.source))
        shown = scarce or (max(RESOURCES, key=lambda one: present.of(one) - high.of(one)),)
    else:
        shown = (max(usage.resources, key=lambda one: _narrowing(changes[source], changes[target], one)),)
        # A policy that knows the guests' past may accept a wider gap now, for a narrower one at their peaks.
        is_present = _narrowing(changes[source], changes[target], shown[0]) > 0
        purpose = f"evens out {'' if is_present else 'the load expected on '}{source} and {target}"
    return f"{purpose}: {'; '.join(_figures(changes, resource, usage) for resource in shown)}"


def short_of(assignment: Assignment, node: int) -> tuple[Resource, ...]:
    """The resources that overload a node."""
    cpu, mem = assignment.shares()
    return assignment.index.thresholds_of(node).short_of(cpu[node], mem[node])


def shortage(assignment: Assignment, node: int) -> str:
    """For an overloaded node: 'which is short of CPU', with its pressure if that counts."""
    index = assignment.index
    scarce = short_of(assignment, node)
    text = f"which is short of {' and '.join(RESOURCE_WORDS[one] for one in scarce)}"
    return f"{text} ({index.waiting(node)})" if set(scarce) & set(index.pressed.get(node, ())) else text


def _changes(steps: Sequence[Step], assignment: Assignment, usage: UsageModel) -> Changes:
    names = assignment.index.names
    used = {names[node]: usage.use(names[node]) for step in steps for node in (step.source, step.target)}
    for step in steps:
        source, target = names[step.source], names[step.target]
        for guest in step.unit:
            gone = usage.weight(guest, source)
            come = usage.weight(guest, target)
            growth = guest.arrival_size - guest.footprint if usage.usage == "dynamic" else 0
            used[source] = Use(max(used[source].cpu - gone.cpu, 0), max(used[source].mem - gone.mem, 0))
            used[target] = Use(used[target].cpu + come.cpu, used[target].mem + come.mem + growth)
    return {name: (usage.shares(name), usage.as_shares(use, name)) for name, use in used.items()}


def _narrowing(source: tuple[Use, Use], target: tuple[Use, Use], resource: Resource) -> float:
    before, after = (abs(one.of(resource) - other.of(resource)) for one, other in zip(source, target, strict=True))
    return before - after


def _figures(changes: Changes, resource: Resource, usage: UsageModel) -> str:
    word = RESOURCE_WORDS[resource]
    # A small guest may change its source by less than a point.
    old, new = (round(use.of(resource), 2) for use in next(iter(changes.values())))
    digits = 1 if old == new else 0
    *first, last = (
        f"from {before.of(resource):.{digits}%} to {after.of(resource):.{digits}%} on {name}"
        for name, (before, after) in changes.items()
    )
    what = f"{word} use" if usage.usage == "dynamic" else f"configured {word}"
    return f"{what} goes {', '.join(first)}, and {last}"
