"""Capacity in words. The terminal and the console say the same."""

from collections.abc import Iterator
from datetime import datetime, tzinfo

from crsd.client.growth import FEWEST_DAYS
from crsd.model.capacity import CapacityResult, Growth, Loss, Unplaced
from crsd.model.cluster import NODE_SCOPE
from crsd.model.words.text import count, listed
from crsd.model.words.units import show_duration, show_size


def lost(loss: Loss) -> str:
    return loss.name if loss.scope == NODE_SCOPE else f"{loss.scope} {loss.name}"


def survived(loss: Loss) -> str:
    return f"all but {len(loss.tied)}" if loss.verdict == "yes" and loss.tied else loss.verdict


def peak(result: CapacityResult, zone: tzinfo | None = None) -> str:
    if not result.history_s:
        return "CPU is as at present, since there is no history."
    when = (
        f"on {datetime.fromisoformat(result.peak_time).astimezone(zone):%a %d %b %H:%M}" if result.peak_time else "now"
    )
    return f"CPU is at the peak of {show_duration(result.history_s)}, {when}."


def tied(result: CapacityResult) -> list[Unplaced]:
    return [guest for loss in result.losses if loss.scope == NODE_SCOPE for guest in loss.tied]


def outlook(result: CapacityResult) -> Iterator[str]:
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


def verdict(result: CapacityResult) -> tuple[str, str]:
    """'good', 'warning' or 'critical', and one sentence."""
    if failing := [lost(loss) for loss in result.losses if loss.verdict == "no"]:
        return "critical", f"Not survived: the loss of {listed(failing)}."
    if unknown := [lost(loss) for loss in result.losses if loss.verdict == "unknown"]:
        return "warning", f"Perhaps not survived: the loss of {listed(unknown)}."
    but = f", but for {count(len(stuck), 'guest')} that can run nowhere else" if (stuck := tied(result)) else ""
    short = [lost(loss) for loss in result.losses if loss.cpu_short]
    cpu = f" CPU would be short without {listed(short)}." if short else ""
    return "warning" if short else "good", f"The loss of any one node is survived{but}.{cpu}"


def more(result: CapacityResult) -> Iterator[tuple[str, str]]:
    """Each count of further guests, and the rest of its sentence."""
    if result.fits is None:
        return
    yield str(result.fits), f"fit, limited by {result.limited_by}"
    sure, most = result.fits_with_failover, result.fits_with_failover_at_most
    if result.fits:
        worst = f"; the loss of {result.worst_loss} is the hardest" if result.worst_loss else ""
        yield str(sure) if sure == most else f"{sure} to {most}", f"with any node's loss survived{worst}"
    if result.fits_without_overload != result.fits:
        yield str(result.fits_without_overload), "with no node overloaded, if they keep all their cores busy"
