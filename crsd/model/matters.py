"""Matters: the things that need a person, and what is the same for all of one kind."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Matter:
    """Something that needs a person. It is the same matter for as long as its kind and its subject are."""

    kind: str
    """One of `KINDS`, or a later release's."""
    level: str
    """One of `LEVELS`."""
    subject: str
    """The guest's sid, the node or the rule that it is about. Empty if it is about the cluster."""
    detail: str
    fix: str
    guests: tuple[str, ...] = ()
    """The sids that it concerns."""


LEVELS = ("critical", "warning", "notice")
"""The gravest first. A notice is no fault."""


@dataclass(frozen=True, slots=True)
class Kind:
    level: str
    hold_rounds: int | None
    """How long it must last before a notification tells of it, and be over before one says so. None for never."""
    ended: str
    """Says that it is over. {} is its subject."""


KINDS = {
    "guest_stranded": Kind("critical", 3, "{} is no longer stranded"),
    "orders_missed": Kind("critical", 0, "crsd no longer waits for its orders to be checked"),
    "twins": Kind("critical", 12, "no longer seen: {}"),
    "ledger_unstored": Kind("warning", 12, "{} no longer reports that it cannot store the ledger"),
    "guest_parked": Kind("warning", 0, "{} is released, and no longer parked"),
    "roll_failed": Kind("warning", 0, "the roll no longer waits for a person at {}"),
    "drain_stuck": Kind("warning", 6, "the drain of {} is no longer stuck"),
    "outcome_unknown": Kind("warning", 30, "crsd no longer waits to learn how the migration of {} ended"),
    "rule_broken": Kind("warning", 30, "{} is no longer broken, or has been changed"),
    "rule_unusable": Kind("warning", 30, "every rule can be applied again"),
    "node_silent": Kind("warning", 30, "crsd no longer waits for stats from {}"),
    "no_agents": Kind("warning", 30, "agents have reported"),
    "no_headroom": Kind("warning", 90, "the other nodes could again hold the guests of any one"),
    "long_pause": Kind("warning", 0, "the pause has ended"),
    "long_drain": Kind("warning", 0, "{} is no longer drained"),
    "undelivered": Kind("warning", None, ""),
    "advice": Kind("notice", 30, "no advice awaits approval any more"),
}
