"""Text formatting shared by the terminal output and the HTML report."""

import math
from datetime import datetime

from triage.backtest.baselines import STRATEGY_TITLES
from triage.backtest.outcomes import Outcomes
from triage.backtest.summary import Summary
from triage.formatting import format_money, format_percent, format_significant_digits
from triage.policy.schema import Price
from triage.timezones import load_timezone

_MAX_SEGMENTS = 12


def format_threshold(value: float) -> str:
    return "above every score" if math.isinf(value) else format_significant_digits(value)


def format_title(name: str, thresholds: dict[str, float]) -> str:
    """Return the title of strategy `name`, with its threshold if `thresholds` has one."""
    return STRATEGY_TITLES[name] + (
        f" ({format_threshold(thresholds[name])})" if name in thresholds else ""
    )


def format_period(from_ms: int | None, to_ms: int | None, timezone: str) -> str:
    """Format the dates of `from_ms` and `to_ms` in `timezone`. Return "" if both are None."""
    times_s = (time_ms // 1000 for time_ms in (from_ms, to_ms) if time_ms is not None)
    days = (datetime.fromtimestamp(time_s, load_timezone(timezone)) for time_s in times_s)
    return " to ".join(dict.fromkeys(f"{day.day} {day:%b %Y}" for day in days))


def format_amount(value: float, currency: str) -> str:
    return f"{currency}\u00a0{format_money(value)}"


def format_review_count(count: float) -> str:
    """Format a mean number of reviews: as an integer from 10 on, otherwise with two digits."""
    return f"{count:,.0f}" if count >= 10 else format_significant_digits(count, 2)


def format_price(price: Price, currency: str) -> str:
    """Format `price` in words, such as "EUR 10 + 10% of the amount"."""
    fixed_text = f"{currency}\u00a0{price.fixed:,.12g}"
    rate_text = "the amount" if price.rate == 1 else f"{100 * price.rate:,.10g}% of the amount"
    if not price.rate:
        return fixed_text
    return f"{fixed_text} + {rate_text}" if price.fixed else rate_text


def build_outcome_rows(summary: Summary) -> list[list[str]]:
    """Return the cells of the outcome table: headings, the total, and the largest segments."""
    groups: list[tuple[str, Summary | Outcomes]] = [("All", summary)]
    groups += [(segment.name or "(none)", segment) for segment in summary.segments[:_MAX_SEGMENTS]]
    rows = [["Segment", "Rows", "Fraud rate by count", "Fraud rate by amount", "False declines"]]
    for name, group in groups:
        rates = (group.fraud_rate.by_count, group.fraud_rate.by_amount)
        rate_cells = ("–" if rate is None else format_percent(rate) for rate in rates)
        count = group.false_decline_count
        rows.append(
            [name, f"{group.rows:,}", *rate_cells, "–" if count is None else f"{count:,.0f}"]
        )
    if omitted := summary.segments[_MAX_SEGMENTS:]:
        row_count = sum(segment.rows for segment in omitted)
        rows.append([f"({len(omitted):,} more in --json)", f"{row_count:,}", "", "", ""])
    return rows
