"""Runs every check that this machine's credentials allow."""

import contextlib
from collections.abc import Iterator

from crsd.doctor import broker, cluster, credentials, machine, notify
from crsd.doctor.credentials import Logins
from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.files import PveFiles
from crsd.model.hypervisor import Finding
from crsd.settings.schema import Settings
from crsd.version import VERSION


def examine(settings: Settings) -> Iterator[Finding]:
    """The findings, from this machine outwards, each as soon as it is known."""
    about = f"cluster {settings.cluster}, node {settings.node}, mode {settings.balancer.mode}"
    yield Finding("configuration", "ok", f"crsd {VERSION}, {about}")
    held = credentials.held_here(settings)
    logins: Logins = yield from credentials.check(settings, held)

    is_node = "agent" in held or settings.agent.proxmox.root.is_dir()
    if is_node:
        yield from machine.check_driver(settings)
    else:
        yield Finding("driver", "ok", "not checked, as it is the agent's")
    if is_node or "leader" in held:
        yield from machine.check_state(settings.state_dir)
        yield from machine.check_services(settings, held)

    if "leader" in held:
        yield from notify.check(settings)

    can_ask = False
    for url in settings.mqtt.brokers:
        can_ask |= yield from broker.check(url, settings, logins)
    if settings.leader.election == "etcd" and "leader" in held:
        yield from cluster.check_etcd(settings)
    if can_ask:
        yield from cluster.check(settings, _expected_nodes(settings))
    elif logins and "operator" not in held:
        yield Finding(
            "agents", "ok", "not checked, nor are versions and settings: that takes an operator's credentials"
        )


def _expected_nodes(settings: Settings) -> set[str]:
    """The nodes that should have an agent. The leader knows only those that have reported."""
    nodes = {*settings.nodes, *settings.agent.libvirt.peers}
    if settings.agent.proxmox.root.is_dir():
        with contextlib.suppress(DriverError):
            nodes.update(PveFiles(settings.agent.proxmox.root).members().nodes)
    return nodes
