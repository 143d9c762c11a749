"""Carries out one peer-to-peer migration, or follows one that an earlier agent began."""

import contextlib
import hashlib
import shlex
import time
from concurrent.futures import wait
from dataclasses import replace
from typing import Any

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.demands import demands
from crsd.drivers.libvirt.domain import Domain, Operation
from crsd.drivers.libvirt.host.watch import HostWatch
from crsd.drivers.libvirt.library import load_library
from crsd.drivers.libvirt.link import PEER_ANSWER_S, LibvirtLink, NoAnswerError, peer_uri, spawn
from crsd.drivers.libvirt.migration import precheck, verdicts
from crsd.drivers.libvirt.migration.call import MigrateCall, call_for
from crsd.drivers.libvirt.migration.limits import JobLimits
from crsd.drivers.libvirt.migration.notes import Notes
from crsd.drivers.libvirt.migration.rescue import in_words
from crsd.drivers.libvirt.migration.stranded import copy_on, rescue_of
from crsd.drivers.libvirt.reading import DomainReader, unread_images, with_chains
from crsd.drivers.libvirt.report import guest_of
from crsd.model.cluster import Guest, Node
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from crsd.settings.schema import Settings

POLL_S = 0.5
GRACE_S = 120.0
"""How long past the time limit libvirtd gets to abort the job, or to come back."""
SETTLE_POLLS = 4
"""How often a source must look idle in a row before that is believed, since a request may still be on its way."""
SAME_START_S = 60.0


class PeerMigration:
    """One migration. It has connections of its own, so that it never holds up the sampling or another migration."""

    def __init__(self, settings: Settings, migration: MigrationSpec) -> None:
        self._libvirt = load_library()
        self._migration = migration
        self._name = migration.sid.removeprefix("vm:")
        self._options = settings.agent.libvirt
        self._settings = settings
        self._limits = JobLimits(settings.agent)
        self._notes = Notes(settings.state_dir)
        self._target_uri = peer_uri(self._options, migration.target)
        self._source = LibvirtLink(self._options.uri)
        self._target = LibvirtLink(self._target_uri or "")
        # libvirt drops the autostart flag when a guest migrates. A file remembers it, in case the agent restarts.
        mark = hashlib.sha256(migration.id.encode(errors="replace")).hexdigest()[:32]
        self._autostart_mark = settings.state_dir / f"autostart-v1-{mark}"
        self._abort_reason = ""
        self._target_is_closed = False
        """Whether this agent could not connect to the target. libvirtd, which has other rights, still may."""
        self._unreachable = False

    def close(self) -> None:
        self._source.close()
        self._target.close()

    def migrate(self, watch: HostWatch) -> Outcome:
        if self._target_uri is None:
            detail = f"{self._migration.target!r} is not a host name: give its URI in [agent.libvirt.peers]"
            return Outcome("refused", detail, Reason.NODE_UNAVAILABLE)
        try:
            here = self._here()
            if refusal := verdicts.refusal(self._migration, here):
                return refusal
            assert here
            chains = watch.chains(unread_images([here]), afresh=True)
            (here,) = with_chains([here], chains, self._options.shared_paths)
            asked = demands(here, watch.host(afresh=True), self._settings.agent)
            guest = guest_of(here, self._settings.node, asked)
            if refusal := verdicts.refusal(self._migration, here, guest.blockers) or self._check_target(
                here, guest, asked.copied
            ):
                return refusal
            handle = self._prepare(here)
        except DriverError as error:
            reason = Reason.NO_ANSWER if isinstance(error, NoAnswerError) else Reason.NODE_UNAVAILABLE
            return Outcome("refused", str(error), reason)
        except OSError as error:
            return self._finish(Outcome("refused", f"cannot make a note of the migration: {error}", Reason.STORAGE))

        deadline = time.monotonic() + self._settings.agent.migration.timeout
        error_text, answered = self._run(handle, call_for(here, asked, self._settings.agent), deadline)
        while True:
            try:
                return self._conclude(error_text, 1 if answered else SETTLE_POLLS)
            except DriverError as error:
                if time.monotonic() > deadline + GRACE_S:
                    return self._finish(Outcome("unknown", f"cannot tell how the migration ended: {error}"))
                time.sleep(POLL_S)

    def recover(self) -> Outcome:
        return self._conclude(None, SETTLE_POLLS)

    def _check_target(self, here: Domain, guest: Guest, copied: list[str]) -> Outcome | None:
        """Raises DriverError if the source cannot be asked, or the target is silent."""
        migration = self._migration
        pools = precheck.wants_pools(guest)
        try:
            target = self._target.ask(lambda own: precheck.read_node(own, migration.target, pools=pools), PEER_ANSWER_S)
        except NoAnswerError:
            raise
        except DriverError:
            self._target_is_closed = True
            return precheck.last_check(migration, guest, Node(guest.node), Node(migration.target))
        source = self._source.ask(lambda own: precheck.read_node(own, guest.node, pools=pools))
        refusal = None if here.active else verdicts.clash(migration, self._there())
        if copied:
            there = self._target.ask(lambda own: DomainReader(own).domains(), PEER_ANSWER_S)
            refusal = verdicts.overwriting(migration, here, copied, there)
        return refusal or precheck.last_check(migration, guest, source, target)

    def _prepare(self, here: Domain) -> Any:
        """Note what a restarted agent must know, and return libvirt's handle for the guest."""
        handle = self._source.ask(lambda connection: connection.lookupByUUIDString(here.uuid))
        if self._source.ask(lambda _: handle.autostart()):
            self._autostart_mark.parent.mkdir(parents=True, exist_ok=True)
            self._autostart_mark.touch()
        if here.active:
            self._notes.write(here.uuid, self._migration.target)
        return handle

    def _run(self, handle: Any, order: MigrateCall, deadline: float) -> tuple[str, bool]:
        """Make the call. Returns its error or '', and whether that came from libvirtd and not from losing it."""
        libvirt = self._libvirt

        def send() -> str:
            try:
                handle.migrateToURI3(self._target_uri, order.parameters, order.flags)
            except libvirt.libvirtError as error:
                connecting = error.get_error_domain() in (libvirt.VIR_FROM_RPC, libvirt.VIR_FROM_REMOTE)
                # libvirtd names the URI when it cannot connect, as to a target that has died since the last check.
                self._unreachable = f"{self._target_uri}" in str(error) or (self._target_is_closed and connecting)
                return str(error) or "libvirt gave no reason"
            return ""

        call = spawn(send)
        while not wait([call], POLL_S).done:
            if time.monotonic() > deadline + GRACE_S:
                return "libvirtd did not abort the job", False
            if reason := self._limits.timed_out if time.monotonic() > deadline else self._overrun():
                self._abort(reason)
        return call.result(), handle.connect().isAlive() == 1

    def _overrun(self) -> str:
        with contextlib.suppress(DriverError):
            job = self._source.ask(lambda connection: DomainReader(connection).job(self._name))
            return self._limits.overrun(job) if job else ""
        return ""

    def _abort(self, reason: str) -> None:
        self._abort_reason = self._abort_reason or reason
        # The job may have ended just now, or not have begun. Whoever calls this looks again.
        with contextlib.suppress(DriverError):
            self._source.ask(lambda connection: connection.lookupByName(self._name).abortJob())

    def _conclude(self, error: str | None, idle_polls: int) -> Outcome:
        """Wait until the source has let go of the job, and judge. Raises DriverError if the source cannot be asked."""
        here = self._wait_until_idle(idle_polls)
        there = None if verdicts.has_stayed(self._migration, here) else self._there_once_arrived()
        if self._abort_reason and error != "":
            error = self._abort_reason
        outcome = verdicts.outcome(self._migration, here, there, error)
        if outcome.result == "succeeded":
            outcome = replace(outcome, detail="; ".join(self._tidy(here, there)))
            outcome = self._with_statistics(outcome) if isinstance(there, Domain) and there.active else outcome
        elif outcome.result == "failed":
            outcome = verdicts.excused(outcome, unreachable=self._unreachable)
            if here:
                self._notes.remove(here.uuid)
        elif here and (rescue := self._rescue(here, there)):
            outcome = replace(outcome, detail=rescue)
        return self._finish(outcome)

    def _with_statistics(self, outcome: Outcome) -> Outcome:
        """The source forgets the job with the guest, but hands its statistics to the target."""
        libvirt = self._libvirt
        flags = libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED | libvirt.VIR_DOMAIN_JOB_STATS_KEEP_COMPLETED
        try:
            job = self._target.ask(lambda own: own.lookupByName(self._name).jobStats(flags), PEER_ANSWER_S)
        except DriverError:
            return outcome
        if job.get("operation") not in (Operation.MIGRATION_IN, Operation.MIGRATION_OUT):
            return outcome
        # The plain `downtime` compares the two hosts' clocks, and so holds their difference.
        downtime_ms = job.get("downtime_net", job.get("downtime"))
        downtime_s = None if downtime_ms is None else downtime_ms / 1000
        return replace(outcome, transferred=job.get("data_processed"), downtime_s=downtime_s)

    def _rescue(self, here: Domain, there: verdicts.TargetView) -> str:
        """How a person brings the guest back, or '' if it is not stranded."""
        target = copy_on(self._settings, self._migration.target, there, here)
        stranding = rescue_of(self._settings, here).stranding([target], target)
        return in_words(stranding) if stranding else ""

    def _wait_until_idle(self, polls: int) -> Domain | None:
        idle = 0
        while True:
            here = self._here()
            if here and here.unresponsive:
                raise DriverError(f"the QEMU of {self._migration.sid} does not answer")
            if here and here.job and here.leaving and not here.torn:
                idle = 0
                # A job that began much later is someone else's, and not ours to abort.
                ours = abs(time.time() - here.job.elapsed_s - self._migration.started_at) < SAME_START_S
                if ours and (reason := self._limits.overrun(here.job)):
                    self._abort(reason)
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
                left.append(f"{error}; {self._rescue(here, there)}")
        if self._autostart_mark.exists():
            try:
                self._target.ask(lambda connection: connection.lookupByName(self._name).setAutostart(1), PEER_ANSWER_S)
            except DriverError as error:
                command = f"virsh autostart --domain {shlex.quote(self._name)}"
                left.insert(0, f"run `{command}` on {self._migration.target} ({error})")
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
