"""Vectorized parsing of timestamps such as 2027-01-02T10:00:00.250Z.

Nearly every topic uses this format, and a `datetime` per row would cost more than parsing all other
fields together.
"""

import re

import numpy as np

from triage.arrays import FloatArray, IntArray

_UTC_TIME_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{3,9})?(Z|\+00:00)", re.ASCII
)
_MONTH_STARTS = np.arange("1970-01", "2200-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)


def parse_utc_times_ms(column: list[object], example: object) -> FloatArray | None:
    """Parse the values of `column` that have the format of `example`; the others become NaN.

    Return None if `example` is not a UTC timestamp.
    """
    if not isinstance(example, str) or not (match := _UTC_TIME_PATTERN.fullmatch(example)):
        return None
    width = len(example)
    zone_index = match.start(2)
    blank = " " * width
    joined = "".join([x if type(x) is str and len(x) == width else blank for x in column])
    characters = np.frombuffer(joined.encode("ascii", "replace"), np.uint8).reshape(-1, width)

    lowest, highest = (
        np.frombuffer((re.sub(r"\d", digit, example[:zone_index]) + match[2]).encode(), np.uint8)
        for digit in "09"
    )
    digits = characters.T.copy() - lowest[:, None]  # a lower character wraps round to a high one
    valid_mask = (digits <= (highest - lowest)[:, None]).all(axis=0)

    def read_two_digits(index: int) -> IntArray:
        pair: IntArray = (digits[index] * 10 + digits[index + 1]).astype(np.int64)
        return pair

    month, day, hour, minute, second = map(read_two_digits, (5, 8, 11, 14, 17))
    months = (read_two_digits(0) * 100 + read_two_digits(2) - 1970) * 12 + month - 1
    days = _MONTH_STARTS.take(months, mode="clip") + day - 1
    valid_mask &= (month >= 1) & (month <= 12) & (day >= 1)
    valid_mask &= days < _MONTH_STARTS.take(months + 1, mode="clip")  # also false beyond the table
    valid_mask &= (hour < 24) & (minute < 60) & (second < 60)
    ms = (((days * 24 + hour) * 60 + minute) * 60 + second) * 1000
    if match[1]:
        ms += read_two_digits(20) * 10 + digits[22]
    return np.where(valid_mask, ms, np.nan)
