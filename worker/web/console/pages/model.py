"""The Model page: score drift, calibration against chargebacks, and the brake."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from triage.formatting import format_percent
from triage.monitoring.drift import PROBABILITY_EDGES, ModelDrift, measure_drift
from worker.config.calibration_report import (
    CalibrationBin,
    ModelCalibration,
    get_calibration_report,
)
from worker.config.snapshot import ConfigProvider
from worker.redis.client import RedisClient
from worker.safeguards.brake import get_brake_status
from worker.web.console.cache import cache_by_cost
from worker.web.console.charts import Chart, Scale, create_value_scale
from worker.web.console.formatting import NumberFormatter
from worker.web.console.page import ConsolePage, View
from worker.web.console.savings_estimate import SavingsEstimator
from worker.web.endpoints import ApiRequest


@dataclass(frozen=True, eq=False)
class ModelPage(ConsolePage):
    path = "/model"
    icon = "model"

    redis: RedisClient
    config: ConfigProvider
    estimator: SavingsEstimator

    def build_view(self, request: ApiRequest) -> View:
        report = get_calibration_report(self.config.config_map)
        is_redis_ready = self.redis.is_ready
        drifts = self._measure_drifts(self.config.get_snapshot().version) if is_redis_ready else []
        models = report.models if report else ()
        context = {
            "drifts": [(drift, _build_drift_chart(drift)) for drift in drifts],
            "calibration_report": report,
            "calibrations": [(model, _build_calibration_chart(model)) for model in models],
            "brake_events": get_brake_status(self.redis).events if is_redis_ready else [],
        }
        return View("model", context)

    @cache_by_cost
    def _measure_drifts(self, policy_version: str) -> list[ModelDrift]:
        return measure_drift(*self.estimator.get_sample().decide(self.config.get_snapshot().policy))


def _build_drift_chart(drift: ModelDrift) -> Chart:
    series = [("Last hour", "main", drift.recent.shares)]
    series += [("Before", "neutral", drift.before.shares)] if drift.before else []
    return _build_probability_chart(
        "The share of transactions at each probability",
        [0, *PROBABILITY_EDGES, 1],
        series,
        create_value_scale(
            max(max(shares) for *_, shares in series), format_percent, min_high=0.05
        ),
        format_percent,
    )


def _build_calibration_chart(calibration: ModelCalibration) -> Chart | None:
    if not calibration.bins:
        return None
    edges = sorted({edge for bin_ in calibration.bins for edge in (bin_.low, bin_.high)})
    bins_by_low = {bin_.low: bin_ for bin_ in calibration.bins}
    bins = [
        bins_by_low.get(low) or CalibrationBin(low, high, 0, 0, 0) for low, high in pairwise(edges)
    ]
    series = [
        ("Expected frauds", "neutral", [bin_.expected_frauds for bin_ in bins]),
        ("Charged back", "fraud", [bin_.frauds for bin_ in bins]),
    ]
    return _build_probability_chart(
        "Frauds expected and charged back at each probability",
        edges,
        series,
        create_value_scale(max(max(counts) for *_, counts in series)),
        lambda count: f"{count:,.1f}",
    )


def _build_probability_chart(
    description: str,
    edges: list[float],
    series: list[tuple[str, str, list[float]]],
    y_scale: Scale,
    format_value: NumberFormatter,
) -> Chart:
    edge_labels = list(map(format_percent, edges))
    rows = zip(edge_labels, edge_labels[1:], *(map(format_value, values) for *_, values in series))
    chart = Chart(
        description,
        Scale(0, len(edges) - 1, dict(list(enumerate(edge_labels))[1 :: len(edges) // 7 + 1])),
        y_scale,
        [
            ["Probability", *(name for name, *_ in series)],
            *([f"{low} to {high}", *cells] for low, high, *cells in rows),
        ],
        "Probability of fraud",
    )
    chart.add_bars(np.arange(len(edges)), series, format_value, stacked=False)
    return chart
