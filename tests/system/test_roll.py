"""A rolling update of the lab, in which every node takes its candidate and the only broker down with it."""

import json

import pytest

from tests.support import CRSD, wait_for
from tests.system.deployment import assert_no_daemon_stumbled, at_rest, deploy
from tests.system.lab import NODES
from tests.system.processes import Process

pytestmark = pytest.mark.system


def test_a_roll_restarts_everything_and_each_guest_ends_at_home_after_two_migrations(lab, lab_site):
    site = lab_site
    broker = site.broker().start()
    site.configure(limits={"backoff": "1s"})
    deploy(site, lab, NODES)
    homes = {"n1": ["a"], "n2": ["b"], "n3": ["c"]}
    digests = {name: digest for node, names in homes.items() for name, digest in lab.boot(node, *names).items()}
    first_epoch = at_rest(site).epoch
    site.status(lambda status: sum(node.guests for node in status.nodes) == len(digests), "every guest")

    update = f'cd {site.folder}; echo "$CRSD_NODE" >> down; until [ -e "$CRSD_NODE.up" ]; do sleep 0.1; done'
    command = ["env", f"XDG_STATE_HOME={site.folder}", *CRSD, "roll", "--json", "--run", update]
    roll = site.add(Process("roll", site.folder, [*command, "--config", site.config_file])).start()
    (down := site.folder / "down").touch()

    for node in NODES:
        wait_for(lambda node=node: roll.check() and node in down.read_text(), f"the update of {node}", 180)
        assert (lab[node].qemu_processes(), lab.placement()[node]) == ({}, [])

        parts = (lab[node], broker, site.agents[node], site.leaders[node])
        for part in parts:
            part.kill()
        for part in parts:
            part.start()
        (site.folder / f"{node}.up").touch()
    wait_for(lambda: not roll.running, "the roll to end", 180)

    result = json.loads(roll.log.splitlines()[-1])
    assert (roll.popen.returncode, result["state"], down.read_text().split()) == (0, "done", list(NODES))
    assert lab.placement() == homes
    lab.assert_intact(digests)
    assert {name: sum(node.starts(name) for node in lab.nodes) for name in digests} == dict.fromkeys(digests, 1 + 2)
    assert sum(migration["outcome"] == "succeeded" for migration in result["migrations"]) == 2 * len(digests)
    status = at_rest(site)
    assert (status.drains, status.paused, status.epoch > first_epoch) == ((), False, True)
    assert_no_daemon_stumbled(site)
