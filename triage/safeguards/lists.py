"""Allow and block lists, which know their values only as keyed hashes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2s
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triage.arrays import BoolArray, IntArray
from triage.transactions import fields

type HashArray = NDArray[np.uint64]
HASH_DTYPE = np.dtype("<u8")
NO_EXPIRY_MS = 2**62
_FILTER_BITS = 23


def compute_keyed_hashes(secret: bytes, field: str, column: list[Any]) -> HashArray:
    """64 bits for each value. The number 42 and the text " 42" are one value; case counts.

    A secret prefix is a sound key for BLAKE2, and costs one block where its keyed mode costs two.
    """
    prefix = blake2s(field.encode(), key=blake2s(secret).digest(), digest_size=16).hexdigest()
    joined = f"\udcff{prefix}".join(["", *map(str.strip, fields.parse_ids(column)[0])])
    values = joined.encode(errors="surrogateescape").split(b"\xff")[1:]  # a byte of no UTF-8 text
    digests = b"".join(map(blake2s.digest, map(blake2s, values)))
    return np.frombuffer(digests, HASH_DTYPE)[::4]


@dataclass(frozen=True)
class HashList:
    """Sorted hashes, each with the time until which it is on the list."""

    hashes: HashArray
    until_ms: IntArray

    @classmethod
    def make_empty(cls) -> HashList:
        return cls(np.zeros(0, HASH_DTYPE), np.zeros(0, np.int64))

    def contains(self, hashes: HashArray, now_ms: int) -> BoolArray:
        active_mask = np.zeros(len(hashes), dtype=bool)
        if len(self.hashes):
            rows = np.flatnonzero(self._filter[_compute_filter_indices(hashes)])
            indices, is_listed = self._search_hashes(hashes[rows])
            active_mask[rows[is_listed]] = self.until_ms[indices[is_listed]] > now_ms
        return active_mask

    def get_end_times_ms(self, hashes: HashArray) -> IntArray:
        """Return the end time of each of `hashes`, or 0 for one that is not on the list."""
        indices, is_listed = self._search_hashes(hashes)
        end_times_ms = np.zeros(len(hashes), np.int64)
        end_times_ms[is_listed] = self.until_ms[indices[is_listed]]
        return end_times_ms

    def count_active(self, now_ms: int) -> int:
        return int(np.count_nonzero(self.until_ms > now_ms))

    def add(self, additions: Sequence[tuple[HashArray, int]]) -> HashList:
        """Return a copy with `additions`: (hashes, expiry time) pairs. The later expiry wins."""
        hashes = np.concatenate([added_hashes for added_hashes, _ in additions])
        end_times_ms = np.repeat(
            [end for _, end in additions], [len(added_hashes) for added_hashes, _ in additions]
        )
        hashes, inverse_indices = np.unique(hashes, return_inverse=True)
        until_ms = np.zeros(len(hashes), np.int64)
        np.maximum.at(until_ms, inverse_indices, end_times_ms)
        indices, is_listed = self._search_hashes(hashes)
        merged_until_ms = self.until_ms.copy()
        merged_until_ms[indices[is_listed]] = np.maximum(
            merged_until_ms[indices[is_listed]], until_ms[is_listed]
        )
        return HashList(
            np.insert(self.hashes, indices[~is_listed], hashes[~is_listed]),
            np.insert(merged_until_ms, indices[~is_listed], until_ms[~is_listed]),
        )

    def drop_expired(self, time_ms: int) -> HashList:
        """Return a copy without the entries that have expired at `time_ms`."""
        active_mask = self.until_ms > time_ms
        return HashList(self.hashes[active_mask], self.until_ms[active_mask])

    def remove(self, removals: Iterable[HashArray]) -> HashList:
        indices, is_listed = self._search_hashes(np.concatenate(list(removals)))
        removed_indices = indices[is_listed]
        return HashList(
            np.delete(self.hashes, removed_indices), np.delete(self.until_ms, removed_indices)
        )

    def _search_hashes(self, hashes: HashArray) -> tuple[IntArray, BoolArray]:
        indices = np.searchsorted(self.hashes, hashes)
        is_listed = indices < len(self.hashes)
        is_listed[is_listed] = self.hashes[indices[is_listed]] == hashes[is_listed]
        return indices, is_listed

    @cached_property
    def _filter(self) -> BoolArray:
        """A bitmap that rejects most hashes in one read; a binary search of a million takes 20."""
        occupied_mask = np.zeros(2**_FILTER_BITS, dtype=bool)
        occupied_mask[_compute_filter_indices(self.hashes)] = True
        return occupied_mask


def _compute_filter_indices(hashes: HashArray) -> IntArray:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).astype(np.int64)
