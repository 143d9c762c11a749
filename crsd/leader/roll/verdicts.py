"""What a step of a roll may conclude."""

from dataclasses import dataclass, replace

from crsd.model.survey import Errand
from crsd.protocol.base import MAX_DETAIL
from crsd.protocol.roll import Roll, UpdateEnd


@dataclass(frozen=True, slots=True)
class Wait:
    """The step goes on."""

    why: str
    is_hopeless: bool = False
    """Waiting is unlikely to help, so the roll soon fails."""
    errand: Errand | None = None
    """What the node is to do meanwhile."""
    may_begin: bool = False
    """The runner may begin the update."""


Verdict = Wait | Roll
"""A roll is the one that takes the present one's place."""


def failed(roll: Roll, why: str) -> Roll:
    """A roll that is being aborted has nothing to be resumed."""
    return replace(roll, state="aborted" if roll.aborting else "failed", failure=why[:MAX_DETAIL])


def turned_back(roll: Roll) -> Roll:
    """Where a roll that is being aborted goes on: at the node's return, unless an update may be running."""
    if roll.step == "checking":
        return replace(roll, state="aborted")
    if roll.step in ("draining", "entering", "securing"):
        return replace(roll, step="returning" if roll.node.update else "leaving")
    return roll


def after_update(roll: Roll, end: UpdateEnd, detail: str) -> Roll:
    """The roll with its claim closed. Only an update that is known to have failed is ever run again."""
    roll = roll.with_node(replace(roll.node, update="" if end == "skipped" else end))
    if not roll.is_open or roll.doubted:
        return roll
    match end:
        case "done":
            return replace(roll, step="returning", state="running", failure="")
        case "skipped":
            return replace(roll, step="securing", claim=None)
        case "failed":
            return failed(replace(roll, step="securing"), f"its update has failed: {detail}")
        case "unknown":
            return failed(replace(roll, step="returning"), f"how its update has ended is unknown: {detail}")
