"""Remembers the costly searches that found nothing, so that the leader does not repeat them in every round."""

from crsd.scheduler.search.draft import Draft, Search, SearchBudget

_COSTLY_STATES = 2000
_ROUNDS_LEFT_OUT = 5


class FutileSearches:
    """Leaves the exhaustive part of such a search out of the next few rounds, for as long as its task is the same."""

    def __init__(self) -> None:
        self._futile: dict[Search, tuple[object, int]] = {}

    def run(self, search: Search, draft: Draft, task: object) -> Draft:
        """Run the search with a fresh budget."""
        last_task, rounds_left = self._futile.pop(search, (None, 0))
        budget = draft.budget = SearchBudget()
        if rounds_left and last_task == task:
            self._futile[search] = task, rounds_left - 1
            budget.states = 0
        states = budget.states
        chains = len(draft.chains)
        done = search(draft)
        if states - budget.states > _COSTLY_STATES and len(done.chains) == chains:
            self._futile[search] = task, _ROUNDS_LEFT_OUT
        return done
