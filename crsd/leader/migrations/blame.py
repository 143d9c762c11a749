"""Whose doing a refusal is. A guest waits a backoff only for its own; a node at fault is left out for a short time."""

from dataclasses import dataclass

from crsd.model.moves import Move, Reason

NODE_REASONS = frozenset(
    {Reason.NODE_UNAVAILABLE, Reason.NO_ANSWER, Reason.STORAGE, Reason.TOKEN, Reason.MOVES_PER_NODE, Reason.NO_TARGET}
)
"""These would have met any guest."""
TARGET_REASONS = frozenset(
    {Reason.MEMORY, Reason.CORES, Reason.NOT_ALLOWED, Reason.CPU_VENDOR, Reason.RISK, Reason.RULE, Reason.HYPERVISOR}
)
"""These concern one guest on one target, or may."""

FIRST_WAIT_INTERVALS = 2
BRIEF_REFUSALS = 3
"""After more than these in a row, a node's fault counts as lasting."""


def node_at_fault(move: Move, reason: Reason) -> str:
    """For a refusal by the source's driver. It is asked only on a node that is well, so it speaks of the target."""
    return move.target if reason in (Reason.NODE_UNAVAILABLE, Reason.NO_ANSWER, Reason.NO_TARGET) else move.source


@dataclass(frozen=True, slots=True)
class NodeWait:
    refusals: int
    length_s: float
    until_s: float
    cause: str


class NodeWaits:
    """They are not in the ledger: a new leader loses one attempt to learn of each."""

    def __init__(self) -> None:
        self._waits: dict[str, NodeWait] = {}

    def refused(self, node: str, cause: str, first_s: float, longest_s: float, now_s: float) -> None:
        """Each wait is twice the last. The refusals of migrations that were begun together count as one."""
        longest_s = max(longest_s, first_s)
        self._waits = {name: wait for name, wait in self._waits.items() if now_s < wait.until_s + 2 * longest_s}
        last = self._waits.get(node)
        if last is None or now_s >= last.until_s:
            length_s = min(2 * last.length_s, longest_s) if last else first_s
            self._waits[node] = NodeWait(last.refusals + 1 if last else 1, length_s, now_s + length_s, cause)

    def succeeded(self, move: Move, now_s: float) -> None:
        for node in {move.source, move.target} - self.current(now_s).keys():
            self._waits.pop(node, None)

    def current(self, now_s: float) -> dict[str, NodeWait]:
        return {node: wait for node, wait in self._waits.items() if now_s < wait.until_s}
