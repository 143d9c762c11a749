"""Checks on whether a guest can run on a target, whatever the load there."""

from collections.abc import Hashable, Iterator

from crsd.model.cluster import Guest
from crsd.model.moves import Reason, Refusal
from crsd.model.text import listed
from crsd.scheduler.constraints.context import Barrier
from crsd.scheduler.constraints.overrides import BarrierKind
from crsd.scheduler.state.index import ClusterIndex

_HOST_CPU_MODELS = frozenset({"host", "host-passthrough", "host-model", "max", "maximum"})


def needs(index: ClusterIndex, guest: Guest) -> Hashable:
    """All that `barriers` reads of a guest; None if it can run anywhere. Guests with equal needs share one answer."""
    if guest.allowed_nodes is None and not guest.cpu_model:
        return None
    vendor = _bound_vendor(index, guest)
    return (guest.allowed_nodes, vendor) if vendor or guest.allowed_nodes is not None else None


def binds_a_restart(guest: Guest) -> bool:
    """Whether a barrier here may hold even for a guest that starts afresh. Headroom asks about no others."""
    return guest.allowed_nodes is not None


def barriers(index: ClusterIndex, guest: Guest) -> Iterator[Barrier]:
    """The nodes on which the guest cannot run."""
    vendor = _bound_vendor(index, guest)

    def not_allowed(node: int) -> Refusal:
        detail = f"{guest.sid} cannot run on {index.names[node]}, only on {listed(guest.allowed_nodes or ())}"
        return Refusal(Reason.NOT_ALLOWED, detail if guest.allowed_nodes else "it has no allowed node")

    def other_vendor(node: int) -> Refusal:
        detail = f"{guest.sid} uses its host's {vendor} CPU, and {index.names[node]} has {index.vendors[node]}"
        return Refusal(Reason.CPU_VENDOR, detail)

    if guest.allowed_nodes is not None:
        yield Barrier(BarrierKind.FIXED, ~index.flags(guest.allowed_nodes), not_allowed)
    if vendor:
        yield Barrier(BarrierKind.VENDOR, (index.vendors != vendor) & (index.vendors != ""), other_vendor)


def _bound_vendor(index: ClusterIndex, guest: Guest) -> str:
    """The vendor of its host's CPU, if the guest sees that CPU as it is."""
    if guest.cpu_model and guest.cpu_model.partition(",")[0].casefold() in _HOST_CPU_MODELS:
        return index.nodes[index.number[guest.node]].cpu_vendor
    return ""
