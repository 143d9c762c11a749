"""Which locks end by themselves."""

from crsd.model.moves import Reason, Refusal

PASSING_LOCKS = frozenset(
    {"backup", "block job", "clone", "create", "dump", "migrate", "rollback", "shutdown", "snapshot", "snapshot-delete"}
)
"""A task holds each of these, and lifts it at its end. Any other needs a person."""


def locked(lock: str) -> Refusal:
    return Refusal(Reason.LOCKED, f"it is locked ({lock})")


def ends_by_itself(detail: str) -> bool:
    """Whether these are the words of `locked` for a passing lock. A leader of the first release says no more."""
    return any(locked(lock).detail in detail for lock in PASSING_LOCKS)
