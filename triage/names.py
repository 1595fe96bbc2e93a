"""Compares field names, and whole numbers in text: a data frame may write 5411 as "5411.0"."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from functools import lru_cache

ROUNDED_INTEGER_PATTERN = r"-?(?:[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2}|(?:[0-9]{17,}|9[0-9]{15})\.0)"
"""A long integer that was written as a float, such as 1.23457E+18, and may have lost digits."""

_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_SEPARATORS = re.compile(r"[\s-]+")
_MIN_KEY_SIMILARITY = 0.8


def strip_zero_fraction(text: str) -> str:
    """Return "5411" for "5411.0", and any other `text` unchanged."""
    return match[1] if (match := _ZERO_FRACTION.fullmatch(text)) else text


def is_list_index(key: str) -> bool:
    """Return whether the path segment `key` can index a list."""
    return key.isascii() and key.isdecimal() and len(key) < 7


def normalize_column_name(name: str) -> str:
    """Normalize `name`, so that `Raw Score`, `raw-score` and `raw_score` are equal."""
    return _SEPARATORS.sub("_", name.strip().casefold())


@lru_cache(maxsize=4096)
def is_misspelt_path(path: str, candidate: str, field: str) -> bool:
    """Return whether `path`, the `[input]` setting of `field`, probably means `candidate`.

    That is so if `candidate` is named `field`, at the root or beside `path`, or if each of its keys
    is similar to that of `path`.
    """
    keys = normalize_column_name(path).split(".")
    candidate_keys = normalize_column_name(candidate).split(".")
    if keys == candidate_keys:
        return False
    return candidate_keys in ([field], [*keys[:-1], field]) or (
        len(keys) == len(candidate_keys)
        and all(
            SequenceMatcher(None, key, candidate_key).ratio() >= _MIN_KEY_SIMILARITY
            for key, candidate_key in zip(keys, candidate_keys)
        )
    )


def get_by_name[T](values: Mapping[str, T], name: str | None) -> T | None:
    """Return the value for `name`, or else for the same whole number with or without ".0"."""
    if not name or not values or name in values:
        return values.get(name or "")
    integer = strip_zero_fraction(name)
    return values.get(integer, values.get(f"{integer}.0")) if integer.isdecimal() else None
