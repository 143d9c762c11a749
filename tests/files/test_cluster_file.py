import copy
import json
import random

import pytest

from crsd.files.cluster_file import MAX_NODES, dump_cluster, load_cluster, parse_cluster
from crsd.model.cluster import Cluster, Guest, Node, Pressure, Rule
from crsd.model.errors import InputError
from crsd.model.words.units import GIB

CLEAN = {
    "format": 1,
    "nodes": [{"name": "pve1", "maxcpu": 16, "maxmem": 64 * GIB}, {"name": "pve2", "maxcpu": 8, "maxmem": 32 * GIB}],
    "guests": [
        {"sid": "vm:100", "node": "pve1", "maxcpu": 2, "maxmem": 8 * GIB, "cpu": 0.5, "tags": ["a", "b"]},
        {"sid": "ct:101", "node": "pve2", "maxcpu": 0, "maxmem": GIB},
    ],
    "rules": [{"type": "nodes", "guests": ["vm:100"], "nodes": {"pve1": 0, "pve2": 0}}],
}
ABSENT = object()


def changed(path, value):
    data = copy.deepcopy(CLEAN)
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    table = data
    for step in steps:
        table = table[step]
    if value is ABSENT:
        del table[last]
    else:
        table[last] = value
    return data


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("format", ABSENT),
        ("format", "1"),
        ("nodes.0.maxcpu", "16"),
        ("nodes.0.maxmem", str(64 * GIB)),
        ("nodes.0.maxmem", 64.0 * GIB),
        ("nodes.0.maxmem", "6.8719476736e10"),
        ("nodes.0.maxmem", "64 gib"),
        ("nodes.0.mem", None),
        ("guests.0.cpu", "0.5"),
        ("guests.0.maxmem", 8 * GIB + 0.25),
        ("guests.0.tags", "a;b"),
        ("guests.0.lock", None),
        ("rules.0.nodes", ["pve1", "pve2"]),
        ("rules.0.nodes.pve1", "0"),
    ],
)
def test_other_spellings_give_the_same_cluster(path, value):
    assert parse_cluster(changed(path, value)) == parse_cluster(CLEAN)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("format", 2, "format: 2 is newer than this release"),
        ("format", True, "format: must be 1, but is true"),
        ("nodes", ABSENT, "nodes: is missing"),
        ("nodes", [], "nodes: cannot be empty"),
        ("nodes", {"pve1": {}}, "nodes: must be a list, in [brackets], but is a table"),
        ("nodes", [{}] * (MAX_NODES + 1), "nodes: has more than the limit of 20,000"),
        ("guest", [], "guest: unknown key; did you mean 'guests'?"),
        ("nodes.0", "pve1", "nodes[0]: must be a table of keys and values, but is 'pve1'"),
        ("nodes.1.name", "pve1", "nodes[1].name (pve1): is also the name of nodes[0]"),
        ("nodes.1.name", 2, "nodes[1].name: must be text, in quotes, but is 2"),
        ("nodes.1.name", "", "nodes[1].name: cannot be empty"),
        (
            "nodes.1.name",
            "x" * 256,
            "String should have at most 255 characters",
        ),
        ("nodes.1.name", "\ud800", "unable to parse raw data as a unicode string"),
        ("nodes.0.maxcpu", 0, "nodes[0].maxcpu (pve1): a node cannot be of size 0"),
        ("nodes.0.maxcpu", 1e-300, "nodes[0].maxcpu (pve1): a node cannot be of size 0"),
        ("nodes.0.maxmem", "0GiB", "nodes[0].maxmem (pve1): a node cannot be of size 0"),
        ("nodes.0.maxmem", ABSENT, "nodes[0].maxmem (pve1): is missing"),
        ("nodes.0.state", "Online", "did you mean 'online'?"),
        ("guests.0.node", "pve11", "guests[0].node (vm:100): there is no node 'pve11'; did you mean 'pve1'?"),
        ("guests.0.migrating_to", "x", "guests[0].migrating_to (vm:100): there is no node 'x'"),
        ("guests.0.migrating_to", "pve1", "the guest is already on 'pve1'"),
        ("guests.1.sid", "vm:100", "guests[1].sid (vm:100): is also the sid of guests[0]"),
        ("guests.1.sid", ABSENT, "guests[1].sid: is missing"),
        ("guests.0.memhots", 1, "guests[0].memhots (vm:100): unknown key; did you mean 'memhost'?"),
        ("guests.0.cpu", -0.5, "guests[0].cpu (vm:100): must be at least 0, but is -0.5"),
        ("guests.0.cpu", float("nan"), "guests[0].cpu (vm:100): must be a finite number"),
        ("guests.0.cpu", "Infinity", "guests[0].cpu (vm:100): must be a finite number"),
        ("guests.0.cpu", "0,5", "must be a number, such as 2 or 0.5, but is '0,5'"),
        ("guests.0.cpu", True, "guests[0].cpu (vm:100): cannot be true"),
        ("guests.0.mem", -1, "guests[0].mem (vm:100): must be at least 0"),
        ("guests.0.mem", "-1GiB", "guests[0].mem (vm:100): a size cannot be negative"),
        ("guests.0.mem", float("inf"), "guests[0].mem (vm:100): must be a finite number"),
        ("guests.0.mem", 2**70, "guests[0].mem (vm:100): must be at most"),
        ("guests.0.mem", 1.5, 'give its unit, as in "1.5GiB"'),
        ("guests.0.mem", "8 gigs", "guests[0].mem (vm:100): '8 gigs' has an unknown unit"),
        ("rules.0.type", "apart", 'rules[0].nodes: belongs to a rule of type "nodes"'),
        ("rules.0.nodes", ABSENT, "rules[0].nodes: is missing"),
        ("rules.0.guests", ["vm:1", "vm:1"], "rules[0].guests: names 'vm:1' twice"),
        ("rules.0.guests", [1.5], "rules[0].guests[0]: must be text"),
        ("rules.0.strikt", False, "rules[0].strikt: unknown key; did you mean 'strict'?"),
    ],
)
def test_mistakes_are_named(path, value, message):
    with pytest.raises(InputError) as raised:
        parse_cluster(changed(path, value), "cluster.json")
    assert str(raised.value).startswith("cluster.json: ")
    assert message in str(raised.value)


def test_a_newer_format_is_named_before_the_keys_that_it_brings():
    with pytest.raises(InputError, match="upgrade crsd"):
        parse_cluster({"zones": [], "nodes": [{"id": 1}], "format": 2})


def test_any_value_in_any_place_is_read_or_refused():
    paths = [*CLEAN, "nodes.0", "guests.0", "rules.0", "rules.0.nodes.pve1"]
    paths += [f"nodes.0.{key}" for key in Node.__slots__] + [f"guests.0.{key}" for key in Guest.__slots__]
    paths += [f"rules.0.{key}" for key in Rule.__slots__]
    values = [None, True, -1, 0, 16**5000, 1e308, float("nan"), "", "x", "\ud800", "9" * 5000, [], [[]], [1], {"": {}}]
    refused = 0
    for path in paths:
        for value in values:
            try:
                cluster = parse_cluster(changed(path, value))
            except InputError as error:
                refused += 1
                assert error.place and len(str(error)) < 400
            else:
                assert parse_cluster(dump_cluster(cluster)) == cluster
    assert refused > len(paths) * len(values) / 2


def test_stats_are_optional_where_nothing_is_known():
    cluster = parse_cluster(
        {"nodes": [{"name": "a", "state": "offline"}], "guests": [{"sid": "vm:1", "node": "a", "state": "unknown"}]}
    )
    assert cluster == Cluster((Node("a", state="offline"),), (Guest("vm:1", "a", state="unknown"),))


def test_toml_has_the_same_keys(tmp_path):
    (tmp_path / "one.toml").write_text('[[nodes]]\nname = "a"\nmaxcpu = 4\nmaxmem = "8GiB"\n')
    assert load_cluster(tmp_path / "one.toml") == Cluster((Node("a", 4, 8 * GIB),))


@pytest.mark.filterwarnings("ignore::crsd.model.words.doubts.InputWarning")
def test_a_dump_reads_back_the_same():
    figure = random.Random(1).random()
    cluster = Cluster(
        (
            Node("a", 8, GIB, figure, 0, 2, 3, "AuthenticAMD", "maintenance"),
            Node("б", 1, 1),
            Node("c", state="offline"),
        ),
        (
            Guest("vm:1", "a", 1, 2, 0, 0, 5, "web", ("t",), "stopped", "backup", ("usb0",), (), "host", "never", "б"),
            Guest("ct:2", "б", resting="parked", allowed_nodes=("a", "elsewhere")),
        ),
        (
            Rule("apart", ("vm:1", "vm:absent"), strict=False, name="HA rule x"),
            Rule("nodes", ("vm:1",), nodes={"a": 2, "б": 0}, failback=False),
            Rule("nodes", ("ct:2",)),
        ),
    )
    assert parse_cluster(json.loads(json.dumps(dump_cluster(cluster)))) == cluster


@pytest.mark.parametrize("reply", [[{"type": "node"}], {"data": []}])
def test_a_reply_of_proxmox_is_named_as_such(tmp_path, reply):
    (path := tmp_path / "resources.json").write_text(json.dumps(reply))
    with pytest.raises(InputError, match="looks like a reply of Proxmox"):
        load_cluster(path)


def with_pressure(pressure):
    return {"nodes": [CLEAN["nodes"][0] | {"pressure": pressure}]}


@pytest.mark.parametrize("written", [45, "45", "45%", " 45 % "])
def test_pressure_is_in_percent_and_is_written_back(written):
    cluster = parse_cluster(with_pressure({"cpu": written}))
    assert cluster.nodes[0].pressure == Pressure(45, None)
    assert parse_cluster(json.loads(json.dumps(dump_cluster(cluster)))) == cluster


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (45, "give it in percent"),
        ({"cpu": True}, "give it in percent"),
        ({"mem": 3}, "did you mean 'memory'"),
        ({"cpu": 450}, "100"),
    ],
)
def test_wrong_pressure_is_named(written, message):
    with pytest.raises(InputError, match=rf"nodes\[0\]\.pressure.*{message}"):
        parse_cluster(with_pressure(written))
