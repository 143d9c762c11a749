"""Adds the guests' names to what the planner has worked out, which knows them by sid alone."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from crsd.model.cluster import Guest
from crsd.model.moves import Explanation, Move, Plan, Refusal, Skipped, Work
from crsd.model.words.text import show_guest

# A command in backquotes, a quoted word and a setting's key are meant to be copied, so they stay as they are.
# So does an operator's reason, which stands in brackets and quotes.
_QUOTED_OR_SID = re.compile(r"""`[^`]*`|\(".*?"\)|(?<![\w'".:/=-])(?P<sid>(?:vm|ct):[\w.+-]*\w)""", re.DOTALL)


class Names:
    """Each method gives its argument back with names added. Adding them twice changes nothing more."""

    def __init__(self, guests: Mapping[str, Guest]) -> None:
        self._guests = guests

    def of(self, sid: str) -> str:
        """A guest's name, or nothing if it has none or is gone."""
        guest = self._guests.get(sid)
        return guest.name if guest else ""

    def show(self, sid: str) -> str:
        """'vm:101 (db01)'."""
        return show_guest(sid, self.of(sid))

    def sentence(self, text: str) -> str:
        """The text with each guest's name after its sid."""
        parts = []
        done = 0
        while found := _QUOTED_OR_SID.search(text, done):
            shown = self.show(found["sid"]) if found["sid"] else found[0]
            parts += [text[done : found.start()], shown]
            done = found.start() + len(shown) if text.startswith(shown, found.start()) else found.end()
        return "".join([*parts, text[done:]]) if parts else text

    def sentences(self, texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.sentence, texts))

    def log_fields(self, fields: Mapping[str, object]) -> dict[str, object]:
        named: dict[str, object] = {}
        for key, value in fields.items():
            named[key] = self.sentence(value) if key in ("why", "rule", "about") and isinstance(value, str) else value
            if key == "sid" and (name := self.of(str(value))):
                named["name"] = name
        return named

    def refusal(self, refusal: Refusal) -> Refusal:
        detail = self.sentence(refusal.detail)
        return refusal if detail == refusal.detail else replace(refusal, detail=detail)

    def moves(self, moves: Iterable[Move]) -> tuple[Move, ...]:
        return tuple(replace(move, name=move.name or self.of(move.sid), reason=self._reason(move)) for move in moves)

    def _reason(self, move: Move) -> str:
        return move.reason if move.work is Work.MANUAL else self.sentence(move.reason)

    def skipped(self, entries: Iterable[Skipped]) -> tuple[Skipped, ...]:
        return tuple(replace(one, name=self.of(one.sid), refusal=self.refusal(one.refusal)) for one in entries)

    def plan(self, plan: Plan) -> Plan:
        return replace(
            plan,
            moves=self.moves(plan.moves),
            skipped=self.skipped(plan.skipped),
            warnings=self.sentences(plan.warnings),
        )

    def explanation(self, explanation: Explanation) -> Explanation:
        targets = (
            replace(one, detail=self.sentence(one.detail), refusal=one.refusal and self.refusal(one.refusal))
            for one in explanation.targets
        )
        return replace(
            explanation,
            name=self.of(explanation.sid),
            summary=self.sentence(explanation.summary),
            refusal=explanation.refusal and self.refusal(explanation.refusal),
            targets=tuple(targets),
            rules=self.sentences(explanation.rules),
        )
