"""Plans and placements, for people and for scripts."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from rich.console import Console

from crsd.cli.views.loads import bar, cell, load_table, table
from crsd.client.results import skipped_as_json
from crsd.model.moves import Plan
from crsd.model.text import count
from crsd.settings.schema import Settings

if TYPE_CHECKING:
    from crsd.scheduler.placement import Placement


def plan_as_json(plan: Plan) -> dict[str, Any]:
    """The plan as `--json` prints it."""
    return {
        "imbalance": plan.imbalance,
        "imbalance_after": plan.imbalance_after,
        "complete": plan.complete,
        "moves": [asdict(move) for move in plan.moves],
        "skipped": skipped_as_json(plan.skipped),
        "before": [asdict(load) for load in plan.before],
        "after": [asdict(load) for load in plan.after],
        "warnings": list(plan.warnings),
    }


def print_plan(out: Console, plan: Plan, settings: Settings) -> None:
    """The warnings, the loads before and after, each move with its reason, and what stays behind."""

    line = partial(_line, out)
    plain = out.options.ascii_only
    _warn(out, plan.warnings)
    out.print(load_table(plan.after, settings, before=plan.before if plan.moves else (), plain=plain))
    if plan.moves:
        line()
        line("Moves, in order", "bold")
    for number, move in enumerate(plan.moves, 1):
        route = f"{move.source} {'>' if plain else '→'} {move.target}"
        line(f"{number:{len(str(len(plan.moves))) + 2}}. {move.sid}  {route}  {move.reason}")
    draining = {load.name for load in plan.after if load.state == "draining"}
    # During a drain many other guests may have nowhere to go, and must not bury those that hold it up.
    for title, on_drained_node in (("Not moved", False), ("Left behind", True)):
        if entries := [entry for entry in plan.skipped if (entry.node in draining) == on_drained_node]:
            line()
            line(title, "bold")
        for entry in entries:
            line(f"  {entry.sid} on {entry.node}: {entry.refusal}")
    line()
    if plan.moves:
        change = f"from {plan.imbalance:.1f}% to {plan.imbalance_after:.1f}%"
        line(f"{count(len(plan.moves), 'move')} would take the imbalance {change}.")
    else:
        line(f"No moves. The imbalance is {plan.imbalance:.1f}%.")
    if not plan.complete:
        line("Incomplete: a drain leaves a guest behind, or a strict rule stays broken.", "red")


def print_placements(out: Console, ranked: Sequence["Placement"], warnings: Sequence[str], settings: Settings) -> None:
    """Each node with its score and the loads that it would have, then why any does not fit."""
    high, plain = settings.balancer.steady, out.options.ascii_only
    _warn(out, warnings)
    if not ranked:
        _line(out, "No node is online.", "red")
        return
    rows = table("Node", "Score", "CPU with it", "Memory with it", "Fits", right=["Score"])
    for node in ranked:
        bars = bar(node.cpu, high.cpu_high, plain=plain), bar(node.mem, high.memory_high, plain=plain)
        rows.add_row(cell(node.name), f"{node.score:.3f}", *bars, cell("yes") if node.fits else cell("no", "red"))
    out.print(rows)
    _line(out)
    for node in ranked:
        if not node.fits:
            _line(out, f"{node.name} {node.reason}.")
    if ranked[0].fits:
        _line(out, f"Best: {ranked[0].name}", "bold")
    else:
        _line(out, "The guest fits on no node.", "red")


def _line(out: Console, text: str = "", style: str = "") -> None:
    # Left whole for the terminal to wrap, so that grep finds a guest and its reason together.
    out.print(cell(text, style), soft_wrap=True)


def _warn(out: Console, warnings: Sequence[str]) -> None:
    for warning in warnings:
        _line(out, f"Warning: {warning}", "yellow")
    if warnings:
        _line(out)
