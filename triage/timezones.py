"""Time zone rules from the `tzdata` package. The system's and Polars' copies can be older."""

from datetime import datetime, timedelta
from functools import cache
from importlib import resources
from zoneinfo import ZoneInfo

import numpy as np

from triage.arrays import FloatArray
from triage.durations import DAY_MS, MINUTE_MS

_NAIVE_EPOCH = datetime(1970, 1, 1)
_MAX_LOCAL_MS = 1e13  # Keeps every lookup within the range of `datetime`.


@cache
def load_timezone(name: str) -> ZoneInfo:
    """Return the zone `name`. Only a name that `tzdata` lacks is looked up on the system."""
    package = resources.files("tzdata")
    if name not in package.joinpath("zones").read_text("utf-8").split():
        return ZoneInfo(name)
    with package.joinpath("zoneinfo", name).open("rb") as file:
        return ZoneInfo.from_file(file, name)


def convert_local_to_epoch_ms(local_ms: FloatArray, timezone: str) -> FloatArray:
    """Return the instants at which clocks in `timezone` show `local_ms`. NaN stays NaN.

    A skipped or repeated local time has the UTC offset from before the transition.
    """
    if timezone == "UTC":
        return local_ms
    zone = load_timezone(timezone)
    bounded_ms: FloatArray = np.nan_to_num(local_ms).clip(-_MAX_LOCAL_MS, _MAX_LOCAL_MS)
    days, day_indices = np.unique(bounded_ms // DAY_MS, return_inverse=True)
    offsets_ms = _get_offsets_ms(days * DAY_MS, zone)[day_indices]
    transition_mask = offsets_ms != _get_offsets_ms((days + 1) * DAY_MS, zone)[day_indices]
    minutes, indices = np.unique(bounded_ms[transition_mask] // MINUTE_MS, return_inverse=True)
    offsets_ms[transition_mask] = _get_offsets_ms(minutes * MINUTE_MS, zone)[indices]
    return local_ms - offsets_ms


def _get_offsets_ms(local_ms: FloatArray, zone: ZoneInfo) -> FloatArray:
    offsets = (
        zone.utcoffset(_NAIVE_EPOCH + timedelta(milliseconds=ms)) for ms in local_ms.tolist()
    )
    return np.array([offset.total_seconds() * 1000 if offset else 0.0 for offset in offsets])
