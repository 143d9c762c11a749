"""A new leader takes over the migrations that the agents' journals hold and the ledger lacks."""

from dataclasses import replace

from crsd.leader.migrations.tracker import MigrationTracker
from crsd.model.cluster import Guest
from crsd.model.moves import Move, Work
from crsd.protocol.agent import Entry
from crsd.protocol.ledger import Migration


def take_over(tracker: MigrationTracker, node: str, journal: tuple[Entry, ...], now_s: float) -> int:
    """Enter what earlier leaders commanded this node to do. Gives the number of migrations entered."""
    ledger = tracker.writer.ledger
    known = ledger.flights.keys() | {record.id for record in ledger.records} if journal else set()
    taken = 0
    for entry in journal:
        spec = entry.migration
        forgotten = entry.outcome and entry.epoch <= ledger.forgotten_epoch
        if spec.id in known or forgotten or entry.epoch >= tracker.epoch or spec.target == node:
            continue
        reports = (tracker.reports.latest.get(name) for name in (node, spec.target))
        seen = [report.guests[spec.sid] for report in reports if report and spec.sid in report.guests]
        if seen or entry.outcome:
            _enter(tracker, node, entry, seen, now_s)
            known.add(spec.id)
            taken += 1
    return taken


def _enter(tracker: MigrationTracker, node: str, entry: Entry, seen: list[Guest], now_s: float) -> None:
    spec = entry.migration
    guest = replace(seen[0] if seen else Guest(spec.sid, node), state=spec.state, lock="")
    # A journal does not say what a move was for, so it counts as the work that overrides least.
    move = Move(spec.sid, node, spec.target, Work.EVENNESS, "begun by an earlier leader")
    migration = Migration(spec.id, entry.epoch, move, guest, tracker.writer.clock(now_s), spec.started_at)
    tracker.writer.launch(migration)
    if entry.outcome is None:
        return
    # The guest may have moved on since, so the reports judge only an entry that is open to doubt.
    if entry.outcome.result == "unknown" or any(guest.lock == "migrate" for guest in seen):
        tracker.ended(migration.id, entry.outcome, now_s, entry.duration_s)
    else:
        tracker.close(replace(migration, duration_s=entry.duration_s), entry.outcome, now_s, blame=False)
