"""Guarantees 2 and 5: each command runs once, and its outcome is what really happened."""

from typing import TYPE_CHECKING

from crsd.agent.journal import Journal
from crsd.protocol.base import Term
from crsd.protocol.ledger import Record
from tests.simulator.checks.common import ONCE, OUTCOME, Findings, accounted_for, meddled, retried, started
from tests.simulator.checks.facts import Attempt, Receipt
from tests.simulator.world.process import Process

if TYPE_CHECKING:
    from tests.simulator.world.whole import World


def runs_once(world: "World", agent: Process, attempt: Attempt) -> Findings:
    journal = agent.seat.disk.document
    if attempt.decided:
        yield ONCE, f"{attempt.id} is started a second time"
    if not (isinstance(journal, Journal) and attempt.id in journal.entries):
        yield ONCE, f"{attempt.id} is started, and is not in the journal on disk"


def record_is_true(world: "World", attempt: Attempt, record: Record, term: Term) -> Findings:
    sid, transfer = attempt.move.sid, world.hypervisors.transfers.get(attempt.id)
    if record.outcome == "unknown" and retried(world, sid, attempt.round_s):
        return
    if transfer and transfer.misreported and not world.witness.in_ledger(term, attempt):
        return
    if transfer and transfer.running:
        yield OUTCOME, f"{attempt.id} is recorded as {record.outcome} while it still runs"
        return
    moved_again = any(
        later.sid == sid and later.ends_s > attempt.round_s for a, later in started(world) if a is not attempt
    )
    if moved_again or meddled(world, sid, attempt.stats_s) or (transfer and transfer.fate == "splits"):
        return
    if (record.outcome == "succeeded") != (transfer is not None and transfer.fate == "arrives"):
        yield (
            OUTCOME,
            f"{attempt.id} is recorded as {record.outcome}, and {sid} is on {world.hypervisors.guests[sid].node}",
        )


def is_still_awaited(world: "World", attempt: Attempt) -> Findings:
    if attempt.closed_s is not None and not retried(world, attempt.move.sid, attempt.round_s):
        yield OUTCOME, f"{attempt.id} starts after its outcome was recorded"


def guest_is_settled(world: "World", attempt: Attempt) -> Findings:
    sid = attempt.move.sid
    for earlier, transfer in started(world):
        if transfer.running and transfer.sid == sid and accounted_for(world, earlier, attempt):
            yield OUTCOME, f"{attempt.id} is committed while {earlier.id} still moves {sid}"
    twin = world.hypervisors.twins.get(sid)
    if twin and all(_shows(world, attempt.leader, node, sid) for node in (twin, world.hypervisors.guests[sid].node)):
        yield OUTCOME, f"{attempt.id} is committed while two nodes report {sid} as running"


def _shows(world: "World", receipt: Receipt, node: str, sid: str) -> bool:
    """Whether a node's newest report is whole, recent, and has this guest running."""
    report, info = receipt.reports.get(node), receipt.infos.get(node)
    if not (report and info and report.revision == info.revision and receipt.error_s.get(node, 0) < report.handed_s):
        return False
    recent = world.timeline.now_s < report.measured_s + 2 * world.setup.settings.agent.interval
    return recent and any(guest.sid == sid and guest.state == "running" for guest in info.guests)
