"""Parses and formats durations such as 90s, 15m, 4h and 2d."""

import re

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

_UNITS_MS = {"w": 7 * DAY_MS, "d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([wdhms])\s*")


def parse_duration_ms(text: str) -> int:
    """Milliseconds in `text`, such as "4h" or "1h30m"."""
    text = text.strip().lower()
    if not 0 < len(text) <= 64 or _PART.sub("", text):
        raise ValueError("not a duration such as 90s, 15m, 4h or 2d")
    return round(sum(float(number) * _UNITS_MS[unit] for number, unit in _PART.findall(text)))


def format_exact_duration(length_ms: int) -> str:
    """Return the canonical text of `length_ms`, so that "24h" and "1d" compare equal."""
    for unit in "dhms":
        if length_ms % _UNITS_MS[unit] == 0:
            return f"{length_ms // _UNITS_MS[unit]}{unit}"
    return f"{length_ms / SECOND_MS}s"
