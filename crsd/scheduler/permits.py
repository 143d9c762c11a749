"""Which kind of work may override what."""

from typing import Literal, NamedTuple

from crsd.model.moves import Reason, Refusal, Work
from crsd.model.text import count
from crsd.scheduler.standing import Standing
from crsd.settings.schema import Mode, Settings


class Row(NamedTuple):
    """What binds one kind of work, beyond what binds them all."""

    modes: tuple[Mode, ...]
    cooldown: Literal["ignored", "quarter", "binds"]
    ordered: bool
    """Whether an operator asked for it, so that blackouts, `moves_per_hour` and another balancer do not stop it."""


WORK_TABLE = {
    Work.DRAIN: Row(("advise", "rules", "auto"), "ignored", ordered=True),
    Work.REPAIR: Row(("rules", "auto"), "quarter", ordered=False),
    Work.OVERLOAD: Row(("auto",), "quarter", ordered=False),
    Work.EVENNESS: Row(("auto",), "binds", ordered=False),
}
PAUSED = Refusal(Reason.PAUSED, "crsd is paused: `crsd resume` lets it move guests again")


def forbidden(work: Work, settings: Settings, standing: Standing, moves: int) -> Refusal | None:
    """Why this work may not run now, if it would add so many moves to those of the last hour."""
    row, mode, limit = WORK_TABLE[work], settings.balancer.mode, settings.limits.moves_per_hour
    if standing.paused:
        return PAUSED
    if mode not in row.modes:
        return Refusal(Reason.MODE, f'crsd only advises this in "{mode}" mode', "balancer.mode")
    if row.ordered:
        return None
    if standing.other_balancer:
        return Refusal(Reason.OTHER_BALANCER, f"another balancer is on: {standing.other_balancer}")
    if standing.blackout:
        return Refusal(Reason.BLACKOUT, f"the blackout {standing.blackout} is in force", "limits.blackout")
    if moves and standing.moves_last_hour + moves > limit:
        detail = f"{count(standing.moves_last_hour + moves, 'move')} in one hour would pass the limit of {limit}"
        return Refusal(Reason.MOVES_PER_HOUR, detail, "limits.moves_per_hour")
    return None
