"""Runs `crsd demo` as on a terminal, and saves what it shows as an animated SVG. See `make demo-svg`."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from pathlib import Path

from rich.console import Console
from rich.text import Text

COLUMNS, DURATION = 80, "26s"
FRAME_S, LAST_FRAME_S = 0.5, 5.0
WIDTH, HEIGHT, MARGIN = 9, 20, 18
COLOURS = {"red": "#f47067", "green": "#57c76a", "yellow": "#e3b341", "blue": "#539bf5", "cyan": "#56d4dd"}
BACKGROUND, PLAIN, DIM = "#1c2128", "#d5dde5", "#8893a0"
BLOCKS = "▁▂▃▄▅▆▇█"

_REDRAW = re.compile(r"\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*")
_CURSOR = re.compile(r"\x1b\[\?25[hl]")
_RUN = re.compile(rf"([{BLOCKS}░])\1*|[^{BLOCKS}░ ]+(?: [^{BLOCKS}░ ]+)*")


def record() -> list[list[Text]]:
    """The lines of each frame, without the footer, which names a temporary file."""
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(COLUMNS), "LINES": "40", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "crsd", "demo", "--duration", DURATION]
    output = subprocess.run(command, env=terminal | {"PATH": os.defpath}, stdout=subprocess.PIPE, check=True).stdout
    *frames, _ = _REDRAW.split(_CURSOR.sub("", output.decode()))
    return [list(Text.from_ansi(re.split(r"\n.* left; ", frame)[0]).split()) for frame in frames if frame]


def shapes(line: Text, row: int) -> Iterator[str]:
    """Bars become rectangles and words get their exact width, so that the image depends on no font."""
    column, bottom = 0, MARGIN + (row + 1) * HEIGHT
    for segment in line.render(Console()):
        style = segment.style
        colour = DIM if style and style.dim else PLAIN
        if style and style.color:
            colour = COLOURS[("black", "red", "green", "yellow", "blue", "magenta", "cyan")[style.color.number or 0]]
        for run in _RUN.finditer(segment.text):
            x, width, is_bar = MARGIN + (column + run.start()) * WIDTH, len(run[0]) * WIDTH, "→" in line.plain
            if run[1]:
                height = HEIGHT - 8 if is_bar else HEIGHT * (BLOCKS.index(run[1]) + 1) / len(BLOCKS)
                fill, top = "#373e47" if run[1] == "░" else colour, bottom - height - 4 * is_bar
                yield f'<rect x="{x}" y="{top:g}" width="{width}" height="{height:g}" fill="{fill}"/>'
            else:
                bold = ' font-weight="bold"' if style and style.bold else ""
                place = f'x="{x}" y="{bottom - 5}" textLength="{width}"'
                yield f'<text {place} fill="{colour}"{bold}>{escape(run[0])}</text>'
        column += len(segment.text)


def draw(frames: list[list[Text]]) -> str:
    """Each shape is drawn once, and shown during its frames. A viewer that cannot animate shows the last frame."""
    frames_of, total_s = defaultdict[str, list[int]](list), len(frames) * FRAME_S + LAST_FRAME_S
    for number, lines in enumerate(frames):
        for row, line in enumerate(lines):
            for shape in shapes(line, row):
                frames_of[shape].append(number)
    groups = defaultdict[tuple[int, ...], str](str)
    for shape, numbers in frames_of.items():
        groups[tuple(numbers)] += shape
    width, height = 2 * MARGIN + COLUMNS * WIDTH, 2 * MARGIN + max(map(len, frames)) * HEIGHT
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
        ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="15" shape-rendering="crispEdges">',
        "<title>crsd demo: a lopsided cluster is evened out, and then left alone</title>",
        f'<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}" shape-rendering="auto"/>',
    ]
    for shown, body in groups.items():
        states = ["visible" if number in shown else "hidden" for number in range(len(frames))]
        changes = [number for number, state in enumerate(states) if not number or state != states[number - 1]]
        values = ";".join(states[number] for number in changes)
        times = ";".join(f"{number * FRAME_S / total_s:.3f}" for number in changes)
        parts.append(
            f'<g visibility="{states[-1]}"><animate attributeName="visibility" values="{values}" keyTimes="{times}"'
            f' dur="{total_s:g}s" calcMode="discrete" repeatCount="indefinite"/>{body}</g>'
        )
    return "\n".join((*parts, "</svg>"))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(draw(record()) + "\n", "utf-8")
