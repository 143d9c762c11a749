"""Lays out charts over time. Positions are percentages, so a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from crsd.client.report import ReportedPeriod, ReportResult
from crsd.model.totals import DAY_S

MOST_TIME_TICKS = 6
BAR_SHARE = 0.8


@dataclass(frozen=True, slots=True)
class Key:
    """An entry of the legend. `style` is its CSS class."""

    label: str
    style: str


@dataclass(frozen=True, slots=True)
class Layer(Key):
    """One quantity of a report. `value` gives None where it is not known."""

    value: Callable[[ReportedPeriod], float | None]


@dataclass(frozen=True, slots=True)
class Tick:
    place: float
    label: str


@dataclass(frozen=True, slots=True)
class Box:
    x: float
    y: float
    width: float
    height: float
    style: str
    title: str = ""


@dataclass(frozen=True, slots=True)
class Line:
    path: str
    style: str


@dataclass(frozen=True, slots=True)
class Chart:
    """`boxes` ends with an unseen one over each period, whose title shows under the pointer."""

    title: str
    layers: Sequence[Key]
    times: Sequence[Tick]
    levels: Sequence[Tick]
    boxes: Sequence[Box]
    lines: Sequence[Line] = ()


class TimeAxis:
    """From a report's first period to its end."""

    def __init__(self, report: ReportResult, zone: tzinfo | None = None) -> None:
        self._zone = zone
        self._step_s = report.step_s
        self._periods = [(datetime.fromisoformat(period.time).timestamp(), period) for period in report.periods]
        until = datetime.fromisoformat(report.until).timestamp()
        last = max(until, self._periods[-1][0])
        self._start = self._periods[0][0]
        self._steps = int((last - self._start) // self._step_s) + 1
        self._width = 100 / self._steps

    def bars(self, title: str, layers: Sequence[Layer], show: Callable[[float], str], least: float) -> Chart:
        """The layers stacked. `least` is the smallest step between two levels."""
        highest = max(sum(layer.value(period) or 0 for layer in layers) for _, period in self._periods)
        top, levels = scale_for(highest, show, least)
        boxes = []
        for at, period in self._periods:
            y = 100.0
            for layer in layers:
                if value := layer.value(period):
                    height = 100 * value / top
                    y -= height
                    x = self._x(at) + self._width * (1 - BAR_SHARE) / 2
                    boxes.append(Box(x, y, self._width * BAR_SHARE, height, layer.style))
        return Chart(title, layers, self._ticks(), levels, boxes + self._hints(layers, show))

    def shares(self, title: str, layers: Sequence[Layer]) -> Chart:
        """A line for each layer, up to 100% or more, which is level over each period and breaks at a gap."""
        highest = max(layer.value(period) or 0 for layer in layers for _, period in self._periods)
        top, levels = scale_for(max(highest, 1), "{:.0%}".format, 0.25)
        lines = [Line(self._path(layer, top), layer.style) for layer in layers]
        return Chart(title, layers, self._ticks(), levels, self._hints(layers, "{:.0%}".format), lines)

    def _path(self, layer: Layer, top: float) -> str:
        commands = []
        end = None
        for at, period in self._periods:
            if (value := layer.value(period)) is not None:
                verb = "L" if at == end else "M"
                commands.append(f"{verb}{self._x(at):.2f} {100 - 100 * value / top:.2f}h{self._width:.2f}")
                end = at + self._step_s
        return "".join(commands)

    def _x(self, at: float) -> float:
        return (at - self._start) / self._step_s * self._width

    def _label(self, at: float) -> str:
        # A day is named by its middle, since summer time shifts its start.
        if self._step_s == DAY_S:
            return f"{datetime.fromtimestamp(at + DAY_S / 2, self._zone):%b %-d}"
        return f"{datetime.fromtimestamp(at, self._zone):%a %H:%M}"

    def _ticks(self) -> list[Tick]:
        every = math.ceil(self._steps / MOST_TIME_TICKS)
        starts = (self._start + step * self._step_s for step in range(every // 2, self._steps, every))
        return [Tick(self._x(at) + self._width / 2, self._label(at)) for at in starts]

    def _hints(self, layers: Sequence[Layer], show: Callable[[float], str]) -> list[Box]:
        hints = []
        for at, period in self._periods:
            values = [f"{layer.label} {show(value)}" for layer in layers if (value := layer.value(period)) is not None]
            title = f"{self._label(at)}: {', '.join(values) or 'not watched'}"
            hints.append(Box(self._x(at), 0, self._width, 100, "hint", title))
        return hints


def scale_for(highest: float, show: Callable[[float], str], least: float) -> tuple[float, list[Tick]]:
    """The top of a scale that holds this value, and up to six round levels on it."""
    power = 10 ** math.floor(math.log10(max(highest / 5, least)))
    step = max(next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= highest), least)
    steps = max(math.ceil(highest / step), 1)
    return steps * step, [Tick(100 - 100 * number / steps, show(number * step)) for number in range(steps + 1)]
