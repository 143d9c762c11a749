"""Whether the other nodes keep the quorum without one."""

import re

from crsd.drivers.proxmox.api import Api
from crsd.drivers.proxmox.files import Membership
from crsd.drivers.proxmox.values import table
from crsd.model.words.text import count

_NODE = re.compile(r"\bnode\s*\{([^{}]*)\}")
_DEVICE = re.compile(r"\bdevice\s*\{((?:[^{}]|\{[^{}]*\})*)\}")


def quorum_objections(api: Api, members: Membership, corosync: str) -> tuple[str, ...]:
    """`corosync` is the text of corosync.conf. A node that is in no cluster has no quorum to lose."""
    if len(members.nodes) < 2:
        return ()
    corosync = re.sub(r"(?m)^\s*#.*", "", corosync)
    votes = dict.fromkeys(members.nodes, 1)
    votes |= {_value(block, "name"): _votes(block, "quorum_votes", 1) for block in _NODE.findall(corosync)}
    total = sum(votes.values())
    left = sum(votes[node] for node in members.online if node != members.own)
    if device := _DEVICE.search(corosync):
        device_votes = _votes(device[1], "votes", len(votes) - 1 if _value(device[1], "algorithm") == "lms" else 1)
        total += device_votes
        left += device_votes if table(api.get("/cluster/config/qdevice")).get("State") == "Connected" else 0
    needed = 1 if total == 2 and _value(corosync, "two_node") == "1" else total // 2 + 1
    if left >= needed:
        return ()
    way_out = "bring back the votes that are missing, or add a QDevice"
    return (f"without it the cluster has {count(left, 'vote')}, and its quorum takes {needed}: {way_out}",)


def _value(block: str, key: str) -> str:
    found = re.search(rf"(?m)^\s*{key}\s*:\s*(\S+)", block)
    return found[1] if found else ""


def _votes(block: str, key: str, default: int) -> int:
    value = _value(block, key)
    return int(value) if re.fullmatch(r"[0-9]{1,9}", value) else default
