"""`crsd node remove` against running daemons that `crsd setup` did not set up."""

import subprocess
import time

from crsd.setup.nodes.running import RunningCluster
from tests.cli.live.stage import guest


def test_a_node_with_guests_is_refused_until_it_is_dead(stage):
    stage.start([guest("vm:1", "n3")])
    assert "n3 still runs 1 guest (vm:1)" in stage.json("node remove", "n3", status=3)["problems"][0]
    cluster = RunningCluster(stage.config)
    stage.stop("agent n3")
    stopped_s = time.monotonic()
    stage.until(lambda status: not status.agents[-1].live)
    assert cluster.await_members(["n1", "leader-n1"]) == []
    assert cluster.reporting(stopped_s) == {"n1", "n2", "leader-n1"}

    assert "Done" in stage.crsd("node remove", "n3", "--reason", "sold", stdin=subprocess.DEVNULL).stdout
    stage.until(lambda status: [agent.name for agent in status.agents] == ["n1", "n2"])
    assert [order["reason"] for order in stage.json("history")["orders"]] == ["sold"]
    again = stage.json("node remove", "n3")
    assert (again["changed"], again["warnings"][0].startswith("the leaders know no node 'n3'")) == (False, True)
