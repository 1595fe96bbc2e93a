"""Finds the open cases that share a card, a customer or another identifier with a case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from worker.messages import Case

_IDENTIFIER_PATH = re.compile(
    r"(.*[._])?(card|customer)[._]?(id|fingerprint|hash|token)?", re.IGNORECASE
)


@dataclass(frozen=True)
class RelatedCase:
    case: Case
    shared_fields: set[str]


def find_related_cases(case: Case, open_cases: Sequence[Case]) -> list[RelatedCase]:
    """Return the other `open_cases` that share an identifier with `case`, latest first.

    An identifier is a [lists] field, or a displayed field that is named like a card or a customer.
    """
    hashes = case.list_hashes or {}
    displayed = {
        field: value
        for field, value in (case.display or {}).items()
        if _is_identifier(field, value)
    }
    related: dict[str, RelatedCase] = {}
    for attribute, identifiers in (("list_hashes", hashes), ("display", displayed)):
        for field, value in identifiers.items():
            for other in open_cases:
                if (values := getattr(other, attribute)) and values.get(field) == value:
                    related.setdefault(other.id, RelatedCase(other, set())).shared_fields.add(field)
    related.pop(case.id, None)
    return sorted(related.values(), key=lambda item: item.case.timestamp_ms, reverse=True)


def _is_identifier(field: str, value: object) -> bool:
    """A `field` without an ID suffix needs a digit in `value`: a `card` of "debit" is a type."""
    if not (match := _IDENTIFIER_PATH.fullmatch(field)) or not value or value is True:
        return False
    return bool(match[3] or re.search(r"\d", str(value)))
