"""Values that are set for the whole cluster, and files that differ."""

from dataclasses import replace

import pytest

from crsd.client.config import as_settings
from crsd.model.errors import InputError
from crsd.model.words.units import GIB
from crsd.protocol.codec import encode
from crsd.protocol.ledger import Presence
from crsd.protocol.topics import CHANNELS, Envelope
from tests.leader.rig import Rig, vm
from tests.support import settings

ADVISING = {"balancer": {"mode": "advise"}}


def crowded(**tables):
    return Rig([vm(number, "a", cpu=3.9, name=f"db{number}") for number in range(1, 5)], **ADVISING | tables).ready()


def shown(rig, key):
    return next(each for each in rig.ask("config").config.settings if each.key == key)


def reload(rig, node, **tables):
    rig.machines[f"leader-{node}"].reconfigure(settings(node=node, **rig.tables | tables))


def test_a_value_takes_effect_and_outlasts_a_reload_a_failover_and_a_restart():
    rig = crowded()
    rig.run(600)
    assert not rig.started
    reply = rig.ask("set", key="balancer.mode", value="auto", reason="enough advice")
    assert (reply.changed, reply.text) == (True, 'balancer.mode is now "auto" for the whole cluster; it was "advise".')
    assert rig.ask("set", key="balancer.mode", value='"auto"').changed is False
    rig.until(lambda: rig.started, 600)

    for node in "ab":
        reload(rig, node, balancer={"mode": "rules"})
    assert (rig.status().mode, shown(rig, "balancer.mode").file_value) == ("auto", "rules")
    rig.kill(first := rig.leader.identity)
    assert rig.ready().status().mode == "auto"
    rig.kill(rig.leader.identity)
    rig.boot(first)
    mode = shown(rig.ready(), "balancer.mode")
    assert (mode.value, mode.source, mode.by, mode.reason) == ("auto", "cluster", "operator-ann", "enough advice")
    assert rig.status().in_force == ()

    assert [rig.ask("unset", key="balancer.mode").changed for _ in range(2)] == [True, False]
    assert (rig.status().mode, shown(rig, "balancer.mode").source) == ("advise", "file")
    assert shown(rig, "limits.cooldown").source == "default"
    assert [order.verb for order in rig.leader.balancer.writer.ledger.recent_orders] == ["set", "unset"]


def test_a_guests_value_overrides_the_files_entry_under_another_word_in_plan_and_explain():
    rig = crowded(rules=[{"type": "apart", "guests": ["vm:3", "vm:4"]}])
    for node in "ab":
        reload(rig, node, guests={"db1": {"automation": "never"}})
    assert "vm:1" not in [move.sid for move in rig.ask("plan", nodes=("a",)).plan.moves]
    assert rig.ask("set", key="guests.1.automation", value="auto").keys == ("guests.db1.automation",)
    assert rig.ask("set", key="guests.db2.automation", value="never").keys == ('guests."vm:2".automation',)
    assert {move.sid for move in rig.ask("plan", nodes=("a",)).plan.moves} == {"vm:1", "vm:3", "vm:4"}
    assert 'guests."vm:2".automation' in str(rig.ask("explain", sid="vm:2").explanation.refusal)

    theirs, ours = rig.leader.settings, as_settings(rig.ask("config").config, settings(node="laptop"))
    assert (ours.node, ours.guests, ours.rules, ours.balancer) == (
        "laptop",
        theirs.guests,
        theirs.rules,
        theirs.balancer,
    )
    del rig.guests["vm:2"]
    rig.run(30)
    assert rig.ask("unset", key="guests.vm:2.automation").changed


def test_agents_go_by_the_clusters_values_and_not_by_their_files():
    rig = crowded(nodes="ab", limits={"moves_per_node": 1})
    rig.tables["nodes"] = {"b": {"reserve": "60GiB"}}
    rig.machines["b"].reconfigure(settings(node="b", **rig.tables))
    rig.ask("set", key="limits.moves_per_node", value="4")
    rig.ask("set", key="nodes.b.reserve", value="1GiB")
    rig.ask("drain", nodes=("a",))
    rig.until(lambda: len(rig.migrating) == 4, 60)
    assert not rig.logged("command refused")
    assert rig.leader.settings.nodes["b"].reserve == GIB


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [
        ("nodes.z.reserve", "1GiB", "there is no node 'z'"),
        ("guests.db9.automation", "never", "there is no guest 'db9'"),
        ("limits.cooldown", "60", "needs its unit"),
        ("limits.blackout", ",".join(["Mon 01:00-02:00"] * 60), "too long"),
    ],
)
def test_a_mistake_changes_nothing(key, value, complaint):
    rig = crowded()
    before = rig.leader.balancer.writer.ledger
    with pytest.raises(InputError, match=complaint):
        rig.ask("set", key=key, value=value)
    assert rig.leader.balancer.writer.ledger.given == before.given


def test_a_later_releases_key_is_told_and_can_be_unset():
    rig = crowded()
    rig.ask("set", key="limits.cooldown", value="2h")
    writer = rig.leader.balancer.writer
    writer.put_in_force("set", [("limits.later",)], replace(writer.ledger.given["set limits.cooldown"], value="1"))
    rig.run(1)
    assert ["limits.later" in warning for warning in rig.status().warnings] == [True]
    assert rig.leader.settings.limits.cooldown == 7200
    assert rig.ask("unset", key="limits.later").changed
    assert rig.status().warnings == ()


def test_a_value_that_a_lone_leader_has_missed_counts_once_it_turns_up():
    rig = crowded()
    rig.ask("set", key="limits.cooldown", value="2h")
    first, second = rig.leader.identity, next(name for name in ("leader-a", "leader-b") if name != rig.leader.identity)
    rig.kill(second)
    rig.run(20)
    rig.ask("set", key="limits.cooldown", value="3h")
    rig.kill(first)
    rig.boot(second)
    assert rig.ready().status().paused
    rig.boot(first)
    rig.until(lambda: rig.leader and rig.leader.settings.limits.cooldown == 3 * 3600, 60)


def differences(rig):
    rig.run(10)
    return [text.removeprefix("the candidates' files differ in ") for text in rig.status().warnings if "differ" in text]


def test_status_names_each_key_that_differs_with_both_values():
    rig = crowded()
    ours = rig.leader.settings.node
    other = "b" if ours == "a" else "a"
    rules = [{"type": "apart", "guests": ["vm:1", "vm:2"]}]
    limits = {"cooldown": "5m", "keep_headroom": False}
    steady = {"mode": "advise", "steady": {"cpu_high": "70%"}}
    reload(rig, other, limits=limits, balancer=steady, guests={"vm:1": {"automation": "never"}}, rules=rules)
    rig.ask("set", key="limits.cooldown", value="2h")
    assert differences(rig) == [
        f"{key}, so a failover would change it: {ours} has {first}, {other} has {second}"
        for key, first, second in (
            ("balancer.steady.cpu_high", '"80%"', '"70%"'),
            ('guests."vm:1".automation', "nothing", '"never"'),
            ("limits.keep_headroom", "true", "false"),
            ("rules[0]", "nothing", '{"type": "apart", "guests": ["vm:1", "vm:2"]}'),
        )
    ]
    reload(rig, other)
    assert differences(rig) == []


def test_a_large_table_keeps_the_presence_small_and_the_first_release_tells_no_values():
    rig = crowded()
    other = "b" if rig.leader.settings.node == "a" else "a"
    sizes = []
    rig.lose = lambda sent, _: isinstance(sent.message, Presence) and sizes.append(len(encode(sent.message)))
    reload(rig, other, guests={f"vm:{number}": {"automation": "never"} for number in range(3000)})
    assert [text.partition(",")[0] for text in differences(rig)] == ["guests"]
    assert max(sizes) < CHANNELS["presence"].max_bytes / 10

    reload(rig, other)
    rig.run(10)
    digests = rig.leader.replica.file.digests | {"limits.cooldown": "other"}
    rig.send(Envelope("leader-c", Presence(boot="1", seq=1, ledger=rig.leader.replica.version, settings=digests)))
    assert [text.rpartition(" has ")[0][-7:] for text in differences(rig)] == ['"1h", c']
