"""The leaders forget a node."""

import pytest

from crsd.model.errors import InputError
from crsd.protocol.topics import Envelope
from tests.leader.rig import Rig, vm

ADVISING = {"balancer": {"mode": "advise"}}


def known(rig):
    status = rig.status()
    return "".join(node.name for node in status.nodes), "".join(agent.name for agent in status.agents)


def test_a_node_that_runs_guests_is_refused_until_it_is_drained():
    rig = Rig([vm(1, "c", name="db01")], **ADVISING).ready()
    with pytest.raises(InputError, match=r"c still runs vm:1 \(db01\): empty it first"):
        rig.ask("forget", nodes=("c",))
    rig.ask("set", key="nodes.c.reserve", value="1GiB")
    rig.ask("drain", nodes=("c",))
    rig.until(lambda: rig.status().drains[0].state == "done" and not rig.status().migrations)
    assert [rig.ask("forget", nodes=(node,)).changed for node in "ccz"] == [True, False, False]
    rig.run(60)
    status = rig.status()
    assert (known(rig), status.drains, status.in_force, rig.leader.settings.nodes) == (("ab", "ab"), (), (), {})
    assert [warning.partition(":")[0] for warning in status.warnings] == ["c was removed, but its agent still reports"]

    rig.kill("c")
    rig.run(60)
    assert rig.status().warnings == ()
    rig.boot("c")
    rig.run(35)
    assert [node.state for node in rig.status().nodes] == ["online"] * 3
    assert all("c" in rig.machines[name].receiver.agents for name in ("leader-a", "leader-b"))


def test_a_dead_node_stays_forgotten_though_its_facts_are_retained():
    rig = Rig([vm(1, "c"), vm(2, "a")], candidates="abc", **ADVISING).ready()
    retained = Envelope("c", rig.leader.receiver.agents["c"].info)
    rig.kill("c")
    rig.kill("leader-c")
    rig.run(60)
    assert rig.ready().ask("forget", nodes=("c",)).text.endswith("When it last reported, it ran vm:1.")
    rig.run(1)
    assert (known(rig), len(rig.status().candidates)) == (("ab", "ab"), 2)
    for name in ("leader-a", "leader-b"):
        rig.boot(name)
    rig.send(retained)
    assert known(rig.ready()) == ("ab", "ab")
    assert [guest.sid for guest in rig.ask("snapshot").cluster.guests] == ["vm:2"]


def test_a_migration_to_it_is_waited_for_unless_the_node_is_dead():
    rig = Rig([vm(1, "a")], nodes="ac", **ADVISING).ready()
    rig.migration_s = 10_000
    rig.ask("drain", nodes=("a",))
    rig.until(lambda: rig.started)
    with pytest.raises(InputError, match="vm:1 is migrating to or from c"):
        rig.ask("forget", nodes=("c",))
    rig.kill("c")
    rig.run(60)
    rig.ask("forget", nodes=("c",))
    rig.run(1)
    assert (known(rig), rig.status().migrations) == (("a", "a"), ())
    assert [(record.outcome, record.detail) for record in rig.ask("history").records] == [("unknown", "c was removed")]
