"""The work table: what binds each kind of work, and what it may override.

Code asks this table's columns, and never which kind of work it has. A new kind of work is a `Work` and a row here.
"""

from collections.abc import Container
from typing import Literal, NamedTuple

from crsd.model.moves import Chain, Reason, Refusal, Work
from crsd.model.needs import DRAIN_RISKS
from crsd.model.words.text import count
from crsd.scheduler.state.leader_state import LeaderState
from crsd.settings.schema import Mode, Settings


class WorkRow(NamedTuple):
    """What sets one kind of work apart. The gate's other checks bind them all."""

    modes: tuple[Mode, ...]
    """The modes in which its moves are made. In the others they are only advised."""
    cooldown: Literal["ignored", "quarter", "binds"]
    """How much of a guest's cooldown it waits for."""
    automatic: bool = True
    """It is crsd's own idea. Blackouts, `moves_per_hour` and another balancer stop it, and a guest that it keeps moving
    gets a longer cooldown."""
    advised: bool = True
    """The advice has its moves, or has had them, so a dismissal stops it."""
    by_policy: bool = False
    """The balancing policy judges its moves, and has them wait for a hold time."""
    urgent: bool = True
    """A guest whose move has to wait is listed in `status` and in the log."""
    insists: bool = False
    """It also moves pinned and `drain-only` guests, though not merely to make room."""
    restarts: bool = False
    """Likewise, it restarts containers whatever `move_containers` says."""
    places: bool = False
    """A person has chosen the node, so the guest is left there for a day."""
    restores: bool = False
    """It brings a guest back after a drain. Until it has ended, the node receives no others."""
    evacuates: bool = False
    """It empties a draining node. It ends with the drain and has the drain's ceiling."""
    risks: frozenset[str] = frozenset()
    """The risks that it takes for a guest that has no safe move."""
    keeps_headroom: bool = False
    """Under `keep_headroom`, it leaves every node's loss survivable that is."""
    starts: bool = True
    """This release may make the first move of such a chain."""

    def passes_pins(self, makes_room: bool) -> bool:
        return self.insists and not makes_room


UNKNOWN_WORK = WorkRow(("auto",), "binds", starts=False)
"""The most careful row, for a later release's work that is found in the ledger."""


class _WorkTable(dict[Work, WorkRow]):
    def __missing__(self, _work: Work) -> WorkRow:
        return UNKNOWN_WORK


_ORDERED = WorkRow(("advise", "rules", "auto"), "ignored", automatic=False, advised=False)

WORK_TABLE = _WorkTable(
    {
        Work.MANUAL: _ORDERED._replace(restarts=True, places=True),
        Work.APPROVED: _ORDERED._replace(advised=True),
        Work.RESTORE: _ORDERED._replace(insists=True, restarts=True, restores=True),
        Work.OUTSIDE: _ORDERED._replace(places=True, starts=False),
        Work.DRAIN: _ORDERED._replace(insists=True, restarts=True, evacuates=True, risks=DRAIN_RISKS),
        Work.REPAIR: WorkRow(("rules", "auto"), "quarter"),
        Work.OVERLOAD: WorkRow(("auto",), "quarter", by_policy=True),
        Work.EVENNESS: WorkRow(("auto",), "binds", by_policy=True, urgent=False, keeps_headroom=True),
        Work.HEADROOM: WorkRow(("auto",), "binds", urgent=False, keeps_headroom=True),
    }
)

PAUSED = Refusal(Reason.PAUSED, "crsd is paused: `crsd resume` lets it move guests again")


def budgeted(moves: Chain) -> int:
    """How many of these moves count against `moves_per_hour`."""
    return sum(WORK_TABLE[move.work].automatic for move in moves)


def withdrawn(moves: Chain, mode: Mode, draining: Container[str]) -> Refusal | None:
    """Why a chain, or what is left of it, is not wanted under this mode and with these drains."""
    row = WORK_TABLE[moves[0].work]
    if mode not in row.modes:
        return Refusal(Reason.MODE, f'crsd only advises this in "{mode}" mode', "balancer.mode")
    if row.evacuates and not any(move.source in draining for move in moves):
        return Refusal(Reason.NO_GAIN, "the drain was called off")
    return None


def forbidden(moves: Chain, settings: Settings, leader_state: LeaderState, spending: int) -> Refusal | None:
    """Why a chain may not run now, a pause aside, if that would add `spending` moves to those of the last hour."""
    if refusal := withdrawn(moves, settings.balancer.mode, leader_state.draining):
        return refusal
    if not WORK_TABLE[moves[0].work].automatic:
        return None
    if leader_state.rolling:
        return Refusal(Reason.ROLLING, "balancing rests until the roll has ended")
    if leader_state.other_balancer:
        return Refusal(Reason.OTHER_BALANCER, f"another balancer is on: {leader_state.other_balancer}")
    if leader_state.blackout:
        return Refusal(Reason.BLACKOUT, f"the blackout {leader_state.blackout} is in force", "limits.blackout")
    total = leader_state.moves_last_hour + spending
    limit = settings.limits.moves_per_hour
    if spending and total > limit:
        detail = f"{count(total, 'move')} in one hour would pass the limit of {limit}"
        return Refusal(Reason.MOVES_PER_HOUR, detail, "limits.moves_per_hour")
    return None
