"""Limits the nesting depth of JSON. The parser's own limit varies between Python versions."""

import re

import numpy as np

MAX_DEPTH = 512
SURELY_SHALLOW_BYTES = 2 * MAX_DEPTH
"""Valid JSON of at most this size cannot exceed `MAX_DEPTH`."""

STRING = rb'"(?:[^"\\]|\\.)*+"?'
_STRING = re.compile(STRING, re.DOTALL)
_CHUNK_SIZE = 64  # Values per scan; more would not fit the CPU cache.


def is_too_deep(value: bytes) -> bool:
    if value.count(b"{") + value.count(b"[") <= MAX_DEPTH:
        return False
    characters = _normalize_brackets(_STRING.sub(b"", value))
    depth_changes = (characters == ord("{")).astype(np.int8) - (characters == ord("}"))
    return bool(depth_changes.cumsum(dtype=np.int32).max(initial=0) > MAX_DEPTH)


def find_depth_candidates(values: list[bytes]) -> list[int]:
    """Return the indices of `values` that have more than `MAX_DEPTH` opening brackets."""
    indices: list[int] = []
    for start in range(0, len(values), _CHUNK_SIZE):
        chunk = values[start : start + _CHUNK_SIZE]
        opening_mask = _normalize_brackets(b"".join(chunk)) == ord("{")
        if np.count_nonzero(opening_mask) > MAX_DEPTH:
            cumulative_counts = opening_mask.nonzero()[0].searchsorted(
                np.cumsum([0, *map(len, chunk)])
            )
            indices += (start + (np.diff(cumulative_counts) > MAX_DEPTH).nonzero()[0]).tolist()
    return indices


def _normalize_brackets(text: bytes) -> np.ndarray[tuple[int], np.dtype[np.uint8]]:
    """Return `text` with square brackets mapped to braces, from which they differ in one bit."""
    return np.frombuffer(text, np.uint8) | np.uint8(0x20)
