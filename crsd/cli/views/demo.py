"""The demo, as a picture for a terminal and as lines for a log."""

import math
import os
import shutil
import sys
from collections.abc import Iterator

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from crsd.cli.views.demo_story import Moment, Story
from crsd.cli.views.history import outcome_in_words
from crsd.cli.views.listing import Listing, Row, route
from crsd.cli.views.loads import cell, load_table
from crsd.drivers.sim.builtin import builtin_cluster
from crsd.model.moves import Move
from crsd.model.text import count
from crsd.model.units import show_duration
from crsd.protocol.operator import Status

CHART_ROWS, CHART_COLUMNS = 3, 60
REMIND_S = 10.0
_AXIS = 5


class DemoView:
    def __init__(self, story: Story, *, plain: bool) -> None:
        self._story = story
        self._plain = plain
        self._cluster = builtin_cluster()
        self._names = {guest.sid: guest.name for guest in self._cluster.guests}
        self._told = set[str]()
        self._said = ""
        self._said_s = -math.inf

    def introduction(self) -> Text:
        nodes = count(len(self._cluster.nodes), "simulated node")
        guests = count(len(self._cluster.guests), "guest")
        return Text.assemble(("crsd demo", "bold"), f": real agents and a real leader, on {nodes} with {guests}")

    def invitation(self) -> str:
        # After `make demo`, the command is not on the path.
        program = "crsd" if shutil.which("crsd") or sys.argv[0].endswith(".py") else os.path.relpath(sys.argv[0])
        return f"Try: {program} status --config {self._story.config_file}"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        story, status = self._story, self._story.status
        top: list[RenderableType] = [self.introduction(), ""]
        bottom: list[RenderableType] = [self._verdict()]
        if story.config_file:
            left = show_duration(max(round(story.duration_s - story.now_s), 0))
            bottom.append(cell(f"{left} left; Ctrl-C ends. {self.invitation()}", "dim"))
        if status is None or story.first is None:
            yield Group(*top, *bottom)
            return
        top += [load_table(status.nodes, story.settings, before=story.first.nodes, plain=self._plain), ""]
        chart = [*self._chart(status, min(CHART_COLUMNS, options.max_width - _AXIS)), ""]
        rows = list(self._migration_rows(status))
        if Listing(rows).cells_width + max((row[-1].cell_len + 2 for row in rows), default=0) > options.max_width:
            rows = [(*row[:-1], row[-1].split("; ")[-1]) for row in rows]

        def picture(shown: int, *, charted: bool) -> Group:
            moves: list[RenderableType] = [cell("Migrations", "bold"), Listing(rows[-shown:]), ""]
            return Group(*top, *(chart if charted else ()), *(moves if shown else ()), *bottom)

        # A low terminal loses the older migrations first, and then the chart.
        pictures = [picture(shown, charted=True) for shown in range(len(rows), min(len(rows), 2) - 1, -1)]
        pictures += [picture(shown, charted=False) for shown in range(min(len(rows), 2), -1, -1)]
        fitting = (one for one in pictures if len(console.render_lines(one, options)) < console.height)
        yield next(fitting, pictures[-1])

    def news(self) -> Iterator[Text]:
        """A line for each thing that has happened since the last call, and now and then one for the loads."""
        story, status = self._story, self._story.status
        stamp = cell(f"{story.now_s:5.1f}s  ", "dim")
        for record in story.records:
            if record.id not in self._told:
                self._told.add(record.id)
                yield Text("  ").join((stamp[:-2], *self._title(record.move), outcome_in_words(record)))
        for migration in status.migrations if status else ():
            if (key := f"{migration.id} began") not in self._told:
                self._told.add(key)
                yield Text("  ").join((stamp[:-2], *self._title(migration.move), cell(migration.move.reason)))
        said = story.trouble or ("starting" if status is None else "content" if story.is_content else "busy")
        if said != self._said or story.now_s >= self._said_s + REMIND_S:
            self._said, self._said_s = said, story.now_s
            if status:
                loads = ", ".join(f"{node.name} {node.cpu:.0%}/{node.mem:.0%}" for node in status.nodes)
                yield stamp + cell(f"Imbalance {status.imbalance:.1f}%. CPU/memory: {loads}")
            yield stamp + self._verdict()

    def _verdict(self) -> Text:
        story, status = self._story, self._story.status
        if status is None:
            overdue = story.trouble and story.now_s > REMIND_S
            return cell(f"Electing a leader: {story.trouble}" if overdue else "Electing a leader.")
        if story.trouble:
            return cell(story.trouble, "red")
        if story.is_content and status.idle:
            quiet = round(story.now_s - story.busy_s)
            span = f" for {show_duration(quiet)}" if quiet else ""
            return cell(f"Left alone{span}: loads wander, but {status.idle.detail}.", "bold green")
        summary = status.idle.detail if status.idle and not status.migrations else status.summary
        return cell(f"{summary[:1].upper()}{summary[1:]}.", "bold")

    def _title(self, move: Move) -> Row:
        name = cell(move.sid) + cell(f" {self._names.get(move.sid, '')}", "dim")
        return name, route(move.source, move.target, plain=self._plain)

    def _migration_rows(self, status: Status) -> Iterator[Row]:
        for record in self._story.records:
            state = cell("done", "green") if record.outcome == "succeeded" else cell(record.outcome, "red")
            yield *self._title(record.move), state, cell(record.move.reason)
        done = {record.id for record in self._story.records}
        for migration in status.migrations:
            if migration.id not in done:
                yield *self._title(migration.move), cell("busy", "cyan"), cell(migration.move.reason)

    def _chart(self, status: Status, width: int) -> Iterator[Text]:
        """The imbalance from the first figure to the end of the demo, in another colour while guests move."""
        story, levels = self._story, " ...::::#" if self._plain else " ▁▂▃▄▅▆▇█"
        began_s = story.moments[0].at_s
        highest = max(moment.imbalance for moment in story.moments) or 1.0
        step_s = max(story.duration_s - began_s, 1) / max(width, 1)
        columns = list[Moment]()
        for moment in story.moments:
            columns += [moment] * (min(math.ceil((moment.at_s - began_s) / step_s) or 1, width) - len(columns))
        arrow = ">" if self._plain else "→"
        change = f"  {story.moments[0].imbalance:.1f}% {arrow} {status.imbalance:.1f}%"
        yield Text.assemble(("Imbalance", "bold"), change, ("  migrating" if status.migrations else "", "cyan"))
        for row in reversed(range(CHART_ROWS)):
            line = cell(f"{f'{highest:.0f}%' if row == CHART_ROWS - 1 else '' if row else '0%':>4} ", "dim")
            for moment in columns:
                eighths = max(round(moment.imbalance / highest * CHART_ROWS * 8), 1) - 8 * row
                line.append(levels[min(max(eighths, 0), 8)], "cyan" if moment.migrating else "blue")
            yield line


def closing_words(story: Story) -> Text:
    if story.first is None or story.status is None:
        return cell("Stopped before the leader was ready.")
    change = f"from {story.first.imbalance:.1f}% to {story.status.imbalance:.1f}%"
    text = f"{count(story.migrations, 'migration')} took the imbalance {change}"
    if story.is_content and story.migrations:
        quiet = show_duration(round(story.now_s - story.busy_s))
        text += f" in {show_duration(round(story.busy_s))}. Then nothing moved for {quiet}"
    return cell(f"{text}.")
