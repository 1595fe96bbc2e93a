"""Parses the end time of an override or of a list entry."""

import re
from datetime import datetime, time, timedelta

from triage.durations import DAY_MS, parse_duration_ms
from triage.errors import InputError
from triage.timezones import load_timezone
from worker.config.policies import get_active_policy, get_active_version
from worker.config.replicated_map import ReplicatedMap


def parse_until_ms(config_map: ReplicatedMap, text: str | None, wall_ms: int) -> int | None:
    """Parse `text` as "4h", "17:00" or an ISO date and time, in the policy's time zone."""
    if not text:
        return None
    timezone = (
        get_active_policy(config_map).capacity.timezone if get_active_version(config_map) else "UTC"
    )
    zone = load_timezone(timezone)
    text = text.strip()
    now = datetime.fromtimestamp(wall_ms / 1000, zone)
    try:
        if re.fullmatch(r"\d?\d:\d\d", text):
            end_time = datetime.combine(now.date(), time.fromisoformat(text.zfill(5)), zone)
            end_ms = (
                end_time if end_time > now else end_time + timedelta(days=1)
            ).timestamp() * 1000
        elif re.match(r"\d{4}-", text):
            end_time = datetime.fromisoformat(text.upper())
            end_ms = (
                end_time if end_time.tzinfo else end_time.replace(tzinfo=zone)
            ).timestamp() * 1000
        else:
            end_ms = wall_ms + parse_duration_ms(text)
    except ValueError, OverflowError:
        raise InputError(
            f"until is {text!r:.40}; give a length (4h), a time of day (17:00), "
            "or a date and time (2031-12-24T18:00)"
        ) from None
    if not wall_ms < end_ms < wall_ms + 36_500 * DAY_MS:
        raise InputError(f"until is {text!r:.40}; it must lie ahead, within a hundred years")
    return int(end_ms)
