"""Calibration metrics. In a calibrated model, 10% of the rows with probability 0.1 are fraud."""

from dataclasses import dataclass

import numpy as np

from triage.analysis.sample import Sample

EDGES = np.array([0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9])
"""Bin edges. They are denser near zero, where most probabilities and thresholds are."""

_Z_95 = 1.96


@dataclass(frozen=True, slots=True)
class Bin:
    """A probability bin. `low` and `high` are the 95% Wilson interval of its `observed` rate."""

    rows: float
    predicted: float
    observed: float
    low: float
    high: float


def brier(sample: Sample) -> float:
    """Return the weighted mean squared error of the probabilities in `sample`."""
    return float(np.average((sample.probability - sample.label) ** 2, weights=sample.weight))


def reliability(sample: Sample) -> list[Bin]:
    """Return the non-empty bins of the reliability diagram of `sample`.

    Intervals use Kish's effective sample size. The lowest bins are merged until their expected
    fraud count reaches 1.
    """
    bin_index = np.searchsorted(EDGES, sample.probability, side="right")
    weight = sample.weight
    expected_frauds = np.cumsum(np.bincount(bin_index, weight * sample.probability))
    bin_index = np.maximum(bin_index, np.searchsorted(expected_frauds, 1))
    summands = (weight, weight**2, weight * sample.probability, sample.frauds)
    bins = []
    for total_weight, squared_weight, predicted, frauds in zip(
        *(np.bincount(bin_index, summand).tolist() for summand in summands)
    ):
        if total_weight:
            observed = min(frauds / total_weight, 1)
            z_squared_over_n = _Z_95**2 * squared_weight / total_weight**2
            centre = (observed + z_squared_over_n / 2) / (1 + z_squared_over_n)
            half_width = (
                z_squared_over_n * observed * (1 - observed) + z_squared_over_n**2 / 4
            ) ** 0.5 / (1 + z_squared_over_n)
            bins.append(
                Bin(
                    total_weight,
                    predicted / total_weight,
                    observed,
                    max(centre - half_width, 0),
                    centre + half_width,
                )
            )
    return bins
