"""Accumulate a column across blocks. All cells of a column must have the same format."""

import re
from array import array
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from triage.arrays import CategoricalColumn, FloatArray
from triage.history.blocks import encode_mixed_cells
from triage.history.cell_parsers import (
    DAY_FIRST,
    DECIMAL_COMMA,
    DECIMAL_POINT,
    MONTH_FIRST,
    CellParser,
    build_number_parsers,
    build_time_parsers,
    parse_labels,
)
from triage.names import ROUNDED_INTEGER_PATTERN
from triage.policy.currencies import CURRENCY_SIGNS, SIGNED_AMOUNT_PATTERN
from triage.transactions import fields

TOTALS_ROW_PATTERN = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)
"""Matches the first cell of a spreadsheet's totals row."""

_AMBIGUOUS_FORMATS = {
    (DECIMAL_POINT, DECIMAL_COMMA): "without thousands separators",
    (DAY_FIRST, MONTH_FIRST): "as 2027-01-31",
}
"""Pairs of formats that can parse one cell differently, and the remedy to suggest."""
_PROBE_CELL_COUNT = 16


class CellError(Exception):
    """A cell that cannot be parsed. `row` is its zero-based row index in the column."""

    def __init__(self, row: int, problem: str) -> None:
        self.row = row
        self.problem = problem


@dataclass
class ColumnParser:
    """A column of numbers, times or labels.

    `parsers` has the candidates that have accepted every cell so far. `expected` describes a valid
    cell in error messages.
    """

    parsers: dict[str, CellParser]
    expected: str
    row_count: int = 0
    _buffers: dict[str, bytearray] = field(default_factory=dict)
    """Each parser's output. Appended in place, since concatenating would double peak memory."""

    @classmethod
    def create_for_numbers(cls) -> ColumnParser:
        return cls(build_number_parsers(), "a plain number")

    @classmethod
    def create_for_times(cls, timezone: str) -> ColumnParser:
        return cls(build_time_parsers(timezone), "a date and time")

    @classmethod
    def create_for_labels(cls) -> ColumnParser:
        return cls({"": parse_labels}, "1 or 0, true or false, yes or no, or empty")

    def add(self, cells: pl.Series) -> None:
        """Parse and append `cells`. Raise if no remaining parser accepts all of them."""
        cells = encode_mixed_cells(cells)
        if cells.dtype.is_float():
            cells = cells.fill_nan(None)
        elif not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
            cells = cells.cast(pl.String)
        parsed = self._try_parsers(cells, cells.null_count())
        if not parsed and cells.dtype == pl.String:
            cells = cells.str.strip_chars()
            cells = cells.set(cells.str.to_lowercase().is_in(fields.NULL_TOKENS), None)
            parsed = self._try_parsers(cells, cells.null_count())
        if not parsed:
            raise self._make_error(cells)
        self.parsers = {name: self.parsers[name] for name in parsed}
        self._buffers = {name: self._buffers.get(name, bytearray()) for name in parsed}
        for name, values in parsed.items():
            self._buffers[name] += values.to_numpy().data
        self.row_count += len(cells)

    def resolve_values(self, dialect: FileDialect) -> FloatArray:
        """Return the parsed values, with NaN for empty cells.

        If two parsers disagree, `dialect` selects one. Raise if the column is still ambiguous.
        """
        candidates = {name: np.frombuffer(values) for name, values in self._buffers.items()}
        for (first, second), remedy in _AMBIGUOUS_FORMATS.items():
            if first not in candidates or second not in candidates:
                continue
            conflicts = np.flatnonzero(
                (candidates[first] != candidates[second]) & ~np.isnan(candidates[first])
            )
            if not len(conflicts):
                continue
            if len(dialect_formats := dialect.formats & {first, second}) == 1:
                return candidates[dialect_formats.pop()]
            # 1.234 defaults to a decimal, except in a semicolon-separated file; 1,234 is ambiguous.
            has_decimal_point = (
                first == DECIMAL_POINT
                and candidates[first][conflicts[0]] < candidates[second][conflicts[0]]
            )
            if has_decimal_point and dialect.separator != ";":
                return candidates[first]
            problem = (
                f"the column is ambiguous, with {first} or {second}; write its values {remedy}"
            )
            raise CellError(int(conflicts[0]), problem)
        return next(iter(candidates.values()))

    def create_continuation(self) -> ColumnParser:
        """Return an empty column for the following rows, limited to the remaining parsers."""
        return ColumnParser(self.parsers, self.expected)

    def _try_parsers(self, cells: pl.Series, null_count: int) -> dict[str, pl.Series]:
        """Return the output of each parser that accepts all non-null `cells`."""
        if null_count == len(cells):
            return dict.fromkeys(self.parsers, pl.Series(dtype=pl.Float64).clear(null_count))
        parsers = self.parsers
        if len(parsers) > 1:
            sample = cells.drop_nulls().head(_PROBE_CELL_COUNT)
            parsers = {
                name: parser for name, parser in parsers.items() if not parser(sample).has_nulls()
            }
        parsed = {name: parser(cells).cast(pl.Float64) for name, parser in parsers.items()}
        return {
            name: values for name, values in parsed.items() if values.null_count() == null_count
        }

    def _make_error(self, cells: pl.Series) -> CellError:
        """Return an error for the first cell rejected by the parser that accepts the most rows."""
        first_rejected = {
            name: int((parser(cells).is_null() & cells.is_not_null()).arg_true()[0])
            for name, parser in self.parsers.items()
        }
        name = max(first_rejected, key=first_rejected.__getitem__)
        row = self.row_count + first_rejected[name]
        format_hint = f" like the previous rows, which have {name}" if name and row else ""
        return CellError(row, f"must be {self.expected}{format_hint}")


@dataclass(frozen=True)
class FileDialect:
    """A file's separator and the formats of its unambiguous columns."""

    formats: set[str]
    separator: str

    @classmethod
    def from_columns(cls, columns: Iterable[object], separator: str) -> FileDialect:
        unambiguous = (
            column
            for column in columns
            if isinstance(column, ColumnParser) and len(column.parsers) == 1
        )
        return cls({name for column in unambiguous for name in column.parsers}, separator)


@dataclass
class TextColumn:
    """A text column with few distinct values, such as segments, stored as integer codes.

    A cell that equals one of `null_tokens` is absent.
    """

    null_tokens: Collection[str] = ()
    _codes: dict[str | None, int] = field(default_factory=dict)
    _chunks: list[pl.Series] = field(default_factory=list)

    def add(self, cells: pl.Series) -> None:
        if cells.dtype == pl.Object:
            codes = [self._get_code(fields.convert_to_name(value)) for value in cells.to_list()]
            self._chunks.append(pl.Series(codes, dtype=pl.Int32))
            return
        is_float = cells.dtype.is_float()
        cells = cells.cast(pl.String).fill_null("")
        names = cells.unique(maintain_order=True)
        codes = [
            self._get_code(fields.convert_to_name(float(name)) if is_float and name else name)
            for name in names
        ]
        indices = cells.cast(pl.Enum(names)).to_physical()
        self._chunks.append(pl.Series(codes, dtype=pl.Int32).gather(indices))

    def build(self) -> CategoricalColumn:
        return CategoricalColumn(list(self._codes), pl.concat(self._chunks).to_numpy())

    def _get_code(self, name: str | None) -> int:
        name = (name or "").strip()
        category = None if not name or name in self.null_tokens else name
        return self._codes.setdefault(category, len(self._codes))


@dataclass
class AmountColumn(ColumnParser):
    """A column of numbers that may have a currency sign. `signs` is None if none has one."""

    signs: TextColumn | None = None

    def add(self, cells: pl.Series) -> None:
        cells = encode_mixed_cells(cells)
        signs = make_null_series(len(cells))
        if cells.dtype == pl.String and cells.str.contains_any(list(CURRENCY_SIGNS)).any():
            parts = cells.str.extract_groups(SIGNED_AMOUNT_PATTERN).struct.unnest()
            signs = parts["prefix"].fill_null(parts["suffix"])
            numbers = parts["minus"].fill_null("") + parts["after"].fill_null(parts["before"])
            cells = numbers.fill_null(cells)
            if self.signs is None:
                self.signs = TextColumn()
                self.signs.add(make_null_series(self.row_count))
        if self.signs is not None:
            self.signs.add(signs)
        super().add(cells)


@dataclass
class IdColumn:
    """The ID column. If `is_untyped`, its text may be numbers that were written as floats.

    IDs are always validated and hashed, but stored only if `keep`, as they use more memory than all
    other columns together.
    """

    keep: bool
    is_untyped: bool = False
    has_values: bool = False
    error: CellError | None = None
    chunks: list[pl.Series] = field(default_factory=list)
    hashes: array[int] = field(default_factory=lambda: array("Q"))

    def add(self, cells: pl.Series) -> None:
        row_count = len(self.hashes)
        if cells.dtype.is_float() or cells.dtype == pl.Object:
            values = cells.to_list()
            self.has_values |= any(value is not None for value in values)
            cells = pl.Series(fields.parse_ids(values)[0], dtype=pl.String)
        else:
            self.has_values |= cells.null_count() < len(cells)
        cells = cells.cast(pl.String).str.strip_chars()
        if TOTALS_ROW_PATTERN.fullmatch(cells[-1] or ""):
            raise CellError(row_count + len(cells) - 1, "this is a row of totals; remove it")
        if self.is_untyped and cells.str.contains_any([".", "+"]).any():
            for row in cells.str.contains(f"^{ROUNDED_INTEGER_PATTERN}$").arg_true()[:1]:
                problem = "was written as a float, and has lost digits; export the column as text"
                raise CellError(row_count + row, problem)
            if cells.str.contains(r"^[0-9]+\.0$").all():
                cells = cells.str.strip_suffix(".0")
        lengths = cells.str.len_bytes().fill_null(0)
        if not self.error and not lengths.is_between(1, fields.MAX_TEXT_LENGTH).all():
            for row in fields.parse_ids(cells.to_list())[1][:1]:
                self.error = CellError(row_count + row, fields.INVALID_ID_PROBLEM)
        if self.keep:
            self.chunks.append(cells)
        self.hashes.frombytes(cells.hash().to_numpy().tobytes())


def make_null_series(row_count: int) -> pl.Series:
    return pl.Series(dtype=pl.String).clear(row_count)
