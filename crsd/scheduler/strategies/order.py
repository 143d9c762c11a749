"""The order in which work is taken, by `crsd plan` and by the leader alike."""

from crsd.scheduler.strategies.balance import even_out, relieve_overload
from crsd.scheduler.strategies.base import Strategy
from crsd.scheduler.strategies.drain import drain
from crsd.scheduler.strategies.headroom import win_back_headroom
from crsd.scheduler.strategies.ordered import follow_orders
from crsd.scheduler.strategies.preferences import fail_back, heed_soft_rules
from crsd.scheduler.strategies.repair import repair

STRATEGIES: tuple[Strategy, ...] = (
    follow_orders,
    drain,
    repair,
    fail_back,
    relieve_overload,
    win_back_headroom,
    heed_soft_rules,
    even_out,
)

POLICY_STARTS = STRATEGIES.index(relieve_overload)
"""The strategies before this place depend neither on the policy nor on the time, so the leader keeps their result."""
