"""A figure or a list as people type it gives the clean file's result, or a warning that names the cause."""

import json

import pytest
from typer.testing import CliRunner

import crsd
from crsd.cli.main import app
from crsd.client.offline import read_cluster
from crsd.files.scenario import load_scenario
from crsd.model.words.doubts import InputWarning, warnings_to
from crsd.model.words.units import GIB


def warned(call, *args):
    found = []
    with warnings_to(found.append):
        call(*args)
    return found


def document(guest=(), node=(), guests=1):
    usual = {"node": "a", "maxcpu": 4, "maxmem": "8GiB", "cpu": 3}
    return {
        "nodes": [
            {"name": "a", "maxcpu": 16, "maxmem": "64GiB", "cpu_vendor": "AMD"} | dict(node),
            {"name": "b", "maxcpu": 16, "maxmem": "64GiB", "cpu_vendor": "AMD"},
        ],
        "guests": [{"sid": f"vm:{100 + number}"} | usual | dict(guest) for number in range(guests)],
    }


@pytest.mark.parametrize(
    ("table", "key", "value", "cause"),
    [
        *(("guest", "maxmem", size, "read as bytes") for size in (14, 14336, "14336", 14 * 2**20)),
        *(("guest", key, 4096, "read as bytes") for key in ("mem", "memhost", "preallocated")),
        *(("node", key, 8192, "read as bytes") for key in ("maxmem", "mem", "reserve", "arcsize")),
        ("node", "maxmem", 64 * 2**20, "read as bytes"),
        ("node", "mem", 32 * 2**20, "read as bytes"),
        ("node", "reserve", 4 * 2**20, "read as bytes"),
        *(("guest", "tags", [tag], "one tag") for tag in ("prod|crsd-never", "prod/plb_ignore")),
        ("guest", "maxmem", "8192GiB", "far more than any node"),
        ("guest", "mem", "4096GiB", "far more than its maxmem"),
        ("guest", "takes", {"storage:x": 32}, "read as bytes"),
        ("guest", "cpu", 45, "not percent"),
        ("guest", "maxcpu", 1024, "CPU shares"),
        ("node", "cpu", 45, "not percent"),
        ("node", "cpu", 0.2, "multiply shares by maxcpu"),
        ("node", "maxcpu", 38400, "not MHz"),
        *(("guest", "sid", sid, "read as a VM") for sid in ("CT:100", " ct:100", "lxc/100", "ct100")),
        ("guest", "sid", "vm:100 ", "a space"),
        ("guest", "cpu_model", "cputype=host", 'write "host"'),
        ("guest", "allowed_nodes", ["a", "B"], "did you mean 'b'"),
        ("guest", "needs", ["network:a,storage:b"], "one label"),
        ("guest", "objections", [{"cause": "x", "risk": "Backup"}], "unknown risk"),
    ],
)
def test_a_slip_in_a_cluster_file_is_named(table, key, value, cause):
    (warning,) = warned(crsd.parse_cluster, document(**{table: {key: value}}), "c.json")
    assert warning.startswith(f"c.json: {table}s[0].{key} (")
    assert cause in warning


@pytest.mark.parametrize(
    "guest",
    [
        {"sid": "ct:1", "maxcpu": 64, "maxmem": "16GiB", "mem": 600_000},
        {"maxcpu": 1, "maxmem": "32MiB", "cpu": 1.4, "memhost": "90MiB"},
        {"cpu": 0.2, "cpu_model": "Host,flags=+aes", "mem": 0},
    ],
)
def test_what_real_guests_do_raises_no_alarm(guest):
    assert warned(crsd.parse_cluster, document(guest, {"arcsize": 2880})) == []


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({"tags": ["prod;crsd-never"]}, {"tags": ["prod", "crsd-never"]}),
        ({"tags": ["prod", " crsd-never"]}, {"tags": ["prod", "crsd-never"]}),
        ({"allowed_nodes": ["a, b"]}, {"allowed_nodes": ["a", "b"]}),
        ({"allowed_nodes": ["a", " b"]}, {"allowed_nodes": ["a", "b"]}),
    ],
)
def test_a_list_with_separators_is_the_clean_list(typed, clean):
    assert crsd.parse_cluster(document(typed)) == crsd.parse_cluster(document(clean))


def test_a_rule_and_a_program_may_join_their_items_too():
    rules = [{"type": "apart", "guests": ["vm:100, vm:101"]}]
    assert crsd.parse_settings({"rules": rules}).rules[0].guests == ("vm:100", "vm:101")
    guest = crsd.Guest("vm:1", "a", 1, GIB, tags=("prod;crsd-never",))
    assert not crsd.plan(crsd.Cluster(crsd.parse_cluster(document()).nodes, (guest,)), drain=["a"]).moves


def test_an_unknown_key_in_an_objection_is_refused():
    with pytest.raises(crsd.InputError, match="unknown key 'node'; did you mean 'nodes'"):
        crsd.parse_cluster(document({"objections": [{"cause": "x", "node": ["b"]}]}))


def test_python_callers_get_one_warning_for_each_kind():
    with pytest.warns(InputWarning, match="and 1,999 more like it") as found:
        assert crsd.parse_cluster(document({"maxmem": 14336}, guests=2000)).guests[0].maxmem == 14336
    assert len(found) == 1


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"maxmem": 8192, "mem": 4096}, "read as bytes"),
        ({"cpu": 80}, "not a percentage"),
        ({"cpu": "0,5"}, "is ignored"),
        ({"mem": "4GiB"}, "is ignored"),
        ({"tags": ["crsd-never"]}, "one text"),
        ({"type": "QEMU"}, "row is ignored"),
    ],
)
def test_a_slip_in_a_saved_reply_is_named(tmp_path, row, cause):
    node = {"type": "node", "node": "a", "maxcpu": 8, "maxmem": 64 * GIB, "mem": 8 * GIB, "cpu": 0.5}
    guest = node | {"type": "qemu", "vmid": 100, "status": "running"}
    (tmp_path / "r.json").write_text(json.dumps([node, guest | row]))
    (warning,) = warned(read_cluster, tmp_path / "r.json")
    assert cause in warning


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"limits": {"memory_ceiling": "0.9%"}}, 'write "90%"'),
        ({"limits": {"blackout": ["Mon-Fri 9:00-5:00"]}}, "write 17"),
        ({"agent": {"migration": {"bandwidth": "1Gb"}}}, "not bits"),
        ({"agent": {"libvirt": {"shared_paths": ["/a,/b"]}}}, "one path"),
        ({"mqtt": {"brokers": ["mqtts://a,mqtts://b"]}}, "one address"),
        ({"nodes": {"a": {"reserve": "4MiB"}}}, "check the unit"),
        ({"guests": {"vm:1,vm:2": {"automation": "never"}}}, "one name"),
        ({"cluster": "prod "}, "a space"),
    ],
)
def test_a_slip_in_the_configuration_is_named(data, cause):
    (warning,) = warned(crsd.parse_settings, data)
    assert cause in warning


def scenario(folder, time=lambda t: t, cpu=lambda n: 2, mem=4 * GIB, guests=3, **conditions):
    (folder / "cluster.json").write_text(json.dumps(document(guests=3)))
    (folder / "scenario.json").write_text(json.dumps({"duration": "1h"} | conditions))
    rows = (f"{time(t)},vm:{100 + n},{cpu(n)},{mem},\n" for t in range(0, 3600, 300) for n in range(guests))
    (folder / "trace.csv").write_text("time,id,cpu,mem,memhost\n" + "".join(rows))
    return folder


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_time_is_read_in_any_unit(tmp_path, per_second):
    folder = scenario(tmp_path, lambda t: (1_740_000_000 + t) * per_second)
    assert warned(load_scenario, folder) == []
    trace = load_scenario(folder).trace
    assert (trace.origin_s, trace.times[-1]) == (1_740_000_000, 3300)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"time": lambda t: f"{45717 + t / 86400:.6f}"}, "day number"),
        ({"time": lambda t: t * 1000}, "only 1h is replayed"),
        ({"time": lambda t: t // 60}, "rows end at 55s"),
        ({"time": lambda t: t + 7200}, "first row is at 2h"),
        ({"duration": 60}, "only 1m is replayed"),
        ({"duration": "7d"}, "rows end at 55m"),
        ({"cpu": lambda n: 50}, "not percent"),
        ({"cpu": lambda n: 0.9 + n / 50}, "not shares"),
        ({"mem": 4096}, "read as bytes"),
        ({"guests": 2}, "vm:102: is running but has no row"),
        ({"bandwidth": 1000}, "1000 B per second"),
        ({"bandwidth": "10Gb"}, "not bits"),
        ({"start": 45717}, "1970-01-01"),
    ],
)
def test_a_slip_in_a_scenario_is_named(tmp_path, change, cause):
    (warning,) = warned(load_scenario, scenario(tmp_path, **change))
    assert cause in warning


def test_a_nodes_memory_in_kib_is_named_in_a_trace(tmp_path):
    with (scenario(tmp_path) / "trace.csv").open("a") as trace:
        trace.write(f"3300,node:a,7,{32 * 2**20},\n")
    (warning,) = warned(load_scenario, tmp_path)
    assert "mem of node:a: is read as bytes" in warning


def test_failing_guests_may_be_joined(tmp_path):
    assert load_scenario(scenario(tmp_path, failing=["vm:100, vm:101"])).failing == {"vm:100", "vm:101"}


@pytest.mark.parametrize("command", ["check-config", "plan {}/cluster.json", "simulate {}"])
def test_commands_warn_on_standard_error_and_in_their_json(tmp_path, command):
    config = scenario(tmp_path) / "crsd.toml"
    config.write_text('[nodes.a]\nreserve = "4MiB"\n')
    done = CliRunner().invoke(app, [*command.format(tmp_path).split(), "--json", "--config", str(config)])
    (warning,) = json.loads(done.stdout)["warnings"]
    assert warning == f'{config}: nodes."a".reserve: is only 4 MiB: check the unit'
    assert done.stderr.count(f"Warning: {warning}\n") == 1
