"""Says how far a roll has come, and what a person has to do about it."""

from collections.abc import Container, Iterator
from itertools import dropwhile, takewhile

from crsd.leader.roll.steps import holds_drain
from crsd.model.words.text import count, listed
from crsd.protocol.ledger import Ledger, Record
from crsd.protocol.roll import NodeProgress, Roll, RollProgress
from crsd.scheduler.constraints.work import WORK_TABLE


def progress_of(roll: Roll, draining: Container[str], waits_for: str) -> RollProgress:
    nodes = tuple(
        NodeProgress(node.name, _state_of(roll, position), "" if node.update == "begun" else node.update)
        for position, node in enumerate(roll.nodes)
    )
    return RollProgress(
        id=roll.id,
        state=roll.state,
        node=roll.node.name,
        step=roll.step,
        summary=_summary(roll, waits_for),
        nodes=nodes,
        by=roll.by,
        reason=roll.reason,
        runs_command=bool(roll.runner),
        aborting=roll.aborting,
        fix=_fix(roll) if roll.state == "failed" else "",
        left=() if roll.state == "running" else tuple(_left(roll, draining)),
    )


def migrations_of(ledger: Ledger, after: str) -> tuple[Record, ...]:
    """The latest roll's migrations that have ended since the one with this id."""
    if ledger.roll is None:
        return ()
    marks, last = (after, ledger.roll.after), ledger.roll.last
    newest_first = dropwhile(lambda record: last not in (None, record.id), reversed(ledger.records))
    later = list(takewhile(lambda record: record.id not in marks, newest_first))[::-1]
    rows = ((record, WORK_TABLE[record.move.work]) for record in later)
    return tuple(record for record, row in rows if row.evacuates or row.restores)


def _state_of(roll: Roll, position: int) -> str:
    if position != roll.position:
        return "done" if position < roll.position else "waiting"
    if roll.state == "aborted" and roll.step == "restoring" and roll.node.update == "done":
        return "done"
    return roll.step if roll.state == "running" else roll.state


def _summary(roll: Roll, waits_for: str) -> str:
    place = f"{roll.node.name} ({roll.position + 1} of {len(roll.nodes)})"
    match roll.state:
        case "done":
            unsure = [node.name for node in roll.nodes if node.update != "done"]
            remark = f"; whether the update of {listed(unsure)} has worked is unknown" if unsure else ""
            return f"the roll of {count(len(roll.nodes), 'node')} is done{remark}"
        case "aborted":
            return f"the roll was aborted at {place}"
        case "failed":
            return f"the roll has stopped at {place}: {roll.failure}"
    doing = f"the roll is {'being aborted at' if roll.aborting else 'at'} {place}, {roll.step}"
    return f"{doing}: {waits_for}" if waits_for else doing


def _fix(roll: Roll) -> str:
    if roll.doubted:
        return "make sure that no update still runs, then `crsd roll --abort`, and roll the nodes that are left"
    before = "make sure that its update has ended" if roll.node.update in ("begun", "unknown") else "mend that"
    return f"{before}, then `crsd roll --resume`; or give up with `crsd roll --abort`"


def _left(roll: Roll, draining: Container[str]) -> Iterator[str]:
    node = roll.node.name
    if roll.state != "failed" and node in draining and holds_drain(roll):
        yield f"{node} is still drained: once it is well, `crsd undrain {node} --restore`"
    if roll.state != "failed" and roll.maintenance:
        yield f"{node} may be in HA maintenance: `ha-manager crm-command node-maintenance disable {node}`"
    if roll.noout:
        yield "Ceph's noout may still be set: `ceph osd unset noout`"
