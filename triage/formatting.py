"""Figures as people read them, in the terminal, the report and the console alike."""

from collections.abc import Iterable, Sequence
from io import StringIO

import numpy as np
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from triage.durations import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from triage.policy.schema import CapacityConfig

_UNLIMITED_WIDTH = 2**30
_UNITS = (
    (2 * DAY_MS, [("d", DAY_MS), ("h", HOUR_MS)]),
    (HOUR_MS, [("h", HOUR_MS), ("min", MINUTE_MS)]),
    (2 * MINUTE_MS, [("min", MINUTE_MS)]),
    (0, [("s", SECOND_MS)]),
)


def format_integer(value: float) -> str:
    return f"{value:z,.0f}".replace("-", "−")


def format_count(number: float, noun: str) -> str:
    return f"{format_integer(number)} {noun}{'' if round(number) == 1 else 's'}"


def format_money(value: float) -> str:
    """Whole units, or cents for a small sum."""
    if abs(value) >= 100 or not value:
        return format_integer(value)
    return f"{value:z.2f}".replace("-", "−")


def format_significant_digits(value: float, count: int = 3) -> str:
    """So many significant digits, and never an exponent."""
    text = np.format_float_positional(value + 0.0, count, fractional=False, trim="-")
    return text.replace("-", "−")


def format_compact_number(value: float) -> str:
    """For an axis: 1.2M, 450k, 12."""
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return format_significant_digits(value / size) + suffix
    return format_significant_digits(value)


def format_percent(share: float) -> str:
    digit_count = 4 if share > 0.99 else 3 if share > 0.01 else 2
    return f"{format_significant_digits(100 * share, digit_count)}%"


def format_duration(length_ms: float, gap: str = " ") -> str:
    """A length of time in its largest units: 3 d 2 h, 26 h 12 min, 47 min, 90 s."""
    rest = max(int(length_ms), 0)
    parts: list[str] = []
    for unit, size in next(units for least, units in _UNITS if rest >= least):
        number, rest = divmod(rest, size)
        parts += [f"{number}{gap}{unit}"] if number or not parts else []
    return " ".join(parts)


def choose_axis_step(extent: float) -> float:
    """A round number that crosses an axis in at most six steps."""
    power = 10 ** np.floor(np.log10(extent / 6))
    return float(next(power * factor for factor in (1, 2, 5, 10) if power * factor >= extent / 6))


def format_window_name(capacity: CapacityConfig) -> str:
    """What follows "reviews per"."""
    names = {"1d": "day", "1h": "hour", "1m": "minute", "7d": "week"}
    return "shift" if capacity.shifts else names.get(capacity.window, f"{capacity.window} window")


def render_table(rows: Iterable[Sequence[str]], *, figures: bool = False) -> list[str]:
    """Return a line of text for each of `rows`. No cell is wrapped, cut or read as markup.

    Columns are left-aligned. With `figures`, all but the first are right-aligned.
    """
    table = Table.grid(padding=(0, 3 if figures else 2))
    for row in rows:
        table.add_row(*map(Text, row))
    for column in table.columns[1:]:
        column.justify = "right" if figures else "left"
    output = StringIO()
    Console(file=output, width=_UNLIMITED_WIDTH, height=1, color_system=None).print(table)
    return [line.rstrip() for line in output.getvalue().splitlines()] if table.rows else []
