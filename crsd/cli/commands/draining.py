"""The course of `crsd drain`: what it says beforehand, the order, and what it reports at the end."""

from dataclasses import replace
from typing import cast

from crsd.cli.commands.drain_wait import DrainWait, Ending
from crsd.cli.common import print_json
from crsd.cli.views.listing import Listing, report_console
from crsd.cli.views.loads import cell
from crsd.cli.views.plans import plan_as_json, print_plan
from crsd.cli.views.status import skipped_rows
from crsd.client.asking import status_of
from crsd.client.results import records_as_json, skipped_as_json
from crsd.client.session import Client
from crsd.model.moves import Plan, Reason, Work
from crsd.model.text import count
from crsd.model.units import show_duration
from crsd.protocol.operator import Status
from crsd.settings.schema import Settings

_PASSING = (Reason.MIGRATING, Reason.BACKOFF)
"""A plan leaves such guests where they are, but the drain will get to them."""


class Draining:
    """`rehearse` and `order` say whether all is well, which it is not if a guest stays."""

    def __init__(
        self, client: Client, settings: Settings, nodes: tuple[str, ...], ceiling: float | None, *, as_json: bool
    ) -> None:
        self._client = client
        self._settings = settings
        self._as_json = as_json
        self._nodes = nodes
        self._names = ", ".join(nodes)
        self._ceiling = ceiling
        self._out = report_console(stderr=as_json)

    def rehearse(self) -> bool:
        plan = self._plan()
        if self._as_json:
            print_json(plan_as_json(plan))
            return plan.complete
        print_plan(self._out, plan, self._settings)
        own = sum(move.work == Work.DRAIN for move in plan.moves)
        if own < len(plan.moves):
            self._say(f"The drain takes {count(own, 'move')}. The others mend rules, if balancer.mode allows that.")
        self._say("This was a dry run: nothing is moved.")
        return plan.complete

    def order(self, timeout_s: float | None) -> bool:
        """Give the order, and follow it for this long, or with None not at all."""
        plan = self._plan()
        moves = [move for move in plan.moves if move.work == Work.DRAIN]
        behind = tuple(entry for entry in plan.skipped if entry.node in self._nodes)
        status = status_of(self._client)
        warnings = _warnings([*(move.sid for move in moves), *(entry.sid for entry in behind)], status)
        for warning in warnings:
            report_console(stderr=True).print(cell(f"Warning: {warning}", "yellow"))
        wait = None if timeout_s is None else DrainWait(self._client, self._settings, self._nodes, self._out)
        self._client.ask("drain", nodes=self._nodes, ceiling=self._ceiling)
        begun = sum(own.move.source in self._nodes and own.phase == "running" for own in status.migrations)
        besides = f", besides {begun} under way" if begun else ""
        self._say(f"Draining {self._names}: {count(len(moves), 'move')} planned{besides}.")
        ending = Ending("ordered", tuple(entry for entry in behind if entry.refusal.reason not in _PASSING))
        if wait and timeout_s is not None:
            try:
                ending = wait.follow(timeout_s)
            except KeyboardInterrupt:
                self._say(f"The drain goes on. `crsd undrain {' '.join(self._nodes)}` calls it off.", "yellow")
                raise
        self._report(replace(ending, warnings=(*warnings, *ending.warnings)) if self._as_json else ending)
        return ending.state == "done" or (ending.state == "ordered" and not ending.left)

    def _plan(self) -> Plan:
        return cast(Plan, self._client.ask("plan", nodes=self._nodes, ceiling=self._ceiling, balance=False).plan)

    def _report(self, ending: Ending) -> None:
        if self._as_json:
            print_json(
                {
                    "order": "drain",
                    "nodes": self._nodes,
                    "state": ending.state,
                    "complete": ending.state == "done",
                    "migrations": records_as_json(ending.records),
                    "skipped": skipped_as_json(ending.left),
                    "warnings": ending.warnings,
                }
            )
            return
        for warning in ending.warnings:
            self._say(f"Warning: {warning}", "yellow")
        if ending.left:
            verb = "will stay" if ending.state == "ordered" else "stays" if len(ending.left) == 1 else "stay"
            self._out.print("", cell(f"{count(len(ending.left), 'guest')} {verb}", "bold"), sep="\n")
            self._out.print(Listing(skipped_rows(ending.left)), "")
        if any(entry.refusal.setting == "limits.memory_ceiling" for entry in ending.left):
            self._say("With --ceiling, a drain may fill the other nodes further.")
        self._say(*self._last_word(ending))

    def _last_word(self, ending: Ending) -> tuple[str, str]:
        took = show_duration(round(ending.took_s))
        undrain = f"`crsd undrain {' '.join(self._nodes)}`"
        match ending.state:
            case "ordered":
                return "`crsd status` shows the progress.", ""
            case "done":
                moved = count(sum(record.outcome == "succeeded" for record in ending.records), "migration")
                return f"{self._names} {'is' if len(self._nodes) == 1 else 'are'} empty: {moved} in {took}.", "green"
            case "stuck":
                return (
                    f"The drain is incomplete. Until {undrain}, it moves any guest that becomes free.",
                    "red",
                )
            case "timeout":
                return f"The drain has not ended within {took}. It goes on until {undrain}.", "red"
            case "cancelled":
                return "The drain was called off by `crsd undrain`.", "red"

    def _say(self, text: str, style: str = "") -> None:
        self._out.print(cell(text, style))


def _warnings(sids: list[str], status: Status) -> list[str]:
    warnings = []
    if containers := sorted({sid for sid in sids if sid.startswith("ct:")}):
        warnings.append(f"a running container restarts when it is moved: {', '.join(containers)}")
    if status.paused:
        warnings.append("crsd is paused, and the drain moves nothing until `crsd resume`")
    return warnings
