"""Advice, and the course of ordered moves, for people."""

import contextlib
from collections.abc import Iterator, Sequence

import typer
from rich.console import Console
from rich.text import Text

from crsd.cli.common import INCOMPLETE, print_json
from crsd.cli.views.layout import Rows, cell, guest_cell, report_console, route
from crsd.cli.views.loads import load_table
from crsd.cli.views.orders.progress import note, note_event
from crsd.cli.views.status import skipped_rows
from crsd.client.moves import AdviceResult, AdvisedMove, Doubt, HeldUp, MoveResult, MovesEvent, MovesResult, Stored
from crsd.model.words.text import count, listed
from crsd.model.words.units import show_duration, show_size


def print_advice(out: Console, result: AdviceResult) -> None:
    moves = result.advice
    if not moves:
        out.print(cell(f"No move is advised: {result.summary}."))
        return
    for warning in result.warnings:
        out.print(cell(f"Warning: {warning}", "yellow"), "")
    out.print(load_table(result.after, before=result.before, plain=out.options.ascii_only), "")
    out.print(_move_rows(out, moves, ids=True), "")
    took = _roughly(sum(move.duration_s for move in moves))
    out.print(
        cell(f"{count(len(moves), 'move')}, {show_size(sum(move.size for move in moves))} to copy, about {took}.")
    )
    out.print(cell("`crsd approve ID...` or `crsd approve --all` says yes, and `crsd dismiss ID...` says no.", "dim"))


def _move_rows(out: Console, moves: Sequence[AdvisedMove], *, ids: bool) -> Rows:
    def why(move: AdvisedMove) -> Text:
        return cell(move.reason) + cell(f"; brings along {listed(move.needs)}" * bool(ids and move.needs), "yellow")

    rows = [
        (
            cell(move.id, "bold"),
            guest_cell(move),
            route(move, plain=out.options.ascii_only),
            cell(show_size(move.size)),
            cell(_roughly(move.duration_s)),
            why(move),
        )[not ids :]
        for move in moves
    ]
    return Rows(rows, ("ID", "Guest", "Move", "To copy", "About", "Why")[not ids :], ("To copy", "About"), indent=0)


def _roughly(seconds: float) -> str:
    step = 5 if seconds < 90 else 60
    return show_duration(max(round(seconds / step), 1) * step)


class MovesView:
    """Pass each event to `show`, and the result to `end`."""

    def __init__(self, as_json: bool) -> None:
        self.out = report_console(stderr=as_json)
        self.is_stored = False
        self._as_json = as_json

    def show(self, event: MovesEvent) -> None:
        match event:
            case Doubt(text):
                report_console(stderr=True).print(cell(f"Warning: {text}", "yellow"))
            case Stored(message):
                self.is_stored = True
                self.out.print(cell(message))
            case HeldUp(move, why):
                note(self.out, cell(f"waits: {why}", "yellow"), move)
            case _:
                note_event(self.out, event, "the order")

    def end(self, result: MovesResult) -> None:
        if self._as_json:
            print_json(result)
        elif isinstance(result, MoveResult) and not self.is_stored:
            self._print_unordered(result)
        else:
            self._print_ordered(result)
        if result.is_incomplete:
            raise typer.Exit(INCOMPLETE)

    def _print_unordered(self, result: MoveResult) -> None:
        out = self.out
        if result.state == "planned":
            out.print(load_table(result.after, before=result.before, plain=out.options.ascii_only), "")
            out.print(_move_rows(out, result.moves, ids=False), "")
        out.print(cell(result.message, "red" if result.refusal else ""))
        if result.state == "planned":
            out.print("This was a dry run: nothing is moved.")

    def _print_ordered(self, result: MovesResult) -> None:
        out = self.out
        if staying := [guest for guest in result.skipped if guest.reason not in result.message]:
            out.print("", cell(f"Not moved{' yet' * (result.state == 'timeout')}", "bold"), sep="\n")
            out.print(Rows(skipped_rows(staying)), "")
        if result.state == "ordered":
            out.print("`crsd status` shows the progress.")
        elif result.state == "timeout":
            out.print(cell("The wait is over, but the order stands: `crsd status` shows the progress.", "red"))
        elif result.state == "done" and result.migrations:
            made = sum(one.outcome == "succeeded" for one in result.migrations)
            out.print(cell(f"Done: {count(made, 'migration')}.", "green"))
        elif result.state == "failed":
            out.print(cell("Not every move was made: `crsd history` has the details.", "red"))


@contextlib.contextmanager
def showing_moves(as_json: bool) -> Iterator[MovesView]:
    view = MovesView(as_json)
    try:
        yield view
    except KeyboardInterrupt:
        if view.is_stored:
            view.out.print(cell("The order stands: `crsd status` shows the progress.", "yellow"))
        raise
