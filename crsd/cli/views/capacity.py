"""Capacity, for people."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.console import Console
from rich.text import Text

from crsd.cli.views.layout import cell, table
from crsd.client.growth import FEWEST_DAYS
from crsd.model.capacity import CapacityResult, Growth, Loss, Unplaced
from crsd.model.cluster import NODE_SCOPE
from crsd.model.text import count, listed, show_guest
from crsd.model.units import show_duration, show_size

_MOST_LISTED = 10
_STYLES = {"yes": "green", "no": "red", "unknown": "yellow"}


def print_capacity(out: Console, result: CapacityResult, maxcpu: float, maxmem: int, *, live: bool) -> None:
    """Each loss, the guests that it would leave down, and the room that is left."""
    for warning in result.warnings:
        out.print(cell(f"Warning: {warning}", "yellow"))
    if not result.losses:
        out.print(cell("No node is online.", "red"))
        return
    figures = ("Guests", "They need", "Others have", "CPU then", "Cores left")
    rows = table("Loss of", "Survived", *figures, right=figures)
    for loss in result.losses:
        rows.add_row(*_row(loss))
    out.print(*[""] * bool(result.warnings), rows, sep="\n")
    parts = [
        [cell(_peak(result), "dim")],
        *(_guests(f"Without {_lost(loss)}, no place is left for", loss.homeless) for loss in result.losses),
        _guests("These can run nowhere else, and are not counted", _tied(result)),
        [cell(line) for line in _more(result, maxcpu, maxmem)],
        [cell(line) for line in _outlook(result)] if live else [],
        [_verdict(result)],
    ]
    for lines in filter(None, parts):
        out.print("", *lines, sep="\n")


def _lost(loss: Loss) -> str:
    return loss.name if loss.scope == NODE_SCOPE else f"{loss.scope} {loss.name}"


def _row(loss: Loss) -> list[Text]:
    style = "red" if loss.cpu_short else ""
    cpu = ["", ""] if loss.cpu is None else [f"{loss.cpu:.0%}", f"{loss.cores_left:z.1f}"]
    sizes = map(cell, (loss.guests, show_size(loss.memory), show_size(loss.room)))
    return [cell(_lost(loss)), cell(loss.verdict, _STYLES[loss.verdict]), *sizes, *(cell(own, style) for own in cpu)]


def _peak(result: CapacityResult) -> str:
    if not result.history_s:
        return "CPU is as at present, since there is no history."
    when = f"on {datetime.fromisoformat(result.peak_time).astimezone():%a %d %b %H:%M}" if result.peak_time else "now"
    return f"CPU is at the peak of {show_duration(result.history_s)}, {when}."


def _tied(result: CapacityResult) -> list[Unplaced]:
    return [guest for loss in result.losses if loss.scope == NODE_SCOPE for guest in loss.tied]


def _guests(title: str, guests: Sequence[Unplaced]) -> list[Text]:
    lines = [cell(f"  {show_guest(one.sid, one.name)} on {one.node}: {one.reason}") for one in guests[:_MOST_LISTED]]
    if len(guests) > _MOST_LISTED:
        lines.append(cell(f"  and {len(guests) - _MOST_LISTED} more, which --json lists"))
    return [cell(title, "bold"), *lines] if lines else []


def _more(result: CapacityResult, maxcpu: float, maxmem: int) -> Iterator[str]:
    if result.fits is None:
        return
    cores = f"{maxcpu:g} core{'s' * (maxcpu != 1)}" if maxcpu else "unlimited cores"
    yield f"More guests of {cores} and {show_size(maxmem)}"
    yield f"  {result.fits} fit, limited by {result.limited_by}"
    sure, most = result.fits_with_failover, result.fits_with_failover_at_most
    if result.fits:
        worst = f"; the loss of {result.worst_loss} is the hardest" if result.worst_loss else ""
        yield f"  {sure if sure == most else f'{sure} to {most}'} with any node's loss survived{worst}"
    if result.fits_without_overload != result.fits:
        yield f"  {result.fits_without_overload} with no node overloaded, if they keep all their cores busy"


def _outlook(result: CapacityResult) -> Iterator[str]:
    if not result.growth:
        yield f"A forecast needs {FEWEST_DAYS} days of history, and has {result.days_recorded}."
    yield from map(_trend, result.growth)


def _trend(growth: Growth) -> str:
    name = "CPU" if growth.resource == "cpu" else "Memory"
    monthly = 30 * growth.per_day
    amount = f"{monthly:.1f} cores" if growth.resource == "cpu" else show_size(monthly)
    rise = f"{name} grows by {amount} a month" if monthly else f"{name} shows no steady growth"

    def when(days: int | None) -> str:
        if days is None:
            return f"lasts beyond {count(growth.horizon_days, 'day')}"
        return f"runs out in about {count(days, 'day')}" if days else "has run out at its peaks"

    if not monthly and growth.days_with_failover is None:
        return f"{rise}."
    spare, full = when(growth.days_with_failover), when(growth.days_until_full)
    return f"{rise}. With a node to spare it {spare}; with none it {full}."


def _verdict(result: CapacityResult) -> Text:
    if failing := [_lost(loss) for loss in result.losses if loss.verdict == "no"]:
        return cell(f"Not survived: the loss of {listed(failing)}.", "red")
    if unknown := [_lost(loss) for loss in result.losses if loss.verdict == "unknown"]:
        return cell(f"Perhaps not survived: the loss of {listed(unknown)}.", "yellow")
    but = f", but for {count(len(tied), 'guest')} that can run nowhere else" if (tied := _tied(result)) else ""
    short = [_lost(loss) for loss in result.losses if loss.cpu_short]
    cpu = f" CPU would be short without {listed(short)}." if short else ""
    return cell(f"The loss of any one node is survived{but}.{cpu}", "yellow" if short else "green")
