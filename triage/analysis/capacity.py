"""The value of k reviews per window, with each window's cases selected in hindsight."""

import numpy as np

from triage.arrays import FloatArray, IntArray


def places(window: IntArray, merit: FloatArray) -> IntArray:
    """Return each row's zero-based rank in its `window` by descending `merit`.

    Ties keep their row order.
    """
    order = np.lexsort((-merit, window))
    rank = np.empty(len(order), dtype=np.int64)
    rank[order] = np.arange(len(order)) - np.searchsorted(window[order], window[order])
    return rank


def top_k_totals(place: IntArray, values: FloatArray, most: int) -> FloatArray:
    """Return the sum of `values` over the rows ranked below k, for k from 0 to `most`.

    `place` has the ranks from `places`. If `values` are gains, entry k is the saving from k reviews
    per window, and the differences between entries are marginal savings.
    """
    is_selected = place < most
    return np.append(0.0, np.cumsum(np.bincount(place[is_selected], values[is_selected], most)))


def precision_at_k(place: IntArray, label: FloatArray, weight: FloatArray, most: int) -> FloatArray:
    """Return the weighted fraud rate of the rows ranked below k, for k from 0 to `most`.

    `place` has the ranks from `places`. An entry is NaN if those rows have no `weight`.
    """
    labelled_weight = top_k_totals(place, weight, most)
    return top_k_totals(place, weight * label, most) / np.where(
        labelled_weight > 0, labelled_weight, np.nan
    )
