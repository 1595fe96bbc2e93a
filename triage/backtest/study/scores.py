"""Score quality: calibration and ranking."""

from dataclasses import dataclass, replace

import numpy as np

from triage.analysis import cost_curves, expected_loss
from triage.analysis.bootstrap import Interval, block_totals, interval
from triage.analysis.reliability import Bin, brier, reliability
from triage.analysis.sample import Sample, at_threshold
from triage.analysis.sweep import Sweep, sweep
from triage.arrays import CodeArray, FloatArray
from triage.backtest.baselines import SampleSplit
from triage.backtest.labels import compute_live_decline_mask, find_unlabelled_range
from triage.backtest.summary import Backtest
from triage.calibration.fitting import CurveFit, fit_curve
from triage.decisions import rule
from triage.decisions.actions import encode_two_way_actions
from triage.errors import InputError

_PLOT_GRID = np.linspace(0, 1, 201)
_INTEGRATION_GRID = expected_loss.evenly(100_000)
_MIN_RELATIVE_SAVING = 0.01
_PRICE_MULTIPLES = (0.25, 0.5, 1.0, 2.0, 4.0)


@dataclass(frozen=True)
class Recalibration:
    """The later half's cost before and after a curve fitted on the earlier half.

    The `policy` fields replay the whole policy, with its reviews. The others have no review.
    """

    method: str
    cost: float
    recalibrated_cost: float
    saving: Interval
    policy_cost: float
    recalibrated_policy_cost: float
    policy_saving: Interval

    @property
    def is_worthwhile(self) -> bool:
        """Whether `policy_saving` is statistically significant, and over 1% of `policy_cost`."""
        saving = self.policy_saving
        return saving.sign > 0 and saving.value > _MIN_RELATIVE_SAVING * self.policy_cost


@dataclass(frozen=True)
class CalibrationSummary:
    """Calibration metrics.

    If no curve can be fitted, `recalibration` is None and `why_not` gives the reason.
    `is_calibrated` is False if recalibration is worthwhile or the fraud count is biased, and
    otherwise None without `recalibration`.
    """

    brier: float
    predicted_frauds: float
    observed_frauds: float
    bins: list[Bin]
    recalibration: Recalibration | None
    why_not: str | None
    is_calibrated: bool | None


@dataclass(frozen=True)
class ModelEvaluation:
    """Ranking metrics of one score column.

    `cost_here` is the envelope at the file's probability cost. `later_cost` is the later half's
    cost at the best threshold of the earlier half.
    """

    column: str
    auc: float
    curve: cost_curves.CostCurve
    cost_here: float
    later_cost: float | None


@dataclass(frozen=True)
class LossCurves:
    """Two loss curves over the cost proportion `c`, and their areas.

    The areas should equal `brier` and `from_auc`.
    """

    c: FloatArray
    score_driven: FloatArray
    rate_driven: FloatArray
    score_driven_area: float
    rate_driven_area: float
    brier: float
    from_auc: float


@dataclass(frozen=True)
class PolicyComparison:
    """The policy's `costs` on the later half with each column, calibrated on the earlier half.

    `saving` is the first column's saving over the second. `savings` has it for each of
    `price_multiples` applied to the price of a missed fraud.
    """

    costs: list[float]
    saving: Interval
    price_multiples: tuple[float, ...]
    savings: list[Interval]


@dataclass(frozen=True)
class ModelComparison:
    """The score columns compared, in-sample except for the `later_` fields.

    `later_saving` is the first column's saving over the second, each at one threshold and without
    review. `policy_comparison` decides which is better; if it fails, `why_not` gives the reason.
    `priced_curve` is the first column's cost curve with rows weighted by their error prices.
    """

    probability_cost: float
    columns: list[ModelEvaluation]
    leads: list[cost_curves.Lead]
    later_saving: Interval | None
    losses: LossCurves
    priced_curve: cost_curves.CostCurve | None
    policy_comparison: PolicyComparison | None
    why_not: str | None


def evaluate_calibration(backtest: Backtest) -> CalibrationSummary:
    """Test whether the probabilities of `backtest` are calibrated."""
    sample = backtest.sample
    recalibration = why_not = is_calibrated = None
    try:
        recalibration = _evaluate_recalibration(backtest, _require_split(backtest))
        is_calibrated = not recalibration.is_worthwhile
    except InputError as error:
        why_not = str(error)
    if backtest.has_biased_fraud_count:
        is_calibrated = False
    predicted, observed = backtest.fraud_counts
    bins = reliability(sample)
    return CalibrationSummary(
        brier(sample), predicted, observed, bins, recalibration, why_not, is_calibrated
    )


def compare_models(backtest: Backtest, full_sweep: Sweep) -> ModelComparison:
    """Evaluate the score and `--versus` columns. `full_sweep` is the sweep of `backtest.sample`."""
    history = backtest.replay.history
    probability_cost = cost_curves.probability_cost(backtest.sample)
    samples = {"score": backtest.sample}
    if "versus" in history.headings:
        versus_scores = history.get_numbers("versus")
        if len(invalid_rows := np.flatnonzero(~np.isfinite(versus_scores))):
            raise history.make_error(
                invalid_rows.tolist(), "versus", "must be a number in every row"
            )
        samples["versus"] = backtest.sample.scored(versus_scores)

    columns = []
    block_savings = []
    for field, sample in samples.items():
        column_sweep = full_sweep if field == "score" else sweep(sample)
        curve = cost_curves.cost_curve(column_sweep)
        later_cost = None
        if backtest.split:
            later = sample[backtest.split.later]
            action = at_threshold(later.probability, sweep(sample[backtest.split.earlier]).best())
            later_cost = later.costs({field: action})[field]
            block_savings.append(_compute_block_savings(backtest, later, action))
        cost_here = float(curve.envelope(np.array([probability_cost]))[0])
        auc = expected_loss.auc(column_sweep)
        columns.append(ModelEvaluation(history.headings[field], auc, curve, cost_here, later_cost))

    leads = cost_curves.leads(*(model.curve for model in columns)) if len(columns) > 1 else []
    saving = interval(block_savings[0] - block_savings[1]) if len(block_savings) > 1 else None
    policy_comparison = why_not = None
    if "versus" in samples:
        try:
            policy_comparison = _compare_policies(backtest, samples, _require_split(backtest))
        except InputError as error:
            why_not = str(error)
    return ModelComparison(
        probability_cost,
        columns,
        leads,
        saving,
        _compute_loss_curves(backtest.sample, full_sweep),
        _compute_priced_curve(backtest.sample),
        policy_comparison,
        why_not,
    )


def _require_split(backtest: Backtest) -> SampleSplit:
    """Return the split of `backtest`, or raise `InputError` if it cannot test a calibration."""
    sample = backtest.sample
    declined = compute_live_decline_mask(backtest.replay.history)
    if find_unlabelled_range(sample.probability, sample.weight, declined):
        raise InputError("the declined range has no labels")
    if not backtest.split:
        raise InputError("one half of it lacks frauds or genuine rows")
    return backtest.split


def _fit_earlier_half(sample: Sample, split: SampleSplit, column: str) -> CurveFit:
    """Fit a calibration curve to the earlier half. `column` names the scores in an error."""
    earlier = sample[split.earlier]
    try:
        return fit_curve(earlier.probability, earlier.label, earlier.weight)
    except InputError as error:
        raise InputError(f"in the earlier half of {column}, {error}") from None


def _evaluate_recalibration(backtest: Backtest, split: SampleSplit) -> Recalibration:
    replay = backtest.replay
    decisions = replay.decisions
    fit_result = _fit_earlier_half(backtest.sample, split, replay.history.headings["score"])
    probability = fit_result.curve(backtest.sample.probability)
    two_way_actions = [
        encode_two_way_actions(rule.compute_decline_mask(probability, backtest.sample.prices)),
        decisions.two_way_action,
    ]
    policy_actions = [
        replay.replay_transactions(replace(decisions.transactions, probability=probability)),
        decisions.action,
    ]
    costs, saving = _compare_actions(backtest, backtest.sample, split, two_way_actions)
    policy_costs, policy_saving = _compare_actions(backtest, backtest.sample, split, policy_actions)
    return Recalibration(
        fit_result.method,
        cost=costs[1],
        recalibrated_cost=costs[0],
        saving=saving,
        policy_cost=policy_costs[1],
        recalibrated_policy_cost=policy_costs[0],
        policy_saving=policy_saving,
    )


def _compare_policies(
    backtest: Backtest, samples: dict[str, Sample], split: SampleSplit
) -> PolicyComparison:
    """Replay the policy with the calibrated scores of each of the two `samples`, keyed by field."""
    replay = backtest.replay
    probabilities = []
    for field, sample in samples.items():
        score = _normalize_scores(sample.probability, split)
        fit_result = _fit_earlier_half(sample.scored(score), split, replay.history.headings[field])
        probabilities.append(fit_result.curve(score))
    results = {}
    for multiple in _PRICE_MULTIPLES:
        prices = replace(backtest.sample.prices, fn=multiple * backtest.sample.prices.fn)
        actions = [
            replay.replay_transactions(
                replace(replay.decisions.transactions, probability=probability, prices=prices)
            )
            for probability in probabilities
        ]
        sample = replace(backtest.sample, prices=prices)
        results[multiple] = _compare_actions(backtest, sample, split, actions)
    savings = [saving for _, saving in results.values()]
    return PolicyComparison(*results[1.0], _PRICE_MULTIPLES, savings)


def _normalize_scores(score: FloatArray, split: SampleSplit) -> FloatArray:
    """Return `score` if it is from 0 to 1, otherwise its quantile in the earlier half."""
    if score.min() >= 0 and score.max() <= 1:
        return score
    earlier_scores = np.sort(score[split.earlier])
    return (np.searchsorted(earlier_scores, score) + 0.5) / (len(earlier_scores) + 1)


def _compare_actions(
    backtest: Backtest, sample: Sample, split: SampleSplit, actions: list[CodeArray]
) -> tuple[list[float], Interval]:
    """Return the later-half costs of two `actions`, and the first one's saving over the second."""
    later = sample[split.later]
    first, second = (action[split.later] for action in actions)
    costs = later.costs({"first": first, "second": second}, backtest.replay.policy.review)
    saving = interval(
        _compute_block_savings(backtest, later, first)
        - _compute_block_savings(backtest, later, second)
    )
    return list(costs.values()), saving


def _compute_block_savings(backtest: Backtest, sample: Sample, action: CodeArray) -> FloatArray:
    savings = sample.savings(action, backtest.replay.policy.review)
    return block_totals(*savings, len(sample), backtest.has_timestamps)


def _compute_priced_curve(sample: Sample) -> cost_curves.CostCurve | None:
    """Return the price-weighted cost curve, or None if either kind of error costs nothing."""
    prices = sample.prices
    error_price = np.where(sample.label > 0, prices.fn - prices.tp, prices.fp - prices.tn)
    weighted = replace(sample, weight=sample.weight * np.maximum(error_price, 0))
    return cost_curves.cost_curve(sweep(weighted)) if weighted.has_both_labels else None


def _compute_loss_curves(sample: Sample, full_sweep: Sweep) -> LossCurves:
    return LossCurves(
        _PLOT_GRID,
        expected_loss.score_driven_loss(full_sweep, _PLOT_GRID),
        expected_loss.rate_driven_loss(full_sweep, _PLOT_GRID),
        float(expected_loss.score_driven_loss(full_sweep, _INTEGRATION_GRID).mean()),
        float(expected_loss.rate_driven_loss(full_sweep, _INTEGRATION_GRID).mean()),
        brier(sample),
        expected_loss.loss_from_auc(full_sweep),
    )
