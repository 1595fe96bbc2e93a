"""Read a history file in blocks of rows. Text cells are not parsed here."""

import csv
import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from types import NoneType
from typing import TextIO

import msgspec
import numpy as np
import polars as pl

from triage.arrays import IntArray
from triage.errors import InputError
from triage.history import parquet
from triage.names import is_list_index, normalize_column_name

BLOCK_CHARACTERS = 4 << 20
BLOCK_ROWS = 1 << 18
MAX_LINE_LENGTH = 1 << 20
MAX_HEADER_LINES = 200
"""The number of leading lines that are searched for the header."""

_SEPARATORS = ",;\t|"
_MAX_LINES_PER_CELL = 1000
_MAX_JSON_DEPTH = 16
_JSON_KEY = re.compile(r'\{"[^",]+"\s*:')


type _JsonObject = dict[str, object]


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a file. An empty cell is null.

    A JSON column of mixed types has the dtype `Object`.
    """

    column_names: list[str]
    read: Callable[[list[int]], tuple[list[pl.Series], IntArray]]
    """Takes indices into `column_names`. Returns those columns and each row's line number."""
    fraction_read: float
    """The fraction of the file that has been read."""
    separator: str = ""
    unit: str = "line"

    def find_column_index(self, name: str) -> int | None:
        """Return the index of the column `name`, or None.

        An exact match takes precedence over a match of normalized names.
        """
        indices = [index for index, column in enumerate(self.column_names) if column == name] or [
            index
            for index, column in enumerate(self.column_names)
            if normalize_column_name(column) == normalize_column_name(name)
        ]
        if len(indices) > 1:
            raise InputError(f"it has {len(indices)} columns named {name}; rename all but one")
        return indices[0] if indices else None


@contextmanager
def open_blocks(path: Path, expected: Collection[str]) -> Iterator[Iterator[Block]]:
    """Open `path` and yield an iterator over its blocks.

    The header is the row that contains the most `expected` column names. Read errors, including
    those in the `with` body, are raised as `InputError` prefixed with `path`.
    """
    try:
        with ExitStack() as stack:
            yield _read_blocks(path, stack, set(map(normalize_column_name, expected)))
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text; save it as UTF-8 ("CSV UTF-8")') from None
    except (EOFError, zlib.error, gzip.BadGzipFile, pl.exceptions.PolarsError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{path} is damaged or truncated ({cause}); export it again") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def prefetch_items[T](items: Iterator[T]) -> Generator[T]:
    """Yield `items`, computing the next one in a background thread."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, items, None)
        while (item := future.result()) is not None:
            future = pool.submit(next, items, None)
            yield item


def _read_blocks(path: Path, stack: ExitStack, expected: set[str]) -> Iterator[Block]:
    """Detect the format of `path` from its content. Open files are registered with `stack`."""
    if path.is_dir():
        return stack.enter_context(
            closing(_read_parquet_blocks(parquet.find_parts(path), path, expected))
        )
    file = stack.enter_context(path.open("rb"))
    if not file.seekable():
        raise InputError("it is a pipe; save it to a file first")
    magic = file.peek(4)[:4]
    file_size = max(path.stat().st_size, 1)
    if magic == parquet.MAGIC:
        return stack.enter_context(closing(_read_parquet_blocks([path], path.parent, expected)))
    if magic == b"PK\x03\x04":
        raise InputError("it is a workbook or a zip archive; save the table as CSV")
    stream = gzip.GzipFile(fileobj=file) if magic[:2] == b"\x1f\x8b" else file
    # If the line terminator is \n, a \r is cell content and must not be translated.
    ends_with_cr = b"\r" in stream.peek(MAX_LINE_LENGTH).partition(b"\n")[0]
    text = io.TextIOWrapper(stream, "utf-8-sig", newline=None if ends_with_cr else "")
    stack.enter_context(text)
    leading_lines = list(islice(iter(lambda: _read_line(text), ""), MAX_HEADER_LINES))
    first_line = next((line.strip() for line in leading_lines if line.strip()), "")
    if not first_line:
        raise InputError("it is empty")
    if re.match(r"\[\s*(\{|$)", first_line):
        raise InputError("it is one JSON array; write JSON Lines, with one object on each line")
    if first_line.startswith("{") or any(map(_JSON_KEY.match, leading_lines[:3])):
        chunks = _read_chunks(text, "".join(leading_lines), 1, quoted=False)
        return (
            _parse_json_lines(chunk, line, file.tell() / file_size, expected)
            for chunk, line in chunks
        )
    header_index, separator, names = _find_header(leading_lines, expected)
    chunks = _read_chunks(
        text, "".join(leading_lines[header_index + 1 :]), header_index + 2, quoted=True
    )
    return (
        Block(
            names,
            _DelimitedReader(chunk, line, separator, len(names)),
            file.tell() / file_size,
            separator,
        )
        for chunk, line in chunks
    )


def _read_line(text: TextIO) -> str:
    line = text.readline(MAX_LINE_LENGTH)
    if len(line) == MAX_LINE_LENGTH:
        raise InputError(f"a line is over {MAX_LINE_LENGTH:,} characters; check the file's format")
    return line


def _read_chunks(text: TextIO, start: str, line: int, quoted: bool) -> Iterator[tuple[bytes, int]]:
    """Yield chunks of complete records from `start` and `text`, with their first line number.

    At least one chunk is yielded. If `quoted`, a chunk does not end inside a quoted cell.
    """
    chunk = start + text.read(BLOCK_CHARACTERS)
    while True:
        extra_lines = [_read_line(text)]
        if quoted and ('"' in chunk or '"' in extra_lines[0]):
            quote_count = chunk.count('"') + extra_lines[0].count('"')
            while quote_count % 2 and extra_lines[-1] and len(extra_lines) < _MAX_LINES_PER_CELL:
                extra_lines.append(_read_line(text))
                quote_count += extra_lines[-1].count('"')
        encoded = (chunk + "".join(extra_lines)).encode()
        yield (encoded if encoded.endswith(b"\n") else encoded + b"\n"), line
        line += int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
        if not (chunk := text.read(BLOCK_CHARACTERS)):
            return


def _find_header(leading_lines: list[str], expected: set[str]) -> tuple[int, str, list[str]]:
    """Return the line index, separator and column names of the best header in `leading_lines`."""

    def score_candidate(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        names = set(map(normalize_column_name, candidate[2]))
        return len(names & expected), sum(name[:1].isalpha() for name in names)

    candidates = [
        (index, separator, [cell.strip() for cell in cells])
        for index, line in enumerate(leading_lines)
        for separator in _SEPARATORS
        for cells in csv.reader(
            [line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True
        )
        if not line.startswith("# ")
    ]
    return max(candidates, key=score_candidate, default=(0, ",", []))


@dataclass(frozen=True)
class _DelimitedReader:
    """Implements `Block.read` for one chunk of delimited text."""

    chunk: bytes
    first_line: int
    separator: str
    column_count: int

    def __call__(self, indices: list[int]) -> tuple[list[pl.Series], IntArray]:
        """Read the columns at `indices`.

        Polars silently pads short rows and truncates long ones, so it parses only chunks in which
        every row has `column_count` cells.
        """
        if row_count := self._count_regular_rows():
            try:
                frame = pl.read_csv(
                    self.chunk,
                    has_header=False,
                    separator=self.separator,
                    columns=sorted(set(indices)),
                    infer_schema=False,
                    null_values=[""] if b'"' in self.chunk else None,
                )
            except pl.exceptions.PolarsError:
                return self._read_row_by_row(indices)
            has_empty_row = frame.select(pl.all_horizontal(pl.all().is_null()).any()).item()
            if frame.height == row_count and not has_empty_row:
                columns_by_index = dict(zip(sorted(set(indices)), frame))
                lines = np.arange(row_count) + self.first_line
                return [columns_by_index[index] for index in indices], lines
        return self._read_row_by_row(indices)

    def _count_regular_rows(self) -> int:
        """Return the row count if every row is one line of `column_count` cells, otherwise 0."""
        # Keep only unquoted separators and newlines; all lines must then be identical.
        separator = self.separator.encode()
        delimiters = self.chunk.translate(None, bytes(set(range(256)) - set(separator + b'"\n')))
        if b'"' in delimiters:
            if separator + b' "' in self.chunk:
                return 0
            delimiters = re.sub(rb'"[^"\n]*"', b"", delimiters.replace(b'""', b""))
        row_count = len(delimiters) // self.column_count
        expected_line = separator * (self.column_count - 1) + b"\n"
        return row_count if delimiters == expected_line * row_count else 0

    def _read_row_by_row(self, indices: list[int]) -> tuple[list[pl.Series], IntArray]:
        text = io.StringIO(self.chunk.decode(), newline="")
        reader = csv.reader(text, delimiter=self.separator, skipinitialspace=True, strict=True)
        rows = []
        lines = []
        line = self.first_line
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    extra_cells = row[self.column_count :]
                    if len(row) < self.column_count or any(map(str.strip, extra_cells)):
                        raise InputError(
                            f"line {line} has {len(row)} cells, and the header has "
                            f"{self.column_count}; complete or remove it, and quote cells that "
                            f"contain {self.separator!r}"
                        )
                    rows.append(row)
                    lines.append(line)
                line = self.first_line + reader.line_num
        except csv.Error as error:
            raise InputError(f"line {line}: {error}; check its quotes") from None
        columns = [
            pl.Series([row[index] or None for row in rows], dtype=pl.String) for index in indices
        ]
        return columns, np.array(lines, dtype=np.int64)


def _parse_json_lines(
    chunk: bytes, first_line: int, fraction_read: float, expected: set[str]
) -> Block:
    decode = msgspec.json.Decoder(dict[str, object]).decode
    rows = []
    lines = []
    for line, text in enumerate(chunk.split(b"\n"), first_line):
        if text.strip():
            try:
                rows.append(decode(text))
            except (msgspec.DecodeError, RecursionError) as error:
                if (row := _decode_non_finite_json(text)) is None:
                    raise InputError(f"line {line} is not one JSON object: {error}") from None
                rows.append(row)
            lines.append(line)
    leaves = list(_iter_json_fields(rows, _get_list_indices(expected)))
    return Block(
        [name for name, _, _ in leaves],
        lambda indices: (
            [_build_json_column(*leaves[index][1:]) for index in indices],
            np.array(lines, dtype=np.int64),
        ),
        fraction_read,
    )


def _decode_non_finite_json(text: bytes) -> _JsonObject | None:
    """Decode an object with `NaN`, which is null, or an infinite number, which stays text."""
    try:
        row = json.loads(
            text.decode(),
            parse_constant=lambda name: None if name == "NaN" else name,
            parse_float=lambda digits: number if math.isfinite(number := float(digits)) else digits,
        )
        msgspec.json.encode(row)  # Raises for an unpaired surrogate, which `json` accepts.
    except ValueError, RecursionError:
        return None
    return row if isinstance(row, dict) else None


def _get_list_indices(paths: Collection[str]) -> set[int]:
    return {int(key) for path in paths for key in path.split(".")[1:] if is_list_index(key)}


def _iter_json_fields(
    rows: list[_JsonObject], list_indices: set[int], prefix: str = ""
) -> Iterator[tuple[str, list[_JsonObject], str]]:
    """Yield each dotted path in `rows`, the objects that contain its value, and its key.

    Of a list, only the elements at `list_indices` have a path.
    """

    def get_children(value: object) -> _JsonObject:
        if type(value) is list:
            return {str(index): value[index] for index in list_indices if index < len(value)}
        return value if type(value) is dict else {}

    containers = (dict, list) if list_indices else (dict,)
    nested_keys = {key for row in rows for key, value in row.items() if type(value) in containers}
    for key in dict.fromkeys(chain.from_iterable(rows)):
        yield prefix + key, rows, key
        if key in nested_keys and prefix.count(".") < _MAX_JSON_DEPTH:
            children = [get_children(row.get(key)) for row in rows]
            yield from _iter_json_fields(children, list_indices, f"{prefix}{key}.")


def _build_json_column(rows: list[_JsonObject], key: str) -> pl.Series:
    values = [row.get(key) for row in rows]
    value_types = set(map(type, values)) - {NoneType}
    if value_types <= {float}:
        return pl.Series(values, dtype=pl.Float64)
    if value_types <= {str, int}:
        return _encode_json_values(values)
    return pl.Series(values, dtype=pl.Object)


def encode_mixed_cells(cells: pl.Series) -> pl.Series:
    """Return `cells` as JSON text if they have mixed types, otherwise unchanged."""
    return _encode_json_values(cells.to_list()) if cells.dtype == pl.Object else cells


def _encode_json_values(values: list[object]) -> pl.Series:
    texts = [
        value if value is None or type(value) is str else msgspec.json.encode(value).decode()
        for value in values
    ]
    return pl.Series(texts, dtype=pl.String)


def _read_parquet_blocks(parts: list[Path], root: Path, expected: set[str]) -> Generator[Block]:
    """Yield the blocks of the files `parts` under `root`, with rows numbered across them."""
    first_row = 1
    for part_index, part in enumerate(parts):
        relative_path = part.relative_to(root)
        with part.open("rb") as file:
            if not file.peek(4).startswith(parquet.MAGIC):
                raise InputError(f"{relative_path} is not Parquet; remove it, or name one file")
            reader = parquet.ParquetReader(
                file, parquet.parse_partition_values(relative_path), _get_list_indices(expected)
            )
            runs = list(reader.iter_row_groups(BLOCK_ROWS))
            for run_index, (row_groups, row_count) in enumerate(runs):
                yield Block(
                    reader.column_names,
                    partial(reader.read, row_groups, range(first_row, first_row + row_count)),
                    (part_index + run_index / len(runs)) / len(parts),
                    unit="row",
                )
                first_row += row_count
