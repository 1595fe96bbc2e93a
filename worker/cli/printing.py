"""Prints results. Control characters in users' text are escaped."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec

from triage.escaping import escape_json, escape_text
lazy from triage.formatting import render_table
lazy from triage.timezones import load_timezone


def print_json(value: object) -> None:
    print(escape_json(msgspec.json.format(msgspec.json.encode(value))))


def print_table(rows: Iterable[Sequence[object]], *, figures: bool = False) -> None:
    """Print `rows` as aligned columns. `figures` right-aligns all columns but the first."""
    for line in render_table([list(map(format_cell, row)) for row in rows], figures=figures):
        print(line)


def format_cell(value: object) -> str:
    """Format `value` on one line, with characters that are not printable escaped."""
    if isinstance(value, float):
        return f"{value:,.2f}"
    return "" if value is None else escape_text(str(value))


def format_timestamp(time_ms: int, timezone: str = "UTC") -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, load_timezone(timezone)):%Y-%m-%d %H:%M:%S %Z}"


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr)
