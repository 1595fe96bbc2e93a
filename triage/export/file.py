"""An export as a CSV file.

What was written is read back exactly. It is read like any history file, so a spreadsheet may have
saved it in between; but a block at a time, since it may not fit in memory.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from triage.decisions.actions import ACTION_NAMES
from triage.errors import InputError
from triage.history.blocks import Block, open_blocks, prefetch_items
from triage.history.columns import CellError, ColumnParser, FileDialect
from triage.history.spreadsheet import SCIENTIFIC_NOTATION, escape_formulas, unescape_formulas
from triage.names import normalize_column_name
from triage.progress import ProgressCallback, ignore_progress

COLUMNS = pl.Schema(
    {
        "id": pl.String,
        "timestamp": pl.Int64,
        "score": pl.Float64,
        "amount": pl.Float64,
        "segment": pl.String,
        "model_version": pl.String,
        "cost_fp": pl.Float64,
        "cost_fn": pl.Float64,
        "probability": pl.Float64,
        "action": pl.String,
        "reason": pl.String,
        "policy_version": pl.String,
        "label": pl.Int8,
        "label_source": pl.String,
        "holdout_chance": pl.Float64,
        "loss_if_fraud": pl.Float64,
        "label_time": pl.Int64,
        "as_of": pl.Int64,
    }
)
"""In memory, times are milliseconds. The header is the format's version."""

_TIME_COLUMNS = ("timestamp", "label_time", "as_of")
_TEXT_COLUMNS = [name for name, dtype in COLUMNS.items() if dtype == pl.String]
_REQUIRED_COLUMNS = ("id", "timestamp", "probability", "action", "reason", "loss_if_fraud", "as_of")
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.3fZ"
_VALUE_CONSTRAINTS = {
    "probability": pl.col("probability").is_between(0, 1),
    "holdout_chance": pl.col("holdout_chance").is_between(0, 1, closed="right"),
    "loss_if_fraud": pl.col("loss_if_fraud").is_finite(),
    "action": pl.col("action").is_in(ACTION_NAMES.tolist()),
    "label_source": pl.col("label_source").is_in(["label", "verdict", "age"]),
}

RESTORE_ADVICE = "put back a copy from before the change, or export to a new file"


def write_export(parts: Iterable[pl.DataFrame], file: BinaryIO) -> None:
    file.write(f"{','.join(COLUMNS)}\n".encode())
    for part in parts:
        part.select(*COLUMNS).with_columns(
            *(escape_formulas(pl.col(name)).alias(name) for name in _TEXT_COLUMNS),
            pl.col(_TIME_COLUMNS).cast(pl.Datetime("ms")),
        ).write_csv(file, include_header=False, datetime_format=_TIME_FORMAT)


def read_export(path: Path, progress: ProgressCallback = ignore_progress) -> Iterator[pl.DataFrame]:
    """Never guesses, since the result may be written over the only copy."""
    buffer = _RowBuffer()
    with (
        open_blocks(path, COLUMNS) as blocks,
        closing(prefetch_items(map(_read_cells, blocks))) as prefetched,
    ):
        for cells, block in prefetched:
            progress("Reading the export", block.fraction_read)
            buffer.add(cells, block.separator)
            with suppress(
                _AmbiguousCellError
            ):  # a later row may show whether 01/02 has the day first
                yield buffer.take()
        if buffer.texts:
            yield buffer.take()


def find_added_columns(path: Path) -> list[str]:
    """The columns that someone has added to an export."""
    with open_blocks(path, COLUMNS) as blocks:
        _find_column_indices(first := next(blocks))
        added = [
            name
            for name in first.column_names
            if name and normalize_column_name(name) not in COLUMNS
        ]
        # Spreadsheets leave empty columns behind, but one without a heading may hold notes.
        if unnamed := [index for index, name in enumerate(first.column_names) if not name]:
            for block in chain([first], blocks):
                for index, cells in zip(unnamed, block.read(unnamed)[0]):
                    if (cells.cast(pl.String).str.strip_chars() != "").any():
                        return [*added, f"number {index + 1}"]
        return added


def _find_column_indices(block: Block) -> list[int]:
    indices = {
        name: index for name in COLUMNS if (index := block.find_column_index(name)) is not None
    }
    if len(indices) < len(COLUMNS) / 2:
        raise InputError("it is not a file from `fraud-triage export`; name another")
    if missing := [name for name in COLUMNS if name not in indices]:
        raise InputError(f"it lacks an export's columns {', '.join(missing)}; {RESTORE_ADVICE}")
    return list(indices.values())


def _read_cells(block: Block) -> tuple[pl.DataFrame, Block]:
    columns, lines = block.read(_find_column_indices(block))
    return pl.DataFrame(dict(zip(COLUMNS, columns), line=lines)), block


class _AmbiguousCellError(InputError):
    pass


class _RowBuffer:
    """The rows that have been read and not yet given out."""

    def __init__(self) -> None:
        self.texts: list[pl.DataFrame] = []
        self._parsers = {
            name: ColumnParser.create_for_times("UTC")
            if name in _TIME_COLUMNS
            else ColumnParser.create_for_numbers()
            for name in COLUMNS
            if name not in _TEXT_COLUMNS
        } | {"label": ColumnParser.create_for_labels()}
        self._separator = ""

    def add(self, cells: pl.DataFrame, separator: str) -> None:
        self._separator = separator
        self.texts.append(cells.select("line", pl.col(_TEXT_COLUMNS).cast(pl.String)))
        for name, column in self._parsers.items():
            try:
                column.add(cells[name])
            except CellError as error:
                raise InputError(self._format_error(name, error)) from None

    def take(self) -> pl.DataFrame:
        dialect = FileDialect.from_columns(self._parsers.values(), self._separator)
        columns = []
        for name, column in self._parsers.items():
            try:
                columns.append(pl.Series(name, column.resolve_values(dialect), nan_to_null=True))
            except CellError as error:
                raise _AmbiguousCellError(self._format_error(name, error)) from None
        rows = pl.concat(self.texts).with_columns(columns)
        self.texts = []
        self._parsers = {
            name: column.create_continuation() for name, column in self._parsers.items()
        }
        return _validate_rows(rows)

    def _format_error(self, name: str, error: CellError) -> str:
        return (
            f"line {pl.concat(self.texts)['line'][int(error.row)]}, column {name}: {error.problem}"
        )


def _validate_rows(rows: pl.DataFrame) -> pl.DataFrame:
    rounded = pl.col("id").str.contains(f"^{SCIENTIFIC_NOTATION}")
    _reject_invalid_rows(
        rows, {"id: a spreadsheet has rounded it, and its digits are lost": rounded}
    )
    rows = (
        rows.lazy()
        .with_columns(unescape_formulas(pl.col(name)).alias(name) for name in _TEXT_COLUMNS)
        .with_columns(pl.when(pl.col(name) != "").then(name) for name in _TEXT_COLUMNS)
        .with_columns(pl.col("action", "label_source").str.to_lowercase())
        .collect()
    )
    empty = {
        f"{name}: it has been emptied or cut off": pl.col(name).is_null()
        for name in _REQUIRED_COLUMNS
    }
    changed = {
        f"{name}: no export has such a value": ~is_valid
        for name, is_valid in _VALUE_CONSTRAINTS.items()
    }
    unpaired = pl.col("label").is_null() != pl.col("label_source").is_null()
    _reject_invalid_rows(
        rows, empty | changed | {"label: it goes with a label_source; one is empty": unpaired}
    )
    return rows.select(*COLUMNS).cast(COLUMNS)


def _reject_invalid_rows(rows: pl.DataFrame, problems: dict[str, pl.Expr]) -> None:
    for mask in rows.select(**problems):
        if mask.any():
            raise InputError(
                f"line {rows['line'].filter(mask)[0]}, column {mask.name}; {RESTORE_ADVICE}"
            )
