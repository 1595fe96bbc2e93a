"""Reads one column of raw values as ids, numbers, names or times.

A column is a list of decoded JSON values, in which None is absent, or an array that a file reader
has already typed, in which a masked value is absent. A fast path parses the column's dominant
type; only the remaining rows are parsed individually, so a few bad values cost little.
"""

import math
import re
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import repeat
from operator import sub
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from triage.arrays import BoolArray, CategoricalColumn, FloatArray, IntArray, make_constant_array
from triage.durations import DAY_MS
from triage.policy.currencies import SIGNED_AMOUNT_PATTERN
from triage.timezones import convert_local_to_epoch_ms, load_timezone
from triage.transactions.utc_times import parse_utc_times_ms

MAX_TEXT_LENGTH = 256
"""Characters in an id, a segment or a model version."""
INVALID_ID_PROBLEM = (
    f"must be text of 1 to {MAX_TEXT_LENGTH} characters, or a whole number (below 2^53 if a float)"
)
NULL_TOKENS = ("", "na", "n/a", "null", "none", "nan", "nat", "\\n")
"""Lowercase spellings of an absent number or time."""
PLAUSIBLE_PERIOD = "from 1990 to 2099"

_PLAUSIBLE_START_MS = 631_152_000_000
_PLAUSIBLE_END_MS = 4_102_444_800_000
_JAVA_ZONE_SUFFIX = re.compile(r"(Z|[+-]\d\d:\d\d)\[[\w/+:-]+\]$")
_SIGNED_AMOUNT = re.compile(SIGNED_AMOUNT_PATTERN)
_MAX_TIME_MS = 253_402_300_800_000  # the year 10000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_FROM = np.array([1e11, 1e14, 1e17])  # each is in 1973 in the next finer unit
_UNITS_PER_MS = np.array([1e-3, 1, 1e3, 1e6])
_TOLERANCE_MS = 5e-4  # absorbs the error of a change of unit
_MAX_INTEGER: int = 10**MAX_TEXT_LENGTH
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNREADABLE = "\ud800"
_FLOATS = list[float]
_MIN_VECTORIZED_ROWS = 500  # Below this, `parse_utc_times_ms` is slower.


@dataclass(frozen=True, slots=True)
class NumericColumn:
    """`values` is NaN where a value is absent, and where it is no number."""

    values: FloatArray
    absent: BoolArray


def parse_ids(column: list[Any]) -> tuple[list[str], list[int]]:
    """Return the IDs in `column` as exact text, and the indices of rows without a valid ID."""
    try:
        joined = "".join(column)
    except TypeError:
        if _is_mostly_type(column, int):
            column = [
                f"{x}" if type(x) is int and x.bit_length() < 99 else _convert_to_text(x) or ""
                for x in column
            ]
        else:
            column = [x if type(x) is str else _convert_to_text(x) or "" for x in column]
        joined = "".join(column)
    if not _is_unicode(joined) or any(map(str.isspace, column)):
        column = [text if _is_unicode(text) and text.strip() else "" for text in column]
    length = np.fromiter(map(len, column), np.int64, len(column))
    return column, ((length == 0) | (length > MAX_TEXT_LENGTH)).nonzero()[0].tolist()


def parse_numbers(
    column: Any, row_count: int, parse_value: Callable[[Any], float] | None = None
) -> NumericColumn:
    """Parse `column` as floats. `parse_value` replaces the parser of the slow path."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "fiu":
            values = column.astype(np.float64, copy=False)
            return NumericColumn(np.ma.filled(values, np.nan), np.ma.getmaskarray(column))
        column = column.tolist()
    if column is None or _is_all_absent(column):
        return NumericColumn(
            make_constant_array(np.nan, row_count), make_constant_array(True, row_count)
        )
    try:
        values = _pack_floats(msgspec.convert(column, _FLOATS, strict=False))
    except ValueError, msgspec.ValidationError, OverflowError, SystemError:
        values = (
            _parse_text_column(column)
            if _is_mostly_type(column, str)
            else _parse_number_column(column)
        )
    absent = np.zeros(row_count, dtype=bool)
    if unparsed_rows := np.isnan(values).nonzero()[0].tolist():
        unparsed_values = [column[row] for row in unparsed_rows]
        absent[unparsed_rows] = list(map(_is_absent, unparsed_values))
        values[unparsed_rows] = list(map(parse_value or _parse_number, unparsed_values))
    return NumericColumn(values, absent)


def split_currency_signs(column: list[Any]) -> tuple[list[Any], list[str | None]]:
    """Return the amounts in `column` without their currency signs, and each row's sign or None."""
    amounts = list(column)
    signs: list[str | None] = [None] * len(column)
    for row, value in enumerate(column):
        if type(value) is str and len(value) < 64 and (match := _SIGNED_AMOUNT.match(value)):
            amounts[row] = (match["minus"] or "") + (match["after"] or match["before"])
            signs[row] = match["prefix"] or match["suffix"]
    return amounts, signs


def parse_names(column: Any, row_count: int) -> tuple[CategoricalColumn, BoolArray]:
    """Return `column` as categories, and the mask of rows whose value is not a valid name."""
    if column is None:
        return CategoricalColumn.make_absent(row_count), make_constant_array(False, row_count)
    if isinstance(column, np.ndarray) and column.strides == (0,):
        column = CategoricalColumn(
            _encode_categories(column[:1].tolist()).categories, make_constant_array(0, row_count)
        )
    elif not isinstance(column, CategoricalColumn):
        column = _encode_categories(column.tolist() if isinstance(column, np.ndarray) else column)
    names = [name or "" for name in column.categories]
    unreadable = [len(name) > MAX_TEXT_LENGTH or not _is_unicode(name) for name in names]
    categories = [
        None if is_invalid else name.strip() or None for name, is_invalid in zip(names, unreadable)
    ]
    invalid_mask = (
        np.array(unreadable)[column.codes]
        if any(unreadable)
        else make_constant_array(False, row_count)
    )
    return CategoricalColumn(categories, column.codes), invalid_mask


def parse_times_ms(column: Any, row_count: int, timezone: str) -> NumericColumn:
    """Like `parse_instants_ms`, but a placeholder such as 0 or 9999-12-31 is absent."""
    times = parse_instants_ms(column, row_count, timezone)
    if (plausible_mask := is_plausible_time(times.values)).all():
        return times
    absent = times.absent | ~(plausible_mask | np.isnan(times.values))
    return NumericColumn(np.where(plausible_mask, times.values, np.nan), absent)


def is_plausible_time(times_ms: FloatArray) -> BoolArray:
    return (times_ms >= _PLAUSIBLE_START_MS) & (times_ms < _PLAUSIBLE_END_MS)


def parse_instants_ms(column: Any, row_count: int, timezone: str) -> NumericColumn:
    """Parse ISO 8601, digits such as 20270131235959, or seconds to nanoseconds since 1970."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "OU":
        column = column.tolist()
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        ms = column.astype("datetime64[ms]").astype(np.float64)
        absent = np.isnat(column)
    elif (
        isinstance(column, list)
        and _is_mostly_type(column, str)
        and not _is_digits(column[row_count // 2])
    ):
        ms = _parse_iso_times_ms(column)
        absent = np.zeros(row_count, dtype=bool)
        if unparsed_rows := np.isnan(ms).nonzero()[0].tolist():
            ms[unparsed_rows], absent[unparsed_rows] = _parse_mixed_times_ms(
                [column[row] for row in unparsed_rows], len(unparsed_rows), timezone
            )
    else:
        ms, absent = _parse_mixed_times_ms(column, row_count, timezone)
    return NumericColumn(ms, absent)


def _parse_iso_times_ms(column: list[Any]) -> FloatArray:
    """Parse the timestamps that have a UTC offset; the others become NaN."""
    if (
        len(column) >= _MIN_VECTORIZED_ROWS
        and (ms := parse_utc_times_ms(column, column[len(column) // 2])) is not None
    ):
        if unparsed_rows := np.isnan(ms).nonzero()[0].tolist():
            ms[unparsed_rows] = _parse_offset_times_ms([column[row] for row in unparsed_rows])
        return ms
    return _parse_offset_times_ms(column)


def _parse_offset_times_ms(column: list[Any]) -> FloatArray:
    """Subtracting is quicker than `timestamp()`, and fails for a time without an offset."""
    datetimes: list[Any] = _collect_values(map(datetime.fromisoformat, column), None)
    deltas: list[Any] = _collect_values(map(sub, datetimes, repeat(_EPOCH)), None)
    return _floor_to_ms(
        _pack_floats(_collect_values(map(timedelta.total_seconds, deltas), math.nan))
    )


def _parse_mixed_times_ms(
    column: Any, row_count: int, timezone: str
) -> tuple[FloatArray, BoolArray]:
    epoch = parse_numbers(column, row_count)
    size: FloatArray = np.maximum(epoch.values, -1)
    units_per_ms: FloatArray = _UNITS_PER_MS[_UNITS_FROM.searchsorted(size, "right")]
    exact_ms: FloatArray = size / units_per_ms + _TOLERANCE_MS
    ms: FloatArray = np.floor(exact_ms)
    if not (plausible_mask := is_plausible_time(ms)).all() and not epoch.absent.all():
        ms[(ms < 0) | (ms >= _MAX_TIME_MS)] = np.nan
        rows = np.flatnonzero(~plausible_mask & (size > 1e7) & (size < 1e14))
        local_ms = _parse_compact_times_ms(size[rows].astype(np.int64))
        compact_mask = is_plausible_time(local_ms)
        ms[rows[compact_mask]] = convert_local_to_epoch_ms(local_ms[compact_mask], timezone)
    if isinstance(column, list) and (
        unparsed_rows := (np.isnan(size) & ~epoch.absent).nonzero()[0].tolist()
    ):
        zone = load_timezone(timezone)
        ms[unparsed_rows] = _floor_to_ms(
            np.array([_parse_epoch_seconds(column[row], zone) for row in unparsed_rows])
        )
    return ms, epoch.absent


def _parse_compact_times_ms(numbers: IntArray) -> FloatArray:
    """Parse YYYYMMDD, YYYYMMDDhhmm or YYYYMMDDhhmmss as naive times, with NaN for the rest."""
    padding: IntArray = np.select([numbers < 10**8, numbers < 10**12], [10**6, 100], 1)
    digits: IntArray = numbers * padding
    year: IntArray = digits // 10**10
    pairs: list[IntArray] = [digits // 10**power % 100 for power in (8, 6, 4, 2, 0)]
    month, day, hour, minute, second = pairs
    months: IntArray = (year - 1970) * 12 + month - 1
    month_start = months.astype("M8[M]").astype("M8[D]").astype(np.int64)
    month_end = (months + 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
    days: IntArray = month_start + day - 1
    is_date: BoolArray = (month >= 1) & (month <= 12) & (day >= 1) & (days < month_end)
    is_time: BoolArray = (hour < 24) & (minute < 60) & (second < 60)
    seconds: IntArray = hour * 3600 + minute * 60 + second
    return np.where(is_date & is_time, days * DAY_MS + seconds * 1000, np.nan)


def _floor_to_ms(seconds: FloatArray) -> FloatArray:
    microseconds: FloatArray = np.rint(seconds * 1e6)
    ms: FloatArray = np.floor(microseconds / 1000)
    return ms


def _parse_number_column(column: list[Any]) -> FloatArray:
    try:
        return _pack_floats([x if type(x) is float or type(x) is int else math.nan for x in column])
    except struct.error:  # an integer beyond the range of floats
        return np.full(len(column), np.nan)


def _parse_text_column(column: list[Any]) -> FloatArray:
    column = [x if type(x) is str else "" for x in column]
    if not _is_plain("".join(column)):
        column = [text if _is_plain(text) else "" for text in column]
    return _pack_floats(_collect_values(map(float, column), math.nan))


def _collect_values[T](converted: Iterator[T], fallback: T) -> list[T]:
    """Consume the `map` object `converted` in C, with `fallback` for each failed conversion."""
    values: list[T] = []
    while True:
        try:
            values.extend(converted)
            return values
        except TypeError, ValueError, OverflowError:
            values.append(fallback)


def _pack_floats(values: list[float]) -> FloatArray:
    """Twice as quick as `np.array`."""
    array = np.empty(len(values))
    struct.Struct(f"{len(values)}d").pack_into(array.data, 0, *values)
    return array


def _is_mostly_type(column: list[Any], value_type: type) -> bool:
    """Test three rows of `column` for `value_type`. A wrong result affects only speed."""
    sample = (column[0], column[len(column) // 2], column[-1]) if column else ()
    return list(map(type, sample)).count(value_type) > 1


def _is_all_absent(column: list[Any]) -> bool:
    return not column or (column[0] is None and column.count(None) == len(column))


def _is_absent(value: object) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in NULL_TOKENS
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_digits(value: object) -> bool:
    return isinstance(value, str) and value[:9].isdigit()


def _is_plain(text: str) -> bool:
    """`float` would also take 1_000, and the digits of other scripts."""
    return text.isascii() and "_" not in text


def _is_unicode(text: str) -> bool:
    """Half of a surrogate pair could not be written to a decision."""
    return text.isascii() or not _SURROGATE.search(text)


def _parse_epoch_seconds(value: object, zone: ZoneInfo) -> float:
    try:
        if isinstance(value, str):
            text = value.strip().upper().replace(" UTC", "Z")
            value = datetime.fromisoformat(_JAVA_ZONE_SUFFIX.sub(r"\1", text))
        if isinstance(value, datetime):
            return (value if value.tzinfo else value.replace(tzinfo=zone)).timestamp()
    except ValueError, OverflowError:
        pass
    return math.nan


def _parse_number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal | np.number):
        return math.nan
    try:
        return math.nan if isinstance(value, str) and not _is_plain(value) else float(value)
    except ValueError, OverflowError:
        return math.nan


def _convert_to_text(value: object) -> str | None:
    """A fraction is refused: its digits may not be the ones that were sent."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Decimal) and value.is_finite() and value.adjusted() < MAX_TEXT_LENGTH:
        return str(int(value)) if value == int(value) else _UNREADABLE
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return str(value) if abs(int(value)) < _MAX_INTEGER else _UNREADABLE
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value) if isinstance(value, UUID) else _UNREADABLE


def convert_to_name(value: object) -> str | None:
    """Convert `value` like an ID, but accept a fraction such as 1.5, and NaN as absent."""
    text = _convert_to_text(value)
    if text is _UNREADABLE and isinstance(value, float | Decimal):
        return None if str(value).lower().endswith("nan") else repr(float(value))
    return text


def _encode_categories(column: list[Any]) -> CategoricalColumn:
    first = column[0] if column else None
    if (first is None or type(first) is str) and column.count(first) == len(column):
        return CategoricalColumn([first], make_constant_array(0, len(column)))
    if not set(map(type, column)) <= {str, type(None)}:
        column = [x if type(x) is str else convert_to_name(x) for x in column]
    codes_by_name = {name: code for code, name in enumerate(dict.fromkeys(column))}
    return CategoricalColumn(
        list(codes_by_name), np.fromiter(map(codes_by_name.get, column), np.int64, len(column))
    )
