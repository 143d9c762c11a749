"""The checks before a roll."""

import pytest

from crsd.model.cluster import Guest
from crsd.model.errors import InputError
from crsd.model.survey import UpdateRun
from crsd.model.words.units import GIB
from tests.leader.rig import vm
from tests.leader.roll.night import Night

ADVISE = {"balancer": {"mode": "advise"}}


def test_they_say_what_moves_restarts_and_stays_and_touch_nothing():
    container = Guest("ct:2", "a", 1, GIB)
    night = Night(
        [vm(1, "a"), container, vm(3, "c", state="stopped", blockers=("hostpci0",)), vm(4, "c", lock="backup")],
        **ADVISE,
    )
    result = night.check()
    a, b, c = result.nodes
    assert (result.state, a.restarts, [guest.sid for guest in c.stays]) == ("planned", ("ct:2",), ["vm:3"])
    assert [len(node.moves) for node in result.nodes] == [2, 0, 1]
    assert result.warnings == ("the roll will wait for any of these locks that is still there: vm:4 (backup)",)
    assert result.update_s < b.duration_s < c.duration_s <= a.duration_s < result.duration_s
    assert (list(night.started), night.errands, night.roll) == ([], [], None)


def test_the_last_roll_shows_how_long_an_update_takes():
    night = Night([], candidates="c")
    assert night.check().update_s == 600
    night.begin("a")
    night.stop()
    assert 45 < night.check().update_s < 150


def test_a_running_guest_that_cannot_leave_the_last_node_is_named_before_the_first_is_touched():
    night = Night([vm(1, "a"), vm(2, "c", blockers=("hostpci0",), name="gpu"), vm(3, "c", lock="suspended")], **ADVISE)
    result = night.check()
    assert [result.state, *(node.state for node in result.nodes)] == ["refused", "waiting", "waiting", "refused"]
    assert [(guest.sid, guest.name) for guest in result.nodes[2].blockers] == [("vm:2", "gpu"), ("vm:3", "")]
    assert night.check("ba").state == "planned"
    with pytest.raises(InputError, match="d"):
        night.check("ad")


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        ({"faults": ("Ceph reports HEALTH_ERR",)}, "HEALTH_ERR"),
        ({"recoveries": ("Ceph warns of OSD_DOWN",)}, "OSD_DOWN"),
        ({"objections": ("its quorum takes 2",)}, "quorum"),
        ({"update": UpdateRun("x", "running")}, "has yet to end"),
        ({"may_update": False}, "systemctl enable --now crsd-update.path"),
    ],
)
def test_what_a_node_has_against_it_refuses_the_roll(facts, said):
    night = Night([])
    night.say("b", **facts)
    result = night.check()
    assert (result.state, said in result.nodes[1].objections[0]) == ("refused", True)
    assert (night.check(runner="x").state == "planned") == ("may_update" in facts)


def test_a_silent_node_refuses_it_unless_that_is_drained_and_left_out():
    night = Night([])
    night.kill("c")
    night.run(60)
    assert "no fresh stats from c" in night.check("ab").objections[0]
    night.ask("drain", nodes=("c",))
    assert (night.check("ab").state, night.check().state) == ("planned", "refused")


def test_an_agent_that_reports_and_answers_no_survey_refuses_it():
    night = Night([])
    night.lose = lambda envelope, listener: listener == "b" and envelope.channel.name == "command"
    assert night.check().nodes[1].objections == ("it does not answer",)


def test_they_warn_of_what_the_nodes_do_not_allow_and_leave_to_ha_what_only_it_can_move():
    night = Night([vm(1, "a", allowed_nodes=("a",))], **ADVISE)
    night.say("abc", noout=False, has_osds=True, maintenance="off")
    night.say("a", ha_moves=("vm:1",))
    result = night.check()
    assert (result.state, ["HA maintenance" in result.warnings[0], "noout" in result.warnings[1]]) == (
        "refused",
        [True] * 2,
    )
    night.say("abc", may_maintain=True)
    assert (night.check().state, night.check().warnings) == ("planned", ())


def test_a_guest_that_cannot_return_is_foreseen_and_counted_where_it_will_stay():
    pair = [vm(n, "a", 30, tags=("crsd-apart-db",)) for n in (1, 2)]
    night = Night([*pair, vm(3, "b", 20), vm(4, "c", 20)], candidates="c", **ADVISE)
    a, *later = night.check().nodes
    assert [(guest.sid, "apart rule" in guest.reason) for guest in a.away] == [("vm:2", True)]
    assert "vm:2" in [each.sid for node in later for each in (*node.moves, *node.blockers)]


def test_a_roll_s_ceiling_lets_a_full_node_have_its_guests_back():
    night = Night([vm(1, "a", 30), vm(2, "a", 29)], candidates="c", **ADVISE)
    assert "above the ceiling of 90%" in night.check("a").nodes[0].away[0].reason
    assert night.check("a", ceiling=0.95).nodes[0].away == ()
    night.begin("a", ceiling=0.95)
    assert (night.stop().away, night.places()) == ((), night.home)
