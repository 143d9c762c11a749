"""What the ledger keeps of operators' orders. `at` is Unix time, and times in `_s` are on the ledger's clock."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from crsd.model.cluster import Label, Name
from crsd.model.moves import Chain, Refusal
from crsd.protocol.base import Detail, Seconds

OrderedState = Literal["ordered", "done", "failed", "refused", "expired"]


@dataclass(frozen=True, slots=True)
class Given:
    """Who gave an order, why and when, and when it ends by itself."""

    by: Detail
    reason: Detail
    at: float
    at_s: Seconds
    until_s: Seconds | None = None
    verb: Label = ""
    about: tuple[Name, ...] = ()
    """For an order in force: nothing for the pause, a drain's node, a pin's sid, or a dismissal's sid and target."""
    value: Detail | None = None
    """For `set`, which is about a key: JSON. For `forget`, about a node: the boot of its agent, if that reported."""


@dataclass(frozen=True, slots=True)
class OrderRecord:
    """An order that changed something, for the history. `text` is what its operator was told."""

    id: str
    verb: Label
    by: Detail
    reason: Detail
    at: float
    text: str
    sids: tuple[Name, ...] = ()
    nodes: tuple[Name, ...] = ()


@dataclass(frozen=True, slots=True)
class OrderedMoves:
    """A chain that an operator has ordered or approved. It stays for a while after its end, for those who wait."""

    moves: Annotated[Chain, Field(min_length=1)]
    given: Given
    needs: tuple[str, ...] = ()
    """The keys of the ordered moves that must be done first."""
    spares_nodes: bool = False
    """It waits while it would add to an overload."""
    keeps_headroom: bool = False
    """Likewise, while it would lose headroom that `keep_headroom` protects."""
    state: OrderedState = "ordered"
    refusal: Refusal | None = None
    ended_s: Seconds | None = None


@dataclass(frozen=True, slots=True)
class Displaced:
    """The guests that a drain has taken off its node, and when the drain began and ended."""

    sids: tuple[Name, ...] = ()
    began_s: Seconds = 0
    ended_s: Seconds | None = None
