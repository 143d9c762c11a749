"""Remembers the nodes that were under pressure, since their relief hides what caused it."""

from collections.abc import Iterable

from crsd.model.moves import NodeLoad

SPARED_S = 6 * 3600.0


class RecentPressure:
    """Without this, evening out would bring back the load that a relief has just taken away."""

    def __init__(self) -> None:
        self._pressed_s: dict[str, float] = {}

    def note(self, loads: Iterable[NodeLoad], now_s: float) -> None:
        self._pressed_s = {name: self._pressed_s[name] for name in self.nodes(now_s)}
        self._pressed_s |= {load.name: now_s for load in loads if load.measured and load.measured.pressed}

    def nodes(self, now_s: float) -> frozenset[str]:
        return frozenset(name for name, at_s in self._pressed_s.items() if now_s < at_s + SPARED_S)
