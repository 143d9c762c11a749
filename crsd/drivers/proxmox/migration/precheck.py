"""The check just before a migration, on facts read afresh, and the request that starts it."""

from dataclasses import dataclass

from crsd.drivers.proxmox.api import Api
from crsd.drivers.proxmox.files import PveFiles
from crsd.drivers.proxmox.inventory.guests import Needs, read_needs, read_preconditions, with_preconditions
from crsd.drivers.proxmox.inventory.mobility import Mobility
from crsd.drivers.proxmox.inventory.nodes import read_inventory
from crsd.drivers.proxmox.migration.tasks import list_migrations
from crsd.drivers.proxmox.stats.entries import MOVABLE_RUN_STATES
from crsd.drivers.proxmox.stats.run_state import read_status
from crsd.drivers.proxmox.values import Row, flag, items, rows, table, text
from crsd.model.cluster import Guest
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from crsd.model.units import KIB
from crsd.settings.schema import Settings

NO_QUORUM = "the cluster has no quorum"

_REASONS = {
    "is locked": Reason.LOCKED,
    "can't lock file": Reason.LOCKED,
    "no quorum": Reason.NODE_UNAVAILABLE,
    "no such cluster node": Reason.NODE_UNAVAILABLE,
    ".conf' does not exist": Reason.ABSENT,
    "not a replication target": Reason.NOT_ALLOWED,
    "is not available on node": Reason.NOT_ALLOWED,
}


def refusal_from(message: str) -> Outcome:
    """A refusal in Proxmox's words, with the reason that they stand for."""
    reason = next((reason for phrase, reason in _REASONS.items() if phrase in message), Reason.HYPERVISOR)
    return Outcome("refused", message, reason)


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
        mobility = Mobility(read_inventory(self.api, *{source, target, *along.values()}), ha, self.settings.agent)
        for member in (sid, *along):
            if ha.is_moving(member):
                raise RefusedError(Reason.MIGRATING, f"HA would take {member} along, but is moving it already")
            for rival in ha.config.partners(member, "apart"):
                if rival in listings and listings[rival].node == target:
                    raise RefusedError(Reason.RULE, f"HA keeps {member} apart from {rival}, which is on {target}")
                if ha.is_moving(rival) and ha.status.targets.get(rival) == target:
                    raise RefusedError(Reason.RULE, f"HA keeps {member} apart from {rival}, which is going to {target}")
        guest, needs, preconditions = self._check_guest(sid, source, mobility)
        if (guest.state == "running") != (self.migration.state == "running"):
            raise RefusedError(Reason.UNKNOWN_STATE, f"{sid} is {guest.state} now, but was {self.migration.state}")
        self._check_ha_verdict(preconditions, partners)
        for other, node in along.items():
            try:
                self._check_guest(other, node, mobility)
            except RefusedError as error:
                raise RefusedError(Reason.RULE, f"HA would take {other} along, but {error.outcome.detail}") from None
        return self._parameters(guest, needs, preconditions, mobility)

    def _check_guest(self, sid: str, node: str, mobility: Mobility) -> tuple[Guest, Needs, Row]:
        target = self.migration.target
        state = read_status(self.api, node, sid).state
        running = state != "stopped"
        guest = Guest(sid, node, state="running" if running else "stopped")
        needs = read_needs(self.api, node, sid, running)
        if needs.lock:
            reason = Reason.MIGRATING if needs.lock == "migrate" else Reason.LOCKED
            raise RefusedError(reason, f"{sid} is locked ({needs.lock})")
        if running and state not in MOVABLE_RUN_STATES:
            raise RefusedError(Reason.BLOCKED, f"{sid} is tied to its node by the run state {state}")
        preconditions = read_preconditions(self.api, node, sid)
        if not guest.is_container:
            needs = with_preconditions(needs, preconditions)
        if blockers := mobility.blockers(guest, needs):
            raise RefusedError(Reason.BLOCKED, f"{sid} is tied to its node by {', '.join(blockers)}")
        if objection := mobility.objections(guest, needs, [target]).get(target):
            raise RefusedError(Reason.NOT_ALLOWED, f"{sid} cannot go to {target}, which {objection}")
        return guest, needs, preconditions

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
