"""A scenario and its settings as they might have been: other values, more load, or fewer nodes."""

import json
from dataclasses import dataclass, replace

import numpy as np

from crsd.files.scenario import Scenario, at_the_start
from crsd.model.cluster import Guest
from crsd.model.errors import InputError
from crsd.model.words.doubts import warn
from crsd.model.words.lookup import require_node
from crsd.model.words.names import Names
from crsd.model.words.text import count, listed
from crsd.scheduler.capacity.orphans import Restarts
from crsd.scheduler.capacity.packing import NOWHERE, open_beside
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState
from crsd.settings.cluster.keys import parse_key, show_key
from crsd.settings.cluster.overrides import checked_value, overridden, warn_if_doubtful
from crsd.settings.schema import Settings

LEAST_SCALE, MOST_SCALE = 0.01, 10.0


@dataclass(frozen=True, slots=True)
class WhatIf:
    """Each method raises InputError for a change that cannot be made."""

    set: tuple[str, ...] = ()
    """Each is KEY=VALUE, spelt as for `crsd config set`."""
    scale: float = 1.0
    """A factor on what every guest uses, of CPU and of memory."""
    without: tuple[str, ...] = ()
    """Nodes that have failed just before the start."""

    def apply(self, scenario: Scenario, settings: Settings) -> tuple[Scenario, Settings]:
        """The arguments for `replay`."""
        settings = self.settings(settings)
        return self.scenario(scenario, settings), settings

    def settings(self, settings: Settings) -> Settings:
        values = {}
        for change in self.set:
            text, equals, value = change.partition("=")
            if not equals:
                raise InputError(f"{change[:60]!r} has no value: write it like limits.cooldown=2h", place="--set")
            key = parse_key(text.strip())
            values[show_key(key)] = json.dumps(checked_value(key, value))
            warn_if_doubtful(text.strip(), value)
        if "balancer.mode" in values:
            warn("balancer.mode changes nothing here: a replay always acts as in auto mode")
        return overridden(settings, values)[0]

    def scenario(self, scenario: Scenario, settings: Settings) -> Scenario:
        """The lost nodes' guests restart under the rules of these settings."""
        if not LEAST_SCALE <= self.scale <= MOST_SCALE:
            raise InputError(f"must be from {LEAST_SCALE:.0%} to {MOST_SCALE:.0%}, such as 120%", place="--scale")
        scenario = scenario if self.scale == 1 else _scaled(scenario, self.scale)
        return _without(scenario, settings, self.without) if self.without else scenario


def _scaled(scenario: Scenario, factor: float) -> Scenario:
    """The nodes' own use stays, and so do the guests' cores."""
    cluster, trace = scenario.cluster, scenario.trace
    guests = tuple(
        replace(guest, maxmem=round(guest.maxmem * factor), preallocated=round(guest.preallocated * factor))
        for guest in cluster.guests
    )
    stats = trace.stats * np.where(trace.ids < len(guests), factor, 1)[:, None]
    return replace(scenario, cluster=replace(cluster, guests=guests), trace=replace(trace, stats=stats))


def _without(scenario: Scenario, settings: Settings, names: tuple[str, ...]) -> Scenario:
    cluster = scenario.cluster
    index = ClusterIndex(at_the_start(scenario), settings)
    for name in names:
        require_node(name, index.number)
    if all(node.name in names or node.state != "online" for node in cluster.nodes):
        raise InputError("leaves no node online", place="--without")
    homes = _restarted(index, sorted({index.number[name] for name in names}))

    def restarted(guest: Guest) -> Guest:
        if guest.node not in names:
            return guest
        return replace(guest, node=homes[guest.sid]) if guest.sid in homes else replace(guest, state="stopped")

    if down := [
        own.sid for own in cluster.guests if own.node in names and own.state == "running" and own.sid not in homes
    ]:
        text = f"without {listed(names)}, no node can run {count(len(down), 'guest')}, whose load is left out"
        warn(Names(index.guests).sentence(f"{text}: {listed(down)}"))
    nodes = tuple(replace(node, state="offline") if node.name in names else node for node in cluster.nodes)
    return replace(scenario, cluster=replace(cluster, nodes=nodes, guests=tuple(map(restarted, cluster.guests))))


def _restarted(index: ClusterIndex, lost: list[int]) -> dict[str, str]:
    """By sid: where the guests start, the largest first and each where it leaves memory least full, room or not."""
    restarts = Restarts(Gate(index, LeaderState()))
    assignment = Assignment(index)
    orphans = restarts.orphans(assignment, lost)
    serving = orphans.rooms(restarts.rooms(assignment)) >= 0
    items = sorted(orphans.items(), key=lambda item: (item.is_plain, -item.size))
    places = [NOWHERE] * len(items)
    homes = {}
    for number, item in enumerate(items):
        allowed = serving & open_beside(item, items, places, len(serving))
        if allowed.any():
            # A guest that is yet to be created has no size at the start, and such guests must not all go to one node.
            size = item.size or sum(guest.maxmem for guest in item.guests)
            places[number] = node = int(np.where(allowed, assignment.shares(more_mem=size)[1], np.inf).argmin())
            assignment.mem[node] += size
            homes.update(dict.fromkeys((guest.sid for guest in item.guests), index.names[node]))
    return homes
