"""The moves that the balancing policy chooses."""

from crsd.model.moves import Work
from crsd.scheduler.strategies.base import Planning


def relieve_overload(planning: Planning) -> None:
    """Move guests off overloaded nodes, before soft rules use up the room."""
    # A policy proposes relief first by itself. So unless soft rules come between, one pass serves both strategies.
    if planning.draft.index.rulebook.has_soft_rules:
        planning.follow_policy(only=Work.OVERLOAD)


def even_out(planning: Planning) -> None:
    """Make all other moves that the policy finds worthwhile."""
    planning.follow_policy()
