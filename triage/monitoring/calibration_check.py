"""Checks each model's calibration: its approvals' chargebacks against those expected by now."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.special import kl_div

from triage.arrays import FloatArray
from triage.calibration.curves import compute_log_odds
from triage.decisions.reasons import IS_MANUAL_REASON, REASON_NAMES
from triage.export.delays import (
    ChargebackDelays,
    MaturityEstimate,
    compute_label_pause_ms,
    estimate_delays,
)

EDGES = (0.0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
TOLERANCE = 1.5
"""A model is miscalibrated if its error significantly exceeds this factor."""
EVIDENCE = 20
"""The log of the likelihood ratio that makes it sure.

It is high because the test runs every day, over many stretches and bins, and because frauds
come in clusters.
"""

_STEPS = 720  # in the time that a payment takes to mature
_SAME_CURVE = 0.05  # in log-odds
_SUMS = ("expected_frauds", "frauds", "expected_loss", "realised_loss")


@dataclass(frozen=True)
class CalibrationFindings:
    as_of_ms: int
    models: list[dict[str, Any]]
    """The most recently used first, each with its figures and `bins`."""
    delays: ChargebackDelays
    recalibrated: int
    """Approvals left out because their model has been calibrated anew since."""
    later_labels: int


def check_calibration(
    parts: Iterable[pl.DataFrame],
    as_of_ms: int,
    mature_ms: int,
    delays: ChargebackDelays | None = None,
    since_ms: int = 0,
) -> CalibrationFindings:
    """`parts` are an export's rows. Without `delays`, they are estimated from the labels."""
    cells = []
    chargebacks = []
    later_labels = 0
    for part in parts:
        approved = _select_approvals(part, as_of_ms)
        recent = approved.filter(pl.col("timestamp") >= since_ms)
        cells.append(_aggregate_cells(recent, max(mature_ms // _STEPS, 1)))
        chargebacks.append(approved.filter("fraud").select("delay", "age").cast(pl.Float64))
        later_labels += int(approved["later"].sum())
    delay, age = np.concatenate([np.empty((0, 2)), *(frame.to_numpy() for frame in chargebacks)]).T
    delays = delays or estimate_delays(delay, age, mature_ms)
    pause = compute_label_pause_ms(delay, age)

    models = []
    recalibrated = 0
    for model_cells in pl.concat(cells).partition_by("model_version") if cells else ():
        current = _select_current_calibration(model_cells)
        recalibrated += int(model_cells["approved"].sum()) - int(current["approved"].sum())
        models.append(
            _evaluate_model(current, delays.estimate_maturity(current["age"].to_numpy(), pause))
        )
    models.sort(key=lambda model: (-model["last_ms"], model["model_version"] or ""))
    return CalibrationFindings(as_of_ms, models, delays, recalibrated, later_labels)


def _select_approvals(rows: pl.DataFrame, as_of_ms: int) -> pl.DataFrame:
    """Looking back from an export's own time hides the labels that came later."""
    later = ((pl.col("label_time") > as_of_ms) & (pl.col("as_of") > as_of_ms)).fill_null(False)
    return rows.filter(
        pl.col("action") == "approve",
        ~pl.col("reason").is_in(REASON_NAMES[IS_MANUAL_REASON].tolist()),
        pl.col("timestamp") <= as_of_ms,
    ).with_columns(
        later=later,
        fraud=pl.col("label").eq_missing(1) & ~later,
        age=as_of_ms - pl.col("timestamp"),
        delay=pl.col("label_time") - pl.col("timestamp"),
    )


def _aggregate_cells(approved: pl.DataFrame, step_ms: int) -> pl.DataFrame:
    """Sums over payments of like age and probability, which is all that is kept in memory."""
    p = pl.col("probability")
    fraud = pl.col("fraud")
    loss = pl.col("loss_if_fraud")
    weight = 1 / pl.col("holdout_chance").fill_null(1)
    bins = np.searchsorted(EDGES[1:-1], approved["probability"].to_numpy(), "right")
    return (
        approved.with_columns(bin=bins, step=pl.col("age") // step_ms)
        .group_by("model_version", "policy_version", "step", "bin")
        .agg(
            approved=pl.len(),
            holdouts=pl.col("holdout_chance").count(),
            age=pl.col("age").mean(),
            last_ms=pl.col("timestamp").max(),
            score=pl.col("score").max(),
            probability=p.max(),
            probability_sum=p.sum(),
            seen=fraud.sum(),
            expected_frauds=(weight * p).sum(),
            frauds=(weight * fraud).sum(),
            expected_loss=(weight * p * loss).sum(),
            realised_loss=(weight * fraud * loss).sum(),
        )
    )


def _select_current_calibration(cells: pl.DataFrame) -> pl.DataFrame:
    """Leaves out the policies that gave this model's scores other probabilities than the latest."""

    def have_same_curve(first: pl.DataFrame, second: pl.DataFrame) -> bool:
        smaller, larger = sorted((first.drop_nulls("score"), second.drop_nulls("score")), key=len)
        if smaller.is_empty():
            return True
        larger = larger.sort("score")
        interpolated = np.interp(
            smaller["score"], larger["score"], larger["probability"], np.nan, np.nan
        )
        distance = np.abs(
            compute_log_odds(np.asarray(interpolated))
            - compute_log_odds(smaller["probability"].to_numpy())
        )
        return bool((distance > _SAME_CURVE).sum() <= (distance <= _SAME_CURVE).sum())

    latest, *earlier = cells.sort("last_ms", descending=True).partition_by("policy_version")
    return pl.concat([latest, *(frame for frame in earlier if have_same_curve(frame, latest))])


def _evaluate_model(cells: pl.DataFrame, maturity: MaturityEstimate) -> dict[str, Any]:
    lower, likely, upper = maturity
    cells = cells.with_columns(
        pl.col("expected_frauds", "expected_loss") * likely,
        lower=pl.col("probability_sum") * lower / TOLERANCE,
        upper=pl.col("probability_sum") * upper * TOLERANCE,
    )
    too_high, too_low = np.max(
        [_compute_evidence(x) for x in (cells, *cells.partition_by("bin"))], axis=0
    )
    direction = None
    if max(too_high, too_low) >= EVIDENCE:
        direction = "too high" if too_high > too_low else "too low"
    is_conclusive = cells["lower"].sum() >= EVIDENCE
    bins = cells.group_by("bin").agg(pl.col("approved", *_SUMS[:2]).sum()).sort("bin").to_dicts()
    return {
        "model_version": cells["model_version"][0],
        **cells.select(pl.col("approved", "holdouts", *_SUMS).sum()).row(0, named=True),
        "last_ms": cells["last_ms"].max(),
        "honest": False if direction else True if is_conclusive else None,
        "direction": direction,
        "bins": [
            {"low": EDGES[(index := b.pop("bin"))], "high": EDGES[index + 1], **b} for b in bins
        ],
    }


def _compute_evidence(cells: pl.DataFrame) -> FloatArray:
    """For too high and for too low: the Poisson likelihood ratio of the worst stretch up to now.

    So a long calibrated past does not hide a recent change. A holdout has weight 1: it was drawn
    by chance, so its probability holds for it, and a weight would only add noise.
    """
    by_step = cells.group_by("step").agg(pl.col("seen", "lower", "upper").sum()).sort("step")
    observed, lower, upper = by_step.drop("step").to_numpy().astype(float).cumsum(axis=0).T
    upper = np.maximum(upper, 1)  # a few chargebacks ahead of their time prove nothing
    return np.array(
        [
            kl_div(observed, lower)[observed < lower].max(initial=0),
            kl_div(observed, upper)[observed > upper].max(initial=0),
        ]
    )
