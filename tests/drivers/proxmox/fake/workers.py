"""The fake's migration tasks and its HA manager.

A guest's `script` names how each of its next migrations goes:

    ok, warnings     it arrives, and the task says OK or WARNINGS
    cleanup-fails    it arrives, and the task says 'migration problems'
    not-resumed      it arrives paused, and the task says 'migration problems'
    left-stopped     it arrives and cannot start
    false-ok         it stays, and the task says OK
    aborts           it stays, and the cause is far down in the log
    lock-timeout     it stays, since a lock cannot be had in mid-migration
    dies             it stays locked, and the task has no verdict
    no-quorum        the memory is copied, but it stays: locked, halted, and with a second QEMU on the target
    unreachable      the target does not answer before anything has begun
    hangs            it goes on until it is stopped, or `release` is set
    ha-drops         HA takes the command and does nothing
"""

import threading
import time
from dataclasses import dataclass, field

STAMP = "2026-01-01 12:00:00"


@dataclass
class FakeTask:
    upid: str
    node: str
    type: str
    sid: str
    user: str
    started: int
    verdict: str | None = None
    log: list = field(default_factory=list)
    release: threading.Event = field(default_factory=threading.Event)
    cancelled: bool = False

    def finish(self, verdict, *lines):
        self.log += [f"{STAMP} {line}" for line in lines]
        if verdict != "unexpected status":
            self.log.append(f"TASK {verdict}" if verdict.startswith(("OK", "WARNINGS")) else f"TASK ERROR: {verdict}")
        self.verdict = verdict


class Workers:
    def __init__(self, state, publish):
        self.state, self.publish = state, publish
        self.tasks = []
        self.moved = []
        """Each guest that has changed its node, with its source and its target."""
        self.duration_s, self.ha_round_s = 0.05, 0.05
        self.ha_runs = threading.Event()
        self.ha_runs.set()
        self._threads = []

    def migrate(self, guest, target, user):
        if not self.state.is_managed(guest):
            return self._spawn(guest, target, user).upid
        task = self._task(guest, "hamigrate", user)
        rivals = [sid for sid in self.state.partners(guest.sid, "negative") if self.state.guests[sid].node == target]
        if rivals:
            task.log.append(f"cannot migrate resource '{guest.sid}' to node '{target}':")
            task.finish(f"command 'ha-manager migrate {guest.sid} {target}' failed: exit code 2")
        else:
            self.state.ha_commands.append((guest.sid, target))
            self.publish()
            task.finish("OK", f"Requesting HA migration for VM {guest.vmid} to node {target}")
            self._thread(self._manage, guest, target)
        return task.upid

    def record(self, node, kind, sid="", log=(), verdict=None, user="root@pam"):
        """A task that only shows in the lists. It runs until it is given a verdict."""
        pid, now = next(self.state.counter), int(time.time())
        upid = f"UPID:{node}:{pid:08X}:{pid * 7:08X}:{now:08X}:{kind}:{sid[3:]}:{user}:"
        self.tasks.append(FakeTask(upid, node, kind, sid, user, now, verdict, list(log)))
        return self.tasks[-1]

    def stop(self):
        self.ha_runs.set()
        for thread in self._threads:
            while thread.is_alive():
                for task in self.tasks:
                    task.release.set()
                thread.join(0.05)

    def _thread(self, work, *arguments):
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _task(self, guest, kind, user):
        return self.record(guest.node, kind, guest.sid, user=user)

    def _spawn(self, guest, target, user):
        task = self._task(guest, "qmigrate" if guest.kind == "qemu" else "vzmigrate", user)
        self._thread(self._run, task, guest, target)
        return task

    def _change(self, guest, **config):
        with self.state.lock:
            self.state.configure(guest.sid, **config)
            self.publish()

    def _manage(self, guest, target):
        self.ha_runs.wait()
        time.sleep(self.ha_round_s)
        with self.state.lock:
            self.state.ha_commands.remove((guest.sid, target))
            bundle = [self.state.guests[sid] for sid in (guest.sid, *self.state.partners(guest.sid, "positive"))]
            bundle = [member for member in bundle if member.node != target and member.ha_state == "started"]
            if self.state.nodes[target].ha_state != "online" or guest.script[:1] == ["ha-drops"]:
                bundle, guest.script = [], guest.script[1:]
            for member in bundle:
                member.ha_state, member.ha_target = "migrate", target
            self.publish()
        time.sleep(self.ha_round_s)
        with self.state.lock:
            tasks = [self._spawn(member, target, "root@pam") for member in bundle]
        while any(task.verdict is None for task in tasks):
            time.sleep(0.01)
        time.sleep(self.ha_round_s)
        with self.state.lock:
            for member in bundle:
                member.ha_state = "started"
            self.publish()

    def _run(self, task, guest, target):
        if lock := guest.config.get("lock"):
            return task.finish(
                "migration aborted", f"ERROR: migration aborted (duration 00:00:00): CT is locked ({lock})"
            )
        story, was = guest.script.pop(0) if guest.script else "ok", guest.status
        if story == "unreachable":
            cause = "Can't connect to destination address using public key"
            return task.finish("migration aborted", f"ERROR: migration aborted (duration 00:00:03): {cause}")
        restarts = guest.kind == "lxc" and guest.running
        guest.status = "stopped" if restarts else was
        self._change(guest, lock="migrate")
        task.log.append(f"{STAMP} starting migration of {guest.sid[:2].upper()} {guest.vmid} to node '{target}'")
        task.log += [f"{STAMP} migration active, transferred {n}.0 MiB" for n in range(80)]
        task.release.wait(None if story == "hangs" else self.duration_s)
        if story == "no-quorum":
            self.record(target, "qmstart", guest.sid, verdict="OK")
            guest.status = "postmigrate"
            self.publish(stats=True)
            return task.finish("migration problems", "migration status: completed", "ERROR: unable to open file")
        if story == "dies":
            return task.finish("unexpected status")
        if task.cancelled or story in ("aborts", "false-ok", "lock-timeout"):
            if restarts:
                self.state.start(guest.sid)
            self._change(guest, lock=None)
            if story == "false-ok":
                return task.finish("OK")
            if story == "lock-timeout":
                return task.finish("migration aborted", "ERROR: can't lock file '/run/lock/storage' - got timeout")
            cause = "interrupted by signal" if task.cancelled else "online migrate failure - not enough memory"
            return task.finish("migration problems", f"ERROR: {cause}", "ERROR: migration finished with problems")

        # The configuration moves first, while the guest is still locked and not yet running there.
        self.moved.append((guest.sid, guest.node, target))
        guest.node, guest.status = target, "paused" if guest.running else "stopped"
        self._change(guest)
        time.sleep(self.duration_s)
        if missing := _missing_bridge(guest, self.state.nodes[target]) or story == "left-stopped":
            guest.status = "stopped"
            self._change(guest, lock=None)
            bridge = "vmbr0" if missing is True else missing
            return task.finish("migration problems", f"ERROR: bridge '{bridge}' does not exist")
        if was != "stopped":
            self.state.start(guest.sid)
            guest.status = "paused" if story == "not-resumed" else was
        self._change(guest, lock=None)
        if story in ("cleanup-fails", "not-resumed"):
            return task.finish("migration problems", "ERROR: tunnel replied 'ERR: resume failed'")
        if guest.kind == "qemu" and was == "running":
            task.log.append(f"{STAMP} average migration speed: 1.0 GiB/s - downtime 40 ms")
            task.log.append(f"{STAMP} migration completed, transferred 1.5 GiB VM-state")
        return task.finish("WARNINGS: 1" if story == "warnings" else "OK", "migration finished successfully")


def _missing_bridge(guest, node):
    bridge = guest.config.get("net0", "").partition("bridge=")[2].partition(",")[0]
    return bridge if bridge not in node.bridges else ""
