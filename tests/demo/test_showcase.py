"""`crsd demo --web`, as a user runs it."""

import json
import signal

from crsd.demo.showcase import FAILING, TIED
from tests.cli.live.test_demo import running_demo
from tests.web.visits import opened, whole


def test_it_advises_on_a_cluster_with_a_past_and_says_that_this_is_made_up(tmp_path):
    with running_demo(tmp_path / "tmp", "--web", "--json") as demo:
        with opened(json.loads(demo.stdout.readline())["address"]) as console:
            assert "their past are made up" in whole(console, "/")
            assert "CPU peaked at" in whole(console, "/nodes/pve1")
            advice, history = (console.get(f"/api/v1/{path}").json() for path in ("advice", "history"))
            roll = console.post("/api/v1/roll", json={"dry_run": True}, headers={"Origin": str(console.base_url)})
        demo.send_signal(signal.SIGINT)
        assert (demo.communicate(), demo.returncode) == (("", ""), 0)
    assert advice["advice"][0]["source"] == "pve1"
    assert {one["reason"] for one in history["migrations"]} == {"made up for the demo"}
    assert [one["name"] for one in history["migrations"] if one["outcome"] == "failed"] == [FAILING]
    blockers = {node["name"]: [guest["name"] for guest in node["blockers"]] for node in roll.json()["nodes"]}
    assert blockers == {"pve1": [], "pve2": [], "pve3": [], "pve4": [], "pve5": [TIED]}
