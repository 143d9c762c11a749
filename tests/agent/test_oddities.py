"""One odd guest cannot silence its node."""

import math
import random
from dataclasses import replace

import pytest

from crsd.actions import LogLine
from crsd.agent.journal import Journal
from crsd.agent.machine import Agent
from crsd.model.cluster import Node, Objection, Rule
from crsd.model.hypervisor import Sample
from crsd.model.words.units import GIB
from crsd.protocol.codec import decode, encode
from crsd.protocol.topics import Envelope
from tests.leader.rig import TOPICS, vm
from tests.support import settings

PLAIN = vm(1, "a")


def reported(*guests, **more):
    """The facts and stats that a leader reads, and the guests that two samples have logged."""
    agent = Agent(settings(node="a"), Journal(), random.Random(0), 0, "sim")
    sample = Sample(Node("a", 16, 64 * GIB), guests, **more)
    actions = agent.sampled(sample, 0) + agent.sampled(sample, 10)
    sent = (action for action in actions if isinstance(action, Envelope))
    info, stats, _ = (decode(TOPICS, TOPICS.of(one), encode(one.message)).message for one in sent)
    logged = [line.fields["sid"] for line in actions if isinstance(line, LogLine) and "sid" in line.fields]
    assert stats.revision == info.revision
    return info, stats, logged


@pytest.mark.parametrize(
    "odd",
    [
        {"name": "x" * 256},
        {"name": "\udc80"},
        {"sid": "vm:" + "x" * 300},
        {"tags": ("crsd-apart-db", "x" * 256)},
        {"tags": tuple(f"{number:0200}" for number in range(11_000))},
        {"cpu": math.nan},
        {"maxcpu": -1},
        {"maxmem": 2**80},
        {"memhost": -5},
        {"state": "dozing"},
        {"objections": (Objection("x" * 1001),)},
    ],
    ids=lambda odd: next(iter(odd)),
)
def test_it_is_counted_kept_in_place_and_logged_once(odd):
    info, stats, logged = reported(PLAIN, replace(vm(2, "a"), **odd))
    assert [bool(guest.blockers) for guest in info.guests] == [False, True]
    assert stats.guest_mem == (12 * GIB, 12 * GIB)
    assert logged == [info.guests[1].sid]
    assert ("crsd-apart-db" in info.guests[1].tags) == ("crsd-apart-db" in odd.get("tags", ()))


def test_two_guests_of_one_name_are_both_kept():
    info, _, _ = reported(PLAIN, PLAIN)
    assert [(guest.sid, len(guest.blockers)) for guest in info.guests] == [("vm:1", 1), ("vm:1#2", 1)]


def test_the_guests_of_a_rule_that_cannot_be_reported_stay():
    info, _, logged = reported(PLAIN, vm(2, "a"), rules=(Rule("nodes", ("vm:2",), nodes={"x" * 300: 1}),))
    assert (info.rules, logged) == ((), ["vm:2"])


def test_too_many_guests_are_all_counted():
    info, stats, logged = reported(*(vm(number, "a") for number in range(2003)))
    assert (len(info.guests), sum(stats.guest_mem), logged) == (2000, 2003 * 12 * GIB, ["vm:unlisted-on-a"])
