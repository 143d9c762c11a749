"""The names of what is checked, and questions that several checks ask."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tests.simulator.checks.facts import Attempt
from tests.simulator.world.hypervisors import Transfer
from tests.simulator.world.process import MAX_DRIFT

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

FRESH = "1. only fresh stats count"
ONCE = "2. a command runs at most once"
DEPOSED = "3. a deposed leader moves nothing"
ROOM = "4. a target is never overfilled"
OUTCOME = "5. the hypervisor decides the outcome"
FAILOVER = "6. failover forgets nothing"
BROKER = "7. no broker, no moves"
RULES, COOLDOWN, RETRIES, BUDGET, ORDERS = "strict rules", "cooldown", "bounded retries", "budget", "orders"
MISSED = "missed orders"
EMPTIED = "emptied state"
TWINS = "twins"
RETAINED = "retained messages"
ODD = "odd guests"
REFUSALS = "refusals"
DECISIONS = "people's decisions"

LONG, SHORT = 1 + 2 * MAX_DRIFT, 1 - 2 * MAX_DRIFT
"""The most and the least true time in one second of a process's clock."""

Findings = Iterator[tuple[str, str]]


def meddled(world: "World", sid: str, since_s: float, until_s: float = math.inf) -> bool:
    """Whether others started, stopped or moved a guest in this time."""
    return any(since_s <= at_s <= until_s for at_s in world.hypervisors.meddled_s.get(sid, ()))


def retried(world: "World", sid: str, since_s: float, until_s: float = math.inf) -> bool:
    """Whether a leader took `crsd retry` for a guest in this time."""
    runs = (run for run in world.operator.orders() if run.began_s <= until_s)
    orders = (run for run in runs if (run.request.verb, run.request.sid) in (("retry", sid), ("retry_all", "")))
    return any(order.ended_s is None or (order.version and order.ended_s >= since_s) for order in orders)


def started(world: "World") -> list[tuple[Attempt, Transfer]]:
    """Every migration that crsd has really begun, oldest first."""
    return [(world.witness.attempts[key], transfer) for key, transfer in world.hypervisors.transfers.items()]


def accounted_for(world: "World", earlier: Attempt, attempt: Attempt) -> bool:
    """Whether an attempt's leader had been told of an earlier one, and no operator has made it give that up."""
    given_up = retried(world, earlier.move.sid, earlier.round_s, earlier.closed_s or math.inf)
    return world.witness.known(earlier, attempt) and not given_up
