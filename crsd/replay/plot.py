"""A plot of replays: each node's CPU and memory over time, with the moves marked."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.text import count, printable
from crsd.replay.run import Replay
from crsd.replay.score import LINES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMATS = (".png", ".svg", ".pdf")
MAX_NODES = 24
COLOURS = ("#1f6fb4", "#e08a00")
MARKS = {"guest arrives": ("^", "#1a8a3c"), "guest leaves": ("v", "#222222"), "migration fails": ("x", "#d01c1c")}


def check_plot(path: Path) -> None:
    """Refuse a plot that cannot be made, before the replay takes its time."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"a plot's name must end in {', '.join(FORMATS)}", file=path)
    if not path.parent.is_dir():
        raise InputError("its folder does not exist", file=path)
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise UnavailableError("--plot needs matplotlib: install crsd with its `plot` extra") from None


def draw(path: Path, replays: Mapping[str, Replay], duration_s: float) -> None:
    """Save a row for each node and a column for each replay. Of a large cluster, the busiest nodes are shown."""
    import matplotlib
    from matplotlib.figure import Figure

    names = next(iter(replays.values())).nodes
    strain = np.max([(replay.peaks / LINES).max(axis=(0, 2)) for replay in replays.values()], axis=0)
    shown = sorted(np.argsort(-strain, kind="stable")[:MAX_NODES].tolist())
    unit, unit_s = ("days", 86400) if duration_s > 2 * 86400 else ("hours", 3600)
    top = 100 * max(1.0, *(float(replay.peaks.max()) for replay in replays.values()))
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure(figsize=(7.5 * len(replays), 1.2 + 1.25 * len(shown)), layout="constrained")
        grid = figure.subplots(len(shown), len(replays), sharex=True, sharey=True, squeeze=False)
        for column, (label, replay) in zip(grid.T, replays.items(), strict=True):
            for axes, node in zip(column, shown, strict=True):
                _draw_node(axes, replay, node, duration_s / unit_s, unit_s, top)
            moves = count(replay.score.migrations, "move")
            column[0].set_title(f"{printable(label)}: overload {replay.score.overload:,.0f}, {moves}", fontsize=11)
            column[-1].set_xlabel(unit)
        for axes, node in zip(grid[:, 0], shown, strict=True):
            axes.set_ylabel(printable(names[node])[:18])
        title = f"the {len(shown)} busiest of {len(names)} nodes" if len(shown) < len(names) else None
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=6, title=title)
        try:
            figure.savefig(path, dpi=110)
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}", file=path) from None


def _draw_node(axes: "Axes", replay: Replay, node: int, end: float, unit_s: int, top: float) -> None:
    times = np.linspace(0, end, len(replay.peaks))
    name = replay.nodes[node]
    for shares, line, colour, label in zip(replay.peaks[:, node].T, LINES, COLOURS, ("CPU", "memory"), strict=True):
        axes.plot(times, 100 * shares, color=colour, linewidth=0.7, label=label)
        axes.axhline(100 * line, color=colour, linewidth=0.6, linestyle="--")
        over = "overload" if label == "memory" else None
        axes.fill_between(times, 100 * line, 100 * np.maximum(shares, line), color="#d01c1c", linewidth=0, label=over)
    events = (
        [move.time for move in replay.moves if move.target == name and not move.fails],
        [move.time for move in replay.moves if move.source == name and not move.fails],
        [move.time for move in replay.moves if move.source == name and move.fails],
    )
    for (label, (marker, colour)), starts, height in zip(MARKS.items(), events, (1.05, 1.15, 1.15), strict=True):
        at = np.array(starts) / unit_s
        axes.plot(at, np.full(len(at), height * top), marker, color=colour, markersize=4, label=label)
    axes.set(xlim=(-0.01 * end, 1.01 * end), ylim=(0, 1.22 * top))
    axes.set_yticks((0, 50, 100), ("0%", "50%", "100%"))
