"""A roll for people: its checks, its steps as they come, and its end."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from crsd.cli.views.layout import Rows, cell, report_console
from crsd.cli.views.orders.progress import note, note_event
from crsd.cli.views.status import skipped_rows
from crsd.client.results import EndedMigration, SkippedGuest
from crsd.client.roll.follow import CommandBegins, RollEvent
from crsd.client.roll.results import RolledNode, RollResult
from crsd.client.watch import LeaderLost
from crsd.model.words.text import count, listed, show_guest
from crsd.model.words.units import show_duration

if TYPE_CHECKING:
    from crsd.protocol.roll import RollProgress

_WORTH_SAYING_S = 5.0
"""How long a step must have waited for one thing before that is shown."""
_STEPS = {
    "draining": "draining",
    "updating": "updating",
    "returning": "waiting until it is well",
    "restoring": "bringing its guests back",
}
_STYLES = {"done": "green", "planned": "green", "aborted": "yellow"}


class RollView:
    """Pass each event to `show`, within `following`."""

    def __init__(self, out: Console) -> None:
        self._out = out
        self._progress: RollProgress | None = None
        self._since_s: float | None = None
        self._said = ("", "")

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self._progress:
                how = "stops before its next update" if self._progress.runs_command else "goes on"
                text = f"The roll {how}. `crsd roll --resume` takes it up again, and `--abort` ends it."
                self._out.print(cell(text, "yellow"))
            raise

    def show(self, event: RollEvent) -> None:
        match event:
            case RollResult():
                self._print_checks(event)
            case CommandBegins(node):
                self._step(node, "updating")
            case EndedMigration() | LeaderLost():
                note_event(self._out, event, "the roll")
            case _:
                self._show_progress(event)

    def _show_progress(self, progress: "RollProgress") -> None:
        before, self._progress = self._progress, progress
        if progress.state == "running" and progress.step in _STEPS:
            self._step(progress.node, progress.step)
        if before is None or before.summary != progress.summary:
            self._since_s = time.monotonic()
        elif self._since_s is not None and time.monotonic() >= self._since_s + _WORTH_SAYING_S:
            self._since_s = None
            note(self._out, cell(progress.summary, "dim"))

    def _step(self, node: str, step: str) -> None:
        if self._said != (node, step):
            self._said = node, step
            note(self._out, cell(f"{node}: {_STEPS[step]}", "bold"))

    def _print_checks(self, result: RollResult) -> None:
        if result.nodes:
            headings = ("Node", "Moves", "Takes", "Check")
            self._out.print(Rows([_row(node) for node in result.nodes], headings, right=headings[1:3], indent=0))
        self._print_guests("running and cannot leave", [guest for node in result.nodes for guest in node.blockers])
        self._print_guests("stopped and will stay", [guest for node in result.nodes for guest in node.stays])
        self._print_guests("to leave, and cannot return", [guest for node in result.nodes for guest in node.away])
        restarting = {move.sid: move for node in result.nodes for move in node.moves if move.sid in node.restarts}
        names = ", ".join(show_guest(move.sid, move.name) for move in restarting.values())
        restarts = [f"a running container restarts when it leaves, and when it returns: {names}"] if names else []
        for warning in (*restarts, *result.warnings):
            report_console(stderr=True).print(cell(f"Warning: {warning}", "yellow"))
        for objection in result.objections:
            self._out.print(cell(_sentence(objection, capital=False), "red"))
        if result.state == "planned":
            moves = count(sum(node.migrations for node in result.nodes), "migration")
            each = f"if each update takes {_roughly(result.update_s)}"
            self._out.print(cell(f"{moves} there and back, and about {_roughly(result.duration_s)} in all, {each}."))

    def print_result(self, result: RollResult) -> None:
        self._print_guests("not back home", result.skipped)
        for leftover in result.left:
            self._out.print(cell(f"{leftover}.", "yellow"))
        moved = sum(one.outcome == "succeeded" for one in result.migrations)
        summary = f"{result.summary}, after {count(moved, 'migration')}" if result.state == "done" else result.summary
        self._out.print(cell(_sentence(summary), _STYLES.get(result.state, "red")))
        if result.fix:
            self._out.print(cell(_sentence(result.fix)))
        if result.state == "planned":
            self._out.print("This was a dry run: nothing is moved.")

    def _print_guests(self, what: str, guests: Sequence[SkippedGuest]) -> None:
        if guests:
            heading = f"{count(len(guests), 'guest')} {'is' if len(guests) == 1 else 'are'} {what}"
            self._out.print("", cell(heading, "bold"), sep="\n")
            self._out.print(Rows(skipped_rows(guests)), "")


def _row(node: RolledNode) -> list[Text]:
    held = [f"held up by {listed([show_guest(one.sid, one.name) for one in node.blockers])}"] if node.blockers else []
    against = "; ".join((*held, *node.objections))
    verdict = cell(against, "red") if against else cell("ready", "green")
    return [cell(node.name), cell(len(node.moves)), cell("" if against else _roughly(node.duration_s)), verdict]


def _roughly(seconds: float) -> str:
    return show_duration(round(seconds / 60) * 60 if seconds > 90 else round(seconds))


def _sentence(text: str, *, capital: bool = True) -> str:
    return f"{text[:1].upper() if capital else text[:1]}{text[1:]}."
