"""A node's survey. The guests are asked for last, and of the API, since the stats in /etc/pve are seconds old."""

from collections.abc import Iterator
from dataclasses import replace

from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.files import Membership, PveFiles
from crsd.drivers.proxmox.ha.manager import Ha
from crsd.drivers.proxmox.migration.precheck import NO_QUORUM
from crsd.drivers.proxmox.upkeep.ceph import survey_ceph
from crsd.drivers.proxmox.upkeep.quorum import quorum_objections
from crsd.drivers.proxmox.values import rows, sid_of
from crsd.model.survey import Survey
from crsd.model.words.text import listed


def survey(api: Api, files: PveFiles, members: Membership, *, thorough: bool) -> Survey:
    """See `Driver.survey`."""
    node = members.own
    ceph = survey_ceph(api, node, thorough=thorough)
    quorum = quorum_objections(api, members, files.corosync()) if thorough else ()
    ha = files.ha(members.nodes)
    sids = [sid for sid, listing in files.listings().items() if listing.node == node]
    return replace(
        ceph,
        faults=ceph.faults if members.quorate else (NO_QUORUM,),
        objections=(*quorum, *ceph.objections),
        maintenance=_maintenance(ha, node),
        ha_moves=tuple(sid for sid in sorted(sids) if _is_held_by_failback(ha, sid, node)),
        guests=tuple(_running(api, files, node, sids)),
    )


def _maintenance(ha: Ha, node: str) -> str:
    if ha.status.nodes.get(node) == "maintenance":
        return "entering" if node in ha.status.entering else "on"
    # A manager that is disarmed ignores the command.
    return "off" if ha.config.resources and not ha.status.disarmed else ""


def _is_held_by_failback(ha: Ha, sid: str, node: str) -> bool:
    """Whether this node alone is the best in the guest's rule, which also has another that is online."""
    rule = ha.config.node_rule(sid)
    if rule is None or not ha.manages(sid) or sid in ha.config.no_failback:
        return False
    ranks = rule.priorities(ha.config.nodes)
    others = [rank for name, rank in ranks.items() if name != node and ha.status.nodes.get(name) == "online"]
    return bool(others) and node in ranks and max(others) < ranks[node]


def _running(api: Api, files: PveFiles, node: str, sids: list[str]) -> Iterator[str]:
    states = {
        sid_of(kind, row.get("vmid")): row.get("status")
        for kind in ("qemu", "lxc")
        for row in rows(api.get(f"/nodes/{node}/{kind}"))
    }
    # Proxmox leaves out what the token may not see. A guest that has just left is missing too.
    listings = files.listings()
    if hidden := [sid for sid in sids if sid not in states and sid in listings and listings[sid].node == node]:
        raise ApiError(f"Proxmox does not say whether {listed(hidden)} runs: the token needs VM.Audit")
    return (sid for sid, state in states.items() if sid and state != "stopped")
