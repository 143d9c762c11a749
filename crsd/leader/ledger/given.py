"""The orders in force: their subjects, and what pins and dismissals say to the gate."""

from collections.abc import Iterator

from crsd.leader.ledger import ordered
from crsd.model.moves import Chain, Reason, Refusal
from crsd.protocol.ledger import Ledger
from crsd.protocol.orders import Given
from crsd.scheduler.constraints.capacity import restoring
from crsd.scheduler.constraints.work import WORK_TABLE

PAUSE = ""
"""The subject of `pause` and `resume`. That of `drain` and `undrain` is the node's name."""


def subject_of(verb: str, *about: str) -> str:
    """Under which key the ledger keeps a pause, a drain, a pin or a dismissal."""
    return "".join(about) if verb in ("pause", "drain") else " ".join((verb, *about))


def in_force(ledger: Ledger, verb: str) -> Iterator[Given]:
    return (given for given in ledger.given.values() if given.verb == verb)


def pins_of(ledger: Ledger) -> dict[str, Refusal]:
    return {
        given.about[0]: Refusal(Reason.PINNED, f"{_who(given, 'pinned it')}, which `crsd unpin` ends")
        for given in in_force(ledger, "pin")
    }


def dismissals_of(ledger: Ledger) -> dict[str, dict[str, Refusal]]:
    dismissals: dict[str, dict[str, Refusal]] = {}
    for given in in_force(ledger, "dismiss"):
        sid, target = given.about
        dismissals.setdefault(sid, {})[target] = Refusal(
            Reason.DISMISSED, _who(given, f"dismissed its move to {target}")
        )
    return dismissals


def countermanded(ledger: Ledger, moves: Chain) -> Refusal | None:
    """An order that has come since these moves were planned, and that the gate would refuse one of them for."""
    if not (ledger.given or ledger.ordered):
        return None
    entry = ledger.ordered.get(moves[0].order)
    if entry and entry.refusal:
        return entry.refusal
    pins = pins_of(ledger)
    dismissals = dismissals_of(ledger)
    closed = ordered.restoring(ledger)
    for move in moves:
        row = WORK_TABLE[move.work]
        if move.sid in pins and not row.passes_pins(move.makes_room):
            return pins[move.sid]
        if row.advised and move.target in dismissals.get(move.sid, ()):
            return dismissals[move.sid][move.target]
        if move.target in closed and not row.restores:
            return restoring(move.target)
    return None


def _who(given: Given, what: str) -> str:
    return f'{given.by} has {what} ("{given.reason}")' if given.reason else f"{given.by} has {what}"
