"""HA's rules, against Proxmox's own test cases and beyond them."""

import json
import re

import pytest

from crsd.drivers.proxmox.files import parse_ha_config, parse_sections
from crsd.drivers.proxmox.ha.manager import Ha, HaConfig, HaStatus, other_balancer
from crsd.model.cluster import Rule
from tests.drivers.proxmox.helpers import affinity, node_affinity
from tests.support import shared

NODES = ("node1", "node2", "node3")
SWITCHING = ("HA, which is being armed or disarmed (wait for that)",)
CASES = [
    "defaults-for-node-affinity",
    "defaults-for-resource-affinity",
    "inconsistent-node-resource-affinity",
    "inconsistent-resource-affinity",
    "ineffective-negative-resource-affinity",
    "ineffective-resource-affinity",
    "infer-implicit-negative-resource-affinity",
    "infer-node-affinity-for-positive-resource-affinity",
    "merge-and-infer-implicit-negative-resource-affinity",
    "merge-connected-positive-resource-affinity",
    "multi-priority-node-affinity-with-resource-affinity",
    "multiple-resource-refs-in-node-affinity",
]


@pytest.mark.parametrize("case", CASES)
def test_proxmoxs_cases_give_its_rules(case):
    written = shared(f"proxmox-data/ha-rules/{case}-rules.cfg").read_text()
    expected = shared(f"proxmox-data/ha-rules/{case}-rules.cfg.expect").read_text()
    sids = set(re.findall(r"vm:\d+", written))
    config = parse_ha_config("\n".join(f"vm: {sid[3:]}\n" for sid in sids), "", written, NODES)

    compiled = {"node-affinity": {}, "resource-affinity": {"positive": {}, "negative": {}}}
    for rule in config.rules_for(dict.fromkeys(sids, "node1")):
        assert rule.strict
        for sid in rule.guests:
            if rule.type == "nodes":
                compiled["node-affinity"][sid] = {"nodes": {name: {"priority": p} for name, p in rule.nodes.items()}}
            else:
                pairs = compiled["resource-affinity"]["positive" if rule.type == "together" else "negative"]
                pairs.setdefault(sid, {}).update({other: 1 for other in rule.guests if other != sid})
    assert compiled == json.loads(expected.partition("--- Compiled Config ---")[2])
    assert set(config.dropped) == set(re.findall(r"Drop rule '(.+?)'", expected))


def configured(*rules, **resources):
    rows = [{"sid": f"vm:{vmid}", **resources.get(f"vm{vmid}", {})} for vmid in (1, 2, 3)]
    return HaConfig(rows, [], rules, NODES)


def status(nodes=None, services=None, commands="", **more):
    service_status = {sid: {"state": "started"} for sid in ("vm:1", "vm:2", "vm:3")} | (services or {})
    node_status = dict.fromkeys(NODES, "online") | (nodes or {})
    return HaStatus.parse({"node_status": node_status, "service_status": service_status, **more}, commands)


def test_sections_with_comments_bare_keys_and_no_blank_line():
    config = (
        "# note\ngroup: a\n\tnodes n1:2, n2 \n  # aside\n\trestricted\ngroup: b\r\n\tcomment x: y\r\n\nnonsense\n\tk v"
    )
    assert list(parse_sections(config)) == [
        ("group", "a", {"nodes": "n1:2, n2", "restricted": "1"}),
        ("group", "b", {"comment": "x: y"}),
    ]


@pytest.mark.parametrize(
    ("strict", "nodes"), [(1, {"node2": 0, "node3": 0}), (0, {"node1": -1, "node2": 0, "node3": 0})]
)
def test_a_negative_node_rule_names_the_nodes_to_avoid(strict, nodes):
    config = configured(node_affinity("avoid", "node1", "vm:1", affinity="negative", strict=strict))
    assert config.rules_for({"vm:1": "node2"})[0].nodes == nodes


def test_rules_bind_only_resources_that_ha_manages():
    config = configured(
        affinity("pair", "positive", "vm:1", "vm:2"),
        affinity("trio", "negative", "vm:1", "vm:3", "vm:9"),
        vm2={"state": "ignored"},
    )
    assert config.rules_for({"vm:1": "node1", "vm:2": "node1"}) == (
        Rule("apart", ("vm:1", "vm:3"), name="HA rule trio"),
    )
    assert config.partners("vm:1", "together") == []


def test_a_rule_that_the_api_marks_as_conflicting_is_dropped():
    config = configured(affinity("pair", "positive", "vm:1", "vm:2") | {"errors": {"resources": "of a later kind"}})
    assert (config.rules_for({"vm:1": "node1"}), list(config.dropped)) == ((), ["pair"])


def test_without_failback_a_loose_rule_keeps_a_guest_but_does_not_fetch_it_back():
    config = configured(node_affinity("home", "node1", "vm:1", "vm:2"), vm1={"failback": "0"}, vm2={"failback": 0})
    rule = Rule("nodes", ("vm:1",), False, {"node1": 0}, False, "HA rule home")
    assert config.rules_for({"vm:1": "node1", "vm:2": "node2"}) == (rule,)
    assert Ha(config, status()).objections("vm:1", NODES) == {}


@pytest.mark.parametrize(
    ("nodes", "refused"),
    [
        ({}, {"node2", "node3"}),
        ({"node1": "maintenance"}, {"node1", "node3"}),
        ({"node1": "fence", "node2": "unknown"}, {"node1", "node2"}),
    ],
)
def test_failback_confines_a_guest_to_the_best_nodes_that_are_online_to_ha(nodes, refused):
    ha = Ha(configured(node_affinity("tiers", "node1:2,node2:1", "vm:1")), status(nodes))
    assert set(ha.objections("vm:1", NODES)) == refused


@pytest.mark.parametrize(
    ("found", "blockers", "moving"),
    [
        (status(), (), False),
        (status(services={"vm:1": {"state": "error"}}), ("the HA state error (see ha-manager status)",), False),
        (status(services={"vm:1": {"state": "relocate"}}), (), True),
        (status(services={"vm:1": {"state": "started", "cmd": ["migrate", "node2"]}}), (), True),
        (HaStatus.parse({}, "migrate vm:1 node2\nstop vm:2 60\n"), (), True),
        (
            status(services={"vm:1": {"state": "started", "cmd": ["stop", 60]}}),
            ("the HA state request_stop (see ha-manager status)",),
            False,
        ),
        (status(commands="stop vm:1 0\n"), ("the HA state request_stop (see ha-manager status)",), False),
        (status(services={"vm:1": {"state": "migrate"}}, commands="stop vm:1 0\n"), (), True),
        (HaStatus.parse({"node_status": {}}), ("the HA state queued (see ha-manager status)",), False),
        (status(disarm={"mode": "freeze"}), ("HA, which is disarmed (arm it again)",), False),
        (status(disarm={"mode": "ignore"}, services={"vm:1": {"state": "freeze"}}), (), False),
        (status(commands="disarm-ha freeze\n"), SWITCHING, False),
        (status(commands="arm-ha\n"), (), False),
        (status(disarm={"mode": "ignore", "state": "disarmed"}, commands="arm-ha\n"), SWITCHING, False),
        (
            status(services={"vm:1": {"state": "migrate"}}, disarm={"mode": "ignore", "state": "disarming"}),
            SWITCHING,
            True,
        ),
    ],
)
def test_ha_takes_commands_only_for_guests_at_rest(found, blockers, moving):
    ha = Ha(configured(), found)
    assert (ha.blockers("vm:1"), ha.is_moving("vm:1")) == (blockers, moving)


def test_maintenance_counts_from_the_request_on():
    assert status(node_request={"node2": {"maintenance": 1}, "node3": {}}).nodes["node2"] == "maintenance"
    assert status(commands="enable-node-maintenance node2\n").nodes["node2"] == "maintenance"


@pytest.mark.parametrize(
    ("crs", "on"),
    [
        (" ha=dynamic,ha-auto-rebalance=1", True),
        ("ha-auto-rebalance=yes,ha=static", True),
        ({"ha": "dynamic", "ha-auto-rebalance": "1"}, True),
        ("ha-auto-rebalance=1", False),
        ("ha=basic,ha-auto-rebalance=true", False),
        ("ha=dynamic,ha-rebalance-on-start=1,ha-auto-rebalance-threshold=1", False),
        (None, False),
    ],
)
def test_the_built_in_balancer_needs_both_of_its_options(crs, on):
    assert bool(other_balancer(crs)) is on
