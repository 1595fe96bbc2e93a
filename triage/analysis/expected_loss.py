"""The Brier score and AUC as expected costs (Hernández-Orallo, Flach and Ferri, 2012).

Let a false positive cost 2c and a false negative 2(1 − c), with c anywhere from 0 to 1. Averaged
over c, the loss for each transaction is:

- the Brier score, if the threshold is c, as in the worker's decision rule;
- π(1 − π)(1 − 2·AUC) + 1/3, if the top share 1 − c of rows is declined; π is the fraud rate.
"""

import numpy as np

from triage.analysis.sweep import Sweep
from triage.arrays import FloatArray


def auc(sweep: Sweep) -> float:
    """Return the probability that a fraud outranks a genuine row in `sweep`; ties count half."""
    return float(np.trapezoid(sweep.recall, sweep.false_positive_rate))


def loss_from_auc(sweep: Sweep) -> float:
    """Return the mean of `rate_driven_loss` over c, computed from the AUC of `sweep`."""
    fraud_rate = float(sweep.frauds[-1] / (sweep.frauds[-1] + sweep.genuine[-1]))
    return fraud_rate * (1 - fraud_rate) * (1 - 2 * auc(sweep)) + 1 / 3


def score_driven_loss(sweep: Sweep, c: FloatArray) -> FloatArray:
    """Return the Brier curve: the loss at each cost proportion `c` when the threshold is `c`."""
    indices = sweep.index(c)
    return _compute_loss(sweep, c, sweep.frauds[indices], sweep.genuine[indices])


def rate_driven_loss(sweep: Sweep, c: FloatArray) -> FloatArray:
    """Return the loss at each cost proportion `c` when the top 1 − `c` of rows is declined.

    Ties at the cutoff are broken at random.
    """
    declined_weight = sweep.frauds + sweep.genuine
    target_weight = (1 - c) * declined_weight[-1]
    frauds = np.interp(target_weight, declined_weight, sweep.frauds)
    return _compute_loss(sweep, c, frauds, target_weight - frauds)


def evenly(points: int) -> FloatArray:
    """Return the midpoints of `points` equal intervals of [0, 1], for integrating over c."""
    return (np.arange(points) + 0.5) / points


def _compute_loss(
    sweep: Sweep, c: FloatArray, true_positives: FloatArray, false_positives: FloatArray
) -> FloatArray:
    false_negatives = sweep.frauds[-1] - true_positives
    loss: FloatArray = c * false_positives + (1 - c) * false_negatives
    return 2 * loss / float(sweep.frauds[-1] + sweep.genuine[-1])
