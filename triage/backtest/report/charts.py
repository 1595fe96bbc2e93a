"""One matplotlib chart for each part of the study, rendered as inline SVG.

Text from the history file or the policy belongs in the template's caption, never in a chart.
"""

import io
import re
from collections.abc import Callable
from typing import Concatenate

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from triage.analysis.cost_curves import CostCurve
from triage.analysis.regret import PriceRange
from triage.backtest.formatting import format_review_count
from triage.backtest.study.prices import RegretAnalysis, SegmentBand
from triage.backtest.study.scores import CalibrationSummary, LossCurves, PolicyComparison
from triage.backtest.study.staffing import StaffingAnalysis, StaffingScenario
from triage.backtest.study.thresholds import BudgetAnalysis, SweepSummary
from triage.formatting import format_compact_number, format_percent, format_significant_digits

_BLUE = "#2060df"
_ORANGE = "#d9730d"
_GREY = "#8794a6"
_INK = "#14202e"
_MAX_THRESHOLD_LINES = 14
_SIZE_INCHES = (380 / 72, 290 / 72)
"""380 × 290 SVG units. In the 310 px that a 360 px screen leaves, 13-unit text is 10.6 px."""

_STYLE = {
    "svg.fonttype": "none",
    "font.size": 13,
    "text.color": "#566476",
    "axes.labelcolor": "#566476",
    "axes.edgecolor": "#b7c3d3",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e2e7ee",
    "xtick.color": "#566476",
    "ytick.color": "#566476",
    "lines.markersize": 5,
    "legend.frameon": False,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 0.8,
    "legend.labelspacing": 0.2,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.2,
}


class ChartRenderer:
    """Renders the charts of one page, with element ids that are unique on it."""

    def __init__(self) -> None:
        self._chart_count = 0

    def render[**P](
        self, plot: Callable[Concatenate[Axes, P], None], *args: P.args, **kwargs: P.kwargs
    ) -> Markup:
        """Call `plot` with new axes and the other arguments, and return the `<svg>` element."""
        self._chart_count += 1
        output = io.StringIO()
        style = _STYLE | {"svg.hashsalt": str(self._chart_count)}
        with matplotlib.style.context(["default", style]):
            figure = Figure(_SIZE_INCHES, layout="constrained")
            axes = figure.add_subplot()
            plot(axes, *args, **kwargs)
            if axes.get_legend_handles_labels()[1]:
                figure.legend(loc="outside upper left", ncols=2)
            metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(output, format="svg", metadata=metadata)
        svg = output.getvalue()
        # Inline SVG needs no prolog or namespaces, and the group ids would repeat in every chart.
        return Markup(re.sub(r' xmlns(:\w+)?=".*?"|(?<=<g) id=".*?"', "", svg[svg.index("<svg") :]))


def plot_sweep(axes: Axes, sweep: SweepSummary) -> None:
    min_cost = min(sweep.in_sample_cost, sweep.formula_cost)
    approve_all_cost = sweep.costs[-1]
    max_cost = max(
        min(approve_all_cost, 4 * min_cost or approve_all_cost),
        1.5 * sweep.in_sample_cost,
        sweep.formula_cost,
    )
    axes.set(xscale="log", xlim=(sweep.thresholds[0], 1), ylim=(0, 1.08 * max_cost or 1))
    axes.plot(sweep.thresholds, sweep.costs, color=_BLUE, label="One threshold")
    axes.axhline(sweep.formula_cost, color=_ORANGE, linestyle="--", label="The formula")
    low, high = np.clip(sweep.within_5_percent, sweep.thresholds[0], 1)
    axes.axvspan(low, high, color=_BLUE, alpha=0.12, linewidth=0, label="Within 5% of best")
    if sweep.formula is not None:
        label = f"Median threshold {format_significant_digits(sweep.formula[1], 2)}"
        axes.axvline(sweep.formula[1], color=_GREY, linestyle=":", label=label)
    axes.plot(np.clip(sweep.in_sample_best, *axes.get_xlim()), sweep.in_sample_cost, "o", c=_BLUE)
    _format_axis(axes.xaxis, format_significant_digits, "Threshold")
    _format_axis(axes.yaxis, format_compact_number)


def plot_reliability(axes: Axes, calibration: CalibrationSummary) -> None:
    points = np.array([(b.predicted, b.observed, b.low, b.high) for b in calibration.bins])
    rates = points[:, :2]
    min_rate = _floor_to_decade(rates[rates > 0].min(initial=1))
    predicted, observed, low, high = np.clip(points, min_rate, 1).T
    axes.set(xscale="log", yscale="log", xlim=(min_rate, 1), ylim=(min_rate, 1))
    axes.plot([min_rate, 1], [min_rate, 1], "--", color=_GREY, label="Calibrated")
    axes.vlines(predicted, low, high, color=_BLUE, alpha=0.5)
    axes.plot(predicted, observed, "o", color=_BLUE, clip_on=False, label="Observed, 95% interval")
    _format_axis(axes.xaxis, format_percent, "Predicted probability")
    _format_axis(axes.yaxis, format_percent)


def plot_model_savings(axes: Axes, comparison: PolicyComparison, sign: int) -> None:
    """Plot the savings of `comparison` times `sign`, which is -1 to show the second column's."""
    multiples = comparison.price_multiples
    value, low, high = sign * np.array([(s.value, s.low, s.high) for s in comparison.savings]).T
    axes.set_xscale("log")
    axes.axhline(0, color=_INK, linewidth=1)
    axes.fill_between(multiples, low, high, color=_BLUE, alpha=0.12, lw=0, label="95% interval")
    axes.plot(multiples, value, ".-", color=_BLUE)
    axes.plot(1, sign * comparison.saving.value, "o", c=_ORANGE, ms=8, label="At your prices")
    _format_axis(axes.xaxis, "{:g}×".format, "Price of a missed fraud, relative to yours")
    _format_axis(axes.yaxis, format_compact_number)
    axes.set_xticks(multiples)


def plot_cost_curve(axes: Axes, curve: CostCurve, probability_cost: float) -> None:
    envelope = curve.envelope(curve.corners)
    lines = curve.lines(np.array([0.0, 1.0]))
    axes.set(xlim=(0, 1), ylim=(0, max(1.6 * envelope.max(), 0.01)))
    axes.plot(curve.corners, envelope, color=_BLUE, zorder=3, label="Best threshold")
    axes.plot([0, 1], lines[:: len(lines) // _MAX_THRESHOLD_LINES + 1].T, color=_GREY, lw=0.5)
    axes.axvline(probability_cost, color=_ORANGE, linestyle="--", label="Your prices")
    _format_axis(axes.xaxis, format_significant_digits, "Probability cost")
    _format_axis(axes.yaxis, format_percent)


def plot_losses(axes: Axes, curves: LossCurves) -> None:
    max_loss = max(1.1 * curves.score_driven.max(), 1.1 * curves.rate_driven.max(), 1)
    min_loss = _floor_to_decade(curves.score_driven_area / 3)
    axes.set(yscale="log", xlim=(0, 1), ylim=(min_loss, max_loss))
    for losses, color, label in (
        (curves.score_driven, _BLUE, "By the formula (Brier)"),
        (curves.rate_driven, _ORANGE, "By rank (AUC)"),
    ):
        axes.plot(curves.c, np.maximum(losses, min_loss), color=color, label=label)
    _format_axis(axes.xaxis, format_significant_digits, "A false decline's share of both prices")
    _format_axis(axes.yaxis, format_significant_digits)


def plot_regret(axes: Axes, regret: RegretAnalysis) -> None:
    """Plot every second price of the regret grid, so that each cell has room for its value."""
    grid = regret.policy_grid[::2, ::2]
    indices = np.arange(len(grid))

    def format_prices(prices: PriceRange) -> list[str]:
        values = np.linspace(prices.low, prices.high, len(grid))
        return [format_compact_number(value) + "×" * prices.relative for value in values]

    max_regret = 1.7 * regret.policy_worst or 1
    axes.grid(False)
    axes.pcolormesh(indices, indices, grid, cmap="Oranges", vmin=0, vmax=max_regret, ec="white")
    for (row, column), value in np.ndenumerate(grid):
        axes.text(column, row, format_compact_number(value), ha="center", va="center", c=_INK)
    axes.set_xticks(indices, format_prices(regret.false_negative))
    axes.set_yticks(indices, format_prices(regret.false_positive))
    axes.set(xlabel="True price of a missed fraud", ylabel="True price of a false decline")


def plot_band(axes: Axes, band: SegmentBand) -> None:
    edges = band.edges
    min_probability = _floor_to_decade(edges.low[edges.low > 0].min(initial=1) / 2)
    low, high, threshold = (
        np.clip(np.nan_to_num(edge, nan=1), min_probability, 1)
        for edge in (edges.low, edges.high, edges.threshold)
    )
    axes.set(xscale="log", yscale="log", xlim=edges.amount[[0, -1]], ylim=(min_probability, 1))
    for bottom, top, color, label in (
        (min_probability, low, "#1f9d7430", "Approve"),
        (low, high, "#f2b02070", "Review"),
        (high, 1, "#d9434d40", "Decline"),
    ):
        if np.any(bottom < top):
            axes.fill_between(edges.amount, bottom, top, color=color, linewidth=0, label=label)
    axes.plot(edges.amount, threshold, "--", color=_INK, linewidth=1, label="Threshold")
    _format_axis(axes.xaxis, format_compact_number, "Amount")
    _format_axis(axes.yaxis, format_percent)


def plot_savings(
    axes: Axes, staffing: StaffingAnalysis, scenarios: list[StaffingScenario], window: str
) -> None:
    break_even = staffing.break_even
    used = [scenario.used for scenario in scenarios]
    label = f"Break-even: {format_review_count(break_even.count)}"
    axes.plot(break_even.reviews, break_even.expected_saving, color=_BLUE, label="Best cases first")
    axes.axvline(break_even.count, color=_INK, linestyle="--", linewidth=1, label=label)
    axes.plot(used, [s.expected_saving for s in scenarios], "o", c=_BLUE, label="Replay, expected")
    if savings := [scenario.saving for scenario in scenarios if scenario.saving is not None]:
        axes.plot(used, savings, "D", color=_ORANGE, markersize=4, label="Replay, by labels")
    axes.set_xlim(left=0)
    _format_axis(axes.xaxis, format_compact_number, f"Reviews done per {window}")
    _format_axis(axes.yaxis, format_compact_number)


def plot_precision(axes: Axes, staffing: StaffingAnalysis, window: str) -> None:
    axes.set(xlim=(0, staffing.k[-1]), ylim=(0, 1.03))
    for precision, color, label in (
        (staffing.precision_by_score, _ORANGE, "All rows, by score"),
        (staffing.precision_by_gain, _BLUE, "The band, by gain"),
    ):
        if precision is not None:
            axes.plot(staffing.k, precision, color=color, label=label)
    _format_axis(axes.xaxis, format_compact_number, f"k, per {window}")
    _format_axis(axes.yaxis, format_percent)


def plot_budget(axes: Axes, budget: BudgetAnalysis) -> None:
    rates = budget.false_positive_rates
    axes.set(xscale="log", xlim=(rates[0], 1), ylim=(0, 1.03))
    axes.axvspan(rates[0], budget.budget, color=_BLUE, alpha=0.12, lw=0, label="Within the budget")
    axes.plot(rates, budget.recalls, color=_BLUE)
    if best := budget.best:
        rate = max(best.false_positive_rate, rates[0])
        axes.plot(rate, best.recall, "o", color=_ORANGE, clip_on=False, label="Chosen threshold")
    _format_axis(axes.xaxis, format_percent, "Share of genuine payments declined")
    _format_axis(axes.yaxis, format_percent)


def _floor_to_decade(value: float) -> float:
    """Return the lower limit of a logarithmic axis that shows `value`: from 1e-5 to 0.01."""
    return float(10 ** np.floor(np.log10(np.clip(value, 1e-5, 0.01))))


def _format_axis(axis: Axis, format_tick: Callable[[float], str], label: str = "") -> None:
    is_logarithmic = axis.get_scale() == "log"
    axis.set_major_locator(
        LogLocator(numticks=5) if is_logarithmic else MaxNLocator(5, steps=[1, 2, 5, 10])
    )
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value)))
    axis.set_label_text(label)
