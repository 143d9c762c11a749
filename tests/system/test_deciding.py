"""An operator decides, over Mosquitto and with real QEMU guests."""

import json
import subprocess

import pytest

from tests.support import wait_for
from tests.system.deployment import EAGER, assert_no_daemon_stumbled, at_rest, deploy, let_rounds_pass

pytestmark = pytest.mark.system


def test_crsd_makes_the_moves_that_people_choose_and_leaves_theirs_alone(lab, lab_site):
    site = lab_site
    site.broker().start()
    deploy(site, lab, ["c1"])
    digests = lab.boot("n1", "a", "b", "c")
    site.status(lambda status: sum(node.guests for node in status.nodes) == 3, "the guests")

    def run(command, *arguments, status=0):
        done = site.crsd(command, "--json", *arguments)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    wait_for(lambda: len(site.ask("advice").proposed.chains) == 2, "two advised moves")
    other, chosen = run("advice")["advice"]
    assert run("approve", chosen["id"], "--wait")["state"] == "done"
    let_rounds_pass(site, 3)
    (third,) = set(digests) - {other["name"], chosen["name"]}
    assert lab.placement() == {
        "n1": sorted([other["name"], third]),
        chosen["target"]: [chosen["name"]],
        other["target"]: [],
    }

    assert run("move", third, other["target"], "--wait")["state"] == "done"
    site.leaders["c1"].reload(rules=[{"type": "apart", "guests": [other["sid"], third]}])
    wait_for(lambda: site.ask("explain", sid=third).explanation.rules, "the rule")
    refusal = run("move", other["name"], other["target"], status=3)["refusal"]
    assert refusal["code"] == "rule" and f"vm:{third}" in refusal["reason"]

    # This leaves a node empty, and only the guest that was moved by hand may even that out.
    run("pin", other["name"])
    virsh = ["virsh", "-c", lab[chosen["target"]].uri, "migrate", "--live", "--p2p", "--persistent", "--undefinesource"]
    subprocess.run([*virsh, chosen["name"], lab["n1"].peer_uri], check=True)
    wait_for(lambda: site.events("leader", "moved by others"), "the move to be noticed")
    site.leaders["c1"].reload(**EAGER)
    site.status(lambda status: status.mode == "auto", "the mode to change")
    let_rounds_pass(site, 6)
    assert not at_rest(site).advice and lab.placement()[chosen["target"]] == []
    assert "someone has moved it here" in run("explain", chosen["name"])["summary"]

    made = [one for one in run("history", chosen["name"])["migrations"] if one["outcome"] == "succeeded"]
    assert [(one["work"], one["by"].partition("-")[0]) for one in made] == [
        ("approved", "operator"),
        ("outside", "outside"),
    ]
    assert made[0]["transferred"] > 0
    lab.assert_intact(digests)
    assert_no_daemon_stumbled(site)
