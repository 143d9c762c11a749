"""A whole roll of the fake cluster, with Ceph and HA: the real daemons and the shipped root scripts."""

import contextlib

from tests.cli.live.stage import Stage
from tests.drivers.proxmox.fake.ceph import FakeCeph
from tests.drivers.proxmox.helpers import node_affinity
from tests.drivers.upkeep.machine import RootMachine
from tests.support import wait_for
from tests.system.site import merged


def test_ha_and_ceph_are_ready_for_each_update_and_the_next_node_waits_for_recovery(fake, tmp_path):
    ceph = fake.ceph = FakeCeph(tuple(fake.nodes))
    with fake.changing():
        fake.add("vm:100", "pve1")
        held = fake.add("vm:101", "pve1", ha={})
        fake.rules = [node_affinity("home", "pve1:2,pve2:1", held.sid)]
    updates = []

    def obey(calls):
        with fake.changing():
            for call in calls:
                match call.split():
                    case ["ha-manager", "crm-command", "node-maintenance", switch, node]:
                        fake.nodes[node].ha_state = "maintenance" if switch == "enable" else "online"
                        held.node = "pve2" if fake.nodes["pve1"].ha_state == "maintenance" else "pve1"
                    case ["ceph", "osd", switch, flag]:
                        {"set": ceph.flags.add, "unset": ceph.flags.discard}[switch](flag)

    def updating(node):
        here = [sid for sid, guest in fake.guests.items() if guest.node == node]
        updates.append((node, here, fake.nodes[node].ha_state, set(ceph.flags)))
        if node == "pve1":
            ceph.warn("PG_DEGRADED", "Degraded data redundancy: 129 pgs degraded")
        (machines[node].root / "go-on").touch()

    with contextlib.ExitStack() as stack:
        machines = {
            node: stack.enter_context(RootMachine(tmp_path / f"root-{node}", node, obey)) for node in fake.nodes
        }
        stage = stack.enter_context(contextlib.closing(Stage(tmp_path)))
        stage.nodes = tuple(fake.nodes)
        for node, machine in machines.items():
            machine.write(machine.script, "touch begun; until [ -e go-on ]; do /bin/sleep 0.05; done")
            stack.callback((machine.root / "go-on").touch)
            own = {"driver": "proxmox", "proxmox": fake.table(node, requests_per_second=1000)}
            stage.tables = merged(stage.tables, {"agent": own})
            stage.start_daemon("agent", node).units = machine.units
        stage.start_daemon("leader", "pve3")
        stage.until(lambda status: [node.state for node in status.nodes] == ["online"] * 3)
        wait_for(lambda: not any(node.blockers for node in stage.ask("plan_roll").outlook.nodes), "the facts", 30)

        roll = stage.begin("roll", "pve1", "pve2")
        for node in ("pve1", "pve2"):
            wait_for(
                lambda n=node: (machines[n].root / "begun").exists() or roll.poll() is not None, f"{node}'s update"
            )
            assert roll.poll() is None, roll.communicate()
            updating(node)
            if node == "pve1":
                stage.until(lambda status: "recovering: Ceph warns of PG_DEGRADED" in status.roll.summary)
                ceph.checks.clear()
        assert roll.wait(60) == 0, roll.communicate()

    assert updates == [(node, [], "maintenance", {"noout"}) for node in ("pve1", "pve2")]
    assert (ceph.flags, {node.ha_state for node in fake.nodes.values()}) == (set(), {"online"})
    assert [(sid, target == "pve1") for sid, _, target in fake.workers.moved] == [("vm:100", False), ("vm:100", True)]
