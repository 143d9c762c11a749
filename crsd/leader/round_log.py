"""Says what each round changed and why, once, and counts the refusals."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from crsd.actions import Outbox
from crsd.model.cluster import Guest
from crsd.model.hypervisor import Outcome
from crsd.model.moves import Move
from crsd.protocol.ledger import GuestLog, Migration, Record
from crsd.scheduler.state.leader_state import Decision

MAX_LINES = 20
"""Of one kind in one round."""
MAX_REMEMBERED = 10_000

Item = TypeVar("Item")


def _about(move: Move) -> dict[str, object]:
    return {"sid": move.sid, "source": move.source, "target": move.target, "work": str(move.work)}


class RoundLog:
    """A state that lasts is logged when it begins, not in every round."""

    def __init__(self, out: Outbox) -> None:
        self.refusals = Counter[str]()
        self._out = out
        self._said: dict[str, set[Hashable]] = {}
        self._last: tuple[Decision, object] | None = None

    def _new(self, kind: str, items: Iterable[tuple[Hashable, Item]], *, wavers: bool = False) -> list[Item]:
        """The items that were not there last time; if they `waver`, at no time since there were none."""
        present = dict(items)
        said = self._said.get(kind, set())
        self._said[kind] = said | present.keys() if wavers and present and len(said) < MAX_REMEMBERED else set(present)
        return [item for key, item in present.items() if key not in said]

    def on_round(self, decision: Decision, frozen: Mapping[str, tuple[str, str]], *, moving: bool) -> None:
        if self._last and self._last[0] is decision and self._last[1] is frozen:
            return
        self._last = (decision, frozen)
        log = self._out.log
        # Noise decides between moves that are nearly as good, so advice that is never taken changes in every round.
        for move in self._new("advice", (((m.sid, m.target), m) for m in decision.advice), wavers=True)[:MAX_LINES]:
            log("info", "would move", **_about(move), why=move.reason, imbalance_after=round(move.imbalance_after, 2))
        refused = self._new("refusals", (((s.sid, s.refusal.reason), s) for s in decision.refusals))
        self.refusals.update(skipped.refusal.reason for skipped in refused)
        for skipped in refused[:MAX_LINES]:
            log("info", "guest stays", sid=skipped.sid, node=skipped.node, why=str(skipped.refusal))
        still = not (moving or decision.start or decision.resume)
        for idle in self._new("idle", [(decision.idle.reason, decision.idle)] if decision.idle and still else []):
            self.refusals[idle.reason] += 1
            log("info", "not acting", reason=str(idle.reason), why=str(idle), imbalance=round(decision.imbalance, 2))
        for rule in self._new("rules", ((text, text) for text in decision.broken_rules))[:MAX_LINES]:
            log("warning", "rule broken", rule=rule)
        for warning in self._new("warnings", ((text, text) for text in decision.warnings))[:MAX_LINES]:
            log("warning", "rule ignored", why=warning)
        for sid in self._new("frozen", ((sid, sid) for sid in sorted(frozen)))[:MAX_LINES]:
            log("error", "guest frozen", sid=sid, why="two nodes report it as running", nodes=list(frozen[sid]))

    def on_stranded(self, stranded: Mapping[str, Guest]) -> None:
        for guest in self._new("stranded", sorted(stranded.items()))[:MAX_LINES]:
            if own := guest.stranded:
                fields = {"sid": guest.sid, "node": guest.node, "why": own.problem, "commands": list(own.commands)}
                self._out.log("error", "guest stranded", **fields)

    def on_twins(self, names: Iterable[str]) -> None:
        for name in self._new("twins", ((name, name) for name in names))[:MAX_LINES]:
            self._out.log("error", "two machines have one name", name=name)

    def on_launch(self, migration: Migration) -> None:
        move = migration.move
        stats = {"imbalance": round(move.imbalance_before, 2), "imbalance_after": round(move.imbalance_after, 2)}
        self._out.log("info", "moving", id=migration.id, **_about(move), why=move.reason, **stats)

    def on_close(self, record: Record, outcome: Outcome, log: GuestLog) -> None:
        fields = {"id": record.id, **_about(record.move), "duration_s": round(record.duration_s, 1)}
        if outcome.detail:
            fields["why"] = outcome.detail
        if outcome.result == "refused":
            self.refusals[outcome.reason] += 1
        self._out.log("info" if outcome.result == "succeeded" else "warning", f"migration {outcome.result}", **fields)
        self._if_parked(record.move.sid, log)

    def on_return(self, move: Move, log: GuestLog) -> None:
        self._out.log("warning", "guest came back", sid=move.sid, node=move.source, why=log.cause)
        self._if_parked(move.sid, log)

    def _if_parked(self, sid: str, log: GuestLog) -> None:
        if log.parked:
            self._out.log("error", "guest parked", sid=sid, failures=log.failures, why=log.cause)
