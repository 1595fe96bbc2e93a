"""Read a CSV, TSV, JSON Lines (each optionally gzipped) or Parquet file, sorted by time.

This module locates and parses the columns. `triage.transactions.batch` validates the values, as it
does for a Kafka message.
"""

import re
from array import array
from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars as pl

from triage.arrays import CategoricalColumn, FloatArray, IntArray
from triage.errors import InputError
from triage.history.blocks import (
    Block,
    encode_mixed_cells,
    open_blocks,
    prefetch_items,
)
from triage.history.columns import (
    AmountColumn,
    CellError,
    ColumnParser,
    FileDialect,
    IdColumn,
    TextColumn,
    make_null_series,
)
from triage.history.spreadsheet import unescape_formulas
from triage.names import is_misspelt_path, normalize_column_name
from triage.policy.schema import FIELDS, KAFKA_KEY, InputConfig
from triage.progress import ProgressCallback, ignore_progress
from triage.transactions import fields
from triage.transactions.batch import AMOUNT_SIGN

_EXPORT_COLUMNS = {"probability", "action", "reason", "policy_version", "label_source"}
"""These columns identify a file from `fraud-triage export`, to which `[input]` does not apply."""

_NUMERIC_FIELDS = ("score", "amount", "cost_fp", "cost_fn", "holdout_chance", "versus")
_TEXT_FIELDS = ("currency", "segment", "model_version", "action", "reason")
_NULL_SEGMENTS = ("\\N", "NaN", "nan", "NULL", "null")
_NULL_NAMES = (*_NULL_SEGMENTS, "NA", "N/A")
"""How delimited text spells an absent name. As a segment, NA can be North America or Namibia."""
_PRINTABLE_NAME = re.compile(r"(?!.*\d{4})[^\W\d][\w .()%/-]{0,60}")
"""Column names that errors may show. In a file without a header, the names are row data."""


type Column = FloatArray | CategoricalColumn


@dataclass(frozen=True)
class History:
    """The first row of each ID in a file, sorted by timestamp. Ties keep their file order.

    `columns` has the file's fields as `read_transactions` takes them under `input`: unscaled
    numbers, masked where empty, and categorical text. It may also have `action`, `reason`,
    `holdout_chance` and `versus`. `headings` maps each field to its column name in the file. `line`
    has each row's position in the file, counted in `unit` ("line" or "row").
    """

    path: Path
    input: InputConfig
    headings: dict[str, str]
    columns: dict[str, Column]
    ids: pl.Series | None
    timestamp_ms: IntArray | None
    """None if the file has no timestamps. A row without one gets that of the previous row."""
    missing_timestamp_count: int
    label: FloatArray
    """1, 0, or NaN for unknown."""
    line_numbers: IntArray
    unit: str
    notes: tuple[str, ...] = ()
    """Substituted columns and dropped rows, for the user."""

    def __len__(self) -> int:
        return len(self.line_numbers)

    def get_fields(self, rows: slice) -> dict[str, Column]:
        """Return the transaction fields of `rows`, except IDs and timestamps."""
        names = (*FIELDS, AMOUNT_SIGN)
        return {name: self.columns[name][rows] for name in names if name in self.columns}

    def get_numbers(self, field: str) -> FloatArray:
        """Return the numeric column `field`, with NaN where a cell or the column is missing."""
        if isinstance(column := self.columns.get(field), np.ndarray):
            return np.asarray(np.ma.filled(column, np.nan))
        return np.broadcast_to(np.nan, len(self))

    def make_error(self, rows: Collection[int], field: str, problem: str) -> InputError:
        """Return an error in `field` that locates the first of `rows` and gives their count."""
        line = self.line_numbers[list(rows)].min()
        count_suffix = f" ({len(rows):,} rows cannot be used)" if len(rows) > 1 else ""
        column = self.headings.get(field) or getattr(self.input, field)
        return InputError(
            f"{self.path}: {self.unit} {line}, column {column}: {problem}{count_suffix}"
        )


def read_column_names(path: Path, expected: Collection[str] = (*FIELDS, "label")) -> list[str]:
    """Return the column names of `path`, with nested fields as dotted paths."""
    with open_blocks(path, expected) as blocks:
        return next(blocks).column_names


def read_sample_rows(path: Path, max_rows: int = 1000) -> list[dict[str, Any]]:
    """Return the first `max_rows` rows of `path`, unparsed, keyed by column name."""
    with open_blocks(path, (*FIELDS, "label")) as blocks:
        block = next(blocks)
        columns, _ = block.read(list(range(len(block.column_names))))
        return [
            dict(zip(block.column_names, row))
            for row in zip(*(encode_mixed_cells(column.head(max_rows)) for column in columns))
        ]


def read_history(
    path: Path,
    input: InputConfig = InputConfig(),  # noqa: B008 - Input is immutable
    *,
    score: str | None = None,
    versus: str | None = None,
    only: Collection[str] | None = None,
    ids: bool = True,
    progress: ProgressCallback = ignore_progress,
) -> History:
    """Read `path`, or raise `InputError` with the line and column of an invalid cell.

    `score` overrides the score column of `input`, and `versus` names a second score column. `only`
    limits the fields that are read. If `ids` is true, IDs are kept, and default to line numbers.
    """
    overrides = {field: name for field, name in (("score", score), ("versus", versus)) if name}
    input_paths = _get_field_paths(input)
    flat_names = [name for item in input_paths.items() for name in _get_flat_names(*item)]
    expected = [*input_paths.values(), *flat_names, *overrides.values(), *_EXPORT_COLUMNS]
    column_names = set(map(normalize_column_name, read_column_names(path, expected)))
    if is_export := column_names >= _EXPORT_COLUMNS:
        input = InputConfig()
        input_paths = _get_field_paths(input)
    substitutes = _find_flat_columns(input_paths, column_names)
    paths = {
        field: name
        for field, name in (input_paths | substitutes).items()
        if only is None or field in only
    } | overrides
    notes = [
        f"The flat column {name} is read for [input] {field} = {input_paths[field]}."
        for field, name in substitutes.items()
        if paths.get(field) == name
    ]
    with open_blocks(path, expected) as blocks:
        builder = _HistoryBuilder(paths, input.timezone, ids, is_export)
        with closing(prefetch_items(map(builder.read_cells, blocks))) as prefetched:
            for cells, lines, fraction_read in prefetched:
                builder.add(_unescape_text_cells(cells) if is_export else cells, lines)
                progress("Reading", fraction_read)
        return builder.build(path, input, notes)


def _get_field_paths(input: InputConfig) -> dict[str, str]:
    """Return the column name or dotted path of each field."""
    input_paths = {name: getattr(input, name) for name in (*FIELDS, "label")}
    return input_paths | {name: name for name in ("action", "reason", "holdout_chance")}


def _get_flat_names(field: str, path: str) -> list[str]:
    """Return the column names that a flat file may have for the nested `path`, best first."""
    if "." not in path:
        return [field] if path == KAFKA_KEY else []
    keys = normalize_column_name(path).split(".")
    return [*("_".join(keys[start:]) for start in range(len(keys))), field]


def _find_flat_columns(paths: dict[str, str], column_names: set[str]) -> dict[str, str]:
    """Return the column of `column_names` to read in place of each nested path, by field.

    If the file has the root of a nested path, it is not flat, and only the Kafka key is replaced.
    A name that fits two fields, as `value` does `risk.value` and `amount.value`, is not used.
    """
    normalized = {field: normalize_column_name(path) for field, path in paths.items()}
    roots = tuple(f"{path.split('.')[0]}." for path in normalized.values() if "." in path)
    is_flat = not any(name.startswith(roots) for name in column_names)
    candidates = {
        field: dict.fromkeys(_get_flat_names(field, path) or [path])
        for field, path in normalized.items()
    }
    use_counts = Counter(name for names in candidates.values() for name in names)
    substitutes: dict[str, str] = {}
    for field, names in candidates.items():
        if normalized[field] not in column_names and (is_flat or paths[field] == KAFKA_KEY):
            for name in names:
                if name in column_names and (use_counts[name] == 1 or name == field):
                    substitutes.setdefault(field, name)
    return substitutes


def _unescape_text_cells(cells: dict[str, pl.Series]) -> dict[str, pl.Series]:
    return cells | {
        field: pl.select(unescape_formulas(pl.lit(column))).to_series()
        for field, column in cells.items()
        if field in ("id", *_TEXT_FIELDS) and column.dtype == pl.String
    }


class _HistoryBuilder:
    """Accumulates the blocks of one file into a `History`."""

    def __init__(
        self, paths: dict[str, str], timezone: str, keep_ids: bool, is_export: bool
    ) -> None:
        self.is_export = is_export
        self.paths = paths
        self.timezone = timezone
        self.ids = IdColumn(keep_ids)
        self.columns: dict[str, ColumnParser | TextColumn | IdColumn] = {}
        self.headings: dict[str, str] = {}
        self.column_names_seen: dict[str, None] = {}
        self.lines = array("I")
        self.unit = ""
        self.separator = ""

    def read_cells(self, block: Block) -> tuple[dict[str, pl.Series], IntArray, float]:
        """Return the cells of `block` by field, its line numbers, and the fraction read."""
        self.unit = block.unit
        self.separator = block.separator
        self.column_names_seen |= dict.fromkeys(block.column_names)
        indices = {
            field: index
            for field, path in self.paths.items()
            if (index := block.find_column_index(path)) is not None
        }
        if block.separator or block.unit == "row":
            self._require_score_columns(indices)
        self.headings |= {field: block.column_names[index] for field, index in indices.items()}
        series, lines = block.read(list(indices.values()))
        return dict(zip(indices, series)), lines, block.fraction_read

    def add(self, cells: dict[str, pl.Series], lines: IntArray) -> None:
        if not len(lines):
            return
        previous_row_count = len(self.lines)
        self.lines.frombytes(lines.astype(np.uint32).tobytes())
        for field in [field for field in cells if field not in self.columns]:
            self.columns[field] = self._create_column(field)
            if previous_row_count:  # In JSON Lines, a key can first appear in any block.
                self.columns[field].add(make_null_series(previous_row_count))
        for field, column in self.columns.items():
            try:
                column.add(cells[field] if field in cells else make_null_series(len(lines)))
            except CellError as error:
                raise self._make_error(field, error) from None

    def _make_error(self, field: str, error: CellError) -> InputError:
        location = f"{self.unit} {self.lines[error.row]}, column {self.headings[field]}"
        return InputError(f"{location}: {error.problem}")

    def build(self, path: Path, input: InputConfig, notes: list[str]) -> History:
        if not self.lines:
            raise InputError("it has a header and no rows")
        self._require_score_columns(self.columns)
        notes += self._check_missing_columns()
        if self.ids.has_values and self.ids.error:
            raise self._make_error("id", self.ids.error)
        line = cast(IntArray, np.frombuffer(self.lines, np.uint32))
        dialect = FileDialect.from_columns(self.columns.values(), self.separator)
        times = self._drop_implausible_times(self._pop_values("timestamp", dialect))
        timestamp_ms = None if times is None else _fill_missing_times(times)
        order: slice | IntArray = slice(None)
        if timestamp_ms is not None and (timestamp_ms[1:] < timestamp_ms[:-1]).any():
            order = np.argsort(timestamp_ms, kind="stable")
        labels = self._pop_values("label", dialect)
        if self.ids.has_values:
            order, labels = _merge_repeated_ids(self.ids.hashes, order, labels)
            del self.ids.hashes[:]
        line_numbers = line[order]
        if repeat_count := len(line) - len(line_numbers):
            notes.append(
                f"Rows that repeat an earlier id are left out: {repeat_count:,}. Each id counts "
                "once, as fraud if any of its rows is labelled so."
            )

        columns: dict[str, Column] = {}
        if isinstance(amounts := self.columns.get("amount"), AmountColumn) and amounts.signs:
            columns[AMOUNT_SIGN] = amounts.signs.build()[order]
        del amounts  # `_pop_values` releases each column's buffers.
        for field in (*_NUMERIC_FIELDS, *_TEXT_FIELDS):
            if isinstance(column := self.columns.get(field), TextColumn):
                columns[field] = column.build()[order]
            elif (values := self._pop_values(field, dialect)) is not None:
                values = values[order]
                is_missing = np.isnan(values)
                columns[field] = (
                    np.ma.masked_array(values, is_missing) if is_missing.any() else values
                )
        columns.setdefault("score", np.ma.masked_array(np.zeros(len(line_numbers)), True))
        label = np.broadcast_to(np.nan, len(line_numbers)) if labels is None else labels[order]
        ids = None
        if self.ids.keep:
            ids = (
                pl.concat(self.ids.chunks)
                if self.ids.has_values
                else pl.Series(line).cast(pl.String)
            )
            ids = ids[order]
        return History(
            path,
            input,
            self.headings,
            columns,
            ids,
            None if timestamp_ms is None else timestamp_ms[order],
            0 if times is None else int(np.isnan(times)[order].sum()),
            label,
            line_numbers,
            self.unit,
            tuple(notes),
        )

    def _check_missing_columns(self) -> list[str]:
        """Return a note for each column that `[input]` names and the file lacks.

        Raise if the currency's name is misspelt, since every amount would then be mispriced.
        """
        missing_paths = {
            field: path
            for field, path in self.paths.items()
            if field in FIELDS and field not in self.columns and path not in (field, KAFKA_KEY)
        }
        if path := missing_paths.get("currency"):
            for name in self.column_names_seen:
                if name not in self.headings.values() and is_misspelt_path(path, name, "currency"):
                    raise InputError(
                        f"it has no column {path}, but has {name}; correct [input] currency"
                    )
        return [
            f"The file has no column for [input] {field} = {path}, so every row lacks that field."
            for field, path in missing_paths.items()
        ]

    def _drop_implausible_times(self, times: FloatArray | None) -> FloatArray | None:
        """Return `times` with NaN for placeholders such as 0. Raise if no other time remains."""
        if times is None or (plausible_mask := fields.is_plausible_time(times)).all():
            return times
        if not plausible_mask.any():
            problem = (
                f"no time is {fields.PLAUSIBLE_PERIOD}; write dates or times since 1970, or "
                "remove the column"
            )
            raise self._make_error("timestamp", CellError(int(np.isnan(times).argmin()), problem))
        return np.where(plausible_mask, times, np.nan)

    def _create_column(self, field: str) -> ColumnParser | TextColumn | IdColumn:
        if field == "timestamp":
            return ColumnParser.create_for_times(self.timezone)
        if field == "label":
            return ColumnParser.create_for_labels()
        if field == "amount":
            return AmountColumn.create_for_numbers()
        if field in _NUMERIC_FIELDS:
            return ColumnParser.create_for_numbers()
        is_untyped = bool(self.separator) and not self.is_export
        if field == "id":
            self.ids.is_untyped = is_untyped
            return self.ids
        if not is_untyped:
            return TextColumn()
        return TextColumn(_NULL_SEGMENTS if field == "segment" else _NULL_NAMES)

    def _pop_values(self, field: str, dialect: FileDialect) -> FloatArray | None:
        """Remove and return the values of `field`, or None if the column is missing or empty."""
        column = self.columns.pop(field, None)
        if not isinstance(column, ColumnParser):
            return None
        try:
            values = column.resolve_values(dialect)
        except CellError as error:
            raise self._make_error(field, error) from None
        return None if np.isnan(values).all() else values

    def _require_score_columns(self, present_fields: Collection[str]) -> None:
        for field in ("score", "versus"):
            if field in self.paths and field not in present_fields:
                names = (
                    ", ".join(list(filter(_PRINTABLE_NAME.fullmatch, self.column_names_seen))[:30])
                    or "unnamed"
                )
                option = "--score or [input] score" if field == "score" else "--versus"
                raise InputError(
                    f"it has no column {self.paths[field]}; name the right one with {option}. "
                    f"Its columns are: {names}"
                )


def _fill_missing_times(times: FloatArray) -> IntArray:
    """Fill each gap in `times` from the previous row."""
    if np.isnan(times).any():
        forward_filled = pl.Series(times, nan_to_null=True).fill_null(strategy="forward")
        times = forward_filled.fill_null(strategy="backward").to_numpy()
    return times.astype(np.int64)


def _merge_repeated_ids(
    id_hashes: array[int], order: slice | IntArray, labels: FloatArray | None
) -> tuple[slice | IntArray, FloatArray | None]:
    """Return `order` with only the first row of each ID, and `labels` with each ID's maximum."""
    hashes = np.frombuffer(id_hashes, np.uint64)
    sorted_hashes = np.sort(hashes)
    if (sorted_hashes[1:] != sorted_hashes[:-1]).all():
        return order, labels
    rows = np.arange(len(hashes))[order]
    _, first_indices, id_indices = np.unique(hashes[rows], return_index=True, return_inverse=True)
    if labels is not None:
        labels = labels.copy()
        np.fmax.at(labels, rows[first_indices][id_indices], labels[rows])
    return rows[np.sort(first_indices)], labels
