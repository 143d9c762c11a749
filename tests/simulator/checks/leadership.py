"""Guarantees 3 and 7: only the elected leader moves guests, and only through a broker."""

import math
from typing import TYPE_CHECKING

from crsd.protocol.agent import Command
from crsd.protocol.base import Term
from tests.simulator.checks.common import BROKER, DEPOSED, LONG, SHORT, Findings
from tests.simulator.checks.facts import Attempt
from tests.simulator.world.process import Process

if TYPE_CHECKING:
    from tests.simulator.world.whole import World


def commander_holds_the_term(world: "World", agent: Process, attempt: Attempt) -> Findings:
    now_s, lease_s, term = world.timeline.now_s, world.setup.settings.leader.lease, attempt.term
    if now_s >= attempt.leader.echoes_s.get(term.epoch, -math.inf) + lease_s:
        yield DEPOSED, f"{attempt.id} starts over a lease after the last confirmed heartbeat of epoch {term.epoch}"
    if (highest := world.witness.receipts[agent].highest) != term:
        yield DEPOSED, f"{attempt.id} of {term} starts, although the agent knows of {highest}"
    etcd = world.etcd
    if etcd.holder not in ("", term.holder) and now_s >= etcd.wiped_s + lease_s:
        yield DEPOSED, f"{attempt.id} of {term} starts, although etcd's key has gone to {etcd.holder}"


def waited_for_silence(world: "World", candidate: Process, term: Term) -> Findings:
    receipt, leader = world.witness.receipts[candidate], world.setup.settings.leader
    if term.epoch <= receipt.highest.epoch:
        yield DEPOSED, f"{term} begins its term, although it knows of {receipt.highest}"
    if leader.election == "mqtt" and world.timeline.now_s < receipt.heartbeat_s + leader.lease * SHORT:
        yield DEPOSED, f"{term} begins its term within a lease of another's heartbeat"


def knows_no_successor(world: "World", leader: Process, command: Command) -> Findings:
    highest = world.witness.receipts[leader].highest
    if highest.epoch >= command.epoch:
        yield DEPOSED, f"{leader.seat.identity} commands in epoch {command.epoch}, after it knows of {highest}"


def broker_was_there(world: "World", attempt: Attempt) -> Findings:
    quiet_s = world.timeline.now_s - max(broker.served_s for broker in world.network.brokers)
    if quiet_s > min(world.setup.settings.leader.lease / 5, 5) * LONG:
        yield BROKER, f"{attempt.id} starts {quiet_s:.1f} s after any broker last passed a message on"
