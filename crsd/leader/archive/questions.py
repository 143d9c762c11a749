"""The questions that the archive answers. They run as jobs of their own, which wait for the disk and for no round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

from crsd.leader.cluster.reports import Snapshot
from crsd.model.errors import InputError
from crsd.model.words.lookup import require_guest, require_node, require_sid
from crsd.model.words.names import Names
from crsd.protocol.archive import Page, Query, Summary
from crsd.protocol.ledger import Ledger, Record
from crsd.protocol.operator import Reply, Request

ARCHIVE_JOB = "archive"


class Archive(Protocol):
    """What the shell keeps on disk. Only a job may call the methods."""

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is wrong with any candidate's copy."""

    def take(self, ledger: Ledger) -> None:
        """Enter what the ledger has and the archive lacks."""

    def page(self, query: Query) -> Page:
        """`query.guest` must be a sid."""

    def summary(self, query: Query, wall_s: float) -> Summary: ...

    def guests(self) -> dict[str, str]:
        """The latest name of each guest on record."""

    def nodes(self) -> set[str]: ...


@dataclass(frozen=True, slots=True)
class ArchiveInput:
    """The archive, and the ledger and the cluster as they were when the question came."""

    archive: Archive
    ledger: Ledger
    snapshot: Snapshot
    wall_s: float


def _history(question: Request, given: ArchiveInput) -> Reply:
    query = question.query or Query()
    given.archive.take(given.ledger)
    nodes = {node.name for node in given.snapshot.cluster.nodes}
    if query.node and query.node not in nodes:
        require_node(query.node, nodes | given.archive.nodes())
    page = given.archive.page(replace(query, guest=_sid(query.guest, given)) if query.guest else query)
    return Reply(id=question.id, page=replace(page, migrations=_named(page.migrations, given)))


def _report(question: Request, given: ArchiveInput) -> Reply:
    given.archive.take(given.ledger)
    summary = given.archive.summary(question.query or Query(), given.wall_s)
    names = Names(given.snapshot.guests)
    guests = tuple(replace(guest, name=names.of(guest.sid) or guest.name) for guest in summary.guests)
    return Reply(id=question.id, summary=replace(summary, guests=guests, failures=_named(summary.failures, given)))


ARCHIVE_TABLE: Mapping[str, Callable[[Request, ArchiveInput], Reply]] = {"history": _history, "report": _report}


def _sid(word: str, given: ArchiveInput) -> str:
    """A guest that exists goes before one that only the archive remembers."""
    guests = given.snapshot.guests
    try:
        return require_guest(word, guests).sid
    except InputError:
        return require_sid(word, given.archive.guests() | {sid: guest.name for sid, guest in guests.items()})


def _named(records: tuple[Record, ...], given: ArchiveInput) -> tuple[Record, ...]:
    """The first release's records have no names."""
    names = Names(given.snapshot.guests)
    return tuple(
        record if record.move.name else replace(record, move=replace(record.move, name=names.of(record.move.sid)))
        for record in records
    )
