"""Checks on whether a guest can run on a target, whatever the load there. `model/needs.py` is the judge."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial

import numpy as np

from crsd.model.cluster import Guest, Node, Objection
from crsd.model.moves import Reason, Refusal
from crsd.model.needs import Mismatch, demands, free_of, mismatches, profile, refusal_for, shortage
from crsd.model.words.text import listed
from crsd.scheduler.constraints.barrier import Barrier, BarrierKind
from crsd.scheduler.state.arrays import Flags, Floats
from crsd.scheduler.state.assignment import Assignment, Unit
from crsd.scheduler.state.index import ClusterIndex


class Compatibility:
    """Most nodes are alike and so are most guests, so the judge is asked once for each pair of kinds."""

    def __init__(self, index: ClusterIndex) -> None:
        self._index = index
        self._examples: list[Node] = []
        """One node of each profile."""
        self._profile_of: dict[str, int] = {}
        numbers: dict[Hashable, int] = {}
        for node in index.nodes:
            self._profile_of[node.name] = numbers.setdefault(profile(node), len(numbers))
            if len(numbers) > len(self._examples):
                self._examples.append(node)
        self._alike = len(self._examples) == 1
        self._mismatches: dict[Hashable, dict[Mismatch, Flags]] = {}
        self._free: dict[str, Floats] = {}

    def key(self, guest: Guest) -> Hashable:
        """A value that guests share only if they meet the same barriers; None for one that can go anywhere."""
        stated = guest.objections or guest.takes or guest.allowed_nodes is not None
        if not stated and ((self._alike and not guest.needs) or not self._mismatched(guest)):
            return None
        takes = tuple((guest.takes or {}).items())
        accepted = self._index.rulebook.accepted_risks(guest.sid)
        return demands(guest), self._profile_of[guest.node], guest.objections, guest.allowed_nodes, takes, accepted

    def suspects(self) -> set[str]:
        """The guests that have a key. Most have none, which this tells without a call for each."""
        guests: Iterable[Guest] = self._index.guests.values()
        if self._alike:
            guests = [
                own for own in guests if own.needs or own.objections or own.takes or own.allowed_nodes is not None
            ]
        return {guest.sid for guest in guests if self.key(guest) is not None}

    def binds_a_restart(self, guest: Guest) -> bool:
        """Whether a barrier here may stop even a fresh start of the guest. Headroom asks about no others."""
        if guest.objections or guest.allowed_nodes is not None:
            return True
        return bool(guest.needs) and not all(mismatch.live_only for mismatch in self._mismatched(guest))

    def barriers(self, guest: Guest) -> Iterator[Barrier]:
        """The nodes on which the guest cannot run, and those that are a risk which nobody has accepted."""
        index = self._index
        found = list(self._mismatched(guest).items())
        for objection in guest.objections:
            closed = np.ones_like(index.online) if objection.nodes is None else index.flags(objection.nodes)
            found.append((Mismatch(objection), closed))

        accepted = index.rulebook.accepted_risks(guest.sid)
        for mismatch, closed in found:
            if mismatch.objection.risk not in accepted:
                yield self._barrier(guest, mismatch, closed)
        if guest.allowed_nodes is not None:
            yield Barrier(BarrierKind.FIXED, ~index.flags(guest.allowed_nodes), partial(self._not_allowed, guest))

    def room_barriers(self, assignment: Assignment, unit: Unit) -> Iterator[Barrier]:
        """The nodes that have too little left of what the unit takes there, such as space for its local disks."""
        takes: dict[str, int] = {}
        for guest in unit:
            for name, size in guest.takes.items() if guest.takes else ():
                takes[name] = takes.get(name, 0) + size
        for name, size in takes.items():
            if name not in self._free:
                self._free[name] = np.array([free_of(node, name) for node in self._index.nodes], dtype=float)
            closed = self._free[name] - assignment.taken.get(name, 0) < size
            yield self._barrier(unit[0], Mismatch(shortage(name, size), live_only=True), closed)

    def _mismatched(self, guest: Guest) -> dict[Mismatch, Flags]:
        """Each mismatch between the guest and some nodes, with those nodes."""
        source = self._profile_of[guest.node]
        key = (demands(guest), source)
        if (found := self._mismatches.get(key)) is None:
            profiles: dict[Mismatch, list[int]] = {}
            for number, target in enumerate(self._examples):
                for mismatch in mismatches(guest, self._examples[source], target):
                    profiles.setdefault(mismatch, []).append(number)
            by_node = list(self._profile_of.values()) if profiles else []
            found = self._mismatches[key] = {mismatch: np.isin(by_node, own) for mismatch, own in profiles.items()}
        return found

    def _barrier(self, guest: Guest, mismatch: Mismatch, closed: Flags) -> Barrier:
        objection: Objection = mismatch.objection
        kind = BarrierKind.LIVE if mismatch.live_only or objection.risk else BarrierKind.FIXED

        def why(node: int) -> Refusal:
            return refusal_for(objection, guest.sid, self._index.names[node], mismatch.reason)

        return Barrier(kind, closed, why, objection.risk)

    def _not_allowed(self, guest: Guest, node: int) -> Refusal:
        detail = f"{guest.sid} cannot run on {self._index.names[node]}, only on {listed(guest.allowed_nodes or ())}"
        return Refusal(Reason.NOT_ALLOWED, detail if guest.allowed_nodes else "it has no allowed node")
