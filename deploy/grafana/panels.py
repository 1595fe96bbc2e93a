"""PromQL and panel builders for the dashboard. Every query is scoped to one deployment."""

from grafana_foundation_sdk.builders import common, prometheus, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import FieldColor
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue, FieldColorModeId

DATASOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
_ACTION_COLORS = {"approve": "green", "decline": "red", "review": "orange"}


def select_series(name: str, *labels: str) -> str:
    selectors = ", ".join(['namespace="$namespace"', 'job="$job"', *labels])
    return f"{name if name.startswith('process_') else f'triage_{name}'}{{{selectors}}}"


def _aggregate(function: str, by: str, expression: str) -> str:
    return f"{function} by ({by}) ({expression})" if by else f"{function}({expression})"


def query_rate(name: str, *labels: str, by: str = "") -> str:
    """Return PromQL for the per-second rate of counter `name`, summed over workers."""
    return _aggregate("sum", by, f"rate({select_series(name, *labels)}[$__rate_interval])")


def query_increase(name: str, *labels: str, by: str = "") -> str:
    """Return PromQL for the increase of counter `name` in the time range, summed over workers.

    `increase` misses what precedes the first scrape, so a worker that started in the range, and
    has not restarted, contributes its last value instead.
    """
    samples = f"{select_series(name, *labels)}[$__range]"
    start_time = f"min_over_time({select_series('process_start_time_seconds')}[$__range])"
    total_since_start = (
        f"last_over_time({samples}) and resets({samples}) == 0"
        f" and on (instance) {start_time} > time() - $__range_s"
    )
    return _aggregate("sum", by, f"({total_since_start}) or increase({samples})")


def query_max(name: str, *labels: str, by: str = "") -> str:
    """Return PromQL for the maximum of gauge `name`: a replicated value, or the worst worker's."""
    return _aggregate("max", by, select_series(name, *labels))


def query_sum(name: str, by: str = "") -> str:
    """Return PromQL for the sum of per-worker gauge `name`."""
    return _aggregate("sum", by, select_series(name))


def query_quantiles(name: str, *levels: float) -> dict[str, str]:
    buckets = query_rate(f"{name}_bucket", by="le")
    return {f"p{100 * level:g}": f"histogram_quantile({level}, {buckets})" for level in levels}


def build_stat_panel(
    title: str, query: str, unit: str, description: str, name: str = ""
) -> stat.Panel:
    """Build a stat panel for `query`. If `name` is set, it is shown instead of the value."""
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).legend_format(name).instant())
        .unit(unit)
        .decimals(1 if unit == "percentunit" else 0)
        .text_mode(options.BigValueTextMode.NAME if name else options.BigValueTextMode.VALUE)
        .color_mode(options.BigValueColorMode.NONE)
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .span(4)
        .height(4)
    )


def build_time_series_panel(
    title: str, queries: dict[str, str], unit: str, description: str, stacked: bool = False
) -> timeseries.Panel:
    """Build a time series panel. `queries` maps each legend format to its PromQL."""
    stacking = options.StackingMode.NORMAL if stacked else options.StackingMode.NONE
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(DATASOURCE)
        .unit(unit)
        .axis_soft_min(0)
        .line_width(2)
        .fill_opacity(40 if stacked else 8)
        .show_points(options.VisibilityMode.NEVER)
        .stacking(common.StackingConfig().mode(stacking))
        .color_scheme(FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .span(8)
        .height(8)
    )
    for ref_id, (legend, query) in zip("ABCDEF", queries.items()):
        target = prometheus.Dataquery().ref_id(ref_id).expr(query).legend_format(legend).range()
        panel.with_target(target)
    for action, color in _ACTION_COLORS.items() if "{{action}}" in queries else ():
        color_override = DynamicConfigValue("color", {"mode": "fixed", "fixedColor": color})
        panel.override_by_name(action, [color_override])
    return panel
