"""Fit a calibration to a history file, with one curve per model version."""

from dataclasses import dataclass

import numpy as np

from triage.arrays import BoolArray, CategoricalColumn, FloatArray, IntArray
from triage.backtest.labels import (
    compute_label_weights,
    compute_live_decline_mask,
    find_unlabelled_range,
)
from triage.backtest.replay import decide_all
from triage.calibration.curves import Calibration
from triage.calibration.fitting import MIN_LABEL_COUNT, CurveFit, Method, fit_curve
from triage.errors import InputError
from triage.history.file import History
from triage.policy.schema import CostsConfig, Policy, Price, ScoreRule, ScoresConfig
from triage.progress import ProgressCallback, ignore_progress
from triage.transactions.batch import SCORE_TOLERANCE

CALIBRATION_FIELDS = (
    "score",
    "timestamp",
    "model_version",
    "label",
    "action",
    "reason",
    "holdout_chance",
)
"""The only fields that calibration reads, so that an invalid amount does not reject the file."""


@dataclass(frozen=True)
class ModelFit:
    """One model's counts and curve.

    `model` is None for rows without a version, and `fit` is None if there are too few labels.
    """

    model: str | None
    row_count: int
    labelled_count: int
    fraud_count: int
    fit: CurveFit | None


@dataclass(frozen=True)
class CalibrationResult:
    calibration: Calibration
    models: list[ModelFit]
    notes: list[str]


def fit_calibration(
    history: History,
    scores: ScoresConfig | None = None,
    scale: float | None = None,
    method: Method = "auto",
    progress: ProgressCallback = ignore_progress,
) -> CalibrationResult:
    """Fit a curve by `method` to each model version in `history`, or raise `InputError`.

    `scores` provides the "no score" values, and the scale unless `scale` is given. The default
    curve is fitted only to rows without a model version.
    """
    scores = scores or ScoresConfig(calibrated=True)
    scale = scale or _get_scale(history, scores)
    score, rows_by_model = _read_scores(history, scores, scale)
    labels = compute_label_weights(history)
    declined = compute_live_decline_mask(history)
    if not labels.weight.any():
        raise InputError(
            f"{history.path}: no row has a label in a column {history.input.label}; "
            "a calibration is fitted to labels"
        )
    if labels.only_chargebacks:
        raise InputError(
            f"{history.path}: approvals have a label only where a chargeback came, so a curve "
            "would overestimate fraud; export again when they are old enough to count as genuine"
        )

    model_fits: list[ModelFit] = []
    for model, rows in rows_by_model.items():
        progress("Fitting", len(model_fits) / len(rows_by_model))
        label = labels.label[rows]
        weight = labels.weight[rows]
        fit_result = None
        labelled_count = int((weight > 0).sum())
        fraud_count = int(label[weight > 0].sum())
        if (
            len(rows_by_model) == 1
            or min(fraud_count, labelled_count - fraud_count) >= MIN_LABEL_COUNT
        ):
            try:
                _reject_unlabelled_range(score[rows] * scale, weight, declined[rows])
                fit_result = fit_curve(score[rows], label, weight, method)
            except InputError as error:
                model_suffix = f", model {model}" if model else ""
                raise InputError(f"{history.path}{model_suffix}: {error}") from None
        model_fits.append(ModelFit(model, len(rows), labelled_count, fraud_count, fit_result))

    curves = {model_fit.model: model_fit.fit.curve for model_fit in model_fits if model_fit.fit}
    if not curves:
        raise InputError(
            f"{history.path}: no model has {MIN_LABEL_COUNT} labelled frauds and {MIN_LABEL_COUNT} "
            "labelled genuine rows with a score; a curve needs that many"
        )
    versioned_curves = {model: fit_result for model, fit_result in curves.items() if model}
    unscored_count = len(history) - sum(model_fit.row_count for model_fit in model_fits)
    notes = {
        f"{unscored_count:,} rows have no score, and are left out.": unscored_count,
        f"{labels.holdout_count:,} holdouts are weighted by 1 / holdout_chance.": (
            labels.holdout_count
        ),
        f"{labels.immature_count:,} labels are excluded: only chargebacks are known for their "
        "period so far.": labels.immature_count,
        "Models without a curve become dead letters until [scores.models] gives them a rule.": (
            None not in curves and len(curves) < len(model_fits)
        ),
        "Rows without a model version gave the default curve. It also applies to every model "
        "that has no curve of its own.": None in curves and len(model_fits) > 1,
    }
    calibration = Calibration(1, scale, curves.get(None), versioned_curves)
    return CalibrationResult(
        calibration, model_fits, [note for note, applies in notes.items() if applies]
    )


def _reject_unlabelled_range(score: FloatArray, weight: FloatArray, declined: BoolArray) -> None:
    if unlabelled_range := find_unlabelled_range(score, weight, declined):
        row_count, min_score = unlabelled_range
        raise InputError(
            f"its declined range has no labels: {row_count:,} rows with scores from "
            f"{min_score:.4g} up are unlabelled, so a curve would extrapolate where declines are "
            "decided. Turn on a holdout in the policy, and export again when it has labels"
        )


def _get_scale(history: History, scores: ScoresConfig) -> float:
    """Return the one scale that `scores` gives to all model versions in `history`."""
    column = history.columns.get("model_version")
    versions = column.categories if isinstance(column, CategoricalColumn) else [None]
    scales = {scores.get_rule(version).scale or 1.0 for version in versions}
    if len(scales) > 1:
        raise InputError(
            f"{history.path}: the policy gives its models different scales, and a calibration "
            "has one; calibrate each scale's rows from a separate file"
        )
    return scales.pop()


def _read_scores(
    history: History, scores: ScoresConfig, scale: float
) -> tuple[FloatArray, dict[str | None, IntArray]]:
    """Return the validated scores divided by `scale`, and the scored row indices by model."""
    identity_scores = ScoresConfig(
        calibrated=True,
        scale=scale,
        missing=0.0,
        no_score=scores.no_score,
        models={
            name: ScoreRule(no_score=score_rule.no_score)
            for name, score_rule in scores.models.items()
        },
    )
    try:
        transactions = decide_all(
            history, Policy(CostsConfig("USD", Price(), Price()), identity_scores)
        ).transactions
    except InputError as error:
        raise InputError(
            str(error).replace("[scores] scale; set scale =", "the scale; use --scale")
        ) from None
    has_score = np.abs(transactions.probability - transactions.score / scale) <= SCORE_TOLERANCE
    versions = transactions.model_version
    rows_by_model = {}
    for code, version in enumerate(versions.categories):
        if len(rows := np.flatnonzero(has_score & (versions.codes == code))):
            rows_by_model[version] = rows
    return transactions.probability, rows_by_model
