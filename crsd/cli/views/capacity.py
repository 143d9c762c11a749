"""Capacity, for people."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from crsd.cli.views.layout import cell, table
from crsd.model.capacity import CapacityResult, Loss, Unplaced
from crsd.model.words.text import show_guest
from crsd.model.words.units import show_size
from crsd.report import capacity as words

_MOST_LISTED, _MOST_LOSSES = 10, 5
_LEVELS = {"good": "green", "warning": "yellow", "critical": "red"}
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
    level, sentence = words.verdict(result)
    failing = [loss for loss in result.losses if loss.homeless]
    parts = [
        [cell(words.peak(result), "dim")],
        *(
            _guests(f"Without {words.lost(loss)}, no place is left for", loss.homeless)
            for loss in failing[:_MOST_LOSSES]
        ),
        [cell(f"--json has the other {len(failing) - _MOST_LOSSES}.")] if len(failing) > _MOST_LOSSES else [],
        _guests("These can run nowhere else, and are not counted", words.tied(result)),
        [cell(line) for line in _more(result, maxcpu, maxmem)],
        [cell(line) for line in words.outlook(result)] if live else [],
        [cell(sentence, _LEVELS[level])],
    ]
    for lines in filter(None, parts):
        out.print("", *lines, sep="\n")


def _row(loss: Loss) -> list[Text]:
    style = "red" if loss.cpu_short else ""
    cpu = ["", ""] if loss.cpu is None else [f"{loss.cpu:.0%}", f"{loss.cores_left:z.1f}"]
    sizes = map(cell, (loss.guests, show_size(loss.memory), show_size(loss.room)))
    return [
        cell(words.lost(loss)),
        cell(words.survived(loss), _STYLES[loss.verdict]),
        *sizes,
        *(cell(own, style) for own in cpu),
    ]


def _guests(title: str, guests: Sequence[Unplaced]) -> list[Text]:
    lines = [cell(f"  {show_guest(one.sid, one.name)} on {one.node}: {one.reason}") for one in guests[:_MOST_LISTED]]
    if len(guests) > _MOST_LISTED:
        lines.append(cell(f"  and {len(guests) - _MOST_LISTED} more, which --json lists"))
    return [cell(title, "bold"), *lines] if lines else []


def _more(result: CapacityResult, maxcpu: float, maxmem: int) -> Iterator[str]:
    if result.fits is not None:
        cores = f"{maxcpu:g} core{'s' * (maxcpu != 1)}" if maxcpu else "unlimited cores"
        yield f"More guests of {cores} and {show_size(maxmem)}"
        yield from (f"  {number} {text}" for number, text in words.more(result))
