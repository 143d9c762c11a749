"""What a guest needs and a node offers, and so whether a move is safe, risky or impossible.

A need or an offer is a label of the form KIND:NAME, such as `network:vmbr1`. The drivers write them, and `objections`
is the one judge: the gate asks it when it plans, and the source's agent again just before the migration.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from crsd.model.cluster import Guest, Node, Objection
from crsd.model.moves import Reason, Refusal
from crsd.model.words.text import listed
from crsd.model.words.units import show_size

Risk = Literal["cpu-vendor", "cpu-flags", "backup", "network", "file", "unseen"]
RISKS: tuple[Risk, ...] = get_args(Risk)
DRAIN_RISKS: frozenset[str] = frozenset({"cpu-vendor", "file", "unseen"})
"""A drain takes these where a guest has no safe move. The others are a sure loss, and need the operator's word."""
DOUBLE_UP = "double-up"
"""The risk of joining a guest of the same `apart` group. Only a drain takes it, and only if its operator says so."""


class NeedKind(NamedTuple):
    """One kind of need. In the texts, {} stands for the need's name."""

    noun: str
    fix: str
    unseen_risk: Risk = "unseen"
    """The risk where crsd cannot see whether a target offers it."""
    live_only: bool = False
    """It binds a migration, but not a fresh start."""
    counted: bool = False
    """Its name is a number, and any offer of at least as many will do."""
    lacking_risk: Risk | None = None
    """The risk on a target that lacks it, if the guest would still run there."""


NEED_KINDS = {
    "arch": NeedKind("the architecture {}", "only a node of that architecture can run it"),
    "cpu-model": NeedKind("the CPU model {}", "give the guest a CPU type that all nodes can run, and restart it"),
    "cpu-flag": NeedKind("the CPU feature {}", "update the target's microcode, or change the guest's CPU type"),
    "threads": NeedKind("{} CPU threads", "change the guest's cores or its CPU pinning", counted=True),
    "numa-nodes": NeedKind("{} NUMA nodes", "change the guest's binding to host NUMA nodes", counted=True),
    "machine": NeedKind("the machine version {}", "upgrade the target first", live_only=True),
    "network": NeedKind("the network {}", "set it up there", unseen_risk="network"),
    "interface": NeedKind("the bridge or interface {}", "set it up there", unseen_risk="network"),
    "uplink": NeedKind("a port to other nodes on {}", "give it one there", "network", lacking_risk="network"),
    "filter": NeedKind("the network filter {}", "define it there"),
    "secret": NeedKind("the secret {}", "define it there"),
    "hypervisor": NeedKind("the hypervisor {}", "turn it on there"),
    "storage": NeedKind("the storage {}", "make it available there"),
    "file": NeedKind("the file {}", "put the file on shared storage", unseen_risk="file"),
    "device": NeedKind("the device {}", "provide it there, or take it from the guest"),
}
_OTHER_KIND = NeedKind("{}", "provide it there")

_HOST_CPU_MODELS = frozenset({"host", "host-passthrough", "host-model", "max", "maximum"})
_SAME_CPU = "give the guest a named CPU type that all nodes can run, and restart it"


class Mismatch(NamedTuple):
    """An objection, with what the gate needs to know of it."""

    objection: Objection
    reason: Reason = Reason.NOT_ALLOWED
    live_only: bool = False


def objections(guest: Guest, source: Node, target: Node) -> Iterator[Objection]:
    """All that speaks against the move. None means safe; one without a `risk` makes it impossible."""
    yield from (mismatch.objection for mismatch in mismatches(guest, source, target))
    yield from (own for own in guest.objections if own.nodes is None or target.name in own.nodes)
    for name, size in (guest.takes or {}).items():
        if size > free_of(target, name):
            yield shortage(name, size)


def mismatches(guest: Guest, source: Node, target: Node) -> Iterator[Mismatch]:
    """The objections that depend only on the two nodes' `profile`, and on the guest's `demands`."""
    yield from _cpu_mismatches(guest, source, target)
    if target.offers is None:
        return
    offers = _by_kind(target.offers)
    for need in guest.needs:
        kind_name, _, name = need.partition(":")
        kind = NEED_KINDS.get(kind_name, _OTHER_KIND)
        if _is_offered(name, kind, offers.get(kind_name, ())):
            continue
        thing = kind.noun.format(need if kind is _OTHER_KIND else name)
        if kind_name in target.unseen:
            objection = Objection(f"crsd cannot see whether the target has {thing}", kind.fix, kind.unseen_risk)
        else:
            objection = Objection(f"the target lacks {thing}", kind.fix, kind.lacking_risk or "")
        yield Mismatch(objection, live_only=kind.live_only)


def profile(node: Node) -> tuple[object, ...]:
    """All that `mismatches` reads of a node."""
    return node.cpu_vendor, node.offers, node.unseen


def demands(guest: Guest) -> tuple[object, ...]:
    """All that `mismatches` reads of a guest."""
    return guest.needs, guest.cpu_model, guest.migrates_live


def free_of(node: Node, name: str) -> float:
    """The bytes that a node has free of something that guests take. One that does not tell has enough."""
    return float("inf") if node.free is None else node.free.get(name, 0)


def shortage(name: str, size: int) -> Objection:
    """The objection to a target that has less than this free."""
    return Objection(f"the target has no room for {show_size(size)} in {name.replace(':', ' ', 1)}", "make room there")


def refusal_for(objection: Objection, sid: str, target: str, reason: Reason = Reason.NOT_ALLOWED) -> Refusal:
    """An objection as the refusal of one move, with its cause and the way out."""
    way_out = f"; {objection.fix}" if objection.fix else ""
    if not objection.risk:
        return Refusal(reason, f"{sid} cannot go to {target}: {objection.cause}{way_out}")
    if objection.risk not in RISKS:
        unknown = f"this release does not know the risk {objection.risk!r}, and never takes it"
        return Refusal(Reason.RISK, f"moving {sid} to {target} is risky: {objection.cause}{way_out}; {unknown}")
    ways_out = filter(None, (objection.fix, f"accept that with the tag crsd-accept-{objection.risk}"))
    detail = f"moving {sid} to {target} is risky: {objection.cause}; {', or '.join(ways_out)}"
    return Refusal(Reason.RISK, detail, "accept_risks")


def last_refusal(guest: Guest, source: Node, target: Node, risks: Collection[str] | None) -> Refusal | None:
    """The check just before a migration: why it must not start, if the leader has agreed to these risks.

    A leader that knows of no risks sends None, and is taken to agree to those that a drain takes.
    """
    agreed = DRAIN_RISKS if risks is None else risks
    against = [own for own in objections(guest, source, target) if own.risk not in agreed]
    return refusal_for(min(against, key=lambda own: bool(own.risk)), guest.sid, target.name) if against else None


def sees_host_cpu(cpu_model: str) -> bool:
    """Whether a guest of this CPU model is shown its host's own CPU. A custom model may be built on that."""
    model = cpu_model.partition(",")[0].casefold()
    return model in _HOST_CPU_MODELS or model.startswith("custom-")


def _cpu_mismatches(guest: Guest, source: Node, target: Node) -> Iterator[Mismatch]:
    other_vendor = source.cpu_vendor and target.cpu_vendor and source.cpu_vendor != target.cpu_vendor
    if not sees_host_cpu(guest.cpu_model):
        if other_vendor and guest.migrates_live:
            cause = f"a live move from {source.cpu_vendor} to {target.cpu_vendor} can crash the guest"
            yield Mismatch(Objection(cause, "move it while it is stopped", "cpu-vendor"), live_only=True)
    elif other_vendor:
        cause = f"it uses its host's {source.cpu_vendor} CPU, and the target has {target.cpu_vendor}"
        yield Mismatch(Objection(cause, _SAME_CPU), Reason.CPU_VENDOR, live_only=True)
    elif guest.cpu_model == "host-model" and any(need.startswith("cpu-") for need in guest.needs):
        # libvirt has fixed its features as it started, and they are among its needs.
        return
    elif guest.migrates_live and source.offers is not None and target.offers is not None:
        flags = [_by_kind(node.offers or ()).get("cpu-flag", frozenset()) for node in (source, target)]
        if lost := sorted(flags[0] - flags[1]):
            cause = f"it uses its host's CPU, and can crash on a target that lacks {listed(lost)}"
            yield Mismatch(Objection(cause, _SAME_CPU, "cpu-flags"), live_only=True)


@lru_cache(maxsize=64)
def _by_kind(offers: tuple[str, ...]) -> Mapping[str, frozenset[str]]:
    names: dict[str, set[str]] = {}
    for offer in offers:
        kind, _, name = offer.partition(":")
        names.setdefault(kind, set()).add(name)
    return {kind: frozenset(own) for kind, own in names.items()}


def _is_offered(name: str, kind: NeedKind, offered: Collection[str]) -> bool:
    if kind.counted and name.isdecimal():
        return any(own.isdecimal() and int(own) >= int(name) for own in offered)
    return name in offered
