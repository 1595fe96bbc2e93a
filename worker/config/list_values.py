"""Detects list values that are probably input errors and would match no transaction."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from triage.history.spreadsheet import SCIENTIFIC_NOTATION
from triage.names import ROUNDED_INTEGER_PATTERN

_PROBLEMS = {
    "separator": "contains a comma, semicolon, tab or line break; give each value separately",
    "invisible": "contains an invisible character; retype it",
    "rounded": "is a number that a spreadsheet has rounded; format its column as text",
    "decimal": "is an integer with a decimal part; remove the decimal part",
    "quoted": "starts with a quotation mark or a formula sign; remove it",
    "typographic": "contains a typographic quote or dash, as editors insert them; retype it",
}
_TYPED_PATTERN = (
    rf"(?P<rounded>^(?:{SCIENTIFIC_NOTATION}|{ROUNDED_INTEGER_PATTERN}$))"
    r"|(?P<separator>[,;\t\r\n\uff0c\uff1b\u3001])"
    r"|(?P<invisible>[\x00-\x1f\xa0\xad\u200b\u200e\u200f\u202a-\u202f\u2060\ufeff])"
)
_FILE_PATTERN = (
    rf"(?P<decimal>(?!{ROUNDED_INTEGER_PATTERN}$)^\d+[.,]0+$)"
    r"|(?P<quoted>^(?:=?\"|'))|(?P<typographic>[\u2010-\u201f])"
    f"|{_TYPED_PATTERN}"
)
_PLAIN_TEXT = re.compile(r"[\w@-]*")


class SuspectValue(NamedTuple):
    """`number` counts from 1. `problem` omits the value, which may be a card number."""

    number: int
    problem: str


def find_suspect_value(values: Sequence[str | int], from_file: bool = False) -> SuspectValue | None:
    """Return the first of `values` that looks like several values, or like a damaged one.

    `from_file` also detects the changes that spreadsheets and editors make when they save.
    """
    texts = list(map(str.strip, map(str, values)))
    if _PLAIN_TEXT.fullmatch("".join(texts)):  # One scan clears a typical file of ids.
        return None
    pattern = re.compile(_FILE_PATTERN if from_file else _TYPED_PATTERN)
    for number, match in enumerate(map(pattern.search, texts), 1):
        if match:
            return SuspectValue(number, _PROBLEMS[str(match.lastgroup)])
    return None
