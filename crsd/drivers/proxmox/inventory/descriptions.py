"""The static facts of one node's guests, worked out again only when something that they rest on has changed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from crsd.drivers.proxmox.ha.manager import Ha
from crsd.drivers.proxmox.inventory.guests import Needs
from crsd.drivers.proxmox.inventory.mobility import Mobility
from crsd.drivers.proxmox.inventory.nodes import Inventory
from crsd.drivers.proxmox.values import blocker
from crsd.model.cluster import Guest
from crsd.settings.schema import AgentSettings

_UNREAD_INVENTORY = blocker("storage and bridges that have not been read", "run crsd doctor")


class Descriptions:
    def __init__(self, settings: AgentSettings, node: str) -> None:
        self._settings = settings
        self._node = node
        self._basis: object = None
        self._described: list[Guest] = []

    def of(
        self,
        guests: list[Guest],
        needs: Mapping[str, tuple[Needs, str]],
        inventory: Inventory | None,
        ha: Ha,
        online: tuple[str, ...],
    ) -> Iterator[Guest]:
        """The guests with their facts. Beside each one's needs stands a blocker, if they cannot be relied on."""
        shapes = [(guest.sid, guest.name, guest.state, guest.maxcpu, guest.maxmem, guest.blockers) for guest in guests]
        if (basis := (shapes, needs, inventory, ha, online)) != self._basis:
            neighbours = (own for own, _ in needs.values())
            mobility = Mobility(inventory or Inventory(), ha, self._settings, self._node, neighbours)

            def describe(guest: Guest) -> Guest:
                own, doubt = needs[guest.sid]
                doubt = doubt if inventory else _UNREAD_INVENTORY
                guest = mobility.describe(guest, own, online)
                return replace(guest, blockers=(doubt,)) if doubt else mobility.confine(guest, online)

            self._described = list(map(describe, guests))
        self._basis = basis
        for described, guest in zip(self._described, guests, strict=True):
            yield replace(described, cpu=guest.cpu, mem=guest.mem, memhost=guest.memhost)
