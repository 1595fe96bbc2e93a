"""The time options that `export` and `monitor` share."""

import time
from datetime import UTC, datetime
from typing import Annotated

import typer

from triage.durations import DAY_MS, parse_duration_ms
from triage.errors import InputError
from worker.cli.options import declare_option

DEFAULT_MATURE_AFTER = "90d"

MatureAfter = Annotated[
    str, declare_option("mature-after", "AGE", "The age by which chargebacks have arrived.")
]
AsOf = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Labels are complete up to this time: now, or 2031-12-24."),
]


def parse_age_ms(flag: str, text: str) -> int:
    try:
        if (age_ms := parse_duration_ms(text)) <= 3650 * DAY_MS:
            return age_ms
    except ValueError:
        pass
    raise InputError(f"{flag} has {text!r:.40}; give an age of up to ten years, such as 90d")


def parse_timestamp_ms(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    if (text := text.strip()).lower() == "now":
        return time.time_ns() // 1_000_000
    try:
        parsed = datetime.fromisoformat(text.upper().replace(" UTC", "Z"))
        if 1971 <= parsed.year < 9999:
            return round(parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * 1000)
    except ValueError:
        pass
    raise InputError(f"{flag} is {text!r:.40}; give now, 2031-12-24 or 2031-12-24T18:00 (UTC)")
