import random
from dataclasses import replace

import pytest

from crsd.actions import Migrate, Save
from crsd.agent.journal import MAX_ENDED_ENTRIES, Journal
from crsd.agent.machine import Agent
from crsd.model.cluster import Node
from crsd.model.hypervisor import Outcome, Sample
from crsd.model.moves import Reason
from crsd.model.words.units import GIB
from crsd.protocol.agent import Command, Result
from crsd.protocol.topics import Envelope
from tests.leader.rig import vm
from tests.support import settings

SAMPLE = Sample(Node("a", 16, 100 * GIB, 4, 60 * GIB), (vm(1, "a"), vm(2, "a", lock="backup")))


class Driven:
    """One agent, with a leader played by the test."""

    def __init__(self, journal=None):
        self.agent = Agent(settings(node="a"), journal or Journal(), random.Random(0), 0, "sim")
        self.now, self.disk_error, self.stored, self.migrations = 0, "", None, []
        self.perform(self.agent.sampled(SAMPLE, 0))

    def perform(self, actions):
        results = []
        for action in actions:
            if isinstance(action, Save):
                self.stored = self.stored if self.disk_error else action.document
                results += self.perform(self.agent.saved(self.disk_error, self.now))
            elif isinstance(action, Migrate):
                self.migrations.append(action)
            elif isinstance(action, Envelope) and isinstance(action.message, Result):
                results.append(action.message)
        return results

    def tell(self, step, id="m1", epoch=1, leader="leader-x", **fields):
        command = Command(step=step, id=id, epoch=epoch, boot="b", **fields)
        results = self.perform(self.agent.receive(Envelope(leader, command, ("a",)), self.now, 0))
        return results[-1] if results else None

    def prepare(self, sid="vm:1", **fields):
        return self.tell("prepare", sid=sid, target="b", good_for_s=3, **fields)

    def admit(self, sid, gib):
        return self.tell("admit", id=sid[3:], sid=sid, memory={sid: gib * GIB}, good_for_s=60).refusal


def test_a_repeated_commit_is_answered_from_the_journal_even_after_a_crash():
    node = Driven()
    token = node.prepare().token
    assert node.tell("commit", token=token).entry == node.tell("commit", token=token).entry
    assert [order.recover for order in node.migrations] == [False]
    reborn = Driven(node.stored)
    assert reborn.tell("commit", token=token).entry.migration.sid == "vm:1"
    assert [order.recover for order in reborn.migrations] == [True]


@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (lambda node: setattr(node, "now", 3), Reason.TOKEN),
        (lambda node: node.tell("release"), Reason.TOKEN),
        (lambda node: node.tell("recall", epoch=2, leader="leader-y"), Reason.EPOCH),
        (lambda node: node.agent.not_sampled("libvirtd is down", 0), Reason.NODE_UNAVAILABLE),
        (lambda node: node.agent.sampled(replace(SAMPLE, guests=(vm(1, "a", lock="backup"),)), 0), Reason.LOCKED),
        (lambda node: node.agent.sampled(replace(SAMPLE, guests=()), 0), Reason.ABSENT),
    ],
)
def test_what_happens_between_prepare_and_commit_stops_the_migration(mishap, reason):
    node = Driven()
    token = node.prepare().token
    mishap(node)
    assert node.tell("commit", token=token).refusal.reason == reason
    assert not node.migrations


def test_the_same_epoch_from_another_holder_is_refused_after_a_restart():
    node = Driven()
    node.prepare()
    assert Driven(node.stored).prepare(leader="leader-y").refusal.reason == Reason.EPOCH


def test_nothing_migrates_without_a_journal_entry_on_disk():
    node = Driven()
    token = node.prepare().token
    node.disk_error = "disk full"
    assert node.tell("commit", token=token).entry.outcome.reason == Reason.STORAGE
    assert node.prepare(id="m2").refusal.reason == Reason.STORAGE
    assert not node.migrations


def test_reserved_memory_counts_until_its_reservation_lapses_and_across_a_restart():
    node = Driven()
    assert node.admit("vm:7", 20) is None
    assert node.admit("vm:8", 20).reason == Reason.MEMORY
    assert Driven(node.stored).admit("vm:8", 20).reason == Reason.MEMORY
    node.now = 61
    node.perform(node.agent.sampled(SAMPLE, 61))
    assert node.admit("vm:8", 20) is None


def test_memory_that_has_arrived_is_not_counted_twice():
    node = Driven()
    node.admit("vm:7", 20)
    node.agent.sampled(replace(SAMPLE, node=replace(SAMPLE.node, mem=75 * GIB), arriving={"vm:7": 15 * GIB}), 0)
    assert node.admit("vm:8", 11).reason == Reason.MEMORY
    assert node.admit("vm:8", 10) is None


def test_the_journal_is_bounded():
    node = Driven()
    for number in range(MAX_ENDED_ENTRIES + 20):
        node.tell("commit", id=f"m{number}", token=node.prepare(id=f"m{number}").token)
        node.perform(node.agent.finished(f"m{number}", Outcome("failed"), 0))
    assert len(node.stored.entries) <= MAX_ENDED_ENTRIES + 1 < len(node.migrations)


def test_a_journal_write_that_outlasts_the_token_starts_nothing():
    node = Driven()
    commit = Command(step="commit", id="m1", epoch=1, boot="b", token=node.prepare().token)
    actions = node.agent.receive(Envelope("leader-x", commit, ("a",)), 0, 0)
    node.now = 4
    assert node.perform(actions)[-1].entry.outcome.reason == Reason.TOKEN
    assert not node.migrations


def test_a_released_reservation_lasts_while_its_guest_is_still_arriving():
    node = Driven()
    node.admit("vm:7", 20)
    node.perform(node.agent.sampled(replace(SAMPLE, arriving={"vm:7": 0}), 0))
    node.tell("release", id="7")
    assert node.admit("vm:8", 20).reason == Reason.MEMORY
    node.perform(node.agent.sampled(SAMPLE, 0))
    assert node.admit("vm:8", 20) is None


def test_a_guest_that_has_arrived_counts_with_all_that_it_will_take():
    node = Driven()
    node.admit("vm:7", 4)
    node.agent.sampled(replace(SAMPLE, guests=(vm(7, "a", gib=4, preallocated=24 * GIB),)), 0)
    assert node.admit("vm:8", 11).reason == Reason.MEMORY
    assert node.admit("vm:8", 10) is None


@pytest.mark.parametrize("risks", [None, (), ("file",)])
def test_the_driver_is_told_the_risks_that_the_leader_agreed_to(risks):
    node = Driven()
    node.tell("commit", token=node.prepare(risks=risks).token)
    assert node.migrations[0].migration.risks == risks
