"""What is known of one host."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from crsd.model.words.units import GIB, MIB, show_size


@dataclass(frozen=True, slots=True)
class Offers:
    """A part of what a host offers."""

    labels: frozenset[str] = frozenset()
    unseen: Mapping[str, str] = field(default_factory=dict)
    """The kinds of offer that could not be read, each with the cause."""

    def __or__(self, other: "Offers") -> "Offers":
        return Offers(self.labels | other.labels, {**self.unseen, **other.unseen})


@dataclass(frozen=True, slots=True)
class Pools:
    """A host's storage pools."""

    offers: Offers = field(default_factory=Offers)
    free: Mapping[str, int] = field(default_factory=dict)
    """For the folder of each local pool, the bytes that are left."""
    sizes: Mapping[str, int] = field(default_factory=dict)
    """For each file in a local pool, its size as a disk."""


@dataclass(frozen=True, slots=True)
class Host:
    offers: Offers = field(default_factory=Offers)
    vendor: str = ""
    models: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """The features of each named CPU model that its libvirt knows."""
    islands: Mapping[str, str] = field(default_factory=dict)
    """The networks and bridges that end at this host, by their label, each with a description."""
    huge_pages: Mapping[int, int] = field(default_factory=dict)
    """For each size of huge page, the bytes in its pool."""
    cells: int = 1
    default_page: int = 2 * MIB
    pools: Pools = field(default_factory=Pools)

    def free(self, huge_pages: Mapping[int, int]) -> dict[str, int]:
        """What is left for guests to take, given the free bytes of each size of page."""
        disks = {pool_label(folder): _rounded_down(size) for folder, size in self.pools.free.items()}
        return disks | {pages_label(page): size for page, size in huge_pages.items()}


def pool_label(folder: str) -> str:
    """The label of the storage pool that holds this folder."""
    return f"storage:pool at {folder}"


def pages_label(page: int) -> str:
    """The label of the huge pages of this size."""
    return f"hugepages:{show_size(page)}"


def _rounded_down(size: int) -> int:
    """To steps of a GiB or about a twentieth, so that a disk that is written to does not change the node's facts."""
    step = max(GIB, 1 << max(0, size.bit_length() - 5))
    return size // step * step
