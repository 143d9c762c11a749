"""The agent's journal: what it must remember across a crash."""

from dataclasses import dataclass

from pydantic import Field

from crsd.protocol.agent import MAX_REMEMBERED_TERMS, MAX_REPORTED_ENTRIES, Entry
from crsd.protocol.base import Counter, Holder, Message
from crsd.protocol.ledger import Version, with_newest

MAX_ENDED_ENTRIES = 200
REPORTED_ENDED_ENTRIES = 8


@dataclass(frozen=True, slots=True)
class Reservation:
    """Memory kept for a guest on its way here. After a restart it lasts its whole time again."""

    id: str
    memory: int
    good_for_s: float


class Journal(Message):
    """The highest term seen, the migrations from this node by id, oldest first, and the reservations by sid."""

    epoch: Counter = 0
    holder: Holder = ""
    entries: dict[str, Entry] = Field(default_factory=dict)
    holds: dict[str, Reservation] = Field(default_factory=dict)
    orders: tuple[Version, ...] | None = None
    """What the heartbeats have said of the ledger, by which a later leader can tell that it has missed orders."""

    @property
    def known_orders(self) -> tuple[Version, ...]:
        """A journal of the first release knows only that its term was held."""
        if self.orders is None:
            return (Version(self.epoch, 0, self.holder),) if self.epoch else ()
        return self.orders

    def with_order(self, version: Version) -> "Journal":
        """The same object if that is no news."""
        orders = self.known_orders
        if version.epoch and version not in orders:
            orders = with_newest(orders, [version])[-MAX_REMEMBERED_TERMS:]
        return self if orders == self.orders else self.model_copy(update={"orders": orders})

    @property
    def running(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.outcome is None]

    def with_entry(self, entry: Entry) -> "Journal":
        """The journal with this as its newest entry. A dropped entry cannot run again: its token is gone."""
        entries = {key: old for key, old in self.entries.items() if key != entry.migration.id}
        for key in [key for key, old in entries.items() if old.outcome][:-MAX_ENDED_ENTRIES]:
            del entries[key]
        return self.model_copy(update={"entries": {**entries, entry.migration.id: entry}})

    def reported(self) -> tuple[Entry, ...]:
        """The entries that each report carries, for a new leader to read."""
        ended = [entry for entry in self.entries.values() if entry.outcome]
        return (*ended[-REPORTED_ENDED_ENTRIES:], *self.running)[-MAX_REPORTED_ENTRIES:]
