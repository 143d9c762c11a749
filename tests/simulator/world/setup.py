"""The cluster and the settings that a seed picks. Waits are short, so that minutes hold what days would."""

import random
from dataclasses import dataclass
from typing import Any

from crsd.model.cluster import Guest, Node, Rule
from crsd.model.words.units import GIB
from crsd.settings.schema import Settings

CORES = 16
HOST_MEMORY = 2 * GIB
"""What a node uses without its guests."""


@dataclass(frozen=True, slots=True)
class Setup:
    settings: Settings
    nodes: tuple[Node, ...]
    guests: tuple[Guest, ...]
    rules: tuple[Rule, ...]
    candidates: tuple[str, ...]
    storm_s: float
    """When the faults stop."""


def draw_setup(rng: random.Random) -> Setup:
    nodes = tuple(Node(f"n{n + 1}", CORES, rng.choice((48, 64)) * GIB) for n in range(rng.choice((2, 3, 3, 3, 4, 5))))
    names = [node.name for node in nodes]
    guests = _draw_guests(rng, nodes)
    candidates = sorted(rng.sample(names, min(rng.choice((1, 2, 2, 2, 3)), len(names))))
    rules = _draw_rules(rng, names, guests)
    return Setup(_draw_settings(rng, names), nodes, guests, rules, tuple(candidates), rng.uniform(130, 230))


def _draw_guests(rng: random.Random, nodes: tuple[Node, ...]) -> tuple[Guest, ...]:
    guests: list[Guest] = []
    for node in nodes:
        room = rng.uniform(0.75, 0.95) if node is nodes[0] else rng.uniform(0.1, 0.7)
        used = HOST_MEMORY
        for _ in range(5 if node is nodes[0] else 3):
            mem = rng.choice((2, 4, 8, 12)) * GIB
            if used + mem <= room * node.maxmem:
                used += mem
                sid = f"{'ct' if rng.random() < 0.1 else 'vm'}:{100 + len(guests)}"
                cpu = rng.uniform(2.5, 5) if node is nodes[0] else rng.uniform(0, 1)
                guests.append(Guest(sid, node.name, 8, mem, round(cpu, 1), mem))
    return tuple(guests)


def _draw_rules(rng: random.Random, names: list[str], guests: tuple[Guest, ...]) -> tuple[Rule, ...]:
    """Strict rules over separate guests, so that none contradicts another. Some are broken from the start."""
    free = [guest.sid for guest in guests]
    rules = []
    if rng.random() < 0.35:
        size = min(rng.choice((2, 2, 3)), len(free))
        rules.append(Rule("together", tuple(free[:size]), name="together"))
        del free[:size]
    rng.shuffle(free)
    if len(free) >= 2 and rng.random() < 0.5:
        rules.append(Rule("apart", (free.pop(), free.pop()), name="apart"))
    if free and rng.random() < 0.3:
        rules.append(
            Rule("nodes", (free.pop(),), nodes=dict.fromkeys(rng.sample(names, len(names) - 1), 0), name="pin")
        )
    return tuple(rules)


def _draw_settings(rng: random.Random, names: list[str]) -> Settings:
    lease_s, interval_s = rng.choice(((15, 10), (15, 10), (15, 10), (20, 5), (10, 10), (30, 10)))
    etcd = rng.random() < 0.5
    brokers = rng.choice((1, 2, 2, 3)) if etcd else 1
    tables: dict[str, Any] = {
        "node": names[0],
        "mqtt": {"brokers": [f"mqtts://broker{n + 1}.invalid" for n in range(brokers)]},
        "agent": {"interval": f"{interval_s}s"},
        "leader": {"election": "etcd" if etcd else "mqtt", "lease": f"{lease_s}s"},
        "balancer": {
            "mode": "auto",
            "policy": rng.choice(("steady", "proxmox")),
            "steady": {"hold": "0s", "eagerness": 5},
            "proxmox": {"hold": 0, "threshold": "10%", "margin": "5%"},
        },
        "limits": {
            "cooldown": f"{rng.choice((40, 120, 240))}s",
            "backoff": f"{rng.choice((5, 15, 30))}s",
            "max_attempts": rng.choice((1, 2, 2, 3)),
            "moves_per_node": rng.choice((1, 2, 2)),
            "moves_per_hour": rng.choice((3, *[1000] * 7)),
            "move_containers": True,
        },
        "nodes": {rng.choice(names): {"reserve": f"{rng.choice((0, 0, 4))}GiB"}},
    }
    return Settings.model_validate(tables)
