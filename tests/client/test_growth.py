import asyncio
import random
import time

import pytest
from rich.console import Console

from crsd.cli.views.capacity import print_capacity
from crsd.client.api import Client
from crsd.client.growth import with_growth
from crsd.model.totals import DAY_S, Totals
from crsd.model.words.units import GIB
from crsd.protocol.archive import Page
from crsd.protocol.operator import Reply
from crsd.scheduler.capacity.report import capacity
from tests.scheduler.world import cluster
from tests.support import settings

NOW_S = 1000 * DAY_S
RESULT = capacity(cluster("abc"), settings())
"""270 GiB, and 180 with a node to spare."""


def forecast(gib_of, days, watched=1.0, newest=1):
    ages = range(newest, newest + days)
    totals = [Totals(NOW_S - age * DAY_S, watched * DAY_S, 5, 9, 48, 0, gib_of(age) * GIB, 300 * GIB) for age in ages]
    return with_growth(RESULT, totals, NOW_S)


def test_a_steady_rise_is_followed_to_both_limits():
    result = forecast(lambda age: 151 - age, 60)
    memory, cpu = result.growth
    assert (memory.per_day, memory.days_with_failover, memory.days_until_full) == (GIB, 30, 120)
    assert (cpu.per_day, cpu.days_with_failover) == (0, None)
    out = Console(width=200, record=True)
    print_capacity(out, result, 1, 0, live=True)
    assert "Memory grows by 30 GiB a month. With a node to spare it runs out in about 30 days" in out.export_text()


def test_a_trend_is_not_followed_far_beyond_its_history():
    memory = forecast(lambda age: 151 - age, 28).growth[0]
    assert (memory.days_with_failover, memory.days_until_full, memory.horizon_days) == (30, None, 84)


@pytest.mark.parametrize(
    "gib_of",
    [
        lambda age: 100 - 40 * (age % 7 < 2),
        lambda age: 150 if age < 20 else 100,
        lambda age: 100 + age,
        lambda age: random.Random(age).uniform(80, 120),
    ],
    ids=["weekends", "one step", "shrinking", "noise"],
)
def test_what_is_no_steady_rise_gives_no_date(gib_of):
    memory = forecast(gib_of, 70).growth[0]
    assert (memory.per_day, memory.days_with_failover, memory.days_until_full) == (0, None, None)


def test_a_rise_that_began_last_quarter_is_seen_after_a_flat_year():
    assert forecast(lambda age: 160 - min(age, 90) / 2, 365).growth[0].per_day == GIB / 2


@pytest.mark.parametrize("history", [{"days": 27}, {"days": 60, "watched": 0.4}, {"days": 60, "newest": 9}])
def test_nothing_is_said_without_enough_recent_history(history):
    assert forecast(lambda age: 151 - age, **history).growth == ()


def test_the_client_adds_the_trend_to_the_leaders_answer():
    class Leader:
        async def ask(self, verb, **_):
            now_s = time.time()
            days = (Totals(now_s - age * DAY_S, DAY_S, 5, 9, 48, 0, (151 - age) * GIB, 0) for age in range(60, 0, -1))
            return Reply(id="1", capacity=RESULT) if verb == "capacity" else Reply(id="2", page=Page(days=tuple(days)))

    client = Client(settings())
    client._session = Leader()
    assert asyncio.run(client.capacity()).growth[0].days_with_failover == 30
