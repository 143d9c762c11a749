"""Which kind of work may override what."""

from typing import Literal, NamedTuple

from crsd.model.moves import Reason, Refusal, Work
from crsd.model.text import count
from crsd.scheduler.state.leader_state import LeaderState
from crsd.settings.schema import Mode, Settings


class WorkRow(NamedTuple):
    """What binds one kind of work, beyond what binds them all."""

    modes: tuple[Mode, ...]
    cooldown: Literal["ignored", "quarter", "binds"]
    ordered: bool
    """Whether an operator asked for it, so that blackouts, `moves_per_hour` and another balancer do not stop it."""


WORK_TABLE = {
    Work.DRAIN: WorkRow(("advise", "rules", "auto"), "ignored", ordered=True),
    Work.REPAIR: WorkRow(("rules", "auto"), "quarter", ordered=False),
    Work.OVERLOAD: WorkRow(("auto",), "quarter", ordered=False),
    Work.EVENNESS: WorkRow(("auto",), "binds", ordered=False),
}
PAUSED = Refusal(Reason.PAUSED, "crsd is paused: `crsd resume` lets it move guests again")


def forbidden(work: Work, settings: Settings, leader_state: LeaderState, moves: int) -> Refusal | None:
    """Why this work may not run now, if it would add so many moves to those of the last hour."""
    row = WORK_TABLE[work]
    mode = settings.balancer.mode
    limit = settings.limits.moves_per_hour
    if leader_state.paused:
        return PAUSED
    if mode not in row.modes:
        return Refusal(Reason.MODE, f'crsd only advises this in "{mode}" mode', "balancer.mode")
    if row.ordered:
        return None
    if leader_state.other_balancer:
        return Refusal(Reason.OTHER_BALANCER, f"another balancer is on: {leader_state.other_balancer}")
    if leader_state.blackout:
        return Refusal(Reason.BLACKOUT, f"the blackout {leader_state.blackout} is in force", "limits.blackout")
    if moves and leader_state.moves_last_hour + moves > limit:
        detail = f"{count(leader_state.moves_last_hour + moves, 'move')} in one hour would pass the limit of {limit}"
        return Refusal(Reason.MOVES_PER_HOUR, detail, "limits.moves_per_hour")
    return None
