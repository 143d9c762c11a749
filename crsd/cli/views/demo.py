"""The demo, as a live view for a terminal and as lines for a log."""

import contextlib
import math
import os
import shutil
import sys
from collections.abc import Callable, Iterator

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.text import Text

from crsd.cli.views.history import outcome_in_words
from crsd.cli.views.layout import Rows, TextRow, cell, guest_cell, route, width_of
from crsd.cli.views.loads import load_table
from crsd.client.results import StatusResult
from crsd.demo.run import ShowcaseResult
from crsd.demo.showcase import FAILING, TIED
from crsd.demo.state import ChartPoint, DemoState
from crsd.drivers.sim.builtin import builtin_cluster
from crsd.model.moves import Move, Reason
from crsd.model.words.text import count
from crsd.model.words.units import show_duration

CHART_ROWS, CHART_COLUMNS = 3, 60
REMIND_S = 10.0
_AXIS = 5


class DemoView:
    def __init__(self, state: DemoState, *, plain: bool) -> None:
        self._state = state
        self._plain = plain
        self._cluster = builtin_cluster()
        self._printed = set[str]()
        self._phase = ""
        self._phase_printed_s = -math.inf

    def introduction(self) -> Text:
        nodes = count(len(self._cluster.nodes), "simulated node")
        guests = count(len(self._cluster.guests), "guest")
        return Text.assemble(("crsd demo", "bold"), f": real agents and a real leader, on {nodes} with {guests}")

    def hint(self) -> str:
        return f"Try: {_program()} status --config {self._state.config_file}"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        state = self._state
        status = state.status
        top: list[RenderableType] = [self.introduction(), ""]
        bottom: list[RenderableType] = [self._activity()]
        if state.config_file:
            left = show_duration(max(round(state.duration_s - state.now_s), 0))
            bottom.append(cell(f"{left} left; Ctrl-C ends. {self.hint()}", "dim"))
            bottom += [cell(f"Console: {state.address}")] if state.address else []
        if status is None or state.first is None:
            yield Group(*top, *bottom)
            return
        top += [load_table(status.nodes, before=state.first.nodes, plain=self._plain), ""]
        chart = [*self._chart(status, min(CHART_COLUMNS, options.max_width - _AXIS)), ""]
        rows = list(self._migration_rows(status))
        if width_of(rows) > options.max_width:
            rows = [(*row[:-1], row[-1].split(": ")[0]) for row in rows]

        def frame(shown: int, *, charted: bool) -> Group:
            moves: list[RenderableType] = [cell("Migrations", "bold"), Rows(rows[-shown:]), ""]
            return Group(*top, *(chart if charted else ()), *(moves if shown else ()), *bottom)

        # A low terminal loses the older migrations first, and then the chart.
        frames = [frame(shown, charted=True) for shown in range(len(rows), min(len(rows), 2) - 1, -1)]
        frames += [frame(shown, charted=False) for shown in range(min(len(rows), 2), -1, -1)]
        fitting = (one for one in frames if len(console.render_lines(one, options)) < console.height)
        yield next(fitting, frames[-1])

    def new_lines(self) -> Iterator[Text]:
        """A line for each thing that has happened since the last call, and now and then one for the loads."""
        state = self._state
        status = state.status
        stamp = cell(f"{state.now_s:5.1f}s  ", "dim")
        for ended in state.history:
            if ended.id not in self._printed:
                self._printed.add(ended.id)
                yield Text("  ").join((stamp[:-2], *self._title(ended), outcome_in_words(ended)))
        for migration in status.migrations if status else ():
            if (key := f"{migration.id} began") not in self._printed:
                self._printed.add(key)
                yield Text("  ").join((stamp[:-2], *self._title(migration), cell(migration.reason)))
        phase = state.error or ("starting" if status is None else "even" if state.is_even else "busy")
        if phase != self._phase or state.now_s >= self._phase_printed_s + REMIND_S:
            self._phase = phase
            self._phase_printed_s = state.now_s
            if status:
                loads = ", ".join(f"{node.name} {node.cpu:.0%}/{node.mem:.0%}" for node in status.nodes)
                yield stamp + cell(f"Imbalance {status.imbalance:.1f}%. CPU/memory: {loads}")
            yield stamp + self._activity()

    def _activity(self) -> Text:
        state = self._state
        status = state.status
        if status is None:
            overdue = state.error and state.now_s > REMIND_S
            return cell(f"Electing a leader: {state.error}" if overdue else "Electing a leader.")
        if state.error:
            return cell(state.error, "red")
        if state.is_even and status.idle:
            quiet = round(state.now_s - state.busy_s)
            span = f" for {show_duration(quiet)}" if quiet else ""
            wander = "loads wander, but " if status.idle.code == Reason.NO_GAIN else ""
            return cell(f"Left alone{span}: {wander}{status.idle.detail}.", "bold green")
        now = status.idle.detail if status.idle and not status.migrations else status.summary
        return cell(f"{now[:1].upper()}{now[1:]}.", "bold")

    def _title(self, move: Move) -> TextRow:
        return guest_cell(move), route(move, plain=self._plain)

    def _migration_rows(self, status: StatusResult) -> Iterator[TextRow]:
        for ended in self._state.history:
            outcome = cell("done", "green") if ended.outcome == "succeeded" else cell(ended.outcome, "red")
            yield *self._title(ended), outcome, cell(ended.reason)
        done = {ended.id for ended in self._state.history}
        for migration in status.migrations:
            if migration.id not in done:
                yield *self._title(migration), cell("busy", "cyan"), cell(migration.reason)

    def _chart(self, status: StatusResult, width: int) -> Iterator[Text]:
        """The imbalance from the first round to the end of the demo, in another colour while guests move."""
        state = self._state
        levels = " ...::::#" if self._plain else " ▁▂▃▄▅▆▇█"
        began_s = state.points[0].at_s
        highest = max(point.imbalance for point in state.points) or 1.0
        step_s = max(state.duration_s - began_s, 1) / max(width, 1)
        columns = list[ChartPoint]()
        for point in state.points:
            columns += [point] * (min(math.ceil((point.at_s - began_s) / step_s) or 1, width) - len(columns))
        arrow = ">" if self._plain else "→"
        change = f"  {state.points[0].imbalance:.1f}% {arrow} {status.imbalance:.1f}%"
        yield Text.assemble(("Imbalance", "bold"), change, ("  migrating" if status.migrations else "", "cyan"))
        for row in reversed(range(CHART_ROWS)):
            line = cell(f"{f'{highest:.0f}%' if row == CHART_ROWS - 1 else '' if row else '0%':>4} ", "dim")
            for point in columns:
                eighths = max(round(point.imbalance / highest * CHART_ROWS * 8), 1) - 8 * row
                line.append(levels[min(max(eighths, 0), 8)], "cyan" if point.migrating else "blue")
            yield line


@contextlib.contextmanager
def demo_display(out: Console, state: DemoState) -> Iterator[Callable[[], None]]:
    """Gives what brings the display up to date: a live view on a terminal, and plain lines anywhere else."""
    view = DemoView(state, plain=out.options.ascii_only)
    if out.is_terminal and not out.is_dumb_terminal:
        with Live(view, console=out, auto_refresh=False, vertical_overflow="crop") as live:
            yield live.refresh
        return

    def print_new_lines() -> None:
        for line in view.new_lines():
            out.print(line)

    out.print(view.introduction(), cell(view.hint()), sep="\n")
    if state.address:
        out.print(cell(f"Console: {state.address}"), soft_wrap=True)
    yield print_new_lines


def print_showcase(result: ShowcaseResult) -> None:
    print(
        "crsd demo: real agents and a real leader, on simulated nodes with a made-up past. Open",
        f"  {result.address}",
        f"It advises until you say otherwise. {TIED} is tied to its node, and {FAILING} fails to migrate.",
        f"Try: {_program()} status --config {result.config}\nCtrl-C ends.",
        sep="\n\n",
        flush=True,
    )


def what_next() -> Text:
    return cell(f"`{_program()} demo --web` shows a larger cluster in the console, until you stop it.", "dim")


def _program() -> str:
    # After `make demo`, the command is not on the path.
    return "crsd" if shutil.which("crsd") or sys.argv[0].endswith(".py") else os.path.relpath(sys.argv[0])


def summary(state: DemoState) -> Text:
    if state.first is None or state.status is None:
        return cell("Stopped before the leader was ready.")
    change = f"from {state.first.imbalance:.1f}% to {state.status.imbalance:.1f}%"
    text = f"{count(state.migrations, 'migration')} took the imbalance {change}"
    if state.is_even and state.migrations:
        quiet = show_duration(round(state.now_s - state.busy_s))
        text += f" in {show_duration(round(state.busy_s))}. Then nothing moved for {quiet}"
    return cell(f"{text}.")
