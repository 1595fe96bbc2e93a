"""A window's histogram of cases by time bucket and rank, and its state at each arrival."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triage.arrays import BoolArray, FloatArray, IntArray

BUCKET_COUNT = 96
BIN_COUNT = 320
BINS_PER_DOUBLING = 8
MAX_OUTLIER_COUNT = 2
"""So many cases with an old time do not show that anyone was counting then."""

_RECENT_BUCKETS = 2
_TREND_BUCKETS = 8
_BLOCK_SIZE = 32
_EARLIER = np.tri(_BLOCK_SIZE, k=-1, dtype=bool)

type RankHistogram = IntArray
"""Cases of one window, by bucket and bin."""


@dataclass(frozen=True, slots=True)
class ArrivalStatistics:
    """The statistics of a window's earlier cases, at the arrival of each case of a batch.

    A window has `BUCKET_COUNT` time buckets and `BIN_COUNT` rank bins. Times are in buckets.
    """

    bin: IntArray
    in_bin: FloatArray  # how far up its bin the case lies, from 0 to 1
    position: FloatArray  # of the stream, which is ahead of a late case
    onset: IntArray  # where counting began
    recent_from: IntArray
    cases: IntArray  # of any rank
    trend_from: IntArray
    trend_cases: IntArray  # of any rank, since `trend_from`
    better: FloatArray  # cases that rank above this one
    recently_better: FloatArray  # those of them since `recent_from`
    lead: FloatArray  # over the best case so far, in bins

    def interpolate(self, table: NDArray[Any], row: IntArray | int) -> FloatArray:
        """The value at each case's rank, in a table with a column for each edge of a bin."""
        return _interpolate_cells(table, row * (BIN_COUNT + 1) + self.bin, self.in_bin)


def record_arrivals(
    counts: RankHistogram,
    position: FloatArray,
    rank: FloatArray,
    in_window_mask: BoolArray,
    cells: IntArray,
) -> ArrivalStatistics:
    """Add the cases in `in_window_mask` to `counts` at `cells`; return each case's statistics."""
    # The intermediates are annotated because mypy needs minutes to infer nested ufunc calls.
    bins: IntArray = rank.astype(np.int64)
    in_bin: FloatArray = rank - bins
    by_bucket: IntArray = counts.sum(axis=1)
    nonempty_buckets = by_bucket.nonzero()[0]
    bucket: IntArray = np.maximum.accumulate(position.astype(np.int64))
    if len(nonempty_buckets):
        bucket = np.maximum(bucket, nonempty_buckets[-1])
    prior_counts: IntArray = accumulate_from_top(counts[: bucket[0] + 1].sum(axis=0))

    counted_bins: IntArray = np.where(in_window_mask, bins, -1)
    at_least_count, above = (
        _count_earlier_at_least(counted_bins, bins) + prior_counts[[bins, bins + 1]]
    )
    better: FloatArray = at_least_count + in_bin * (above - at_least_count)
    top_bin = np.count_nonzero(prior_counts) - 1
    all_bins: IntArray = np.concatenate(([top_bin], counted_bins))
    best: IntArray = np.maximum.accumulate(all_bins)

    np.add.at(counts.reshape(-1), cells, 1)
    by_bucket += np.bincount(cells // BIN_COUNT, minlength=BUCKET_COUNT)
    recent_from: IntArray = np.maximum(bucket - _RECENT_BUCKETS, 0)
    first, last = recent_from[0], recent_from[-1]
    recent_counts: IntArray = np.vstack((counts[:first].sum(axis=0), counts[first:last]))
    before = accumulate_from_top(recent_counts.cumsum(axis=0))
    older_count = _interpolate_cells(before, (recent_from - first) * (BIN_COUNT + 1) + bins, in_bin)
    cases: IntArray = prior_counts[0] + in_window_mask.cumsum() - in_window_mask
    trend_from: IntArray = np.maximum(bucket - _TREND_BUCKETS, 0)
    earlier_counts: IntArray = by_bucket.cumsum() - by_bucket
    trend_cases: IntArray = cases - earlier_counts[trend_from]
    onset: IntArray = np.minimum(find_onset_bucket(by_bucket), bucket)
    lead: FloatArray = rank - 1 - best[:-1]
    lead = np.maximum(lead, 0)
    return ArrivalStatistics(
        bin=bins,
        in_bin=in_bin,
        position=np.maximum(position, bucket),
        onset=np.where(cases > MAX_OUTLIER_COUNT, onset, 0),
        recent_from=recent_from,
        cases=cases,
        trend_from=trend_from,
        trend_cases=np.maximum(trend_cases, 0),
        better=better,
        recently_better=better - older_count,
        lead=np.where(cases > 0, lead, 0),
    )


def find_onset_bucket(by_bucket: IntArray) -> int:
    """The bucket in which cases began to come."""
    return int(by_bucket.cumsum().searchsorted(MAX_OUTLIER_COUNT + 1))


def accumulate_from_top(counts: NDArray[Any]) -> NDArray[Any]:
    """Counts by bin, as counts from each bin up. One more column holds the 0 above the top."""
    totals = np.zeros((*counts.shape[:-1], counts.shape[-1] + 1), dtype=counts.dtype)
    counts[..., ::-1].cumsum(axis=-1, out=totals[..., -2::-1])
    return totals


def _interpolate_cells(table: NDArray[Any], cell: IntArray, fraction: FloatArray) -> FloatArray:
    low = table.take(cell)
    value: FloatArray = low + fraction * (table.take(cell + 1) - low)
    return value


def _count_earlier_at_least(counted: IntArray, bins: IntArray) -> IntArray:
    """For each row, the earlier rows counted in its bin or higher, and those counted higher.

    Rows are compared in pairs only within a block; whole blocks are looked up in a histogram.
    """
    row_count = len(bins)
    edges = np.array((bins, bins + 1), dtype=np.int16)
    if row_count <= _BLOCK_SIZE:
        pair_counts: IntArray = (
            (counted >= edges[:, :, None]) & _EARLIER[:row_count, :row_count]
        ).sum(axis=2)
        return pair_counts
    block_count = -(-row_count // _BLOCK_SIZE)
    padded = np.zeros((3, block_count * _BLOCK_SIZE), dtype=np.int16)
    padded[0, :row_count] = counted
    padded[1:, :row_count] = edges
    columns = padded.reshape(3, block_count, _BLOCK_SIZE).transpose(2, 0, 1).copy()
    pairs = columns[:, None, :1] >= columns[None, :, 1:]
    pairs &= _EARLIER.T[:, :, None, None]
    within = pairs.view(np.int8).sum(axis=0, dtype=np.int8).transpose(1, 2, 0).reshape(2, -1)

    lowest = int(bins.min())
    block: IntArray = np.arange(row_count) // _BLOCK_SIZE
    width = int(bins.max()) - lowest + 2  # column 0 takes the rows that are not counted
    column: IntArray = np.maximum(counted - lowest + 1, 0)
    cells: IntArray = (block + 1) * width + column
    histogram = np.bincount(cells, minlength=(block_count + 1) * width).reshape(-1, width)
    before = accumulate_from_top(histogram.cumsum(axis=0))
    row_starts: IntArray = block * (width + 1) + (1 - lowest)
    edge_cells: IntArray = row_starts + edges
    earlier: IntArray = before.take(edge_cells) + within[:, :row_count]
    return earlier
