"""A target is never overfilled: its own agent admits each guest and reserves the memory."""

import math
from collections.abc import Container

from crsd.agent.journal import Reservation
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Sample
from crsd.model.moves import Reason, Refusal
from crsd.model.resources import memory_room, node_use
from crsd.model.words.units import show_size
from crsd.protocol.agent import MAX_GUESTS_PER_NODE, Command


class Admission:
    """The reservations on this node. `reservations` is replaced, never changed."""

    def __init__(self, reservations: dict[str, Reservation], now_s: float) -> None:
        self.reservations = reservations
        self._lapses_s = {sid: now_s + reservation.good_for_s for sid, reservation in reservations.items()}

    def objection(self, command: Command, sample: Sample, reserve: int) -> Refusal | None:
        """Why the guests in an `admit` do not fit beside what is here and what is already reserved."""
        node = sample.node
        here = {guest.sid: guest for guest in sample.guests}
        if node.state != "online":
            return Refusal(Reason.NODE_UNAVAILABLE, f"{node.name} is in state {node.state}")
        if command.sid in here and here[command.sid].state == "running":
            return Refusal(Reason.FROZEN, f"{command.sid} already runs on {node.name}")
        if len(here) + len(self.reservations.keys() | command.memory.keys()) > MAX_GUESTS_PER_NODE:
            return Refusal(Reason.NO_TARGET, f"{node.name} cannot take more than {MAX_GUESTS_PER_NODE} guests")
        wanted = sum(command.memory.values())
        reserved = sum(
            _yet_to_come(reservation, here.get(sid), sample.arriving.get(sid, 0))
            for sid, reservation in self.reservations.items()
            if sid not in command.memory
        )
        used = node_use(node, sample.guests).mem + reserved
        room = memory_room(used, command.ceiling, maxmem=node.maxmem, reserve=max(reserve, node.reserve))
        if wanted and wanted > room:
            detail = f"needs {show_size(wanted)}, and {node.name} has room for {show_size(max(room, 0))}"
            return Refusal(Reason.MEMORY, detail, "limits.memory_ceiling")
        return None

    def reserve(self, command: Command, now_s: float) -> None:
        """Begin or renew the reservations in a command."""
        reservations = {
            sid: Reservation(command.id, memory, command.good_for_s) for sid, memory in command.memory.items()
        }
        if len(self.reservations.keys() | reservations.keys()) <= MAX_GUESTS_PER_NODE:
            self.reservations = self.reservations | reservations
            self._lapses_s |= dict.fromkeys(reservations, now_s + command.good_for_s)

    def release(self, migration_id: str, arriving: Container[str]) -> None:
        """End a migration's reservations. That of a guest which is still arriving lasts for as long as it is."""
        released = [sid for sid, reservation in self.reservations.items() if reservation.id == migration_id]
        self._lapses_s |= dict.fromkeys(released, -math.inf)
        self._keep({sid for sid in self.reservations if sid not in released or sid in arriving})

    def lapse(self, sample: Sample, sampled_s: float) -> None:
        """End the reservations that had run out when a sample was begun, unless it shows their guest arriving."""
        self._keep({sid for sid in self.reservations if sampled_s < self._lapses_s[sid] or sid in sample.arriving})

    def _keep(self, sids: set[str]) -> None:
        self.reservations = {sid: reservation for sid, reservation in self.reservations.items() if sid in sids}
        self._lapses_s = {sid: self._lapses_s[sid] for sid in self.reservations}


def _yet_to_come(reservation: Reservation, here: Guest | None, arrived: int) -> int:
    """What the node's measurement lacks of a guest. One that is here may still have to fill its pages."""
    if here and here.state == "running":
        return max(reservation.memory, here.arrival_size) - here.footprint
    return max(reservation.memory - arrived, 0)
