import json
import threading

import pytest

from tests.support import settings, shared, wait_for

both_versions = pytest.mark.parametrize("version", ["8.4", "9.2"])


def settings_for(fake, node="pve1", migration=None, interval="10s", **proxmox):
    table = fake.table(node) | {"patience": "3s", "requests_per_second": 10_000} | proxmox
    agent = {"driver": "proxmox", "interval": interval, "proxmox": table, "migration": migration or {}}
    return settings(node=node, agent=agent)


def informed(driver):
    """A sample for which no fact is still on its way."""

    def complete():
        sample = driver.sample()
        waiting = any("not been read" in blocker for guest in sample.guests for blocker in guest.blockers)
        return None if sample.obstacle or waiting else sample

    wait_for(complete, "a complete sample", 30)
    # The other nodes' facts are fetched on their own, and nothing in a sample says that they are still missing.
    wait_for(lambda: not any(thread.name == "proxmox-facts" for thread in threading.enumerate()), "the errands", 30)
    return wait_for(complete, "a complete sample", 30)


def guests_of(cluster):
    return {guest.sid: guest for guest in cluster.guests}


def recorded(name):
    return json.loads(shared(f"proxmox-data/{name}.json").read_text())


def affinity(name, sign, *sids):
    return {"type": "resource-affinity", "rule": name, "affinity": sign, "resources": ",".join(sids)}


def node_affinity(name, nodes, *sids, **more):
    return {"type": "node-affinity", "rule": name, "nodes": nodes, "resources": ",".join(sids), **more}
