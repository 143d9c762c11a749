"""What a strategy is, and what it may ask of the planning that runs it."""

from collections.abc import Callable
from typing import Protocol

from crsd.model.cluster import Rule
from crsd.model.moves import Work
from crsd.scheduler.search.draft import Draft, Search


class Planning(Protocol):
    """A whole plan, which takes every move as made, or one of the leader's rounds, which starts what it can."""

    @property
    def draft(self) -> Draft:
        """The cluster after the moves of the strategies before."""

    @property
    def broken(self) -> list[Rule]:
        """The strict rules that were broken at the start. The gate lets no move break another."""

    def exposed(self) -> list[int]:
        """The nodes whose loss is not survived, if it is time to spend moves on that."""

    def search(self, search: Search, task: object = None) -> None:
        """Take the chains that this search finds. One that fails may be cut short while `task` stays the same."""

    def follow_policy(self, only: Work | None = None) -> None:
        """Take the balancing policy's proposals, or only those for one kind of work."""


Strategy = Callable[[Planning], None]
