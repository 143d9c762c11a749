"""What the leader and the agents pass on, and tell, so that no move does harm."""

import asyncio
import io
import subprocess
from dataclasses import replace

import pytest
from rich.console import Console

from crsd.cli.views.status import status_view
from crsd.client.api import Client
from crsd.client.drain import plan_drain
from crsd.client.results import StatusResult
from crsd.daemon.metrics.leader import leader_metrics
from crsd.doctor.cluster import judge
from crsd.model.cluster import Node, Rule, Stranding
from crsd.model.moves import risk_warnings
from crsd.model.words.units import GIB
from crsd.protocol.agent import Info
from crsd.protocol.codec import encode
from crsd.protocol.topics import CHANNELS, Envelope
from tests.leader.rig import Rig, vm

ADVISE = {"mode": "advise"}


def errors(rig):
    return [found for found in judge(rig.status(), rig.leader.settings, ()) if found.level == "error"]


def metric(rig, name):
    return next(own.samples[0].value for own in leader_metrics(rig.leader, rig.now, rig.now) if own.name == name)


def shown(rig):
    out = Console(file=io.StringIO(), width=60)
    out.print(status_view(StatusResult.of(rig.status()), plain=True), crop=False)
    return out.file.getvalue()


def test_a_drains_risk_is_explained_and_reaches_the_driver_and_the_target_reserves_the_arrival_size():
    rig = Rig([vm(1, "a", preallocated=20 * GIB)], nodes="ab", balancer=ADVISE)
    rig.nodes = {"a": replace(rig.nodes["a"], cpu_vendor="Intel"), "b": replace(rig.nodes["b"], cpu_vendor="AMD")}
    plan = rig.ready().ask("plan", nodes=("a",)).plan
    assert list(plan.warnings) == [
        "the risk 'cpu-vendor' is taken for vm:1: a live move from Intel to AMD can crash the guest"
    ]
    rig.ask("drain", nodes=("a",), risks=plan.moves[0].risks)
    rig.until(lambda: rig.migrating)
    assert [spec.risks for spec in rig.migrating] == [("cpu-vendor",)]
    assert StatusResult.of(rig.status()).migrations[0].risks == ("cpu-vendor",)
    assert rig.machines["b"].journal.holds["vm:1"].memory == 20 * GIB


@pytest.mark.parametrize("leader_gives_causes", [True, False])
def test_a_dry_run_gives_the_causes_of_its_risks(monkeypatch, leader_gives_causes):
    if not leader_gives_causes:
        monkeypatch.setattr("crsd.scheduler.whole_plan.explained_risks", lambda moves, *_: risk_warnings(moves))
    rig = Rig([vm(1, "a")], nodes="ab", balancer=ADVISE)
    rig.nodes = {"a": replace(rig.nodes["a"], cpu_vendor="Intel"), "b": replace(rig.nodes["b"], cpu_vendor="AMD")}

    class RigSession:
        async def ask(self, verb, **fields):
            return rig.ask(verb, **fields)

    client = Client(rig.ready().leader.settings)
    client._session = RigSession()
    assert asyncio.run(plan_drain(client, ["a"])).warnings == (
        "the risk 'cpu-vendor' is taken for vm:1: a live move from Intel to AMD can crash the guest",
    )


def test_a_drain_takes_no_risk_that_it_did_not_warn_of_when_the_safe_target_goes_away():
    rig = Rig([vm(1, "a")], candidates="a", balancer=ADVISE)
    rig.nodes = {name: replace(node, cpu_vendor="AMD" if name == "c" else "Intel") for name, node in rig.nodes.items()}
    rig.ready().ask("pause")
    rig.ask("drain", nodes=("a",))
    rig.kill("b")
    rig.run(60)
    rig.ask("resume")
    rig.run(120)
    (drain,) = rig.status().drains
    assert not rig.started and drain.state == "stuck"
    assert drain.left[0].refusal.detail.endswith("`crsd drain a` again warns of the risk that is left, and takes it")

    (move,) = rig.ask("plan", nodes=("a",), balance=False).plan.moves
    rig.ask("drain", nodes=("a",), risks=move.risks)
    rig.until(lambda: rig.where("vm:1") == "c")
    rig.ask("undrain", nodes=("a",))
    assert rig.leader.balancer.writer.ledger.drain_risks == {}


def test_a_guest_that_someone_else_moves_counts_once_on_its_target_and_keeps_a_drain_open():
    rig = Rig([vm(1, "a", lock="migrate")], balancer=ADVISE)
    rig.nodes["b"] = replace(rig.nodes["b"], mem=7 * GIB)
    rig.extras = {"a": {"leaving": {"vm:1": "b"}}, "b": {"arriving": {"vm:1": 5 * GIB}}}
    cluster = rig.ready().ask("snapshot").cluster
    assert (cluster.guests[0].migrating_to, cluster.nodes[1].mem) == ("b", 2 * GIB)
    rig.ask("drain", nodes=("b",))
    rig.run(60)
    assert [(drain.state, drain.remaining) for drain in rig.status().drains] == [("running", 1)]
    assert not rig.started and not rig.ask("history").records


def test_a_stranded_guest_is_told_everywhere_and_logged_once():
    command = "qm unlock 1 && qm resume 1 --nocheck 1 --skiplock 1  # on a, where its disks and its memory are"
    rig = Rig([vm(1, "a", stranded=Stranding("it is frozen", (command,)))]).ready()
    rig.run(60)
    assert [(found.detail, found.fix) for found in errors(rig)] == [("vm:1 on a: it is frozen", command)]
    assert f"  {command}\n" in shown(rig)
    assert metric(rig, "crsd_stranded_guests") == len(rig.logged("guest stranded")) == 1


@pytest.mark.parametrize(("driver", "stop"), [("libvirt", "destroy"), ("proxmox", "qm stop 1")])
def test_the_commands_for_a_doubled_guest_stop_nothing_when_pasted(driver, stop):
    guest = vm(1, "a", name="it's $(echo x)\necho y")
    rig = Rig([guest], balancer=ADVISE)
    rig.driver = driver
    rig.extras["b"] = {"guests": (guest,)}
    for node in "ab":
        rig.boot(node)
    rig.ready().run(30)
    [found] = errors(rig)
    assert found.fix.count(stop) == 2
    script = f"virsh() {{ echo $# $3; }}; qm() {{ echo $# $1; }}\n{found.fix}"
    ran = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert ran == ("5 domstate\n" if driver == "libvirt" else "3 status\n") * 2


def test_a_pool_rule_is_an_error_beside_a_proxmox_agent_of_the_first_release():
    rig = Rig([vm(1, "a", pool="web")], balancer=ADVISE)
    rig.extras["a"] = {"rules": (Rule("apart", (), pool="web"),)}
    assert not errors(rig.ready())
    old = rig.leader.receiver.agents["b"].info.model_copy(update={"driver": "proxmox", "tells_pools": False})
    rig.lose = lambda envelope, _: isinstance(envelope.message, Info) and envelope.message.tells_pools
    rig.send(Envelope("b", old))
    rig.run(20)
    assert ["cannot see on b" in found.detail for found in errors(rig)] == [True]


def test_free_space_reaches_the_leader_without_new_facts():
    rig = Rig([]).ready()
    revision = rig.leader.receiver.agents["a"].info.revision
    rig.nodes["a"] = replace(rig.nodes["a"], free={"storage:local": GIB})
    rig.run(10)
    assert rig.ask("snapshot").cluster.nodes[0].free == {"storage:local": GIB}
    assert rig.leader.receiver.agents["a"].info.revision == revision


def test_facts_carry_no_empty_new_field_and_a_full_node_fits():
    def info(**facts):
        guests = tuple(vm(number, "a", **facts) for number in range(2000))
        return encode(Info(revision="1", interval_s=10, node=Node("a", 1, 1), guests=guests))

    assert b'"needs"' not in info() and b'"tags"' in info()
    needy = info(needs=tuple(f"storage:a-storage-with-a-long-name-{number}" for number in range(6)))
    assert len(needy) < CHANNELS["info"].max_bytes / 2
    assert len(Info.from_json(needy).guests[0].needs) == 6


def test_a_node_whose_agent_lives_is_not_called_offline():
    rig = Rig([]).ready()
    rig.extras["a"] = {"obstacle": "no quorum"}
    rig.kill("c")
    rig.run(50)
    assert "a (no fresh stats)" in shown(rig) and "c (offline)" in shown(rig)


def test_a_stopped_definition_does_not_hide_a_running_copy_on_a_silent_node():
    rig = Rig([vm(1, "c")], balancer=ADVISE)
    rig.extras["a"] = {"guests": (vm(1, "a", state="stopped"),)}
    rig.ready().kill("c")
    rig.run(40)
    rig.ask("drain", nodes=("a",))
    rig.run(60)
    assert [(guest.node, guest.state) for guest in rig.ask("snapshot").cluster.guests] == [("c", "unknown")]
    assert not rig.started
