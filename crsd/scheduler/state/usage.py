"""The usage model: which guests are on which nodes, and what each node then uses."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Self, get_args

import numpy as np

from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import InputError
from crsd.model.resources import RESOURCES, Resource, Use, guests_use, node_use, reported_or
from crsd.scheduler.state.arrays import Floats
from crsd.scheduler.state.tally import Tally
from crsd.settings.schema import Usage

_NOTHING = Use(0.0, 0.0)


def imbalance_of(loads: Sequence[float] | Floats) -> float:
    """The spread of these loads in percent: 0 if all are equal, 100 if one node carries everything."""
    count = len(loads)
    # Sorted, they give the same sums in whatever order they come.
    ordered = np.sort(loads)
    mean = float(ordered.sum()) / max(count, 1)
    if count < 2 or mean <= 0 or ordered[0] == ordered[-1]:
        return 0.0
    return 100 * math.sqrt(np.square(ordered / mean - 1).sum() / count / (count - 1))


@dataclass(slots=True)
class _Host:
    """A node's guests, and how they differ from those that its measurement holds."""

    guests: Tally = field(default_factory=Tally)
    arrived: Tally = field(default_factory=Tally)
    left: Tally = field(default_factory=Tally)
    use: Use | None = None

    def put(self, guest: Guest, *, measured: bool) -> None:
        gone = self.left.get(guest.sid)
        if gone is not None and (gone.cpu_used, gone.footprint) == (guest.cpu_used, guest.footprint):
            self.left.take(guest.sid)
        elif not measured and guest.sid not in self.guests:
            self.arrived.put(guest)
        self.guests.put(guest)
        self.use = None

    def take(self, sid: str, *, measured: bool) -> None:
        guest = self.guests.take(sid)
        if self.arrived.take(sid) is None and guest and not measured:
            self.left.put(guest)
        self.use = None


class UsageModel:
    """Nodes and guests, weighed in one of three views: `basic`, `static` or `dynamic`.

    A change costs only the nodes that it touches. Their totals are summed exactly, when next asked for,
    so neither the order of changes nor rounding can leave a trace. Unknown and duplicate names raise InputError.
    """

    def __init__(self, usage: Usage = "dynamic", resources: tuple[Resource, ...] = RESOURCES) -> None:
        if usage not in get_args(Usage):
            raise InputError(f"{usage!r} is not a usage: use 'basic', 'static' or 'dynamic'")
        self.usage: Usage = usage
        self.resources = resources
        """Those that make up a node's load."""
        self._nodes: dict[str, Node] = {}
        self._guests: dict[str, Guest] = {}
        self._hosts: dict[str, _Host] = {}
        self._running = 0

    @classmethod
    def from_cluster(
        cls, cluster: Cluster, usage: Usage = "dynamic", resources: tuple[Resource, ...] = RESOURCES
    ) -> Self:
        """The model of a whole cluster."""
        model = cls(usage, resources)
        for node in cluster.nodes:
            model.add_node(node)
        guests = model._guests
        on_node = {name: host.guests for name, host in model._hosts.items()}
        for guest in cluster.guests:
            sid = guest.sid
            if guest.migrating_to is None and sid not in guests and (own := on_node.get(guest.node)) is not None:
                # The common case of add_guest, inlined: a leader builds this model in every round.
                guests[sid] = own[sid] = guest
            else:
                model.add_guest(guest)
        model._running = list(map(attrgetter("state"), guests.values())).count("running")
        return model

    def copy(self) -> Self:
        """A model that changes independently of this one."""
        twin = type(self)(self.usage, self.resources)
        twin._nodes = self._nodes.copy()
        twin._guests = self._guests.copy()
        twin._running = self._running
        twin._hosts = {
            name: _Host(host.guests.copy(), host.arrived.copy(), host.left.copy(), host.use)
            for name, host in self._hosts.items()
        }
        return twin

    @property
    def nodes(self) -> Mapping[str, Node]:
        """The nodes by name, with the stats that they were added with."""
        return self._nodes

    @property
    def guests(self) -> Mapping[str, Guest]:
        """The guests by sid. Their `node` and `migrating_to` follow the moves made here."""
        return self._guests

    def add_node(self, node: Node) -> None:
        """Add a node that has no guests yet."""
        if node.name in self._nodes:
            raise InputError(f"there is already a node {node.name!r}")
        self._nodes[node.name] = node
        self._hosts[node.name] = _Host()

    def remove_node(self, name: str) -> None:
        """Remove a node and its guests. One that is migrating stays on its other node."""
        for guest in list(self._host(name).guests.values()):
            if guest.migrating_to is None:
                self.remove_guest(guest.sid)
            else:
                self.move_guest(guest.sid, guest.migrating_to if guest.node == name else guest.node)
        del self._nodes[name], self._hosts[name]

    def add_guest(self, guest: Guest, *, measured: bool = True) -> None:
        """Add a guest to its node, and to the one that it is migrating to.

        A node's own `cpu` and `mem` are taken to hold the guest already. With `measured=False` they do not, and its
        weight comes on top.
        """
        if guest.sid in self._guests:
            raise InputError(f"there is already a guest {guest.sid!r}")
        if guest.migrating_to == guest.node:
            guest = replace(guest, migrating_to=None)
        source = self._host(guest.node)
        if guest.migrating_to is not None:
            self._host(guest.migrating_to).put(guest, measured=False)
        source.put(guest, measured=measured)
        self._guests[guest.sid] = guest
        self._running += guest.state == "running"

    def remove_guest(self, sid: str, *, measured: bool = True) -> None:
        """Take a guest off every node. With `measured=False` its weight also comes off its node's own stats."""
        guest = self._guest(sid)
        for name in _places(guest):
            self._hosts[name].take(sid, measured=measured)
        del self._guests[sid]
        self._running -= guest.state == "running"

    def move_guest(self, sid: str, target: str) -> None:
        """Complete a migration, begun or not: the guest and its weight are on the target alone."""
        self._relocate(replace(self._guest(sid), node=target, migrating_to=None))

    def begin_move(self, sid: str, target: str) -> None:
        """Start a migration: the guest counts on both nodes until `move_guest` names one of them."""
        guest = self._guest(sid)
        self._relocate(replace(guest, migrating_to=None if target == guest.node else target))

    def guests_on(self, node: str) -> tuple[Guest, ...]:
        """The guests on a node or on their way to it, in any state, ordered by sid."""
        guests = self._host(node).guests
        return tuple(guests[sid] for sid in sorted(guests))

    def weight(self, guest: Guest, node: str) -> Use:
        """What a guest adds to the use of this node. One that is not running weighs nothing."""
        return self._total((guest,), node)

    def use(self, node: str) -> Use:
        """The cores and bytes in use on a node."""
        host = self._host(node)
        if host.use is None:
            host.use = self._sum_up(self._nodes[node], host)
        return host.use

    def shares(self, node: str) -> Use:
        """A node's use as fractions of its size; in the `basic` view, of all running guests."""
        return self.as_shares(self.use(node), node)

    def as_shares(self, use: Use, node: str) -> Use:
        """The shares that this much use would be on a node."""
        size = self._nodes[node]
        cpu, mem = (self._running, self._running) if self.usage == "basic" else (size.maxcpu, size.maxmem)
        return Use(use.cpu / cpu if cpu else 0.0, use.mem / mem if mem else 0.0)

    def load(self, node: str, use: Use | None = None) -> float:
        """The mean of a node's shares of the balanced resources, as it is or with this much use."""
        shares = self.as_shares(use or self.use(node), node)
        return shares.load if len(self.resources) > 1 else shares.of(self.resources[0])

    def online(self) -> tuple[str, ...]:
        """The names of the nodes in the state `online`, in order."""
        return tuple(sorted(name for name, node in self._nodes.items() if node.state == "online"))

    def imbalance(self, nodes: Iterable[str] | None = None) -> float:
        """The imbalance of these nodes, or else of those online, in percent."""
        return imbalance_of([self.load(name) for name in (self.online() if nodes is None else nodes)])

    def _host(self, name: str) -> _Host:
        if name not in self._hosts:
            raise InputError(f"there is no node {name!r}")
        return self._hosts[name]

    def _guest(self, sid: str) -> Guest:
        if sid not in self._guests:
            raise InputError(f"there is no guest {sid!r}")
        return self._guests[sid]

    def _relocate(self, guest: Guest) -> None:
        hosts = {name: self._host(name) for name in _places(guest)}
        for name in _places(self._guests[guest.sid]):
            if name not in hosts:
                self._hosts[name].take(guest.sid, measured=False)
        for host in hosts.values():
            host.put(guest, measured=False)
        self._guests[guest.sid] = guest

    def _total(self, guests: Collection[Guest], node: str) -> Use:
        if not guests:
            return _NOTHING
        if self.usage == "dynamic":
            return guests_use(guests)
        running = [guest for guest in guests if guest.state == "running"]
        if self.usage == "basic":
            return Use(len(running), len(running))
        cores = [guest.maxcpu or self._nodes[node].maxcpu for guest in running]
        return Use(math.fsum(cores), sum([guest.maxmem for guest in running]))

    def _sum_up(self, node: Node, host: _Host) -> Use:
        if self.usage != "dynamic":
            return self._total(host.guests.values(), node.name)
        if not (host.left or host.arrived):
            return node_use(node, host.guests.values())
        use = reported_or(node, host.guests.totals()[0])
        # What a node reports does not show the moves made here. The sum of its guests does.
        left, _ = host.left.totals()
        arrived, growth = host.arrived.totals()
        return Use(
            use.cpu if node.cpu is None else max(use.cpu - left.cpu, 0.0) + arrived.cpu,
            (use.mem if node.mem is None else max(use.mem - left.mem, 0.0) + arrived.mem) + growth,
        )


def _places(guest: Guest) -> tuple[str, ...]:
    return (guest.node,) if guest.migrating_to is None else (guest.node, guest.migrating_to)
