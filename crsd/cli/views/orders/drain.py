"""A drain for people: its plan, its events as they come, and its result."""

import contextlib
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from crsd.cli.views.layout import Rows, cell, report_console
from crsd.cli.views.orders.progress import note_event
from crsd.cli.views.plans import print_plan
from crsd.cli.views.status import skipped_rows
from crsd.client.drain import (
    AwaitingLock,
    DrainEvent,
    DrainOrdered,
    DrainWarning,
    GuestsRemaining,
    evacuates,
)
from crsd.client.results import DrainResult, PlanResult
from crsd.client.watch import LeaderLost
from crsd.model.words.text import count, show_guest
from crsd.model.words.units import show_duration


class DrainView:
    """Pass each event to `show`, within `progress`."""

    def __init__(self, out: Console, nodes: Sequence[str]) -> None:
        self._out = out
        self._nodes = nodes
        self._undrain = f"`crsd undrain {' '.join(nodes)}`"
        columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
        self._bar = Progress(*columns, console=out, transient=True, disable=not out.is_terminal)
        self._task = self._bar.add_task("", total=None, visible=False)
        self._most = 0
        self._is_ordered = False

    @contextlib.contextmanager
    def progress(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self._is_ordered:
                self._out.print(cell(f"The drain goes on. {self._undrain} calls it off.", "yellow"))
            raise
        finally:
            if self._bar.live.is_started:
                self._bar.stop()

    def show(self, event: DrainEvent) -> None:
        match event:
            case DrainWarning(text):
                report_console(stderr=True).print(cell(f"Warning: {text}", "yellow"))
            case DrainOrdered(planned, under_way):
                self._is_ordered = True
                besides = f", besides {under_way} under way" if under_way else ""
                self._out.print(cell(f"Draining {', '.join(self._nodes)}: {count(planned, 'move')} planned{besides}."))
            case AwaitingLock(guest):
                self._out.print(cell(f"Waiting for {show_guest(guest.sid, guest.name)}: {guest.reason}.", "yellow"))
            case GuestsRemaining(number):
                self._most = max(self._most, number)
                self._bar.update(self._task, total=self._most or None, completed=self._most - number)
                self._describe(f"{count(number, 'guest')} to go")
            case _:
                note_event(self._out, event, "the drain")
                if isinstance(event, LeaderLost):
                    self._describe("waiting for a leader")

    def print_result(self, result: DrainResult) -> None:
        if staying := result.skipped:
            verb = "will stay" if result.state == "ordered" else "stays" if len(staying) == 1 else "stay"
            self._out.print("", cell(f"{count(len(staying), 'guest')} {verb}", "bold"), sep="\n")
            self._out.print(Rows(skipped_rows(staying)), "")
        if any(guest.setting == "limits.memory_ceiling" for guest in staying):
            self._out.print("With --ceiling, a drain may fill the other nodes further.")
        self._out.print(self._summary(result))

    def _summary(self, result: DrainResult) -> Text:
        took = show_duration(round(result.waited_s))
        match result.state:
            case "ordered":
                return cell("`crsd status` shows the progress.")
            case "done":
                moved = count(sum(one.outcome == "succeeded" for one in result.migrations), "migration")
                verb = "is" if len(self._nodes) == 1 else "are"
                return cell(f"{', '.join(self._nodes)} {verb} empty: {moved} in {took}.", "green")
            case "stuck":
                text = f"The drain is incomplete. Until {self._undrain}, it moves any guest that becomes free."
                return cell(text, "red")
            case "timeout":
                return cell(f"The drain has not ended within {took}. It goes on until {self._undrain}.", "red")
            case "cancelled" if result.maybe_lost:
                return cell("A new leader does not know of the drain. See `crsd status`, and order it again.", "red")
            case "cancelled":
                return cell("The drain was called off by `crsd undrain`.", "red")

    def _describe(self, text: str) -> None:
        self._bar.update(self._task, description=text, visible=True)
        self._bar.start()


def print_dry_run(out: Console, plan: PlanResult) -> None:
    print_plan(out, plan)
    own = sum(map(evacuates, plan.moves))
    if own < len(plan.moves):
        out.print(f"The drain takes {count(own, 'move')}. The others repair rules, if balancer.mode allows that.")
    out.print("This was a dry run: nothing is moved.")
