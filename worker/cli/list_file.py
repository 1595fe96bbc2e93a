"""Reads the file of `list add --file` and `list remove --file`."""

import csv
import re
import sys
from pathlib import Path

from triage.errors import InputError
from triage.names import ROUNDED_INTEGER_PATTERN, strip_zero_fraction
from worker.cli.printing import warn
lazy from worker.config.list_values import find_suspect_value

_MAX_FILE_BYTES = 256 * 2**20
_MAX_HEADER_LINE = 20
_DELIMITERS = ",;\t"


def read_list_file(path: Path, field: str, literal: bool) -> list[str]:
    """Return the values of a file with one value a line, or of its column with the header `field`.

    `literal` accepts values that look like input errors.
    """
    lines = ["" if line.startswith("```") else line for line in _read_lines(path)]
    header_line, delimiter = _find_header(lines, field)
    if title_count := sum(bool(line.strip()) for line in lines[: max(header_line - 1, 0)]):
        warn(f"{path}: skipped {title_count} lines above the header in line {header_line}")
    header = lines[header_line - 1] if header_line else None  # Concatenated files repeat it.
    lines = [""] * header_line + ["" if line == header else line for line in lines[header_line:]]
    if header and delimiter:
        cells = _select_column(path, [header, *lines], delimiter, field)
    else:
        cells = [line.strip() if literal else line.strip(f" \xa0{_DELIMITERS}") for line in lines]
        cells = [_unquote_cell(cell) if cell.startswith('"') else cell for cell in cells]
    if not literal:
        cells = [_restore_integer(cell) if "." in cell else cell for cell in cells]
    if not literal and (suspect := find_suspect_value(cells, from_file=True)):
        raise InputError(
            f"{path}, line {suspect.number:,} {suspect.problem}. If the value is right, pass "
            f"--literal; a file with several columns needs the header {field}"
        )
    return [cell for cell in cells if cell.strip()]


def _read_lines(path: Path) -> list[str]:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as source:
            content = source.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise InputError(f"{path} is over {_MAX_FILE_BYTES:,} bytes; split it")
        return content.decode("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _restore_integer(cell: str) -> str:
    """Return "1786" for a data frame's "1786.0", unless the float may have lost digits."""
    text = cell.strip()
    return cell if re.fullmatch(ROUNDED_INTEGER_PATTERN, text) else strip_zero_fraction(text)


def _unquote_cell(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if cell[1:].endswith('"') else cell


def _find_header(lines: list[str], field: str) -> tuple[int, str | None]:
    """Return the number of the line that names `field`, or 0, and its delimiter if it has one."""
    name = _normalize_name(field)
    for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        if _normalize_name(line) == name:
            return number, None
        for delimiter in _DELIMITERS:
            if name in map(_normalize_name, line.split(delimiter)):
                return number, delimiter
    return 0, None


def _normalize_name(text: str) -> str:
    """Make "Customer ID" equal to customer_id."""
    return re.sub(r"[\W_]", "", text).casefold()


def _select_column(path: Path, lines: list[str], delimiter: str, field: str) -> list[str]:
    """Return one cell for each of `lines` after the first, which is the header."""
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    cells: list[str] = []
    try:
        names = list(map(_normalize_name, next(rows)))
        if names.count(_normalize_name(field)) != 1:
            raise InputError(f"{path} must have exactly one column with the header {field}")
        column_index = names.index(_normalize_name(field))
        for row in rows:
            cells += [""] * (rows.line_num - 2 - len(cells))  # A quoted cell may span lines.
            if len(row) == len(names):
                cells.append(row[column_index])
            elif "".join(row).strip():
                raise InputError(
                    f"{path}, line {rows.line_num - 1:,} has {len(row)} cells, but the header "
                    f"has {len(names)}; correct or delete the line"
                )
    except csv.Error as error:
        raise InputError(f"{path}, line {rows.line_num - 1:,}: {error}; check its quotes") from None
    return cells
