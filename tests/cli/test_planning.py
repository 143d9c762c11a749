"""`crsd plan` and `crsd place` as users run them."""

import json
import os
import re

import pytest
from typer.testing import CliRunner

from crsd.cli.main import app
from crsd.model.errors import InputError
from crsd.model.words.units import GIB
from tests.scheduler.policies.proxmox.direct import VECTORS
from tests.support import ROOT, crsd

PROXMOX = '[balancer]\npolicy = "proxmox"\n'


def lopsided(a="pve1", b="pve2", last="vm:103"):
    guests = [{"sid": sid, "node": a, "maxcpu": 2, "maxmem": "12GiB"} for sid in ("vm:100", "vm:101", "vm:102", last)]
    guests[-1]["lock"] = "backup"
    return {"nodes": [{"name": name, "maxcpu": 16, "maxmem": "64GiB"} for name in (a, b)], "guests": guests}


@pytest.fixture
def files(tmp_path):
    """Saves a cluster and a configuration, and gives the arguments that name them."""

    def save(cluster, config=PROXMOX, encoding="utf-8"):
        text = json.dumps(cluster, indent=1, ensure_ascii=False)
        (tmp_path / "cluster.json").write_text(text, encoding, newline="\r\n")
        (tmp_path / "crsd.toml").write_text(config, encoding, newline="\r\n")
        return tmp_path / "cluster.json", "--config", tmp_path / "crsd.toml"

    return save


def run(*arguments):
    """The command in this process, which is quicker where the process itself is not under test."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_plan_for_people(files):
    done = crsd("plan", *files(lopsided()))
    assert (done.returncode, done.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[1] == "pve1 50% → ███░░░░░░░░░ 25% 75% → ████░░░░░░░░ 38% 4 → 2"
    effect = "evens out pve1 and pve2: memory use goes from 75% to 56% on pve1, and from 0% to 19% on pve2"
    assert f"1. vm:100 pve1 → pve2 {effect}; lowers the imbalance from 100.0% to 50.0%" in lines
    assert "vm:103 on pve1: it is locked (backup)" in lines
    assert lines[-1] == "2 moves would take the imbalance from 100.0% to 0.0%."


def test_plan_for_scripts(files):
    result = json.loads(run("plan", *files(lopsided()), "--json").stdout)
    assert (result["imbalance"], result["imbalance_after"], result["complete"]) == (100, 0, True)
    moves = [(move["sid"], move["source"], move["target"], move["imbalance_after"]) for move in result["moves"]]
    assert moves == [("vm:100", "pve1", "pve2", 50), ("vm:101", "pve1", "pve2", 0)]
    assert [(entry["sid"], entry["reason"], entry["code"]) for entry in result["skipped"]] == [
        ("vm:103", "it is locked (backup)", "locked")
    ]


def test_an_incomplete_drain_exits_with_3_and_still_prints_its_plan(files):
    done = run("plan", *files(lopsided()), "--drain", "pve1", "--json")
    result = json.loads(done.stdout)
    assert (done.exit_code, len(result["moves"]), result["complete"]) == (3, 3, False)
    assert "Incomplete" in run("plan", *files(lopsided()), "--drain", "pve1").stdout


def test_several_drains_and_their_ceiling(files):
    nodes = [{"name": name, "maxcpu": 8, "maxmem": "100GiB"} for name in "abc"]
    guests = [{"sid": f"vm:{name}", "node": name, "maxcpu": 1, "maxmem": "31GiB"} for name in "abc"]
    command = ("plan", *files({"nodes": nodes, "guests": guests}), "--drain", "a", "--drain", "b")
    assert (run(*command).exit_code, run(*command, "--ceiling", "95%").exit_code) == (3, 0)


def test_place(files):
    cluster = lopsided()
    command = ("place", *files(cluster), "--maxcpu", 4, "--maxmem", "16gib")
    nodes = json.loads(run(*command, "--json").stdout)["nodes"]
    assert [(node["name"], node["score"], node["fits"]) for node in nodes] == [("pve2", 1, True), ("pve1", 0, False)]
    assert run(*command).stdout.endswith("pve1 has 9.6 GiB free below 90% (limits.memory_ceiling).\nBest: pve2\n")
    assert "fits on no node" in run("place", *files(cluster), "--maxcpu", 64, "--maxmem", GIB).stdout


def test_place_several(files):
    command = ("place", *files(lopsided()), "--maxcpu", 1, "--maxmem", "4GiB", "--tag", "crsd-apart-web", "--count")
    done = run(*command, 2, "--json")
    assert (done.exit_code, json.loads(done.stdout)["placements"]) == (0, ["pve2", "pve1"])
    done = run(*command, 3)
    assert done.exit_code == 3
    assert done.stdout.endswith("1 guest on pve1\nNo node has room for 1 of the 3 under their rules.\n")
    done = run("place", *files(lopsided()), "--maxcpu", 64, "--maxmem", "4GiB", "--json")
    assert (done.exit_code, json.loads(done.stdout)["placements"]) == (0, [None])
    with pytest.raises(InputError, match="--count"):
        run(*command, 0)


@pytest.mark.parametrize("usage", ["dynamic", "static"])
def test_place_agrees_with_proxmox(files, usage):
    for vector in VECTORS:
        size = [word for key, value in vector["new_guest"].items() for word in (f"--{key}", value)]
        done = run("place", *files(vector["cluster"], f'balancer.usage = "{usage}"'), *size, "--json")
        scores = {node["name"]: node["score"] for node in json.loads(done.stdout)["nodes"]}
        assert scores == pytest.approx(vector[usage]["placement"], abs=1e-9)


@pytest.mark.parametrize("usage", ["dynamic", "static"])
@pytest.mark.parametrize("method", ["bruteforce", "topsis"])
def test_plan_agrees_with_proxmox_wherever_the_move_fits_and_helps(files, usage, method):
    config = f"""{PROXMOX}usage = "{usage}"
        proxmox = {{ method = "{method}", threshold = "0%", margin = "0%" }}
        [limits]
        move_containers = true"""
    compared = 0
    for vector in VECTORS:
        cluster, expected = vector["cluster"], vector[usage][method]
        result = json.loads(run("plan", *files(cluster, config), "--json").stdout)
        assert result["imbalance"] == pytest.approx(vector[usage]["imbalance"], abs=1e-9)
        guest = next(guest for guest in cluster["guests"] if guest["sid"] == expected["sid"])
        node = next(node for node in cluster["nodes"] if node["name"] == expected["target"])
        fits = node["mem"] + guest.get("memhost", guest["mem"]) <= 0.9 * node["maxmem"]
        if fits and guest["maxcpu"] <= node["maxcpu"] and expected["imbalance_after"] < result["imbalance"]:
            assert {key: result["moves"][0][key] for key in expected} == pytest.approx(expected, abs=1e-9)
            compared += 1
    assert compared >= 50


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_give_the_same_plan(files, encoding):
    cluster = lopsided("узел", "東京")
    assert run("plan", *files(cluster, encoding=encoding)).stdout == run("plan", *files(cluster)).stdout


def test_neither_the_hash_seed_nor_the_order_decides_a_tie(files):
    cluster = lopsided()
    cluster["nodes"] += [{**cluster["nodes"][1], "name": name} for name in ("pve3", "pve4")]
    first = crsd("plan", *files(cluster), "--json", env=os.environ | {"PYTHONHASHSEED": "1"})
    backwards = json.dumps({key: entries[::-1] for key, entries in cluster.items()})
    second = crsd("plan", "-", *files({})[1:], "--json", input=backwards, env=os.environ | {"PYTHONHASHSEED": "2"})
    assert json.loads(first.stdout)["moves"]
    assert first.stdout == second.stdout


@pytest.mark.parametrize("command", [["plan"], ["place", "--maxcpu", "1", "--maxmem", "16GiB"]])
def test_names_are_printed_as_text(files, command):
    output = run(*command, *files(lopsided("[red]:smile:", "\x1b[2J", "vm:\u202e\n1"))).stdout
    assert "[red]:smile:" in output
    assert "\\x1b[2J" in output
    assert not {"\x1b", "\u202e"} & set(output)


def test_a_terminal_that_knows_only_ascii(files):
    done = crsd("plan", *files(lopsided("узел")), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "###........." in done.stdout


@pytest.mark.parametrize("config", ["", PROXMOX, PROXMOX + 'usage = "static"', 'balancer.usage = "basic"'])
@pytest.mark.parametrize(
    "cluster",
    [
        {"nodes": lopsided()["nodes"][:1], "guests": lopsided()["guests"]},
        {"nodes": lopsided()["nodes"]},
        {"nodes": lopsided()["nodes"], "guests": [{"sid": "vm:1", "node": "pve1", "maxcpu": 1, "maxmem": 0, "cpu": 0}]},
        {"nodes": [{"name": "a", "state": "offline"}]},
    ],
    ids=["one node", "no guests", "no load", "nothing online"],
)
def test_the_smallest_clusters_are_valid(files, cluster, config):
    assert "No moves." in run("plan", *files(cluster, config)).stdout
    assert run("place", *files(cluster, config), "--maxcpu", 0, "--maxmem", "1GiB").exit_code == 0


def test_a_saved_proxmox_reply_is_read_with_its_gaps_named(files):
    size = {"maxcpu": 8, "maxmem": 32 * GIB, "cpu": 0.5, "mem": 8 * GIB}
    rows = [{"type": "node", "id": f"node/{name}", "node": name, "status": "online", **size} for name in "ab"]
    for reply in (rows, {"data": rows}):
        result = json.loads(run("plan", *files(reply), "--json").stdout)
        assert [(load["name"], load["cpu"]) for load in result["before"]] == [("a", 0.5), ("b", 0.5)]
        assert any("HA rules" in warning for warning in result["warnings"])
    assert "Warning: " in run("place", *files(rows), "--maxcpu", 1, "--maxmem", "1GiB").stdout


def test_a_wrong_file_exits_with_2_and_one_line(files):
    cluster = lopsided()
    cluster["guests"][1]["node"] = "pve11"
    file, *config = files(cluster)
    done = crsd("plan", file, *config, "--json")
    assert (done.returncode, list(json.loads(done.stdout))) == (2, ["error"])
    assert done.stderr == f"crsd: {file}: guests[1].node (vm:101): there is no node 'pve11'; did you mean 'pve1'?\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("plan --drain pve22", "did you mean 'pve2'"),
        ("plan --drain pve1 --ceiling 95", '--ceiling: a share needs its unit: write "95%"'),
        ("plan --drain pve1 --ceiling 99%", "at most 97%"),
        ("plan --ceiling 95%", "add --drain NODE"),
        ("place --maxcpu nan --maxmem 1GiB", "--maxcpu: 'nan' is not a number of cores"),
        ("place --maxcpu -1 --maxmem 1GiB", "--maxcpu: '-1' is not a number of cores"),
        ("place --maxcpu 1 --maxmem 8", '--maxmem: a size needs its unit: write "8GiB"'),
    ],
)
def test_wrong_options(files, command, message):
    with pytest.raises(InputError, match=message):
        run(*command.split(), *files(lopsided()))


def test_the_manual_shows_what_the_commands_print(files):
    manual = (ROOT / "docs/concepts/example.md").read_text()
    file, *config = files(json.loads(re.search(r"```json\n(.*?)```", manual, re.DOTALL)[1]), "")
    examples = re.findall(r"```console\n\$ crsd (\w+) cluster.json(.*?)\n(.*?)```", manual, re.DOTALL)
    assert len(examples) == 2
    for command, options, output in examples:
        assert run(command, file, *config, *options.split()).stdout.split() == output.split()
