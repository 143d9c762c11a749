"""Keys and values as people type them after `crsd config set`."""

import json

import pytest

from crsd.model.errors import InputError
from crsd.settings.cluster.keys import TABLES, parse_key, show_key
from crsd.settings.cluster.overrides import checked_value, overridden
from crsd.settings.cluster.values import values_at
from tests.support import settings


@pytest.mark.parametrize(
    ("key", "text", "spelt", "value"),
    [
        ("limits.cooldown", "60 min", "limits.cooldown", "1h"),
        ("limits.cooldown", "1d1h1s", "limits.cooldown", "90001s"),
        ("balancer.interval", "250ms", "balancer.interval", "0.25s"),
        (" balancer.steady.cpu_high", "'57%'", "balancer.steady.cpu_high", "57%"),
        ("limits.moves_per_hour", "12", "limits.moves_per_hour", 12),
        ("limits.move_containers", "yes", "limits.move_containers", True),
        ("limits.accept_risks", "backup, file", "limits.accept_risks", ["backup", "file"]),
        ("limits.accept_risks", "[backup,file]", "limits.accept_risks", ["backup", "file"]),
        ("limits.accept_risks", '["backup"]', "limits.accept_risks", ["backup"]),
        ("limits.accept_risks", "", "limits.accept_risks", []),
        ("limits.blackout", "Sat,Sun 01:00-04:00", "limits.blackout", ["Sat,Sun 01:00-04:00"]),
        ("nodes.pve1.example.com.reserve", "8G", 'nodes."pve1.example.com".reserve', "8GiB"),
        ("nodes.pve1.reserve", "8GB", "nodes.pve1.reserve", "8000000000B"),
        ("nodes.pve1.domains.rack", "7", "nodes.pve1.domains.rack", "7"),
        ("guests.vm:101.automation", "never", 'guests."vm:101".automation', "never"),
    ],
)
def test_each_has_one_spelling(key, text, spelt, value):
    assert (show_key(parse_key(key)), checked_value(parse_key(key), text)) == (spelt, value)
    assert parse_key(spelt) == parse_key(key)


@pytest.mark.parametrize(
    ("key", "text", "complaint"),
    [
        ("mode", "auto", "did you mean 'balancer.mode'"),
        ("limits.cooldwn", "1h", "did you mean 'limits.cooldown'"),
        ("balancer.mode=auto", "", "as two words"),
        ("balancer.steady", "{}", "is a table: set one of balancer.steady.cpu_high"),
        ("nodes.a.domains", "{}", "set one of nodes.a.domains.NAME"),
        ("nodes.a.domains.node", "x", "the scope of the node itself"),
        ("leader.lease", "5s", "is set in each node's file"),
        ("", "", "unknown key"),
        ("balancer.mode", "atuo", "balancer.mode: must be .* did you mean 'auto'"),
        ("balancer.mode", '"auto', "must be 'advise'"),
        ("limits.moves_per_node", "99", "must be at most 16"),
        ("limits.memory_ceiling", "0.9", 'write "90%"'),
        ("limits.accept_risks", "backup,bakup", "but is 'bakup'"),
        ("limits.timezone", "../etc", "is not a time zone"),
        ("limits.accept_risks", "[" * 1000, "must be"),
    ],
)
def test_a_mistake_is_named(key, text, complaint):
    with pytest.raises(InputError, match=complaint):
        checked_value(parse_key(key), text)


def test_every_value_reads_back_as_it_is_shown():
    nodes = {"a.b": {"reserve": "1500MB", "domains": {"rack": "r1"}}}
    file = settings(node="a", nodes=nodes, guests={"vm:1": {"accept_risks": ["file"]}}, limits={"timezone": "UTC"})
    values = {show_key(key): json.dumps(value) for table in TABLES for key, value, _ in values_at(file, table)}
    assert overridden(settings(node="a"), values) == (file, [])


def test_a_value_leaves_the_rest_of_its_table_to_the_file():
    file = settings(nodes={"a": {"reserve": "1GiB", "domains": {"rack": "r1", "room": "east"}}})
    node = overridden(file, {"nodes.a.domains.rack": '"r2"'})[0].nodes["a"]
    assert (node.reserve, node.domains) == (2**30, {"rack": "r2", "room": "east"})
    assert file.nodes["a"].domains["rack"] == "r1"
