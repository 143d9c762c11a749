"""How long the pause and each drain have lasted, by the ledger's clock."""

from crsd.leader.ledger.given import PAUSE
from crsd.leader.ledger.writer import LedgerWriter


def note_undated(writer: LedgerWriter, now_s: float) -> None:
    """The first release does not enter when an order was given, so its orders count from when they are first seen."""
    ledger = writer.ledger
    in_force = [*ledger.draining, PAUSE] if ledger.paused else list(ledger.draining)
    undated = (subject for subject in in_force if subject in ledger.noticed_s or subject not in ledger.given)
    writer.change(noticed_s={subject: ledger.noticed_s.get(subject, writer.clock(now_s)) for subject in undated})


def lasted_s(writer: LedgerWriter, now_s: float) -> dict[str, float]:
    """By the subject of each order."""
    since_s = {subject: given.at_s for subject, given in writer.ledger.given.items()} | writer.ledger.noticed_s
    return {subject: writer.clock(now_s) - at_s for subject, at_s in since_s.items()}
