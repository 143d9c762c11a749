"""Plans and placements, for people."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from rich.console import Console

from crsd.cli.views.layout import cell, guest_cell, route, table
from crsd.cli.views.loads import bar, colour, load_table
from crsd.cli.views.staying import staying
from crsd.client.results import PlanResult
from crsd.model.resources import RESOURCE_WORDS
from crsd.model.words.text import count

if TYPE_CHECKING:
    from crsd.client.offline import PlaceResult


def print_plan(out: Console, plan: PlanResult) -> None:
    """The warnings, the loads before and after, each move with its reason, and what stays behind."""
    line = partial(_line, out)
    plain = out.options.ascii_only
    _warn(out, plan.warnings)
    out.print(load_table(plan.after, before=plan.before if plan.moves else (), plain=plain))
    if plan.moves:
        line()
        line("Moves, in order", "bold")
    for number, move in enumerate(plan.moves, 1):
        line(f"{number:{len(str(len(plan.moves))) + 2}}. {guest_cell(move)}  {route(move, plain=plain)}  {move.reason}")
    draining = {load.name for load in plan.after if load.state == "draining"}
    # During a drain many other guests may have nowhere to go, and must not bury those that hold it up.
    for title, on_drained_node in (("Not moved", False), ("Left behind", True)):
        if entries := [entry for entry in plan.skipped if (entry.node in draining) == on_drained_node]:
            line()
            line(title, "bold")
        for one in staying(entries):
            line(f"  {one.who} {one.where}: {one.why}")
    line()
    if plan.moves:
        change = f"from {plan.imbalance:.1f}% to {plan.imbalance_after:.1f}%"
        line(f"{count(len(plan.moves), 'move')} would take the imbalance {change}.")
    else:
        line(f"No moves. The imbalance is {plan.imbalance:.1f}%.")
    if not plan.complete:
        line("Incomplete: a drain leaves a guest behind, or a strict rule stays broken.", "red")


def print_placements(out: Console, result: "PlaceResult") -> None:
    """Each node with its score and the loads that it would have, then why any does not fit."""
    ranked = result.nodes
    plain = out.options.ascii_only
    _warn(out, result.warnings)
    if not ranked:
        _line(out, "No node is online.", "red")
        return
    rows = table("Node", "Score", "CPU with it", "Memory with it", "Fits", right=["Score"])
    for node in ranked:
        cpu = bar(node.cpu, colour(node.measured, "cpu"), plain=plain)
        mem = bar(node.mem, colour(node.measured, "memory"), plain=plain)
        rows.add_row(cell(node.name), f"{node.score:.3f}", cpu, mem, cell("yes") if node.fits else cell("no", "red"))
    out.print(rows)
    _line(out)
    for node in ranked:
        if not node.fits:
            _line(out, f"{node.name} {node.reason}.")
    if len(result.placements) > 1:
        _print_several(out, result.placements)
    elif ranked[0].fits:
        short = " and ".join(RESOURCE_WORDS[one] for one in ranked[0].measured.overloaded)
        _line(out, f"Best: {ranked[0].name}" + (f", which could be short of {short} with it" if short else ""), "bold")
    else:
        _line(out, "The guest fits on no node.", "red")


def _print_several(out: Console, placements: Sequence[str | None]) -> None:
    for name, number in Counter(filter(None, placements)).items():
        _line(out, f"{count(number, 'guest')} on {name}", "bold")
    if unplaced := placements.count(None):
        _line(out, f"No node has room for {unplaced} of the {len(placements)} under their rules.", "red")


def _line(out: Console, text: str = "", style: str = "") -> None:
    # Left whole for the terminal to wrap, so that grep finds a guest and its reason together.
    out.print(cell(text, style), soft_wrap=True)


def _warn(out: Console, warnings: Sequence[str]) -> None:
    for warning in warnings:
        _line(out, f"Warning: {warning}", "yellow")
    if warnings:
        _line(out)
