"""Formats times, amounts and fields for the console's templates."""

from collections.abc import Callable
from datetime import datetime

import msgspec
from jinja2 import pass_context
from jinja2.runtime import Context

from triage import formatting
from triage.policy.currencies import get_minor_digits
from triage.timezones import load_timezone

type NumberFormatter = Callable[[float], str]

_MAX_DATETIME_MS = 253_402_000_000_000


def format_amount(value: float, currency: str) -> str:
    """Format `value` to the minor unit of `currency`."""
    digit_count = get_minor_digits(currency)
    return f"{value:z,.{2 if digit_count is None else digit_count}f}".replace("-", "−")


def format_duration(duration_ms: float) -> str:
    """Format `duration_ms` with a non-breaking space between each number and its unit."""
    return formatting.format_duration(duration_ms, gap="\u00a0")


def to_local_time(time_ms: float, timezone: str) -> datetime:
    """Convert `time_ms` to `timezone`, clamped to the year 9999, the last of a `datetime`."""
    return datetime.fromtimestamp(min(time_ms, _MAX_DATETIME_MS) / 1000, load_timezone(timezone))


@pass_context
def format_timestamp(context: Context, time_ms: int) -> str:
    time = to_local_time(time_ms, context["timezone"])
    now = to_local_time(context["now_ms"], context["timezone"])
    year = f" {time.year}" if time.year != now.year else ""
    return f"{time.day}\u00a0{time:%b}{year}, {time:%H:%M}"


def format_field_value(value: object) -> str:
    """Return a string `value` unchanged, and any other as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def format_field_name(path: str) -> str:
    """Format `path` as words: "account_age_days" becomes "Account age days"."""
    words = path.replace("_", " ").replace(".", " ")
    return words[:1].upper() + words[1:]


def format_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (
        format_amount,
        format_duration,
        format_field_name,
        format_field_value,
        format_sentence,
        format_timestamp,
        formatting.format_count,
        formatting.format_integer,
        formatting.format_money,
        formatting.format_percent,
    )
}
