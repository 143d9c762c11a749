"""Foresees which guests will not return to a node after its update, and the cluster that the next drain then finds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from crsd.leader.restore import largest_first, way_home
from crsd.model.cluster import Cluster
from crsd.model.moves import Move, Skipped
from crsd.scheduler.constraints.gate import Gate
from crsd.scheduler.search.draft import Draft
from crsd.scheduler.state.assignment import Assignment
from crsd.scheduler.state.index import ClusterIndex
from crsd.scheduler.state.leader_state import LeaderState, Ordered
from crsd.scheduler.strategies.ordered import unmade
from crsd.settings.schema import Settings


def return_ceiling(ceiling: float | None, settings: Settings) -> float | None:
    """A roll's own ceiling lets a full node have its guests back, and never keeps one away."""
    return ceiling if ceiling and ceiling > settings.limits.memory_ceiling else None


def homecoming(
    home: str, moves: Sequence[Move], cluster: Cluster, state: LeaderState, settings: Settings, ceiling: float | None
) -> tuple[list[Skipped], Cluster]:
    """After these moves of a node's drain: the guests that the gate will not let back, and where all are in the end."""
    if not moves or home in state.draining:
        return [], cluster
    places = {move.sid: move.target for move in moves}
    index = ClusterIndex(_moved(cluster, places), settings)
    taken = {move.sid: index.guests[move.sid] for move in moves if move.source == home}
    ceiling = return_ceiling(ceiling, settings)
    orders = {guest.sid: Ordered((way_home(guest, home, ceiling),)) for guest in largest_first(taken.values())}
    away = unmade(Draft(Gate(index, replace(state, ordered=orders)), Assignment.at_present(index)))
    back = taken.keys() - {each.sid for each in away}
    return away, _moved(cluster, {sid: node for sid, node in places.items() if sid not in back})


def _moved(cluster: Cluster, places: Mapping[str, str]) -> Cluster:
    """With these guests on these nodes, and in those nodes' own memory figures."""
    gained = Counter[str]()
    for guest in cluster.guests:
        if guest.sid in places:
            gained[guest.node] -= guest.footprint
            gained[places[guest.sid]] += guest.footprint
    nodes = (
        node if node.mem is None else replace(node, mem=max(node.mem + gained[node.name], 0)) for node in cluster.nodes
    )
    guests = (replace(guest, node=places[guest.sid]) if guest.sid in places else guest for guest in cluster.guests)
    return replace(cluster, nodes=tuple(nodes), guests=tuple(guests))
