"""A status as a monitoring plugin gives it."""

from dataclasses import dataclass
from typing import Literal, Self

from crsd.client.results import StatusResult
from crsd.model.matters import Matter
from crsd.model.words.text import count, printable

State = Literal["ok", "warning", "critical", "unknown"]
EXIT_STATUS: dict[State, int] = {"ok": 0, "warning": 1, "critical": 2, "unknown": 3}
MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The state of the gravest matter. Advice is no fault."""

    state: State
    summary: str
    matters: tuple[Matter, ...] = ()

    @classmethod
    def of(cls, status: StatusResult) -> Self:
        if faults := [matter for matter in status.matters if matter.level != "notice"]:
            is_critical = any(matter.level == "critical" for matter in faults)
            if is_critical or status.ready:
                more = [f"and {len(faults) - MOST_NAMED} more"] if len(faults) > MOST_NAMED else []
                summary = "; ".join([*(matter.detail for matter in faults[:MOST_NAMED]), *more])
                return cls("critical" if is_critical else "warning", summary, status.matters)
        if not status.ready:
            return cls("unknown", f"{status.leader} has just been elected, and has yet to see the cluster")
        mode = f"mode {status.mode}, paused" if status.paused else f"mode {status.mode}"
        facts = f"{status.leader} leads {count(len(status.nodes), 'node')} in {mode}, imbalance {status.imbalance:.1f}%"
        return cls("ok", "; ".join([facts, *(matter.detail for matter in status.matters)]), status.matters)

    def line(self) -> str:
        # A monitoring system takes what follows a bar for performance data.
        return f"CRSD {self.state.upper()}: {printable(self.summary).replace('|', '/')}"
