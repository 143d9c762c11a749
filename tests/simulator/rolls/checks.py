"""What a roll promises, judged against the ground truth."""

from crsd.model.hypervisor import MigrationSpec
from crsd.protocol.timing import MAX_TOKEN_S
from crsd.scheduler.constraints.work import WORK_TABLE
from tests.simulator.checks.common import LONG, Findings, meddled
from tests.simulator.rolls.nodes import Update, Upkeep

EMPTY = "no node is updated with a guest running on it"
ALONE = "no two nodes are out at once"
ONCE = "no node is updated twice"
STORAGE = "Ceph and HA are ready for an update"
RESTS = "balancing rests during a roll"
TIDY = "a roll leaves nothing switched on"
OVERRULED = "limit: an operator has ended a roll's drain or its pause while a node was out"

_UNSEEN_S = 2 * MAX_TOKEN_S * LONG
"""A command begins on a survey that is at most this old. The node's own unit looks at the last moment."""


def at_update(upkeep: Upkeep, update: Update) -> Findings:
    world, node = upkeep.world, update.node
    since_s = update.began_s - _UNSEEN_S
    guests = [sid for sid in upkeep.guests_on(node) if not (update.by_command and meddled(world, sid, since_s))]
    if guests:
        yield EMPTY, f"the update of {node} begins under {guests}"
    for other in upkeep.out():
        if other.roll == update.roll or not _is_overruled(upkeep, other):
            yield ALONE, f"the update of {node} begins while {other.node} is out"
    earlier = [own for own in upkeep.updates if (own.roll, own.node) == (update.roll, node) and own.end != "failed"]
    if earlier:
        yield ONCE, f"{node} was updated at {earlier[0].began_s:.3f} s already"
    if update.began_s < upkeep.recovered_s and upkeep.updates[-1].roll == update.roll:
        yield STORAGE, f"the update of {node} begins while Ceph recovers"
    if (upkeep.has_ceph and not upkeep.noout) or (upkeep.has_ha and upkeep.maintenance[node] != "on"):
        yield STORAGE, f"the update of {node} begins without noout, or outside maintenance"


def at_migration(upkeep: Upkeep, migration: MigrationSpec) -> Findings:
    witness = upkeep.world.witness
    attempt = witness.attempts[migration.id]
    for update in upkeep.out():
        if update.node == migration.target and not _is_overruled(upkeep, update):
            yield EMPTY, f"{migration.id} takes {migration.sid} to {update.node}, which is being updated"
    ledger = attempt.leader.written
    # What was planned before the roll, or belongs to a chain from then, is finished.
    is_new = attempt.move == attempt.chain[0] and not (attempt.undoing or attempt.move.bundle)
    if ledger and ledger.roll and ledger.roll.is_open and is_new and WORK_TABLE[attempt.move.work].automatic:
        earlier = (own for own in upkeep.updates if own.roll == ledger.roll.id and own.began_s < attempt.round_s)
        if any(earlier):
            yield RESTS, f"{migration.id} moves {migration.sid} for {attempt.move.work}"


def at_the_end(upkeep: Upkeep) -> Findings:
    """Asked after a night that took one roll, and that is done."""
    left = [node for node, state in upkeep.maintenance.items() if state != "off"] + ["noout"] * upkeep.noout
    if left:
        yield TIDY, f"the roll is done, and has left {left}"


def _is_overruled(upkeep: Upkeep, update: Update) -> bool:
    """Whether the roll was aborted or lost, and an operator has since said that all is well without looking."""
    world = upkeep.world
    ledger = world.witness.ledger
    if ledger is None or (ledger.roll and ledger.roll.id == update.roll and ledger.roll.is_open):
        return False
    requests = (run.request for run in world.operator.orders() if run.version and run.began_s > update.began_s - 60)
    if not any(
        own.verb == "resume" or (own.verb in ("undrain", "restore") and update.node in own.nodes) for own in requests
    ):
        return False
    world.timeline.happened(OVERRULED)
    return True
