"""Which guests a backup job takes, and whether a guest would keep a backup on another node."""

import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, takewhile

from crsd.drivers.proxmox.values import Row, flag, text, words
from crsd.model.cluster import Objection


@dataclass(frozen=True, slots=True)
class Selection:
    """The guests of a pool, or else those listed, or else all but those listed."""

    pool: str = ""
    vmids: frozenset[str] = frozenset()
    all_but: bool = False

    @classmethod
    def of_job(cls, job: Row) -> "Selection":
        if pool := text(job.get("pool")):
            return cls(pool)
        if vmids := words(job.get("vmid")):
            return cls(vmids=frozenset(vmids))
        excluded = frozenset(words(job.get("exclude")))
        return cls(vmids=excluded, all_but=flag(job.get("all")) or bool(excluded))

    @classmethod
    def of_command(cls, command: str) -> "Selection":
        """From the arguments of a vzdump that runs. If they name no guest, it may take any."""
        try:
            arguments = shlex.split(command)
        except ValueError:
            return EVERY_GUEST
        job = {name[2:]: value for name, value in pairwise(arguments) if name.startswith("--")}
        selection = cls.of_job({"vmid": " ".join(takewhile(lambda word: word[:1].isdigit(), arguments))} | job)
        return EVERY_GUEST if selection == cls() else selection

    def takes(self, vmid: str, pool: str | None) -> bool | None:
        """None if that depends on the guest's pool, which cannot be seen."""
        if self.pool:
            return None if pool is None else pool == self.pool
        return (vmid in self.vmids) != self.all_but


EVERY_GUEST = Selection(all_but=True)
UNREAD_JOBS = Objection(
    "crsd cannot read the backup jobs, so it cannot see whether the guest would keep its backup",
    "check `pvesh get /cluster/backup`, and that the token has Sys.Audit on /",
    "backup",
)


@dataclass(frozen=True, slots=True)
class BackupJob:
    id: str
    selection: Selection
    node: str = ""
    storage: str = ""


def jobs_from(listed: list[Row]) -> tuple[BackupJob, ...]:
    """The enabled jobs in a reply of /cluster/backup."""
    return tuple(
        BackupJob(text(row.get("id")), Selection.of_job(row), text(row.get("node")), text(row.get("storage")))
        for row in listed
        if flag(row.get("enabled"), True)
    )


def reach(job: BackupJob, source: str, nodes: Collection[str], with_storage: Collection[str]) -> frozenset[str]:
    """The nodes on which a job does its work. A storage that is down on the source too tells nothing about a move."""
    return frozenset(
        node for node in nodes if job.node in ("", node) and (node in with_storage or source not in with_storage)
    )


def backup_objections(
    vmid: str, pool: str | None, source: str, targets: frozenset[str], jobs: Mapping[BackupJob, frozenset[str]]
) -> Iterator[Objection]:
    """The targets on which no job would back up a guest that has a backup now. `jobs` gives each job's `reach`."""
    taken = {job: takes for job in jobs if (takes := job.selection.takes(vmid, pool)) is not False}
    for job in taken:
        if source not in jobs[job]:
            continue
        # A job for the same pool takes the guest if this one does, whatever its pool is.
        kept = (jobs[other] for other in taken if taken[other] or other.selection == job.selection)
        if lost := targets.difference(*kept):
            yield Objection(*_loss(job, certain=bool(taken[job])), "backup", tuple(sorted(lost)))
            targets -= lost


def _loss(job: BackupJob, *, certain: bool) -> tuple[str, str]:
    limit = f"runs on {job.node} alone" if job.node else f"writes to {job.storage}, which the target lacks"
    if not certain:
        cause = f"crsd cannot see whether it is in the pool {job.selection.pool}, whose backup job {job.id} {limit}"
        return cause, "grant the token Pool.Audit on /"
    fix = "let the job run on all nodes" if job.node else "make that storage available there"
    return f"it would have no backup there, since its backup job {job.id} {limit}", fix
