"""The guests of a snapshot, described as their nodes' agents would report them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from crsd.drivers.proxmox.api import ApiError, GentleApi
from crsd.drivers.proxmox.ha.manager import Ha
from crsd.drivers.proxmox.inventory.guests import Needs, read_needs
from crsd.drivers.proxmox.inventory.mobility import Mobility
from crsd.drivers.proxmox.inventory.nodes import Inventory
from crsd.drivers.proxmox.migration.activity import leaving, read_activity
from crsd.drivers.proxmox.migration.stranded import stranded_among
from crsd.drivers.proxmox.stats.entries import with_resident
from crsd.drivers.proxmox.stats.run_state import RunStatus, read_runs
from crsd.drivers.proxmox.values import blocker, rows, sid_of, text, vmid_of
from crsd.model.cluster import Guest
from crsd.settings.schema import AgentSettings

_UNREAD = (blocker("a configuration that could not be read", "take the snapshot again"),)


@dataclass(frozen=True, slots=True)
class GuestReader:
    api: GentleApi
    inventory: Inventory
    ha: Ha
    settings: AgentSettings
    online: list[str]
    notes: list[str]
    """A sentence is added for each thing that cannot be read."""

    def read(self, guests: tuple[Guest, ...], resources: object) -> tuple[Guest, ...]:
        """The guests in a reply of /cluster/resources, with their static facts."""
        states = {
            sid_of(row.get("type"), row.get("vmid")): RunStatus(text(row.get("status")), text(row.get("lock")))
            for row in rows(resources)
        }
        found: dict[str, Guest] = {}
        for node in self.inventory.hosts:
            try:
                own = [guest for guest in guests if guest.node == node]
                found |= {guest.sid: guest for guest in self._of_node(node, own, states)}
            except ApiError as error:
                self._note(f"the guests of {node} are left in place", error)
        return tuple(found.get(guest.sid) or replace(guest, blockers=_UNREAD) for guest in guests)

    def _of_node(self, node: str, guests: list[Guest], states: Mapping[str, RunStatus]) -> Iterator[Guest]:
        if not guests:
            return
        needs = {guest.sid: own for guest in guests if (own := self._needs(guest))}
        mobility = Mobility(self.inventory, self.ha, self.settings, node, needs.values())
        activity = read_activity(self.api, node)
        targets = leaving(needs, node, self.ha, activity, self.online)
        at_rest = [sid for sid in needs if sid in states and not (self.ha.is_moving(sid) or activity.is_moving(sid))]
        stranded = stranded_among(self.api, node, {sid: states[sid] for sid in at_rest}, self.online)
        runs = read_runs(self.api, node, ("qemu",)) if self.inventory.hosts[node].release < 9 else {}
        for listed in guests:
            if (sid := listed.sid) in needs:
                guest = mobility.confine(mobility.describe(listed, needs[sid], self.online), self.online)
                guest = activity.locked(guest, self.inventory.pool_of(vmid_of(sid)))
                guest = with_resident(guest, runs[sid].resident if sid in runs else None)
                yield replace(guest, migrating_to=targets.get(sid), stranded=stranded.get(sid))

    def _needs(self, guest: Guest) -> Needs | None:
        running = guest.state == "running"
        try:
            return read_needs(self.api, guest.node, guest.sid, running, with_machine=self.inventory.machines_differ)
        except ApiError as error:
            self._note(f"{guest.sid} is left in place", error)
            return None

    def _note(self, effect: str, error: ApiError) -> None:
        if not error.concerns_one_node:
            raise error
        self.notes.append(f"{effect}: {error}")
