"""A plan, for people and for scripts."""

from dataclasses import asdict
from typing import Any

from rich.console import Console

from crsd.cli.loads import cell, load_table
from crsd.model.moves import Plan
from crsd.model.text import count
from crsd.settings.schema import Settings


def plan_as_json(plan: Plan) -> dict[str, Any]:
    """The plan as `--json` prints it."""
    skipped = [
        {
            "sid": entry.sid,
            "node": entry.node,
            "reason": str(entry.refusal),
            "code": entry.refusal.reason,
            "setting": entry.refusal.setting,
        }
        for entry in plan.skipped
    ]
    return {
        "imbalance": plan.imbalance,
        "imbalance_after": plan.imbalance_after,
        "complete": plan.complete,
        "moves": [asdict(move) for move in plan.moves],
        "skipped": skipped,
        "before": [asdict(load) for load in plan.before],
        "after": [asdict(load) for load in plan.after],
        "warnings": list(plan.warnings),
    }


def print_plan(out: Console, plan: Plan, settings: Settings) -> None:
    """The warnings, the loads before and after, each move with its reason, and what stays behind."""

    def line(text: str = "", style: str = "") -> None:
        # Left whole for the terminal to wrap, so that grep finds a guest and its reason together.
        out.print(cell(text, style), soft_wrap=True)

    plain = out.options.ascii_only
    for warning in plan.warnings:
        line(f"Warning: {warning}", "yellow")
    if plan.warnings:
        line()
    out.print(load_table(plan.after, settings, before=plan.before if plan.moves else (), plain=plain))
    if plan.moves:
        line()
        line("Moves, in order", "bold")
    for number, move in enumerate(plan.moves, 1):
        route = f"{move.source} {'>' if plain else '→'} {move.target}"
        line(f"{number:{len(str(len(plan.moves))) + 2}}. {move.sid}  {route}  {move.reason}")
    if plan.skipped:
        line()
        line("Not moved", "bold")
    for entry in plan.skipped:
        line(f"  {entry.sid} on {entry.node}: {entry.refusal}")
    line()
    if plan.moves:
        change = f"from {plan.imbalance:.1f}% to {plan.imbalance_after:.1f}%"
        line(f"{count(len(plan.moves), 'move')} would take the imbalance {change}.")
    else:
        line(f"No moves. The imbalance is {plan.imbalance:.1f}%.")
    if not plan.complete:
        line("Incomplete: a drain leaves a guest behind, or a strict rule stays broken.", "red")
