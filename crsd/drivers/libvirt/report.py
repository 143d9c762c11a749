"""A host and a domain in the terms of crsd's model, without their load."""

from collections.abc import Iterable, Mapping

from crsd.drivers.libvirt.definition import MAX_LABEL
from crsd.drivers.libvirt.demands import Demands
from crsd.drivers.libvirt.domain import Domain
from crsd.drivers.libvirt.host.facts import Host
from crsd.model.cluster import Guest, Node
from crsd.settings.digest import digest


def node_of(name: str, host: Host, free_pages: Mapping[int, int]) -> Node:
    """What a host offers and has free."""
    return Node(
        name,
        cpu_vendor=host.vendor,
        offers=_labels(host.offers.labels),
        unseen=tuple(sorted(host.offers.unseen)),
        free={_label(label): size for label, size in sorted(host.free(free_pages).items())},
    )


def guest_of(domain: Domain, node: str, demands: Demands) -> Guest:
    """What a domain is, and where it can go."""
    return Guest(
        sid=domain.sid,
        node=node,
        maxcpu=domain.definition.vcpus,
        maxmem=domain.definition.maxmem,
        name=domain.name,
        tags=domain.definition.tags,
        state=domain.guest_state,
        lock=domain.lock,
        blockers=tuple(dict.fromkeys(demands.blockers)),
        cpu_model=domain.definition.cpu_model,
        needs=_labels(demands.needs),
        takes={_label(label): size for label, size in demands.takes.items()} or None,
        objections=tuple(dict.fromkeys(demands.objections)),
    )


def _labels(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(map(_label, texts)))


def _label(text: str) -> str:
    """A long path is cut so that it still differs from others."""
    if len(text) <= MAX_LABEL:
        return text
    mark = digest(text.encode(errors="replace"))
    return f"{text[: MAX_LABEL - len(mark) - 3]}...{mark}"
