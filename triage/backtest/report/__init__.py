"""Render a backtest as one self-contained HTML page without scripts."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from triage.backtest import formatting
from triage.backtest.report import charts
from triage.backtest.study import Study
from triage.backtest.summary import Backtest, Summary
from triage.formatting import (
    format_money,
    format_percent,
    format_significant_digits,
    format_window_name,
)


def render_report(backtest: Backtest, summary: Summary, study: Study) -> str:
    """Return the HTML report of `backtest`, given its `summary` and `study`."""
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    policy = backtest.replay.policy
    environment.filters |= {
        "money": format_money,
        "money_with_currency": lambda value: formatting.format_amount(value, summary.currency),
        "count": "{:,.0f}".format,
        "review_count": formatting.format_review_count,
        "digits": format_significant_digits,
        "percent": format_percent,
        "threshold": formatting.format_threshold,
        "strategy_title": lambda name: formatting.format_title(name, backtest.thresholds),
        "price": lambda price: formatting.format_price(price, summary.currency),
    }
    environment.globals |= {
        "charts": charts,
        "render_chart": charts.ChartRenderer().render,
        "outcome_rows": formatting.build_outcome_rows(summary),
        "row_price_count": backtest.row_price_count,
        "summary": summary,
        "study": study,
        "policy": policy,
        "split": backtest.split,
        "file": backtest.replay.history.path.name,
        "period": formatting.format_period(
            summary.from_ms, summary.to_ms, policy.capacity.timezone
        ),
        "window": format_window_name(policy.capacity),
        "currency": summary.currency,
    }
    return environment.get_template("report.html").render()
