"""How often open pages make the console ask the leader."""

import asyncio
import math

import pytest

from crsd.client.api import Client
from crsd.client.results import StatusResult
from crsd.model.errors import UnavailableError
from crsd.protocol.operator import Status
from crsd.web import answers
from crsd.web.answers import KEEP_S, OUTDATED_S, REST_FACTOR, Answers
from tests.support import settings


class Leader:
    """Counts what it is asked, on a clock that only its questions and the test move."""

    def __init__(self, monkeypatch):
        self.now_s, self.takes_s, self.asked, self.is_gone, self.paused = 0.0, 0.0, [], False, False
        self.answers = Answers(settings())
        monkeypatch.setattr(answers, "now", lambda: self.now_s)
        monkeypatch.setattr(Client, "status", lambda client: self.status())

    async def status(self):
        await self.question(None, "status")
        return StatusResult.of(Status("c", "n1", 1, True, "auto", "steady", self.paused, 0, ""))

    async def question(self, _client, about):
        self.asked.append(about)
        await asyncio.sleep(0)
        if self.is_gone:
            raise UnavailableError("no leader answers")
        self.now_s += self.takes_s * (about != "status")
        return len(self.asked)

    async def page(self, about="cluster", *, is_repeat=True):
        await self.answers.status(self.now_s + 60)
        return await self.answers.get(self.question, about, until_s=self.now_s + 60, is_repeat=is_repeat)


@pytest.fixture
def leader(monkeypatch):
    return Leader(monkeypatch)


@pytest.mark.parametrize("consoles", [1, 20])
def test_twenty_consoles_ask_no_more_than_one(leader, consoles):
    async def minute():
        for leader.now_s in range(0, 60, 2):
            await asyncio.gather(*(leader.page() for _ in range(consoles)))

    asyncio.run(minute())
    assert (leader.asked.count("status"), leader.asked.count("cluster")) == (30, 60 / KEEP_S)


def test_consoles_on_different_pages_keep_the_leader_busy_for_a_tenth_of_the_time(leader):
    async def watch():
        leader.takes_s = 1.0
        for guest in range(20):
            await leader.page(guest, is_repeat=False)
        leader.asked.clear()
        end_s = leader.now_s + 300
        while leader.now_s < end_s:
            leader.now_s += 2
            for guest in range(20):
                assert (await leader.page(guest)).value

    asyncio.run(watch())
    questions = [about for about in leader.asked if about != "status"]
    assert len(questions) <= math.ceil(300 / (1 + REST_FACTOR))
    assert len(set(questions)) == 20, "some page never got its turn"


def test_an_order_or_a_change_in_the_status_renews_an_answer(leader):
    async def values():
        seen = [(await leader.page()).value, (await leader.page()).value]
        leader.answers.outdate()
        seen.append((await leader.page()).value)
        leader.paused, leader.now_s = True, 3
        return [*seen, (await leader.page()).value]

    assert asyncio.run(values()) == [2, 2, 4, 6]


def test_an_old_answer_is_shown_only_while_the_leader_is_gone(leader):
    async def story():
        first = await leader.page()
        leader.now_s += 2 * OUTDATED_S
        assert (await leader.answers.get(leader.question, "cluster", until_s=0, is_repeat=False)).is_pending
        second = await leader.page()
        leader.now_s += 2 * OUTDATED_S
        leader.is_gone = True
        stale = await leader.page()
        assert (stale.value, stale.at, str(stale.error)) == (second.value, second.at, "no leader answers")
        assert second.value > first.value

    asyncio.run(story())
