"""The check just before a migration, on facts read afresh, and the request that starts it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.api import Api, ApiError
from crsd.drivers.proxmox.files import PveFiles
from crsd.drivers.proxmox.ha.manager import Ha
from crsd.drivers.proxmox.inventory.guests import (
    Needs,
    read_config,
    read_preconditions,
    with_preconditions,
    with_snapshots,
)
from crsd.drivers.proxmox.inventory.mobility import Mobility
from crsd.drivers.proxmox.inventory.nodes import Inventory, read_inventory
from crsd.drivers.proxmox.inventory.volumes import Volume
from crsd.drivers.proxmox.migration.activity import read_activity
from crsd.drivers.proxmox.migration.tasks import list_migrations
from crsd.drivers.proxmox.stats.entries import MOVABLE_RUN_STATES, run_state_blocker
from crsd.drivers.proxmox.stats.run_state import read_status
from crsd.drivers.proxmox.values import Row, flag, items, rows, table, text, vmid_of
from crsd.model.cluster import Guest
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from crsd.model.needs import free_of, last_refusal
from crsd.model.words.units import KIB
from crsd.settings.schema import Settings

NO_QUORUM = "the cluster has no quorum"

_REASONS = {
    "is locked": Reason.LOCKED,
    "can't lock file": Reason.LOCKED,
    "no quorum": Reason.NODE_UNAVAILABLE,
    "Can't connect to destination": Reason.NODE_UNAVAILABLE,
    "No space left on device": Reason.STORAGE,
    "is not online": Reason.STORAGE,
    "no such cluster node": Reason.NODE_UNAVAILABLE,
    ".conf' does not exist": Reason.ABSENT,
    "not a replication target": Reason.NOT_ALLOWED,
    "is not available on node": Reason.NOT_ALLOWED,
}


def refusal_from(message: str) -> Outcome:
    """A refusal in Proxmox's words, with the reason that they stand for."""
    reason = next((reason for phrase, reason in _REASONS.items() if phrase in message), Reason.HYPERVISOR)
    return Outcome("refused", message, reason)


def refusal_after(error: DriverError) -> Outcome:
    """The refusal that follows from a request or a file that failed. Only Proxmox's own 'no' can be about the guest."""
    if isinstance(error, ApiError) and error.concerns_one_guest:
        return refusal_from(str(error))
    is_another_node = isinstance(error, ApiError) and error.concerns_one_node
    return Outcome("refused", str(error), Reason.NODE_UNAVAILABLE if is_another_node else Reason.NO_ANSWER)


def verdict_of_ha(preconditions: Row, target: str) -> tuple[list[str], set[str]]:
    """What HA holds against a target, and the guests that it would move along. For containers the keys have hyphens."""
    objections = table(preconditions.get("not_allowed_nodes") or preconditions.get("not-allowed-nodes"))
    blocking = rows(table(objections.get(target)).get("blocking-ha-resources"))
    causes = [f"{text(row.get('cause'))} of {text(row.get('sid'))}" for row in blocking]
    return causes, set(map(text, items(preconditions.get("dependent-ha-resources"))))


class RefusedError(Exception):
    """The check has found against the migration."""

    def __init__(self, reason: Reason, detail: str) -> None:
        self.outcome = Outcome("refused", detail, reason)


@dataclass(frozen=True, slots=True)
class Precheck:
    """Each method raises RefusedError, or DriverError if something cannot be read."""

    api: Api
    files: PveFiles
    settings: Settings
    migration: MigrationSpec

    def check(self) -> dict[str, str | int]:
        """The parameters of a request that is safe to send now."""
        sid = self.migration.sid
        source = self.settings.node
        target = self.migration.target
        members = self.files.members()
        listings = self.files.listings()
        if not members.quorate:
            raise RefusedError(Reason.NODE_UNAVAILABLE, NO_QUORUM)
        if sid not in listings or listings[sid].node != source:
            raise RefusedError(Reason.ABSENT, f"{sid} is not on {source}")
        if target == source or target not in members.online:
            raise RefusedError(Reason.NODE_UNAVAILABLE, f"{target} is not another online node of the cluster")
        ha = self.files.ha(members.nodes)
        if ha.status.nodes.get(target) == "maintenance":
            raise RefusedError(Reason.NODE_UNAVAILABLE, f"{target} is in maintenance")
        if ha.is_moving(sid) or list_migrations(self.api, source, sid, source="active"):
            raise RefusedError(Reason.MIGRATING, f"{sid} is being migrated already")

        # HA takes these along, so each must be as free to go as the guest itself.
        partners = ha.config.partners(sid, "together") if ha.manages(sid) else []
        along = {
            other: listings[other].node for other in partners if other in listings and listings[other].node != target
        }
        inventory = read_inventory(self.api, *{source, target, *along.values()})
        for member in (sid, *along):
            if ha.is_moving(member):
                raise RefusedError(Reason.MIGRATING, f"HA would take {member} along, but is moving it already")
            for rival in ha.config.partners(member, "apart"):
                if rival in listings and listings[rival].node == target:
                    raise RefusedError(Reason.RULE, f"HA keeps {member} apart from {rival}, which is on {target}")
                if ha.is_moving(rival) and ha.status.targets.get(rival) == target:
                    raise RefusedError(Reason.RULE, f"HA keeps {member} apart from {rival}, which is going to {target}")
        guest, needs, preconditions = self._check_guest(sid, source, inventory, ha)
        if (guest.state == "running") != (self.migration.state == "running"):
            raise RefusedError(Reason.UNKNOWN_STATE, f"{sid} is {guest.state} now, but was {self.migration.state}")
        self._check_ha_verdict(preconditions, partners)
        for other, node in along.items():
            try:
                self._check_guest(other, node, inventory, ha)
            except RefusedError as error:
                reason = Reason.LOCKED if error.outcome.reason is Reason.LOCKED else Reason.RULE
                raise RefusedError(reason, f"HA would take {other} along, but {error.outcome.detail}") from None
        return self._parameters(guest, needs, preconditions, Mobility(inventory, ha, self.settings.agent, source))

    def _check_guest(self, sid: str, node: str, inventory: Inventory, ha: Ha) -> tuple[Guest, Needs, Row]:
        target = self.migration.target
        status = read_status(self.api, node, sid)
        running = status.state != "stopped"
        needs = read_config(self.api, node, sid, running)
        guest = Guest(sid, node, state="running" if running else "template" if needs.is_template else "stopped")
        if needs.lock:
            reason = Reason.MIGRATING if needs.lock == "migrate" else Reason.LOCKED
            raise RefusedError(reason, f"{sid} is locked ({needs.lock})")
        if running and status.state not in MOVABLE_RUN_STATES:
            raise RefusedError(Reason.BLOCKED, f"{sid} is tied to its node by {run_state_blocker(status.state)}")
        preconditions = read_preconditions(self.api, node, sid)
        if not guest.is_container:
            needs = with_preconditions(replace(needs, machine=status.machine or needs.machine), preconditions)
        elif _has_local(needs.volumes, inventory):
            # Proxmox would shut the container down before it looks at its snapshots.
            needs = with_snapshots(self.api, node, sid, needs)
        mobility = Mobility(inventory, ha, self.settings.agent, node, self._neighbours(node, needs, inventory))
        guest = mobility.describe(guest, needs, [target])
        if guest.blockers:
            raise RefusedError(Reason.BLOCKED, f"{sid} is tied to its node by {', '.join(guest.blockers)}")
        if refusal := last_refusal(guest, mobility.node(node), mobility.node(target), self.migration.risks):
            is_full = any(size > free_of(mobility.node(target), name) for name, size in (guest.takes or {}).items())
            raise RefusedError(Reason.STORAGE if is_full else refusal.reason, refusal.detail)
        # Last of all, since a job can begin at any moment.
        if read_activity(self.api, node).locked(guest, inventory.pool_of(vmid_of(sid))).lock == "backup":
            raise RefusedError(
                Reason.LOCKED, f"{sid} is locked (backup): it waits its turn in a job that runs on {node}"
            )
        return guest, needs, preconditions

    def _neighbours(self, node: str, needs: Needs, inventory: Inventory) -> list[Needs]:
        """For a template on local storage, the guests that may be its linked clones: only their own volumes tell."""
        if not (needs.is_template and _has_local([volume for volume in needs.volumes if volume.base], inventory)):
            return []
        sids = [sid for sid, listing in self.files.listings().items() if listing.node == node]
        found = []
        for sid in sids:
            try:
                found.append(read_config(self.api, node, sid, running=False))
            except ApiError as error:
                # In a drain, the others leave meanwhile.
                if refusal_after(error).reason is not Reason.ABSENT:
                    raise
        return found

    def _check_ha_verdict(self, preconditions: Row, partners: list[str]) -> None:
        """A later HA may read its rules otherwise than we do, and it has the last word."""
        sid, target = self.migration.sid, self.migration.target
        causes, dependents = verdict_of_ha(preconditions, target)
        if causes:
            raise RefusedError(Reason.RULE, f"HA keeps {sid} off {target}: {causes[0]}")
        if unexpected := dependents - set(partners):
            raise RefusedError(
                Reason.RULE, f"HA would also move {', '.join(sorted(unexpected))}, which was not planned"
            )

    def _parameters(self, guest: Guest, needs: Needs, preconditions: Row, mobility: Mobility) -> dict[str, str | int]:
        form: dict[str, str | int] = {"target": self.migration.target}
        if bandwidth := self.settings.agent.migration.bandwidth:
            form["bwlimit"] = max(1, bandwidth // KIB)
        if guest.state == "running":
            form["restart" if guest.is_container else "online"] = 1
        if guest.state == "running" and not guest.is_container:
            if mobility.copies_disks(needs):
                form["with-local-disks"] = 1
            # Without this, firewalled connections can drop. With it, a target of version 8 cannot start the VM.
            if (
                flag(preconditions.get("has-dbus-vmstate"))
                and mobility.inventory.hosts[self.migration.target].release >= 9
            ):
                form["with-conntrack-state"] = 1
        return form


def _has_local(volumes: Iterable[Volume], inventory: Inventory) -> bool:
    return any(
        volume.storage in inventory.storages and not inventory.storages[volume.storage].shared for volume in volumes
    )
