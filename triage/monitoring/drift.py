"""Score drift: compares each model's recent and earlier probabilities. Needs no labels."""

from dataclasses import dataclass

import numpy as np

from triage.arrays import FloatArray
from triage.decisions.batch import Decisions
from triage.durations import HOUR_MS

PROBABILITY_EDGES = (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9)
SHIFT_FACTOR = 2.0
_STANDARD_ERRORS = 4


@dataclass(frozen=True)
class ScoreDistribution:
    """`shares` has one entry up to each of `PROBABILITY_EDGES`, and one beyond the last."""

    transactions: float
    mean_probability: float
    standard_error: float
    shares: list[float]


@dataclass(frozen=True)
class ModelDrift:
    """`before` is this model's own past or, for a `new` one, that of all the others."""

    model_version: str | None
    new: bool
    shifted: bool
    recent: ScoreDistribution
    before: ScoreDistribution | None


def measure_drift(
    decisions: Decisions, weight: FloatArray, recent_ms: int = HOUR_MS
) -> list[ModelDrift]:
    """Return the drift of each model in the last `recent_ms` of a sample, by descending `weight`.

    Shifted means that the mean probability has doubled or halved, by more than chance allows.
    """
    transactions = decisions.transactions
    if not len(transactions):
        return []
    probability = transactions.probability
    models = transactions.model_version
    recent = transactions.timestamp_ms > transactions.timestamp_ms.max() - recent_ms
    traffic = np.bincount(models.codes[recent], weight[recent])
    drifts = []
    for code in np.argsort(-traffic)[: min(np.count_nonzero(traffic), 20)].tolist():
        model_mask = models.codes == code
        new = not weight[model_mask & ~recent].any()
        baseline_mask = ~recent if new else model_mask & ~recent
        now = _summarize_scores(probability[model_mask & recent], weight[model_mask & recent])
        before = (
            _summarize_scores(probability[baseline_mask], weight[baseline_mask])
            if weight[baseline_mask].any()
            else None
        )
        shifted = before is not None and _is_shifted(now, before)
        drifts.append(
            ModelDrift(models.categories[code], new and bool(before), shifted, now, before)
        )
    return drifts


def _summarize_scores(probability: FloatArray, weight: FloatArray) -> ScoreDistribution:
    share = weight / weight.sum()
    mean = float(share @ probability)
    bins = np.searchsorted(PROBABILITY_EDGES, probability)
    return ScoreDistribution(
        float(weight.sum()),
        mean,
        float(np.linalg.norm(share * (probability - mean))),
        np.bincount(bins, share, len(PROBABILITY_EDGES) + 1).tolist(),
    )


def _is_shifted(first: ScoreDistribution, second: ScoreDistribution) -> bool:
    low, high = sorted((first.mean_probability, second.mean_probability))
    noise = float(np.hypot(first.standard_error, second.standard_error))
    has_enough_rows = min(first.transactions, second.transactions) >= 100
    return has_enough_rows and high > SHIFT_FACTOR * low and high - low > _STANDARD_ERRORS * noise
