"""A refusal makes only the one wait whose doing it was."""

from dataclasses import replace
from itertools import pairwise

import pytest

from crsd.model.moves import Reason, Refusal
from crsd.protocol.agent import Command, Result
from crsd.protocol.topics import Envelope
from tests.leader.rig import Rig, vm
from tests.leader.test_harm import ADVISE


def refusing(rig, node, reason):
    """Have a node refuse each guest, or without a reason not answer."""

    def lose(envelope, to):
        command = envelope.message
        if to != node or not isinstance(command, Command) or (command.step, envelope.to) != ("admit", (node,)):
            return False
        if reason:
            term = {"epoch": command.epoch, "holder": rig.leader.election.holder}
            rig._wire.append(Envelope(node, Result(step="admit", id=command.id, refusal=Refusal(reason, "no"), **term)))
        return True

    rig.lose = lose


def refused_at(rig):
    return [record.started_at for record in rig.ask("history").records if record.outcome == "refused"]


@pytest.mark.parametrize("reason", [None, Reason.STORAGE, Reason.NODE_UNAVAILABLE, Reason.TOKEN, Reason.MEMORY])
def test_a_drain_goes_on_to_the_four_free_targets(reason):
    others = [vm(number, node, gib=4) for number, node in enumerate("cdef", 2)]
    rig = Rig([vm(1, "a"), *others], nodes="abcdef", candidates="a", balancer=ADVISE).ready()
    refusing(rig, "b", reason)
    rig.ask("drain", nodes=("a",))
    rig.until(lambda: rig.started, seconds=35)
    assert len(refused_at(rig)) == 1
    assert not rig.status().resting


def test_the_only_target_is_asked_less_and_less_often():
    rig = Rig([vm(1, "a")], nodes="ab", candidates="a", step_s=2.0, balancer=ADVISE).ready()
    refusing(rig, "b", Reason.STORAGE)
    rig.ask("drain", nodes=("a",))
    rig.run(25)
    status = rig.status()
    assert status.drains[0].state == "running" and "b is left out for 20s" in status.warnings[0]
    rig.run(1000)
    gaps = [later - earlier for earlier, later in pairwise(refused_at(rig))]
    assert gaps == pytest.approx([20, 40, 80, 160, 300, 300], abs=10)


def test_a_guest_that_its_only_target_refuses_twice_waits_a_backoff():
    rig = Rig([vm(1, "a")], nodes="ab", candidates="a", balancer=ADVISE).ready()
    refusing(rig, "b", Reason.MEMORY)
    rig.ask("drain", nodes=("a",))
    rig.run(200)
    assert len(refused_at(rig)) == 2
    assert rig.status().resting[0].refusal.reason == Reason.BACKOFF


def test_a_drain_takes_no_risk_because_the_safe_target_refused_once():
    rig = Rig([vm(1, "a")], candidates="a", balancer=ADVISE)
    rig.nodes = {name: replace(node, cpu_vendor="AMD" if name == "c" else "Intel") for name, node in rig.nodes.items()}
    refusing(rig.ready(), "b", Reason.STORAGE)
    rig.ask("drain", nodes=("a",), risks=("cpu-vendor",))
    rig.until(lambda: refused_at(rig))
    rig.lose = lambda *_: False
    rig.until(lambda: rig.started)
    assert rig.started[0][2] == "b"
