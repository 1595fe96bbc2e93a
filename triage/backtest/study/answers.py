"""The one answer to each of the report's four questions, as plain text."""

from dataclasses import dataclass
from typing import Literal

from triage.backtest.formatting import (
    format_amount,
    format_price,
    format_review_count,
    format_title,
)
from triage.backtest.study.comparison import Comparison
from triage.backtest.study.scores import CalibrationSummary, ModelComparison
from triage.backtest.study.staffing import MIN_WHOLE_WINDOWS, StaffingAnalysis
from triage.backtest.summary import Backtest
from triage.formatting import format_percent, format_window_name

_HINDSIGHT_STRATEGIES = ("top_k_by_score", "hindsight_top_k")
"""These see a whole window before they select any case, so they cannot run live."""

_NOT_KNOWN = "Not known"
_NEEDS_LABELS = "This needs labelled frauds and labelled genuine rows."


@dataclass(frozen=True)
class Answer:
    """`status` is "warning" if the answer calls for a change, and "unknown" if there is none."""

    question: str
    headline: str
    detail: str
    status: Literal["ok", "warning", "unknown"] = "ok"


def answer_policy(backtest: Backtest, comparison: Comparison) -> Answer:
    """Say whether a baseline that can run live is cheaper than the policy, and give its prices."""
    question = "Which policy?"
    costs = backtest.replay.policy.costs
    prices = (
        f"It prices a false decline at {format_price(costs.false_positive, costs.currency)}, and "
        f"a missed fraud at {format_price(costs.false_negative, costs.currency)}"
        f"{', with exceptions' if costs.segments or backtest.row_price_count else ''}."
    )
    if not comparison.by_labels:
        return Answer(question, _NOT_KNOWN, f"Comparing rules needs labels. {prices}", "unknown")
    periods = [("the whole file", comparison.whole_file.overall.savings)]
    if comparison.later_half:
        savings = comparison.later_half.overall.savings
        periods.append(("the later half", {name: savings[name] for name in backtest.thresholds}))
    cheaper_rules = [
        (saving.value, name, period)
        for period, savings in periods
        for name, saving in savings.items()
        if saving.sign < 0 and name not in _HINDSIGHT_STRATEGIES
    ]
    if not cheaper_rules:
        return Answer(question, "This one", f"No simpler rule is clearly cheaper. {prices}")
    value, name, period = min(cheaper_rules)
    detail = (
        f"“{format_title(name, backtest.thresholds)}” costs "
        f"{format_amount(-value, costs.currency)} less on {period} than this policy. {prices}"
    )
    return Answer(question, "Not this one", detail, "warning")


def answer_reviews(backtest: Backtest, staffing: StaffingAnalysis, is_biased: bool) -> Answer:
    """Give the break-even number of reviews. `is_biased` is True for uncalibrated scores."""
    question = "How many reviews pay?"
    policy = backtest.replay.policy
    currency = policy.costs.currency
    window = format_window_name(policy.capacity)
    if not policy.review:
        detail = "Add [review] to the policy to see what analysts would save."
        return Answer(question, "No review is priced", detail, "unknown")
    if staffing.whole_windows < MIN_WHOLE_WINDOWS:
        detail = f"The file covers under {MIN_WHOLE_WINDOWS:.0%} of one {window}. Use a longer one."
        return Answer(question, _NOT_KNOWN, detail, "unknown")
    count = staffing.break_even.count
    count_text = format_review_count(count)
    if is_biased:
        detail = (
            f"The scores are not calibrated. Taken as they are, they give {count_text} per "
            f"{window}; calibrate them before you size a team."
        )
        return Answer(question, "Not known yet", detail, "warning")
    if not count:
        detail = (
            "Every case that is worth a review would expire before a shift starts."
            if staffing.break_even.unreachable_count
            else f"At {format_amount(policy.review.cost, currency)} a review, no row is worth one."
        )
        return Answer(question, "No review pays", detail)
    max_saving = staffing.unlimited.expected_saving
    detail = (
        f"They save {format_amount(max_saving, currency)} per {window}, and any further review "
        "costs more than it saves."
    )
    if staffing.reviews is not None:
        share = staffing.current.expected_saving / max_saving
        detail += f" Your limit of {staffing.reviews:,} gets {share:.0%} of that."
    if not backtest.has_timestamps:
        detail += f" The file has no times, and is counted as one {window}."
    elif staffing.whole_windows < 0.99:
        detail += f" This is scaled up from {staffing.whole_windows:.0%} of one {window}."
    return Answer(question, f"{count_text} per {window}", detail)


def answer_calibration(calibration: CalibrationSummary | None, currency: str) -> Answer:
    """Say whether the scores are calibrated, and what their bias costs."""
    question = "Are the scores calibrated?"
    if not calibration:
        return Answer(question, _NOT_KNOWN, _NEEDS_LABELS, "unknown")
    counts = (
        f"They predicted {calibration.predicted_frauds:,.0f} frauds, and there were "
        f"{calibration.observed_frauds:,.0f}."
    )
    recalibration = calibration.recalibration
    if not recalibration:
        detail = f"This file cannot test a recalibration: {calibration.why_not}."
    elif recalibration.is_worthwhile:
        saving = recalibration.policy_saving.value
        detail = f"The policy costs {format_amount(saving, currency)}"
        if recalibration.recalibrated_policy_cost > 0:
            detail += f" ({format_percent(saving / recalibration.recalibrated_policy_cost)})"
        detail += " more on the later half than with recalibrated scores."
    else:
        detail = "Recalibrating them saves nothing clear."
    if calibration.is_calibrated is None:
        return Answer(question, _NOT_KNOWN, f"{counts} {detail}", "unknown")
    if calibration.is_calibrated:
        return Answer(question, "Yes, closely enough", f"{counts} {detail}")
    return Answer(question, "No: calibrate them first", f"{counts} {detail}", "warning")


def answer_model(backtest: Backtest, models: ModelComparison | None) -> Answer:
    """Say which of the two score columns makes the policy cheaper."""
    question = "Which model?"
    headings = backtest.replay.history.headings
    if "versus" not in headings:
        detail = f"To compare {headings['score']} with another column, add --versus COLUMN."
        return Answer(question, "Only one was given", detail, "unknown")
    if not models:
        return Answer(question, _NOT_KNOWN, _NEEDS_LABELS, "unknown")
    if not models.policy_comparison:
        detail = f"This file cannot compare them: {models.why_not}."
        return Answer(question, _NOT_KNOWN, detail, "unknown")
    currency = backtest.replay.policy.costs.currency
    saving = models.policy_comparison.saving
    cheaper, costlier = (model.column for model in models.columns[:: -1 if saving.value < 0 else 1])
    detail = (
        f"With both calibrated, this policy costs {format_amount(abs(saving.value), currency)} "
        f"less on the later half with {cheaper} than with {costlier}"
    )
    if saving.sign:
        return Answer(question, f"{cheaper} is cheaper", f"{detail}.")
    if not saving.value:
        detail = f"With both calibrated, this policy costs the same with {cheaper} and {costlier}."
        return Answer(question, "Neither is clearly cheaper", detail)
    return Answer(question, "Neither is clearly cheaper", f"{detail}, which is within noise.")
