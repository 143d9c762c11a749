"""A node's load: what it uses, what room it has, and when it is overloaded.

The planner, the agents and the metrics all ask here. The functions on an `Amount` work on one node's numbers and on
NumPy arrays over all nodes alike, without this module importing NumPy, which the agent must not load.
"""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from crsd.model.cluster import Guest, Node, Pressure

if TYPE_CHECKING:
    from numpy import float64
    from numpy.typing import NDArray

Amount = TypeVar("Amount", float, "NDArray[float64]")
Resource = Literal["cpu", "memory"]
RESOURCES: tuple[Resource, ...] = ("cpu", "memory")
RESOURCE_WORDS: dict[Resource, str] = {"cpu": "CPU", "memory": "memory"}

BUSY = 0.7
"""Pressure counts only above this share: guests that are held at their own limits cause it on an idle node too."""
_UNREACHABLE = 1e6
NEAR = 0.1
"""A share that is less than this below its threshold is near it."""
_ROUNDING = 1e-6


class Use(NamedTuple):
    """Cores and bytes, or shares of them. In the `basic` view both are a number of guests."""

    cpu: float
    mem: float

    @property
    def load(self) -> float:
        """For shares: their mean."""
        return (self.cpu + self.mem) / 2

    def of(self, resource: Resource) -> float:
        return self.cpu if resource == "cpu" else self.mem


class Thresholds(NamedTuple):
    """`cpu_high` and `memory_high`. A node is overloaded if either of its `shares` is above its threshold.

    The whole rule is `balancing(resources).under_pressure(pressed(...))`. Arrays hold a threshold for each node.
    """

    cpu: Any
    mem: Any

    def balancing(self, resources: Collection[Resource]) -> "Thresholds":
        """CPU that is not balanced overloads no node. Memory does in any case."""
        return self if "cpu" in resources else self._replace(cpu=_UNREACHABLE)

    def under_pressure(self, scarce: Collection[Resource]) -> "Thresholds":
        """The thresholds of a node whose tasks wait for these resources."""
        return Thresholds(
            *(min(high, BUSY) if one in scarce else high for one, high in zip(RESOURCES, self, strict=True))
        )

    def exceeded(self, cpu: Any, mem: Any) -> tuple[Any, Any]:
        """For CPU and for memory: whether this share, or each in this array of shares, is above its threshold."""
        return cpu > self.cpu + _ROUNDING, mem > self.mem + _ROUNDING

    def overloaded(self, cpu: Any, mem: Any) -> Any:
        """Whether a node with these shares is overloaded; for arrays, whether each is."""
        short_of_cpu, short_of_memory = self.exceeded(cpu, mem)
        return short_of_cpu | short_of_memory

    def short_of(self, cpu: float, mem: float) -> tuple[Resource, ...]:
        """The resources that overload a node with these shares."""
        short_of_cpu, short_of_memory = self.exceeded(cpu, mem)
        return RESOURCES[(0 if short_of_cpu else 1) : (2 if short_of_memory else 1)]

    def near(self) -> "Thresholds":
        """The thresholds above which a node is nearly overloaded."""
        return Thresholds(self.cpu - NEAR, self.mem - NEAR)


def pressed(
    pressure: Pressure, used: Use, pressure_high: float, resources: Collection[Resource]
) -> tuple[Resource, ...]:
    """The resources for which the tasks of a node with these `shares` wait too long, and that moves can free."""
    waits = {"cpu": pressure.cpu if "cpu" in resources else None, "memory": pressure.memory}
    busy = Thresholds(BUSY, BUSY).short_of(*used)
    return tuple(one for one in busy if (waits[one] or 0) / 100 > pressure_high + _ROUNDING)


def guests_use(guests: Collection[Guest]) -> Use:
    """What these guests cost their host. The sum does not depend on their order."""
    return Use(math.fsum([guest.cpu_used for guest in guests]), sum([guest.footprint for guest in guests]))


def reported_use(node: Node) -> tuple[float | None, int | None]:
    """The cores and bytes that a node says it uses; None where it does not say. The ZFS cache counts as free."""
    return node.cpu, None if node.mem is None else max(node.mem - node.arcsize, 0)


def node_use(node: Node, guests: Collection[Guest]) -> Use:
    """What a node with these guests uses: as it reports, or else their sum."""
    cpu, mem = reported_use(node)
    return reported_or(node, guests_use(guests)) if cpu is None or mem is None else Use(cpu, mem)


def reported_or(node: Node, summed: Use) -> Use:
    """The same, for guests whose sum is at hand."""
    cpu, mem = reported_use(node)
    return Use(summed.cpu if cpu is None else cpu, summed.mem if mem is None else mem)


def host_use(node: Node, guests: Collection[Guest]) -> Use:
    """What a node uses beyond these guests. Pages that they share can make it negative."""
    whole = node_use(node, guests)
    summed = guests_use(guests)
    return Use(whole.cpu - summed.cpu, whole.mem - summed.mem)


def shares(cpu: Amount, mem: Amount, *, maxcpu: Amount, maxmem: Amount, reserve: Amount) -> tuple[Amount, Amount]:
    """The shares of a node's CPU and memory that this much use takes. Its reserve counts as used."""
    # An offline node may have no size, and then has no use either.
    return cpu / (maxcpu + (maxcpu == 0)), (mem + reserve) / (maxmem + (maxmem == 0))


def memory_room(mem: Amount, ceiling: float, *, maxmem: Amount, reserve: Amount) -> Amount:
    """The bytes that a node which uses `mem` may still take before its share passes the ceiling."""
    # The half byte lets a guest fill a node exactly, whichever way the product was rounded.
    return ceiling * maxmem + 0.5 - reserve - mem
