"""People's decisions hold across failovers, end when they should, and never turn into other moves."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from crsd.model.moves import Move, Work, move_id, with_needs
from crsd.protocol.ledger import Ledger, Record
from tests.simulator.checks.common import DECISIONS, SHORT, Findings, meddled, started
from tests.simulator.checks.facts import Attempt, term_of
from tests.simulator.world.operator import OperatorRun

if TYPE_CHECKING:
    from tests.simulator.world.whole import World

OWN_IDEAS = (Work.REPAIR, Work.OVERLOAD, Work.HEADROOM, Work.EVENNESS)


def _runs(world: "World", *verbs: str) -> list[OperatorRun]:
    return [run for run in world.operator.orders() if run.request.verb in verbs]


def _stands(world: "World", runs: list[OperatorRun], verb: str, attempt: Attempt) -> bool:
    """Whether the last of these orders is such a one, was acknowledged, was handed down and has not run out."""
    if not (runs and (last := runs[-1]).request.verb == verb and last.reply and last.version):
        return False
    is_over = last.request.for_s and world.timeline.now_s >= last.began_s + last.request.for_s * SHORT
    return not is_over and world.witness.inherits(attempt.term, term_of(last.version), last.version.sequence)


def obeys_decisions(world: "World", attempt: Attempt) -> Findings:
    move = attempt.move
    if _stands(world, _runs(world, "pause", "pause_for", "resume"), "pause_for", attempt):
        yield DECISIONS, f"{attempt.id} is committed during a timed pause"
    # A bundle that is half moved is made whole.
    if attempt.undoing or (move.bundle and move != attempt.chain[0]):
        return
    pins = [run for run in _runs(world, "pin", "unpin") if move.sid in run.request.guests]
    insists = move.work in (Work.DRAIN, Work.RESTORE) and not move.makes_room
    if not insists and _stands(world, pins, "pin", attempt):
        yield DECISIONS, f"{attempt.id} is committed while {move.sid} is pinned"
    dismissals = [run for run in _runs(world, "dismiss") if _dismisses(world, run, move)]
    if move.work in (*OWN_IDEAS, Work.APPROVED) and _stands(world, dismissals, "dismiss", attempt):
        yield DECISIONS, f"{attempt.id} is committed although that move was dismissed"


def _dismisses(world: "World", run: OperatorRun, move: Move) -> bool:
    return any(move_id(Move(move.sid, node, move.target, move.work, "")) in run.request.ids for node in world.agents)


def _approved(world: "World") -> Iterator[str]:
    """The ids that were approved, and those that any advice said they bring along."""
    given = [run.reply.proposed.chains for run in world.operator.runs.values() if run.reply and run.reply.proposed]
    for run in _runs(world, "approve"):
        yield from (name for chains in given for chain in with_needs(chains, run.request.ids) for name in chain.ids)


def was_ordered(world: "World", attempt: Attempt) -> Findings:
    move = attempt.move
    if attempt.undoing:
        return
    sids = {other.sid for other in attempt.chain}
    if move.work is Work.MANUAL:
        wanted = any(run.request.sid in sids and run.request.nodes == (move.target,) for run in _runs(world, "move"))
    elif move.work is Work.APPROVED:
        # A leader may have given newer advice than that which reached the operator.
        unseen = any(run.request.verb == "advice" and not run.reply for run in world.operator.runs.values())
        wanted = unseen or move_id(move) in _approved(world)
    elif move.work is Work.RESTORE:
        taken = (own.move for own in world.witness.attempts.values() if own.move.work is Work.DRAIN)
        wanted = any(own.sid in sids and own.source == move.target for own in taken)
    else:
        return
    if not wanted:
        yield DECISIONS, f"{attempt.id} moves {move.sid} to {move.target} as {move.work}, which nobody has ordered"
    for earlier, transfer in started(world):
        is_same = (earlier.move.order, earlier.move.sid, earlier.move.target) == (move.order, move.sid, move.target)
        is_made = is_same and transfer.fate == "arrives" and not transfer.misreported
        if is_made and world.witness.in_ledger(attempt.term, earlier) and not meddled(world, move.sid, earlier.stats_s):
            yield DECISIONS, f"{attempt.id} carries out the order {move.order} a second time"


def respects_peoples_moves(world: "World", attempt: Attempt) -> Findings:
    ledger, move = attempt.leader.written, attempt.move
    assert ledger
    records = [record for record in (*ledger.records, *ledger.outside) if record.move.sid == move.sid]
    arrivals = [record for record in records if record.outcome == "succeeded"]
    by_hand = [own for own in arrivals if own.move.work is Work.MANUAL or own.move.reason == "moved by someone else"]
    # Records carry their writers' wall clocks, so their order is certain only if all are people's.
    if move.work is Work.EVENNESS and not attempt.undoing and move == attempt.chain[0] and by_hand == arrivals != []:
        yield DECISIONS, f"{attempt.id} evens out with {move.sid}, which a person has placed"


def blames_others_rightly(world: "World", record: Record, ledger: Ledger) -> Findings:
    """Asked when a ledger first has a migration by others."""
    sid, term = record.move.sid, term_of(ledger.version)
    unknown = (
        attempt
        for attempt, transfer in started(world)
        if transfer.sid == sid
        and (transfer.fate == "splits" or transfer.misreported or not world.witness.in_ledger(term, attempt))
    )
    given_up = any(own.move.sid == sid and own.outcome == "unknown" for own in ledger.records)
    if not (meddled(world, sid, 0) or given_up or any(unknown)):
        yield DECISIONS, f"ledger {ledger.version} says that others have moved {sid}, and nobody has"
