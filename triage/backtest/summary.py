"""The statistics of every backtest. The field names of `Summary` are the keys of `--json`."""

import time
from dataclasses import dataclass

import numpy as np

from triage.analysis.sample import Sample, at_threshold
from triage.analysis.sweep import best_thresholds
from triage.arrays import CodeArray
from triage.backtest.baselines import (
    STRATEGY_TITLES,
    SampleSplit,
    compute_alternative_actions,
    split_sample,
)
from triage.backtest.labels import WeightedLabels, compute_label_weights
from triage.backtest.outcomes import FraudRate, Outcomes, compute_outcomes
from triage.backtest.replay import Replay
from triage.decisions.actions import ACTION_NAMES, Action
from triage.decisions.reasons import REASON_NAMES
from triage.policy.schema import FIELDS

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Backtest:
    """A replay, its labels, and each strategy's actions, keyed as in `STRATEGY_TITLES`."""

    replay: Replay
    labels: WeightedLabels
    sample: Sample
    split: SampleSplit | None
    thresholds: dict[str, float]
    """The thresholds fitted on the earlier half, by strategy."""
    actions: dict[str, CodeArray]

    @property
    def has_labels(self) -> bool:
        return bool(self.sample.weight.any())

    @property
    def has_timestamps(self) -> bool:
        return self.replay.history.timestamp_ms is not None

    @property
    def row_price_count(self) -> int:
        """The number of rows whose `cost_fp` or `cost_fn` overrides the policy's price."""
        transactions = self.replay.decisions.transactions
        return int(np.count_nonzero(np.fmax(transactions.cost_fp, transactions.cost_fn) >= 0))

    @property
    def fraud_counts(self) -> tuple[float, float]:
        """The frauds that the probabilities predict and those observed, in the labelled rows."""
        sample = self.sample
        return (
            float(np.einsum("i,i", sample.weight, sample.probability)),
            float(np.einsum("i,i", sample.weight, sample.label)),
        )

    @property
    def has_biased_fraud_count(self) -> bool:
        """Whether `fraud_counts` differ by over 50%, and by more than chance explains."""
        predicted, observed = self.fraud_counts
        noise = 4 * (predicted * float(self.sample.weight.max())) ** 0.5
        tolerance = max(min(predicted, observed) / 2, noise)
        return observed >= 10 and abs(predicted - observed) > tolerance

    @property
    def expected_sample(self) -> Sample:
        return Sample.expected(self.sample.probability, self.sample.prices)

    @property
    def unfitted_actions(self) -> dict[str, CodeArray]:
        return {
            name: action for name, action in self.actions.items() if name not in self.thresholds
        }


@dataclass(frozen=True)
class ReviewLoad:
    """Review workload. `gain_share` is a strategy's gain divided by the best gain in hindsight."""

    in_band: int
    windows: int
    per_window: float
    busiest_window: int
    gain: float
    gain_share: dict[str, float]


@dataclass(frozen=True)
class LaterHalfCosts:
    """Each strategy's cost on the half that was not used to fit `thresholds`."""

    rows: int
    from_ms: int | None
    thresholds: dict[str, float]
    costs: dict[str, float]


@dataclass(frozen=True)
class Summary:
    """The result of a backtest.

    `cost`, `baselines`, `fraud_rate` and `false_decline_count` use the labels; without labels,
    their values are None.
    """

    format: int
    policy_version: str
    currency: str
    rows: int
    labelled: int
    frauds: int
    holdouts: int
    from_ms: int | None
    to_ms: int | None
    actions: dict[str, int]
    reasons: dict[str, int]
    cost: float | None
    baselines: dict[str, float | None]
    fraud_rate: FraudRate
    false_decline_count: float | None
    segments: list[Outcomes]
    expected_cost: float
    expected_baselines: dict[str, float]
    review: ReviewLoad | None
    later_half: LaterHalfCosts | None
    notes: list[str]


def build_backtest(replay: Replay) -> Backtest:
    """Weight the labels of `replay`, fit the baseline thresholds and apply every strategy."""
    labels = compute_label_weights(replay.history)
    transactions = replay.decisions.transactions
    sample = Sample(transactions.probability, labels.label, labels.weight, transactions.prices)
    split = split_sample(sample, has_timestamps=replay.history.timestamp_ms is not None)
    thresholds = {}
    if split:
        cheapest_threshold, f1_threshold = best_thresholds(sample[split.earlier])
        thresholds = {"best_threshold": cheapest_threshold, "best_f1": f1_threshold}
    actions = compute_alternative_actions(replay)
    actions |= {
        name: at_threshold(sample.probability, threshold) for name, threshold in thresholds.items()
    }
    ordered_actions = {name: actions[name] for name in STRATEGY_TITLES if name in actions}
    return Backtest(replay, labels, sample, split, thresholds, ordered_actions)


def summarize_backtest(backtest: Backtest) -> Summary:
    """Compute the counts, costs and notes of `backtest`."""
    decisions = backtest.replay.decisions
    policy = backtest.replay.policy
    times = backtest.replay.history.timestamp_ms
    is_labelled = backtest.sample.weight > 0
    expected = backtest.expected_sample.costs(backtest.unfitted_actions, policy.review)
    costs: dict[str, float | None] = dict.fromkeys(expected)
    if labelled_count := int(np.count_nonzero(is_labelled)):
        costs |= backtest.sample.costs(backtest.unfitted_actions, policy.review)
    reasons = _count_codes(decisions.reason, REASON_NAMES.tolist())
    outcomes, segment_outcomes = compute_outcomes(decisions, backtest.sample)
    return Summary(
        format=FORMAT_VERSION,
        policy_version=policy.version,
        currency=policy.costs.currency,
        rows=len(backtest.sample),
        labelled=labelled_count,
        frauds=int(np.count_nonzero(is_labelled & (backtest.sample.label > 0))),
        holdouts=backtest.labels.holdout_count,
        from_ms=None if times is None else int(times[0]),
        to_ms=None if times is None else int(times[-1]),
        actions=_count_codes(decisions.action, ACTION_NAMES.tolist()),
        reasons={reason: count for reason, count in reasons.items() if count},
        cost=costs.pop("policy"),
        baselines=costs,
        fraud_rate=outcomes.fraud_rate,
        false_decline_count=outcomes.false_decline_count,
        segments=segment_outcomes,
        expected_cost=expected.pop("policy"),
        expected_baselines=expected,
        review=_compute_review_load(backtest) if policy.review else None,
        later_half=_evaluate_later_half(backtest, backtest.split) if backtest.split else None,
        notes=_build_notes(backtest, labelled_count),
    )


def _count_codes(codes: CodeArray, names: list[str]) -> dict[str, int]:
    return {name: int(np.count_nonzero(codes == code)) for code, name in enumerate(names)}


def _compute_review_load(backtest: Backtest) -> ReviewLoad:
    replay = backtest.replay
    reviewed = {
        name: action[replay.band_rows] == Action.REVIEW for name, action in backtest.actions.items()
    }
    band_gain = replay.decisions.gain[replay.band_rows]
    gains = {name: float(band_gain @ mask) for name, mask in reviewed.items()}
    hindsight_gain = gains.get("hindsight_top_k")
    per_window = np.bincount(
        replay.band_window_indices[reviewed["policy"]], minlength=len(replay.windows)
    )
    return ReviewLoad(
        in_band=len(replay.band_rows),
        windows=len(replay.windows),
        per_window=float(per_window.mean()),
        busiest_window=int(per_window.max()),
        gain=round(gains["policy"], 6),
        gain_share={
            name: gains[name] / hindsight_gain
            for name in ("policy", "first_come", "top_k_by_score")
        }
        if hindsight_gain
        else {},
    )


def _evaluate_later_half(backtest: Backtest, split: SampleSplit) -> LaterHalfCosts:
    later = backtest.sample[split.later]
    times = backtest.replay.history.timestamp_ms
    actions = {name: action[split.later] for name, action in backtest.actions.items()}
    return LaterHalfCosts(
        rows=len(later),
        from_ms=None if times is None else int(times[split.later.start]),
        thresholds=backtest.thresholds,
        costs=later.costs(actions, backtest.replay.policy.review),
    )


def _build_notes(backtest: Backtest, labelled_count: int) -> list[str]:
    """Return the data quality warnings that apply to `backtest`."""
    history = backtest.replay.history
    labels = backtest.labels
    row_count = len(backtest.sample)
    times = history.timestamp_ms
    has_review = backtest.replay.policy.review is not None
    future_count = 0 if times is None else int(np.count_nonzero(times > time.time() * 1000))
    predicted_frauds, observed_frauds = backtest.fraud_counts
    notes = {
        f"The file has no column {path}, which [input] names as the {field}.": (
            path != field and field not in history.headings
        )
        for field in (*FIELDS, "label")
        for path in [getattr(history.input, field)]
    }
    notes |= {
        "The file has no labels, so costs are expected values under the probabilities.": (
            not labelled_count
        ),
        f"Only {labelled_count:,} of {row_count:,} rows have a usable label. Costs by the labels "
        "cover those rows; expected costs cover all.": 0 < labelled_count < row_count,
        f"{labels.holdout_count:,} labelled holdouts represent the unlabelled declines, "
        "each weighted by the inverse of its holdout_chance.": labels.holdout_count > 0,
        f"{labels.immature_count:,} recent labels are excluded: only chargebacks are known for "
        "their period so far.": labels.immature_count > 0,
        "Approvals have a label only where a chargeback came, so costs by the labels miss the "
        "genuine payments. Export again when they are older.": labels.only_chargebacks,
        f"{labels.unlabelled_decline_count:,} past declines have no label and no holdout. Their "
        "frauds are unknown, which favours any rule that approves more.": (
            labelled_count and labels.unlabelled_decline_count
        ),
        f"The probabilities predict {predicted_frauds:,.0f} frauds, and the labels show "
        f"{observed_frauds:,.0f}. The scores are not calibrated, so expected costs are wrong.": (
            backtest.has_biased_fraud_count
        ),
        "The file has no times, so its rows are spread over a single window of reviews.": (
            has_review and times is None
        ),
        f"{history.missing_timestamp_count:,} rows have no time, and use that of the previous "
        "row.": history.missing_timestamp_count > 0,
        f"{future_count:,} rows are dated in the future. As in the worker, they do not move the "
        "clock, and share the last window's reviews.": has_review and future_count > 0,
    }
    return [*history.notes, *(note for note, applies in notes.items() if applies)]
