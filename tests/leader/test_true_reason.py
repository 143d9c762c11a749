"""What `status` and `explain` give as the reason why nothing moves."""

from dataclasses import replace

from crsd.leader.cluster.pressure import SPARED_S
from crsd.model.cluster import Pressure
from crsd.model.moves import Reason
from crsd.model.words.times import show_time
from tests.leader.rig import Rig, vm

LIMITS = {"timezone": "UTC", "moves_per_hour": 100}


def after_a_drain(guests, **tables):
    """Every guest has just moved from a to b."""
    rig = Rig(guests, nodes="ab", candidates="a", step_s=5.0, limits=LIMITS, **tables).ready()
    rig.ask("drain", nodes=("a",))
    rig.until(lambda: not rig.on("a") and not rig.leader.balancer.writer.ledger.flights)
    rig.ask("undrain", nodes=("a",))
    rig.run(90)
    return rig


def test_beside_an_empty_node_it_waits_for_a_cooldown_and_until_then_only():
    rig = after_a_drain([vm(number, "a", name=f"web{number}") for number in range(4)])
    status = rig.status()
    assert status.idle.reason is Reason.COOLDOWN
    assert f"would move to a, but it waits until {show_time(status.idle.until, rig.now, 'UTC')}" in status.summary
    assert "eagerness" not in status.summary
    rig.until(lambda: rig.on("a"))
    assert 0 < rig.now - status.idle.until < 120


def test_an_overload_is_said_to_wait_a_quarter_of_the_cooldown():
    rig = after_a_drain([vm(number, "a", cpu=3.5) for number in range(4)])
    idle = rig.status().idle
    assert "a quarter of the cooldown of 1h" in idle.detail
    assert all("a quarter of" in entry.refusal.detail for entry in rig.ask("plan").plan.skipped)
    assert len(rig.ask("plan").plan.skipped) == 4
    rig.until(lambda: rig.on("a"))
    assert 0 < rig.now - idle.until < 120


def test_guests_that_cannot_move_are_blamed_and_no_setting():
    rig = Rig([vm(number, "a", blockers=("hostpci0",)) for number in range(3)], candidates="a").ready()
    idle = rig.status().idle
    assert idle.reason is Reason.BLOCKED
    assert str(idle).startswith("no guest can leave a, the busiest node; for vm:0 and 2 others like it: ")


def test_an_even_cluster_needs_no_move():
    rig = Rig([vm(number, node) for number, node in enumerate("abc")], candidates="a").ready()
    assert rig.status().idle.reason is Reason.NO_GAIN


def test_a_node_that_was_under_pressure_is_not_filled_again_for_hours():
    rig = Rig([vm(number, node) for number, node in enumerate("aaaabbbb")], "ab", "a", step_s=5.0)
    rig.nodes["a"] = replace(rig.nodes["a"], pressure=Pressure(45, 0))
    rig.ready().until(lambda: rig.status().nodes[0].measured.pressed)
    rig.nodes["a"] = replace(rig.nodes["a"], pressure=Pressure(0, 0))
    rig.guests = {sid: guest for sid, guest in rig.guests.items() if guest.node == "b"}
    rig.run(400)
    assert (rig.on("a"), rig.status().idle.reason) == ([], Reason.PRESSURE)
    rig.now += SPARED_S
    rig.until(lambda: rig.on("a"), 600)
