"""Carries out one peer-to-peer migration, or follows one that an earlier agent began."""

import contextlib
import hashlib
import re
import time
from concurrent.futures import wait
from dataclasses import replace
from typing import Any

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt import verdicts
from crsd.drivers.libvirt.domain import Domain
from crsd.drivers.libvirt.library import load_library
from crsd.drivers.libvirt.link import LibvirtLink, spawn
from crsd.drivers.libvirt.reading import DomainReader
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from crsd.model.units import MIB, show_duration
from crsd.settings.schema import LibvirtSettings, Settings

POLL_S = 0.5
PEER_ANSWER_S = 10.0
GRACE_S = 120.0
"""How long past the time limit libvirtd gets to abort the job, or to come back."""
SETTLE_POLLS = 4
"""How often a source must look idle in a row before that is believed, since a request may still be on its way."""
SAME_START_S = 60.0


def peer_uri(settings: LibvirtSettings, node: str) -> str | None:
    """How to reach a node's libvirtd. None for a name that would do more to the URI than fill in a host."""
    if node in settings.peers:
        return settings.peers[node]
    return settings.peer_uri.replace("{node}", node) if re.fullmatch(r"\w[\w.-]*", node, re.ASCII) else None


class PeerMigration:
    """One migration. It has connections of its own, so that it never holds up the sampling or another migration."""

    def __init__(self, settings: Settings, migration: MigrationSpec) -> None:
        self._libvirt = load_library()
        self._migration = migration
        self._name = migration.sid.removeprefix("vm:")
        self._options = settings.agent.libvirt
        self._limits = settings.agent.migration
        self._target_uri = peer_uri(self._options, migration.target)
        self._source = LibvirtLink(self._options.uri)
        self._target = LibvirtLink(self._target_uri or "")
        # libvirt drops the autostart flag when a guest migrates. A file remembers it, in case the agent restarts.
        mark = hashlib.sha256(migration.id.encode(errors="replace")).hexdigest()[:32]
        self._autostart_mark = settings.state_dir / f"autostart-v1-{mark}"
        self._aborted = False

    def close(self) -> None:
        self._source.close()
        self._target.close()

    def migrate(self) -> Outcome:
        if self._target_uri is None:
            detail = f"{self._migration.target!r} is not a host name: give its URI in [agent.libvirt.peers]"
            return Outcome("refused", detail, Reason.NODE_UNAVAILABLE)
        try:
            here = self._here()
            if refusal := verdicts.refusal(self._migration, here, self._limits.local_disks):
                return refusal
            assert here
            if not here.active and (refusal := verdicts.clash(self._migration, self._there())):
                return refusal
            handle = self._source.ask(lambda connection: connection.lookupByUUIDString(here.uuid))
            if self._source.ask(lambda _: handle.autostart()):
                self._autostart_mark.parent.mkdir(parents=True, exist_ok=True)
                self._autostart_mark.touch()
        except DriverError as error:
            return Outcome("refused", str(error))
        except OSError as error:
            return Outcome("refused", f"cannot note the guest's autostart flag: {error}", Reason.STORAGE)

        deadline = time.monotonic() + self._limits.timeout
        error_text, answered = self._run(handle, here, deadline)
        while True:
            try:
                return self._conclude(error_text, 1 if answered else SETTLE_POLLS)
            except DriverError as error:
                if time.monotonic() > deadline + GRACE_S:
                    return self._finish(Outcome("unknown", f"cannot tell how the migration ended: {error}"))
                time.sleep(POLL_S)

    def recover(self) -> Outcome:
        return self._conclude(None, SETTLE_POLLS)

    def _run(self, handle: Any, here: Domain, deadline: float) -> tuple[str, bool]:
        """Make the call. Returns its error or '', and whether that came from libvirtd and not from losing it."""

        def send() -> str:
            try:
                handle.migrateToURI3(self._target_uri, self._parameters(here), self._flags(here))
            except self._libvirt.libvirtError as error:
                return str(error) or "libvirt gave no reason"
            return ""

        call = spawn(send)
        while not wait([call], POLL_S).done:
            if time.monotonic() > deadline + GRACE_S:
                return "libvirtd did not abort the job", False
            if time.monotonic() > deadline:
                self._abort()
        return call.result(), handle.connect().isAlive() == 1

    def _flags(self, here: Domain) -> int:
        libvirt = self._libvirt
        flags = libvirt.VIR_MIGRATE_PEER2PEER
        if here.persistent:
            flags |= libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
        if not here.active:
            return int(flags | libvirt.VIR_MIGRATE_OFFLINE)
        flags |= libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_ABORT_ON_ERROR | libvirt.VIR_MIGRATE_AUTO_CONVERGE
        if here.unshared_disks:
            flags |= libvirt.VIR_MIGRATE_NON_SHARED_DISK
        if self._options.encrypt:
            flags |= libvirt.VIR_MIGRATE_TLS
        return int(flags)

    def _parameters(self, here: Domain) -> dict[str, object]:
        parameters: dict[str, object] = {}
        if self._limits.bandwidth and here.active:
            parameters["bandwidth"] = max(1, round(self._limits.bandwidth / MIB))
        if here.unshared_disks:
            # Without the list, libvirt would copy the shared disks too, each onto itself.
            parameters["migrate_disks"] = list(here.unshared_disks)
        return parameters

    def _abort(self) -> None:
        self._aborted = True
        # The job may have ended just now, or not have begun. Whoever calls this looks again.
        with contextlib.suppress(DriverError):
            self._source.ask(lambda connection: connection.lookupByName(self._name).abortJob())

    def _conclude(self, error: str | None, idle_polls: int) -> Outcome:
        """Wait until the source has let go of the job, and judge. Raises DriverError if the source cannot be asked."""
        here = self._wait_until_idle(idle_polls)
        there = None if verdicts.has_stayed(self._migration, here) else self._there_once_arrived()
        if self._aborted and error != "":
            error = f"aborted after {show_duration(self._limits.timeout)} (agent.migration.timeout)"
        outcome = verdicts.outcome(self._migration, here, there, error)
        if outcome.result == "succeeded":
            outcome = replace(outcome, detail="; ".join(self._tidy(here, there)))
        return self._finish(outcome)

    def _wait_until_idle(self, polls: int) -> Domain | None:
        idle = 0
        while True:
            here = self._here()
            if here and here.unresponsive:
                raise DriverError(f"the QEMU of {self._migration.sid} does not answer")
            if here and here.job and here.leaving:
                idle = 0
                # A job that began much later is someone else's, and not ours to abort.
                ours = abs(time.time() - here.job.elapsed_s - self._migration.started_at) < SAME_START_S
                if ours and here.job.elapsed_s > self._limits.timeout:
                    self._abort()
            elif (idle := idle + 1) >= polls or here is None:
                return here
            time.sleep(POLL_S)

    def _tidy(self, here: Domain | None, there: verdicts.TargetView) -> list[str]:
        """Do what libvirt has left undone after a success. Returns what remains for the operator."""
        libvirt, left = self._libvirt, []
        if here and not here.active and isinstance(there, Domain) and there.persistent:
            # libvirtd crashed before it removed the definition, from which the guest could be started twice.
            keep = libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM | getattr(libvirt, "VIR_DOMAIN_UNDEFINE_KEEP_TPM", 0)
            try:
                self._source.ask(lambda connection: connection.lookupByUUIDString(here.uuid).undefineFlags(keep))
            except DriverError as error:
                left.append(f"run `virsh undefine` for the copy on the source ({error})")
        if self._autostart_mark.exists():
            try:
                self._target.ask(lambda connection: connection.lookupByName(self._name).setAutostart(1), PEER_ANSWER_S)
            except DriverError as error:
                left.append(f"run `virsh autostart` for it on {self._migration.target} ({error})")
        return left

    def _finish(self, outcome: Outcome) -> Outcome:
        with contextlib.suppress(OSError):
            self._autostart_mark.unlink()
        return outcome

    def _look(self, connection: Any) -> Domain | None:
        if not self._migration.sid.startswith("vm:") or not self._name.isprintable():
            return None
        return DomainReader(connection, self._options.shared_paths).domain(self._name)

    def _here(self) -> Domain | None:
        return self._source.ask(self._look)

    def _there(self) -> verdicts.TargetView:
        if self._target_uri is None:
            return DriverError("its URI is not known")
        try:
            return self._target.ask(self._look, PEER_ANSWER_S)
        except DriverError as error:
            return error

    def _there_once_arrived(self) -> verdicts.TargetView:
        deadline = time.monotonic() + PEER_ANSWER_S
        while isinstance(there := self._there(), Domain) and there.arriving and time.monotonic() < deadline:
            time.sleep(POLL_S)
        return there
