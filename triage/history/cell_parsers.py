"""Parsers for the number, time and label formats of history files.

A parser converts a series of cells, and returns null for each cell that is not in its format. Value
ranges are validated later, by `triage.transactions.fields`.
"""

import re
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from triage.arrays import FloatArray
from triage.durations import DAY_MS
from triage.timezones import convert_local_to_epoch_ms
from triage.transactions import fields

type CellParser = Callable[[pl.Series], pl.Series]

DECIMAL_POINT = "decimal points"
DECIMAL_COMMA = "decimal commas"
DAY_FIRST = "the day first"
MONTH_FIRST = "the month first"

_LABELS = dict.fromkeys(["1", "1.0", "1,0", "true", "t", "yes", "y", "fraud"], 1.0)
_LABELS |= dict.fromkeys(["0", "0.0", "0,0", "false", "f", "no", "n", "genuine"], 0.0)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name.upper(): str(number) for number, name in enumerate(_MONTHS, 1)}
_MONTH_NAME = rf"(?<month>{'|'.join(_MONTH_NUMBERS)})[A-Z]*\.?"
_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +)?"
_YEAR = r"(?<year>\d{4}|\d\d)"
_TIME_OF_DAY = (
    r"(?:(?:[,T ]+|:)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r" ?(?<meridiem>[AP]M)? ?(?<utc>Z|UTC|GMT)? ?(?<offset>[+-]\d\d(?::?\d\d)?)?)?"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d+)?(Z| UTC|[+-][\d:]+)?")
# Spreadsheet serial day numbers of 1 January in these years.
_SERIAL_2000 = 36_526
_SERIAL_2060 = 58_441
_SERIAL_1970 = 25_569


def build_number_parsers() -> dict[str, CellParser]:
    """Return the number parsers, keyed by the description used in error messages."""
    return {
        DECIMAL_POINT: partial(_parse_number, ".", ","),
        DECIMAL_COMMA: partial(_parse_number, ",", "."),
    }


def build_time_parsers(timezone: str) -> dict[str, CellParser]:
    """Return the time parsers in order of precedence, keyed by description.

    Each returns epoch milliseconds. Times without an offset are in `timezone`.
    """

    def make_parser(date: str) -> CellParser:
        return partial(_parse_pattern, f"{_WEEKDAY}{date}{_TIME_OF_DAY}", timezone)

    return {
        "a spreadsheet's day numbers": partial(_parse_serial_day, timezone),
        "the year first, or times since 1970": partial(
            _parse_with_fallback,
            partial(_parse_iso, timezone),
            make_parser(r"(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)"),
        ),
        DAY_FIRST: make_parser(rf"(?<day>\d\d?)[-/.](?<month>\d\d?)[-/.]{_YEAR}"),
        MONTH_FIRST: make_parser(rf"(?<month>\d\d?)[-/](?<day>\d\d?)[-/]{_YEAR}"),
        "dates such as 31 Jan 2027": make_parser(rf"(?<day>\d\d?)[-/ ]{_MONTH_NAME}[-/, ]+{_YEAR}"),
        "dates such as Jan 31, 2027": make_parser(rf"{_MONTH_NAME} +(?<day>\d\d?),? +{_YEAR}"),
    }


def parse_labels(cells: pl.Series) -> pl.Series:
    """Parse `cells` as 1.0 for fraud and 0.0 for genuine."""
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() > cells.null_count():
        word_values = cells.str.to_lowercase().replace_strict(_LABELS, default=None)
        values = values.fill_null(word_values)
    return values.set(~((values == 0) | (values == 1)), None)


def _parse_number(decimal: str, thousands: str, cells: pl.Series) -> pl.Series:
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    cells = cells.cast(pl.String)
    if decimal == "." or not cells.str.contains(".", literal=True).any():
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() == cells.null_count():
            return values
    group_separator = rf"[{thousands}'’ \u00a0\u202f]"
    integer_part = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group_separator}\d{{2,3}})*{group_separator}\d{{3}})"
    is_valid = cells.str.contains(rf"^[+-]?{integer_part}(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?$")
    digits = cells.str.replace_all(group_separator, "").str.replace(",", ".", literal=True)
    return digits.cast(pl.Float64, strict=False).set(~is_valid, None)


def _parse_with_fallback(
    fast_parser: CellParser, fallback_parser: CellParser, cells: pl.Series
) -> pl.Series:
    """Parse `cells` with `fast_parser`, and those that it rejects with `fallback_parser`."""
    values = fast_parser(cells)
    if values.null_count() == cells.null_count():
        return values
    rejected_indices = (values.is_null() & cells.is_not_null()).arg_true()
    return values.scatter(rejected_indices, fallback_parser(cells.gather(rejected_indices)))


def _parse_iso(timezone: str, cells: pl.Series) -> pl.Series:
    """Parse ISO 8601 text, epoch numbers or native datetimes into epoch milliseconds."""

    def parse_as_field(cells: pl.Series) -> pl.Series:
        epoch = cells.cast(pl.Float64, strict=False)
        column = cells.to_list() if epoch.null_count() > cells.null_count() else epoch.to_numpy()
        return _to_integer_series(fields.parse_instants_ms(column, len(cells), timezone).values)

    if cells.dtype.is_numeric():
        return parse_as_field(cells)
    if getattr(cells.dtype, "time_zone", None):
        return cells.dt.epoch("ms")
    if cells.dtype in (pl.Datetime, pl.Date):
        return _localize_times(cells, timezone)
    return _parse_with_fallback(
        partial(_parse_uniform_iso, timezone), parse_as_field, cells.cast(pl.String)
    )


def _parse_uniform_iso(timezone: str, cells: pl.Series) -> pl.Series:
    """Parse the `cells` that have the ISO 8601 layout of the first one, in a single call."""
    first_cell = cells.first(ignore_nulls=True) if cells.null_count() < len(cells) else ""
    if not (match := _ISO.fullmatch(str(first_cell))):
        return _to_integer_series(np.full(len(cells), np.nan))
    separator, fraction, zone = match.groups("")
    fraction = {0: "", 4: "%.3f", 7: "%.6f", 10: "%.9f"}.get(len(fraction), "%.f")
    zone = zone if zone in ("", "Z", " UTC", "+00:00", "+00") else "%#z"
    layout = f"%Y-%m-%d{separator}%H:%M:%S{fraction}{zone}"
    has_repeats = cells[-1] == first_cell  # The cache is faster only for repeats, such as as_of.
    times = cells.str.to_datetime(layout, time_unit="ms", strict=False, cache=has_repeats)
    times_ms = times.dt.epoch("ms") if zone else _localize_times(times, timezone)
    return times_ms.set(times_ms < 0, None)  # Also rejects two-digit years, which Polars accepts.


def _localize_times(times: pl.Series, timezone: str) -> pl.Series:
    """Return the naive `times` in `timezone` as epoch milliseconds."""
    local_ms = times.dt.epoch("ms").cast(pl.Float64).to_numpy()
    return _to_integer_series(convert_local_to_epoch_ms(local_ms, timezone))


def _to_integer_series(times_ms: FloatArray) -> pl.Series:
    return pl.Series(times_ms, nan_to_null=True).cast(pl.Int64)


def _parse_pattern(pattern: str, timezone: str, cells: pl.Series) -> pl.Series:
    """Parse the `cells` that match `pattern`, by converting its named groups to ISO 8601."""

    def get_group(name: str, default: str = "00") -> pl.Expr:
        return pl.col(name).fill_null(default) if name in groups.columns else pl.lit(default)

    text = cells.cast(pl.String).str.to_uppercase()
    groups = text.str.extract_groups(f"^{pattern}$").struct.unnest()
    year = pl.col("year")
    hour = get_group("hour").cast(pl.Int8, strict=False)
    meridiem = get_group("meridiem", "")
    hour = (
        pl.when(meridiem == "")
        .then(hour)
        .when(hour <= 12)
        .then(hour % 12 + 12 * (meridiem == "PM"))
    )
    zone = get_group("offset", "")
    iso = pl.format(
        "{}-{}-{}T{}:{}:{}.{}{}",
        pl.when(year.str.len_bytes() == 2).then("20" + year).otherwise(year),
        pl.col("month").replace(_MONTH_NUMBERS).str.zfill(2),
        pl.col("day").str.zfill(2),
        hour.cast(pl.String).str.zfill(2),
        get_group("minute"),
        get_group("second"),
        get_group("fraction").str.pad_end(3, "0").str.head(3),
        pl.when((zone == "") & (get_group("utc", "") != "")).then(pl.lit("Z")).otherwise(zone),
    )
    return _parse_iso(timezone, groups.select(iso).to_series())


def _parse_serial_day(timezone: str, cells: pl.Series) -> pl.Series:
    """Parse spreadsheet serial day numbers from 2000 to 2060, rounded to seconds."""
    if cells.dtype != pl.String:
        return pl.Series(dtype=pl.Int64).clear(len(cells))
    days = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    days = days.set(~days.is_between(_SERIAL_2000, _SERIAL_2060), None) - _SERIAL_1970
    times_ms = _to_integer_series(np.round(days.to_numpy() * DAY_MS, -3))
    return _parse_iso(timezone, times_ms.cast(pl.Datetime("ms")))
