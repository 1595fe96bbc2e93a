"""Apply every method of `triage.analysis` to a backtest. Field names are the keys of `--full`."""

from dataclasses import dataclass

from triage.analysis.regret import Uncertainty
from triage.analysis.sweep import sweep
from triage.backtest.study import answers, comparison, prices, scores, staffing, thresholds
from triage.backtest.summary import Backtest
from triage.progress import ProgressCallback, ignore_progress

DEFAULT_FALSE_POSITIVE_BUDGET = 0.01


@dataclass(frozen=True)
class Study:
    """The analyses in the report. A field is None if its inputs, such as labels, are missing."""

    comparison: comparison.Comparison
    sweep: thresholds.SweepSummary | None
    calibration: scores.CalibrationSummary | None
    models: scores.ModelComparison | None
    regret: prices.RegretAnalysis
    band: list[prices.SegmentBand]
    capacity: staffing.StaffingAnalysis
    neyman_pearson: thresholds.BudgetAnalysis | None
    answers: dict[str, answers.Answer]


def run_study(
    backtest: Backtest,
    uncertainty: Uncertainty | None = None,
    budget: float | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Study:
    """Analyse `backtest`, given the price ranges `uncertainty` and the false-positive `budget`."""
    sweep_summary = calibration = models = None
    if backtest.sample.has_both_labels:
        progress("Sweeping thresholds", 0)
        full_sweep = sweep(backtest.sample)
        sweep_summary = thresholds.summarize_sweep(backtest, full_sweep)
        progress("Checking calibration", 0)
        calibration = scores.evaluate_calibration(backtest)
        progress("Comparing scores", 0)
        models = scores.compare_models(backtest, full_sweep)
        del full_sweep
    progress("Varying prices and reviews", 0)
    strategies = comparison.compare_strategies(backtest)
    capacity = staffing.analyze_staffing(backtest)
    is_biased = calibration is not None and calibration.is_calibrated is False
    currency = backtest.replay.policy.costs.currency
    return Study(
        strategies,
        sweep_summary,
        calibration,
        models,
        prices.analyze_regret(backtest, uncertainty or Uncertainty()),
        prices.compute_bands(backtest),
        capacity,
        thresholds.analyze_budget(backtest, budget or DEFAULT_FALSE_POSITIVE_BUDGET),
        {
            "policy": answers.answer_policy(backtest, strategies),
            "reviews": answers.answer_reviews(backtest, capacity, is_biased),
            "calibration": answers.answer_calibration(calibration, currency),
            "model": answers.answer_model(backtest, models),
        },
    )
