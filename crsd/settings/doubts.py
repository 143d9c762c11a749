"""Settings that are valid, but more likely a slip."""

import re
from collections.abc import Iterator
from typing import Any

from crsd.files.plausible import Slip, bandwidth_slip, space_slip
from crsd.model.words.doubts import Doubts
from crsd.model.words.units import MIB, show_size
from crsd.settings.schema import Settings

_TWELVE_HOUR_CLOCK = re.compile(r"(?<!\d)(0?[6-9]|1[0-2]):\d\d\s*\W\s*([1-5]):\d\d")


def doubt_settings(settings: Settings, data: Any, doubts: Doubts) -> None:
    """Note what is doubtful. `data` is what the settings were read from."""
    for key in ("agent", "migration", "bandwidth"):
        data = data.get(key) if isinstance(data, dict) else None
    if slip := bandwidth_slip(data, settings.agent.migration.bandwidth or 0):
        doubts.add("bandwidth", "agent.migration.bandwidth", slip)
    for place, cause in (*_numbers(settings), *_lists(settings), *_names(settings)):
        doubts.add(re.split(r'\[|\."', place)[0], place, cause)


def _numbers(settings: Settings) -> Iterator[Slip]:
    balancer = settings.balancer
    shares = {
        "limits.memory_ceiling": settings.limits.memory_ceiling,
        "balancer.steady.cpu_high": balancer.steady.cpu_high,
        "balancer.steady.memory_high": balancer.steady.memory_high,
        "balancer.steady.pressure_high": balancer.steady.pressure_high,
        "balancer.proxmox.threshold": balancer.proxmox.threshold,
        "balancer.proxmox.margin": balancer.proxmox.margin,
    }
    for key, share in shares.items():
        if 0 < share < 0.01:
            yield key, f'is less than one percent: for a share of {100 * share:g}, write "{10_000 * share:g}%"'
    for name, node in settings.nodes.items():
        if 0 < node.reserve < 64 * MIB:
            yield f'nodes."{name}".reserve', f"is only {show_size(node.reserve)}: check the unit"


def _lists(settings: Settings) -> Iterator[Slip]:
    for key, urls in (
        ("mqtt.brokers", settings.mqtt.brokers),
        ("leader.etcd.endpoints", settings.leader.etcd.endpoints),
    ):
        for url in urls:
            if re.search(r"[,;\s]", url.strip()):
                yield key, f"{url!r} is read as one address: give each its own quotes"
    for path in map(str, settings.agent.libvirt.shared_paths):
        if re.search(r"[,;:\s]/", path) or not path.startswith("/") or path != path.strip():
            yield "agent.libvirt.shared_paths", f"{path!r} is read as one path: write each in full, in its own quotes"
    for window in settings.limits.blackout:
        if match := _TWELVE_HOUR_CLOCK.search(window):
            yield "limits.blackout", f"{window!r} ends the next morning: for the afternoon write {int(match[2]) + 12}"


def _names(settings: Settings) -> Iterator[Slip]:
    for key, name in (("cluster", settings.cluster), ("node", settings.node)):
        if slip := space_slip(name):
            yield key, slip
    names = [
        *(("nodes", name) for name in settings.nodes),
        *(("guests", name) for name in settings.guests),
        *(("agent.libvirt.peers", name) for name in settings.agent.libvirt.peers),
    ]
    for index, rule in enumerate(settings.rules):
        names += [(f"rules[{index}]", name) for name in (*rule.guests, *rule.nodes, rule.pool, rule.tag)]
    for place, name in names:
        if re.search("[,;]", name):
            yield place, f"{name!r} is read as one name: write each on its own"
        elif slip := space_slip(name):
            yield place, slip
