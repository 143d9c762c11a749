"""`crsd plan` and `crsd place` without a file, against a real broker, agents and leader."""

import json

import pytest

from tests.support import wait_for

pytestmark = pytest.mark.system


def test_plan_and_place_ask_the_leader_and_move_nothing(site, mosquitto, tmp_path):
    nodes = [{"name": name, "maxcpu": 16, "maxmem": "64GiB"} for name in "ab"]
    guests = [{"sid": f"vm:{number}", "node": "a", "maxcpu": 2, "maxmem": "8GiB", "cpu": 1} for number in range(4)]
    (tmp_path / "cluster.json").write_text(json.dumps({"nodes": nodes, "guests": guests}))
    site.configure(agent={"sim": {"cluster_file": tmp_path / "cluster.json"}}, balancer={"policy": "proxmox"})
    unanswered = site.crsd("place", "--maxcpu", 2, "--maxmem", "8GiB", "--json")
    assert (unanswered.returncode, list(json.loads(unanswered.stdout))) == (1, ["error"])

    for daemon in (site.agent("a"), site.agent("b"), site.leader("a")):
        daemon.start()
    site.elected()

    def ask(*arguments):
        return json.loads(site.crsd(*arguments, "--json").stdout or "{}")

    wait_for(lambda: ask("plan").get("moves"), "a plan with moves")
    assert [move["target"] for move in ask("plan", "--drain", "a")["moves"]] == ["b"] * 4
    assert [node["name"] for node in ask("place", "--maxcpu", 2, "--maxmem", "8GiB")["nodes"]] == ["b", "a"]
    assert site.crsd("plan", "--drain", "c").returncode == 2
    assert [(load["guests"], load["state"]) for load in ask("plan")["before"]] == [(4, "online"), (0, "online")]
