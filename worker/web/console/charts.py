"""The geometry of charts, which templates/chart.html draws.

Positions are percentages of the plot, so a chart fills any width while its text keeps its size.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from triage.arrays import FloatArray
from triage.durations import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from triage.formatting import choose_axis_step, format_compact_number
from worker.web.console.formatting import NumberFormatter, to_local_time

_STEPS_MS = [
    *(count * unit for unit in (SECOND_MS, MINUTE_MS) for count in (1, 2, 5, 10, 15, 30)),
    *(count * HOUR_MS for count in (1, 2, 3, 6, 12)),
    *(count * DAY_MS for count in (1, 2, 7, 14, 28, 91)),
]


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    labels: dict[float, str]

    def compute_positions(self, values: ArrayLike) -> FloatArray:
        share = (np.asarray(values, dtype=np.float64) - self.low) / (self.high - self.low)
        return np.round(100 * np.clip(share, 0, 1), 2)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        return list(zip(self.compute_positions(list(self.labels)).tolist(), self.labels.values()))


def create_value_scale(
    high: float, format_value: NumberFormatter = format_compact_number, min_high: float = 4
) -> Scale:
    """Return a scale from 0 to a round number of at least `high`, in at most six steps."""
    high = max(high, min_high)
    step = choose_axis_step(high)
    ticks = (np.arange(np.ceil(high / step) + 1) * step).tolist()
    return Scale(0, ticks[-1], {tick: format_value(tick) for tick in ticks})


def compute_round_times(start_ms: int, end_ms: int, timezone: str, max_count: int) -> range:
    """Return round times in `timezone` that cover `start_ms` to `end_ms`."""
    step = next((ms for ms in _STEPS_MS if (end_ms - start_ms) / ms <= max_count), _STEPS_MS[-1])
    offset = to_local_time(end_ms, timezone).utcoffset()
    offset_ms = int(offset.total_seconds() * 1000) if offset else 0
    return range(start_ms - (start_ms + offset_ms) % step, end_ms + step + 1, step)


def create_time_scale(start_ms: int, end_ms: int, timezone: str) -> Scale:
    times = compute_round_times(start_ms, end_ms, timezone, 5)
    time_format = "%d %b" if times.step >= DAY_MS else "%H:%M" if times.step >= MINUTE_MS else "%X"
    ticks_ms = (ms for ms in times if start_ms <= ms <= end_ms)
    return Scale(
        start_ms, end_ms, {ms: f"{to_local_time(ms, timezone):{time_format}}" for ms in ticks_ms}
    )


@dataclass
class Chart:
    """A `style` is a list of CSS classes. `table` has the same data as text, header row first."""

    description: str
    x: Scale
    y: Scale
    table: Sequence[Sequence[str]]
    x_title: str = ""
    legend: dict[str, str] = field(default_factory=dict)
    areas: list[tuple[str, str]] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)
    bars: list[tuple[str, list[float], str]] = field(default_factory=list)
    dots: list[tuple[str, float, float, str]] = field(default_factory=list)

    def add_line(
        self, name: str, style: str, x: ArrayLike, y: ArrayLike, filled: bool = False
    ) -> None:
        x_positions = self.x.compute_positions(x)
        y_positions = 100 - self.y.compute_positions(y)
        points = " ".join(f"{left:g},{top:g}" for left, top in zip(x_positions, y_positions))
        self.lines.append((style, points))
        self.legend[name] = f"line {style}"
        if filled:
            self.areas.append((style, f"{x_positions[0]:g},100 {points} {x_positions[-1]:g},100"))

    def add_dot(self, name: str, style: str, x: float, y: float, tooltip: str) -> None:
        self.dots.append(
            (
                style,
                float(self.x.compute_positions(x)),
                float(100 - self.y.compute_positions(y)),
                tooltip,
            )
        )
        if name:
            self.legend[name] = f"dot {style}"

    def add_bars(
        self,
        edges: ArrayLike,
        series: Sequence[tuple[str, str, Sequence[float]]],
        format_value: NumberFormatter,
        *,
        stacked: bool,
    ) -> None:
        """Add bars between adjacent `edges`. A series is a name, a style and the bars' values."""
        x_positions = self.x.compute_positions(edges)
        interval_widths = np.diff(x_positions)
        tops = np.zeros(len(x_positions) - 1)
        widths = 0.76 * interval_widths / (1 if stacked else len(series))
        for index, (name, style, values) in enumerate(series):
            self.legend[name] = f"bar {style}"
            heights = self.y.compute_positions(values)
            tops = tops * stacked + heights
            lefts = x_positions[:-1] + 0.12 * interval_widths + (0 if stacked else index * widths)
            boxes = np.round([lefts, 100 - tops, widths, heights], 2).T.tolist()
            self.bars += [
                (style, box, f"{name}: {format_value(value)}")
                for box, value in zip(boxes, values)
                if value
            ]
