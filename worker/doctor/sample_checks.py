"""Checks that the policy gives plausible results on a sample of the input topic."""

from collections.abc import Iterator, Mapping

import numpy as np

from triage.decisions.actions import ACTION_NAMES, Action
from triage.decisions.batch import Decisions, decide_transactions
from triage.policy.currencies import describe_minor_unit_conflicts, get_minor_digits
from triage.policy.schema import Policy
from triage.transactions.batch import Columns, OriginalAmount, Transactions, read_original_amounts
from worker.doctor.results import CheckResult

_MIN_SAMPLE_SIZE = 20
"""A smaller sample gets no warning about its distribution."""
_MIN_MEDIAN_CENTS = 500
_MAX_MEAN_PROBABILITY = 0.1
_MAX_DECLINE_SHARE = 0.2


def check_missing_paths(
    missing_paths: Mapping[str, str], policy: Policy, message_count: int
) -> Iterator[CheckResult]:
    """Yield a warning for each of `missing_paths`, which maps column names to paths."""
    for name, path in missing_paths.items():
        if not name.startswith("."):
            setting = f"[input] {name}"
        elif policy.lists and path in policy.lists.fields:
            setting = "[lists] fields"
        else:
            is_passed_through = path in policy.input.pass_through
            setting = "[input] pass_through" if is_passed_through else "[review] display"
        text = (
            f"{setting} names {path}, but none of the newest {message_count:,} has a value there; "
            "correct the path (`fraud-triage inspect` shows their fields)"
        )
        yield CheckResult("warn", "fields", text)


def check_sample(
    columns: Columns, transactions: Transactions, policy: Policy
) -> Iterator[CheckResult]:
    """Yield the median amount and action shares of `transactions`, then warnings about them."""
    if not len(transactions):
        return
    decisions = decide_transactions(transactions, policy)
    amounts = transactions.amount[~np.isnan(transactions.amount)]
    median = (
        f"median amount {np.median(amounts):,.2f} {policy.costs.currency}"
        if len(amounts)
        else "no amounts"
    )
    shares = np.bincount(decisions.action, minlength=len(ACTION_NAMES)) / len(transactions)
    actions = ", ".join(f"{name} {share:.1%}" for name, share in zip(ACTION_NAMES, shares))
    yield CheckResult("ok", "sample", f"{median}; {actions}, before capacity and safeguards")
    yield from _check_amount_unit(read_original_amounts(columns, transactions.row, policy), policy)
    if len(transactions) >= _MIN_SAMPLE_SIZE:
        yield from _check_scores(decisions)


def _check_amount_unit(amounts: list[OriginalAmount], policy: Policy) -> Iterator[CheckResult]:
    if policy.input.amount_unit == "minor":
        codes = {code for _, code in amounts} - policy.input.minor_digits.keys()
        for conflict in describe_minor_unit_conflicts(codes):
            text = f"{conflict}; state your producer's in [input] minor_digits"
            yield CheckResult("warn", "amounts", text)
        return
    values = np.array([amount for amount, code in amounts if amount and get_minor_digits(code)])
    if len(values) < _MIN_SAMPLE_SIZE or (values % 1).any():
        return
    if (median := np.median(values)) >= _MIN_MEDIAN_CENTS:
        text = (
            f"every {policy.input.amount} is a whole number, with a median of {median:,.0f}; "
            'if they are cents, set [input] amount_unit = "minor"'
        )
        yield CheckResult("warn", "amounts", text)


def _check_scores(decisions: Decisions) -> Iterator[CheckResult]:
    transactions = decisions.transactions
    models = transactions.model_version
    is_calibrated = [
        decisions.policy.scores.get_rule(name).calibrated for name in models.categories
    ]
    probability = transactions.probability[models.map_categories(is_calibrated) > 0]
    decline_share = np.mean(decisions.action == Action.DECLINE)
    if len(probability) >= _MIN_SAMPLE_SIZE and probability.mean() > _MAX_MEAN_PROBABILITY:
        text = (
            f"calibrated = true implies that {probability.mean():.0%} of payments are fraud, and "
            f"{decline_share:.0%} would be declined; if the scores are raw, run "
            "`fraud-triage calibrate` and set [scores] calibration"
        )
        yield CheckResult("warn", "scores", text)
    elif decline_share > _MAX_DECLINE_SHARE:
        text = (
            f"{decline_share:.0%} would be declined; check the prices in [costs], and that "
            "[scores] gives calibrated probabilities"
        )
        yield CheckResult("warn", "scores", text)
