"""Format a backtest for standard output, as a table or as JSON."""

import textwrap
from collections.abc import Collection, Iterator

import msgspec

from triage.backtest import formatting
from triage.backtest.baselines import STRATEGY_TITLES
from triage.backtest.summary import Summary
from triage.escaping import escape_json, escape_text
from triage.formatting import format_window_name, render_table
from triage.policy.schema import Policy
lazy from triage.backtest.study import Study

_TEXT_WIDTH = 96


def format_json(summary: Summary, study: Study | None) -> str:
    """Merge `summary` and `study` into one JSON object. An infinite threshold becomes null."""
    merged = vars(summary) | (vars(study) if study else {})
    encoded = msgspec.json.encode(merged, enc_hook=lambda array: array.tolist())
    return escape_json(msgspec.json.format(encoded))


def format_table(summary: Summary, policy: Policy) -> str:
    """Format `summary` as counts, outcomes, costs and notes. `policy` names the window."""
    period = formatting.format_period(summary.from_ms, summary.to_ms, policy.capacity.timezone)
    lines = [
        f"{summary.rows:,} rows{period and f', {period}'}; "
        f"{summary.labelled:,} labelled, {summary.frauds:,} frauds",
        f"Policy {summary.policy_version}: "
        + ", ".join(f"{action} {count:,}" for action, count in summary.actions.items()),
    ]
    if load := summary.review:
        lines.append(
            f"Reviews per {format_window_name(policy.capacity)}: {load.per_window:,.1f} on "
            f"average, {load.busiest_window:,} at most; {load.in_band:,} rows were in the band"
        )
    if summary.labelled:
        outcome_rows = formatting.build_outcome_rows(summary)
        escaped_rows = [list(map(escape_text, row)) for row in outcome_rows]
        lines += ["", *render_table(escaped_rows, figures=True)]
    lines += ["", *render_table(_build_cost_rows(summary), figures=True)]
    if summary.later_half:
        lines += ["", "Thresholds in brackets were chosen on the earlier half of the file."]
    return "\n".join([*lines, *(f"Note: {escape_text(note)}" for note in summary.notes)])


def format_study_sections(study: Study, sections: Collection[str]) -> Iterator[str]:
    """Yield the answers of `study`, and the requested `sections`: "versus", "ranges", "budget"."""
    for name, answer in study.answers.items():
        if name != "model" or "versus" in sections:
            headline, detail = (
                escape_text(text).replace("\u00a0", " ")
                for text in (answer.headline, answer.detail)
            )
            yield f"\n{escape_text(answer.question)} {headline}."
            yield textwrap.indent(textwrap.fill(detail, _TEXT_WIDTH), "  ")
    is_biased = study.calibration is not None and study.calibration.is_calibrated is False
    if is_biased:
        yield "\nThe expected costs and regrets here rest on scores that are not calibrated."
    if "ranges" in sections:
        yield f"\nThe policy's worst expected regret is {study.regret.policy_worst:,.2f}."
        if proposal := study.regret.proposal:
            yield (
                f"These prices change {proposal.changed_rows:,} decisions, and reduce it to "
                f"{proposal.worst_expected_regret:,.2f}. Replace all cost tables with:"
            )
            yield proposal.toml
        else:
            yield "No safer prices were found. A row's cost_fp and cost_fn override any."
    if "budget" in sections:
        budget = study.neyman_pearson
        if not (budget and (best := budget.best)):
            yield "\nThe file has too few labels to guarantee that budget."
            return
        yield (
            f"\nThreshold {best.threshold:.4g} keeps to the budget with {budget.confidence:.0%} "
            f"confidence. On the later half it stops {best.recall:.1%} of frauds,\nand declines "
            f"{best.false_positive_rate:.2%} of genuine payments."
        )
        if best.toml:
            yield f"To apply it, remove any review and replace all cost tables with:\n{best.toml}"
        else:
            yield "No policy gives that threshold here. A row's cost_fp and cost_fn override any."


def _build_cost_rows(summary: Summary) -> list[list[str]]:
    later = summary.later_half
    columns: dict[str, dict[str, float | None]] = {}
    if summary.cost is not None:
        columns["whole file"] = {"policy": summary.cost, **summary.baselines}
    if later:
        columns["later half"] = {**later.costs}
    columns["expected"] = {"policy": summary.expected_cost, **summary.expected_baselines}
    rows = [[f"Cost in {summary.currency}", *columns]]
    for name in STRATEGY_TITLES:
        costs = [column.get(name) for column in columns.values()]
        if any(cost is not None for cost in costs):
            cells = ("" if cost is None else f"{cost:,.2f}" for cost in costs)
            rows.append([formatting.format_title(name, later.thresholds if later else {}), *cells])
    return rows
