"""Fits the curves of `triage.calibration.curves` to labelled scores."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from triage.arrays import FloatArray
from triage.calibration.curves import Curve, Isotonic, Platt, compute_log_odds
from triage.errors import InputError

Method = Literal["auto", "platt", "isotonic"]

MIN_LABEL_COUNT = 10
"""Per class. With fewer labels, sampling noise dominates the curve."""

_MAX_POINT_COUNT = 400


@dataclass(frozen=True, slots=True)
class CurveFit:
    """`brier` has held-out Brier scores by method, and "uncalibrated". Empty if rows were few."""

    curve: Curve
    brier: dict[str, float]

    @property
    def method(self) -> str:
        return type(self.curve).__name__.lower()


def fit_curve(
    score: FloatArray, label: FloatArray, weight: FloatArray, method: Method = "auto"
) -> CurveFit:
    """Fit a curve to `score` (0 to 1, in time order), excluding rows whose `weight` is 0.

    Both methods are trained on the first two thirds and validated on the last. "auto" selects
    isotonic, which overfits more easily, only if it is better by more than a standard error. The
    selected method is then refitted on all rows.
    """
    score, label, weight = (column[weight > 0] for column in (score, label, weight))
    if not _has_enough_labels(label):
        raise InputError(
            f"it has {label.sum():,.0f} labelled frauds and {(1 - label).sum():,.0f} labelled "
            f"genuine rows; a curve needs {MIN_LABEL_COUNT} of each"
        )
    if (platt := fit_platt(score, label, weight)).slope < 0:
        raise InputError(
            "fraud gets rarer as its scores rise; a score must be higher for riskier "
            "transactions, and a label must be 1 for fraud"
        )
    errors = _compute_validation_errors(score, label, weight)
    if method == "auto" and errors:
        error_difference = errors["platt"] - errors["isotonic"]
        method = (
            "isotonic"
            if error_difference.sum() > np.sqrt(error_difference @ error_difference)
            else "platt"
        )
    curve = fit_isotonic(score, label, weight) if method == "isotonic" else platt
    return CurveFit(curve, {name: float(row_errors.sum()) for name, row_errors in errors.items()})


def fit_platt(score: FloatArray, label: FloatArray, weight: FloatArray) -> Platt:
    """Fit a logistic regression on the log-odds, regularized so separable data stays finite."""
    if score.min() == score.max():
        return Platt(
            0.0, float(compute_log_odds(np.average(label, weights=weight, keepdims=True))[0])
        )
    model = LogisticRegression(alpha=0.1, solver="newton-cholesky", tol=1e-8)
    model.fit(compute_log_odds(score)[:, None], label, sample_weight=weight)
    return Platt(float(model.coef_[0, 0]), float(model.intercept_[0]))


def fit_isotonic(score: FloatArray, label: FloatArray, weight: FloatArray) -> Isotonic:
    """Fit an isotonic curve bounded away from 0 and 1; at 0, any amount would be approved."""
    floor, ceiling = 1 / (weight @ (1 - label) + 2), 1 - 1 / (weight @ label + 2)
    model = IsotonicRegression(y_min=floor, y_max=ceiling).fit(score, label, sample_weight=weight)
    point_count = len(model.X_thresholds_)
    indices = (
        np.linspace(0, point_count - 1, min(point_count, _MAX_POINT_COUNT)).round().astype(np.int64)
    )
    probabilities = np.maximum.accumulate(model.y_thresholds_[indices])
    return Isotonic(tuple(model.X_thresholds_[indices].tolist()), tuple(probabilities.tolist()))


def _has_enough_labels(label: FloatArray) -> bool:
    return MIN_LABEL_COUNT <= int(label.sum()) <= len(label) - MIN_LABEL_COUNT


def _compute_validation_errors(
    score: FloatArray, label: FloatArray, weight: FloatArray
) -> dict[str, FloatArray]:
    """Each held-out row's part of the Brier score. A file sorted by label gives every third row."""
    rows = np.arange(len(score))
    for validation_mask in (rows >= len(rows) * 2 // 3, rows % 3 == 2):
        if _has_enough_labels(label[~validation_mask]) and _has_enough_labels(
            label[validation_mask]
        ):
            training_set = (
                score[~validation_mask],
                label[~validation_mask],
                weight[~validation_mask],
            )
            probabilities = {
                "uncalibrated": score[validation_mask],
                "platt": fit_platt(*training_set)(score[validation_mask]),
                "isotonic": fit_isotonic(*training_set)(score[validation_mask]),
            }
            share = weight[validation_mask] / weight[validation_mask].sum()
            return {
                name: share * (p - label[validation_mask]) ** 2 for name, p in probabilities.items()
            }
    return {}
