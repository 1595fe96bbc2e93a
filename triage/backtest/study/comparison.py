"""Compare the policy with the baselines: overall, by segment and by model version."""

from dataclasses import dataclass

import numpy as np

from triage.analysis.bootstrap import Interval, block_totals, interval
from triage.analysis.sample import Sample
from triage.arrays import CategoricalColumn, CodeArray, IntArray
from triage.backtest.summary import Backtest
from triage.decisions.actions import Action

_MAX_GROUPS = 12
"""Groups beyond this many are merged into one."""


@dataclass(frozen=True)
class GroupComparison:
    """Strategy costs for one group of rows.

    `savings` has the policy's saving over each baseline, and is empty without labels.
    """

    name: str
    rows: int
    frauds: int
    declined: int
    reviewed: int
    costs: dict[str, float]
    savings: dict[str, Interval]


@dataclass(frozen=True)
class PeriodComparison:
    overall: GroupComparison
    segments: list[GroupComparison]
    model_versions: list[GroupComparison]


@dataclass(frozen=True)
class Comparison:
    """Costs are observed if `by_labels`, otherwise expected.

    Fitted thresholds appear only in `later_half`.
    """

    by_labels: bool
    whole_file: PeriodComparison
    later_half: PeriodComparison | None


def compare_strategies(backtest: Backtest) -> Comparison:
    whole_file = _compare_period(backtest, slice(None), backtest.unfitted_actions)
    later_half = (
        _compare_period(backtest, backtest.split.later, backtest.actions)
        if backtest.split
        else None
    )
    return Comparison(backtest.has_labels, whole_file, later_half)


def _compare_period(
    backtest: Backtest, rows: slice, actions: dict[str, CodeArray]
) -> PeriodComparison:
    transactions = backtest.replay.decisions.transactions
    sample = (backtest.sample if backtest.has_labels else backtest.expected_sample)[rows]
    actions = {name: action[rows] for name, action in actions.items()}

    def compare_groups(names: CategoricalColumn) -> list[GroupComparison]:
        return [
            _compare_group(
                backtest,
                name,
                sample[indices],
                {key: action[indices] for key, action in actions.items()},
            )
            for name, indices in _group_rows(names[rows]).items()
        ]

    return PeriodComparison(
        _compare_group(backtest, "all", sample, actions),
        compare_groups(transactions.segment),
        compare_groups(transactions.model_version),
    )


def _compare_group(
    backtest: Backtest, name: str, sample: Sample, actions: dict[str, CodeArray]
) -> GroupComparison:
    review = backtest.replay.policy.review
    block_savings = {
        key: block_totals(*sample.savings(action, review), len(sample), backtest.has_timestamps)
        for key, action in actions.items()
        if backtest.has_labels
    }
    return GroupComparison(
        name,
        rows=len(sample),
        frauds=int(np.count_nonzero(sample.frauds)) if backtest.has_labels else 0,
        declined=int(np.count_nonzero(actions["policy"] == Action.DECLINE)),
        reviewed=int(np.count_nonzero(actions["policy"] == Action.REVIEW)),
        costs=sample.costs(actions, review),
        savings={
            key: interval(block_savings["policy"] - block_savings[key])
            for key in block_savings
            if key != "policy"
        },
    )


def _group_rows(names: CategoricalColumn) -> dict[str, IntArray]:
    """Return row indices by name, largest group first. The result is empty if no row has a name."""
    if not any(names.categories):
        return {}
    sizes = np.bincount(names.codes)
    codes_by_size = [code for code in np.argsort(-sizes, kind="stable").tolist() if sizes[code]]
    shown_codes = codes_by_size[:_MAX_GROUPS]
    merged_codes = codes_by_size[_MAX_GROUPS:]
    groups = {
        names.categories[code] or "(none)": np.flatnonzero(names.codes == code)
        for code in shown_codes
    }
    if merged_codes:
        groups[f"({len(merged_codes):,} more)"] = np.flatnonzero(~np.isin(names.codes, shown_codes))
    return groups
