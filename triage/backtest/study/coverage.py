"""The share of each capacity window that a history covers."""

import numpy as np

from triage.arrays import FloatArray, IntArray
from triage.capacity.schedule import Window

_MIN_COVERAGE = 0.001
_FULL_COVERAGE = 0.99
"""From this share on, a window counts as whole: no file starts or ends exactly at its bounds."""


def compute_coverage(windows: list[Window], now_ms: IntArray) -> FloatArray:
    """Return the share of each window's usual traffic that the sorted times `now_ms` span.

    Only the first and the last of `windows` can be partial. The usual traffic at each phase of a
    window is averaged over the windows of the same shift that cover this phase. Phases that no
    window covers are assumed to have average traffic.
    """
    coverage = np.ones(len(windows))
    for shift in {windows[0].shift, windows[-1].shift}:
        indices = [index for index, window in enumerate(windows) if window.shift == shift]
        coverage[indices] = _compute_shift_coverage([windows[index] for index in indices], now_ms)
    return np.where(coverage >= _FULL_COVERAGE, 1.0, coverage)


def _compute_shift_coverage(windows: list[Window], now_ms: IntArray) -> FloatArray:
    first_phase = float(np.clip(_compute_phases(windows[0], now_ms[:1])[0], 0, 1))
    last_phase = float(np.clip(_compute_phases(windows[-1], now_ms[-1:])[0], 0, 1))
    bounds = np.searchsorted(now_ms, [(window.intake_ms, window.end_ms) for window in windows])
    phases = np.concatenate(
        [
            _compute_phases(window, now_ms[start:end])
            for window, (start, end) in zip(windows, bounds)
        ]
    )
    coverage = np.ones(len(windows))
    if len(windows) == 1:
        return coverage * max(last_phase - first_phase, _MIN_COVERAGE)
    if not len(phases):
        return coverage
    is_before_first = phases < first_phase
    is_after_last = phases > last_phase
    traffic: FloatArray = 1 / (len(windows) - is_before_first.astype(np.int64) - is_after_last)
    coverage[0] -= traffic[is_before_first].sum() / traffic.sum()
    coverage[-1] -= traffic[is_after_last].sum() / traffic.sum()
    if len(windows) == 2:
        coverage *= 1 - max(first_phase - last_phase, 0)
    return np.maximum(coverage, _MIN_COVERAGE)


def _compute_phases(window: Window, times_ms: IntArray) -> FloatArray:
    """Map `times_ms` linearly, so that `window.intake_ms` is 0 and `window.end_ms` is 1."""
    return (times_ms - window.intake_ms) / (window.end_ms - window.intake_ms)
