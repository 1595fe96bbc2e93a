"""Generate dashboards/fraud-triage.json: `python -m deploy.grafana.dashboard`."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableRefresh

from deploy.grafana.panels import (
    DATASOURCE,
    build_stat_panel,
    build_time_series_panel,
    query_increase,
    query_max,
    query_quantiles,
    query_rate,
    query_sum,
    select_series,
)

OUTPUT_PATH = Path(__file__).with_name("dashboards") / "fraud-triage.json"

FIRST_DECISION_FILTER = 'reason!~"verdict|expired|cancelled"'
HALF_THRESHOLD_FILTER = 'baseline="threshold_0_5"'
MONEY_UNIT = "locale"


def build_cost_panels() -> Iterator[Any]:
    # An expired case loses the review gain that its first decision's expected cost included.
    expired_gain = query_increase("gain_total", 'fate="expired"')
    cost = f"({query_increase('expected_cost_total')} + {expired_gain})"
    # These have reason="list", so FIRST_DECISION_FILTER matches them and they are subtracted.
    blocked_expiries = query_increase("blocked_expiries_total")
    decided = f"({query_increase('decisions_total', FIRST_DECISION_FILTER)} - {blocked_expiries})"
    declines = query_increase("decisions_total", FIRST_DECISION_FILTER, 'action="decline"')
    declined = f"({declines} - {blocked_expiries})"
    yield build_stat_panel(
        "Saved against a 0.5 threshold",
        f"{query_increase('baseline_cost_total', HALF_THRESHOLD_FILTER)} - {cost}",
        MONEY_UNIT,
        "Expected, by the model's probabilities, in the period shown and the policy's currency.",
    )
    yield build_stat_panel(
        "Expected cost", cost, MONEY_UNIT, "Missed frauds, false declines and reviews."
    )
    yield build_stat_panel(
        "Amount decided", query_increase("amount_total"), MONEY_UNIT, "In the period shown."
    )
    yield build_stat_panel(
        "Transactions", decided, "locale", "Decisions, excluding the final decisions of cases."
    )
    yield build_stat_panel(
        "Declined", f"{declined} / {decided}", "percentunit", "At their first decision."
    )
    yield build_stat_panel(
        "Active policy",
        query_max("policy_info", by="version, currency"),
        "none",
        "Two versions mean that workers disagree.",
        name="{{version}} ({{currency}})",
    )
    yield build_time_series_panel(
        "Expected cost per hour",
        {
            "this policy": f"3600 * {query_rate('expected_cost_total')}",
            "{{baseline}}": f"3600 * {query_rate('baseline_cost_total', by='baseline')}",
        },
        MONEY_UNIT,
        "Compared with the baseline rules on the same transactions.",
    )
    not_approved = query_rate(
        "decisions_total", FIRST_DECISION_FILTER, 'action!="approve"', by="action"
    )
    decision_rate = query_rate("decisions_total", FIRST_DECISION_FILTER)
    yield build_time_series_panel(
        "Share declined and reviewed",
        {"{{action}}": f"{not_approved} / on () group_left {decision_rate}"},
        "percentunit",
        "The rest is approved.",
        stacked=True,
    )
    reasons = query_rate("decisions_total", 'reason!="threshold"', by="reason")
    yield build_time_series_panel(
        "Reasons other than the threshold, per minute",
        {"{{reason}}": f"60 * {reasons} > 0"},
        "short",
        "The review band, closed cases, lists, the brake and the holdout.",
        stacked=True,
    )


def build_capacity_panels() -> Iterator[Any]:
    limit = f"({query_max('capacity_reviews')} < +Inf)"
    yield build_time_series_panel(
        "Slots in this window",
        {
            "used": query_max("capacity_used"),
            "limit": limit,
            "at an even pace": f"{limit} * {query_max('window_elapsed_ratio')}",
        },
        "short",
        "Pacing may run behind an even pace, to keep slots for better cases.",
    )
    yield build_time_series_panel(
        "Needed to win a slot",
        {"needed": f"{query_max('capacity_needed_to_win')} < +Inf"},
        "short",
        "The gain or, ranked by score, the probability. A gap means that nothing can win.",
    )
    yield build_time_series_panel(
        "Gain from review, per hour",
        {"{{fate}}": f"3600 * {query_rate('gain_total', by='fate')}"},
        MONEY_UNIT,
        "turned_away is the upper bound on what more capacity could save.",
    )
    yield build_time_series_panel(
        "Open cases", {"cases": query_max("queue_cases")}, "short", "Claimed cases included."
    )
    yield build_time_series_panel(
        "The case that expires next",
        {
            "age": query_max("queue_age_seconds"),
            "time left": f"{query_max('queue_next_deadline_seconds')} < +Inf",
        },
        "s",
        "At its deadline it gets its two-way action.",
    )
    yield build_time_series_panel(
        "Time to close a case",
        query_quantiles("case_seconds", 0.5, 0.95),
        "s",
        "Expiries included.",
    )


def build_throughput_panels() -> Iterator[Any]:
    yield build_time_series_panel(
        "Decisions per second",
        {"{{action}}": query_rate("decisions_total", by="action")},
        "short",
        "Every message on the decisions topic.",
        stacked=True,
    )
    yield build_time_series_panel(
        "Lag in seconds",
        {"maximum": query_max("consumer_lag_seconds")},
        "s",
        "Of the slowest worker.",
    )
    yield build_time_series_panel(
        "Lag in messages",
        {"{{instance}}": query_sum("consumer_lag_messages", by="instance")},
        "short",
        "Each worker counts its own partitions.",
        stacked=True,
    )
    yield build_time_series_panel(
        "Decision latency",
        query_quantiles("decision_latency_seconds", 0.5, 0.99),
        "s",
        "From a message's Kafka timestamp to the commit of its decision.",
    )
    yield build_time_series_panel(
        "Dead letters per minute",
        {
            "all": f"60 * {query_rate('dead_letters_total')}",
            "{{reason}}": f"60 * {query_rate('dead_letters_total', by='reason')} > 0",
        },
        "short",
        "Messages that got no decision, by the field or error.",
    )
    yield build_time_series_panel(
        "Workers that reach each dependency",
        {
            "{{dependency}}": query_sum("dependency_up", by="dependency"),
            "all workers": f"count({select_series('partitions')})",
        },
        "none",
        "The lines coincide while every dependency is reachable.",
    )
    yield build_time_series_panel(
        "Recoveries per minute",
        {
            "batches retried": f"60 * {query_rate('aborted_batches_total')}",
            "Redis rebuilt": f"60 * {query_rate('redis_restores_total')}",
        },
        "short",
        "A few batches are retried when workers join or leave.",
    )
    yield build_time_series_panel(
        "CPU",
        {"{{instance}}": query_rate("process_cpu_seconds_total", by="instance")},
        "percentunit",
        "Of one core. Near 100%, add a worker.",
    )
    yield build_time_series_panel(
        "Memory",
        {"{{instance}}": query_sum("process_resident_memory_bytes", by="instance")},
        "bytes",
        "It grows with the number of open and recent cases.",
    )


def build_model_panels() -> Iterator[Any]:
    model = "model_version"
    scored_rate = query_rate("probability_count", by=model)
    yield build_time_series_panel(
        "Transactions per second, by model",
        {"{{model_version}}": scored_rate},
        "short",
        "A new version shows at once.",
        stacked=True,
    )
    yield build_time_series_panel(
        "Mean probability, by model",
        {"{{model_version}}": f"{query_rate('probability_sum', by=model)} / {scored_rate}"},
        "percentunit",
        "A shift in the scores shows here before any label.",
    )
    yield build_time_series_panel(
        "Expected and realised loss",
        {"{{model_version}} {{kind}}": query_max("model_loss", by=f"{model}, kind")},
        MONEY_UNIT,
        "On approved transactions, as `fraud-triage monitor` last found. Empty until it has run.",
    )


def build_safeguard_panels() -> Iterator[Any]:
    yield build_time_series_panel(
        "Brake",
        {"decline rate": query_max("brake_decline_ratio"), "tripped": query_max("brake_tripped")},
        "percentunit",
        "The highest among the workers. Zero without a [brake] in the policy.",
    )
    disagreement_rate = " or ".join(
        query_rate(
            "shadow_decisions_total", f'live="{live}"', f'shadow!="{live}"', by="live, shadow"
        )
        for live in ("approve", "decline", "review")
    )
    yield build_time_series_panel(
        "Where the shadow disagrees, per minute",
        {"{{live}} → {{shadow}}": f"60 * ({disagreement_rate})"},
        "short",
        "The live action, and the one that the shadow policy would have taken.",
        stacked=True,
    ).span(6)
    yield build_time_series_panel(
        "What the shadow would have saved",
        {"if the {{view}} policy is right": query_sum("shadow_saving", by="view")},
        MONEY_UNIT,
        "Since each worker's start. `fraud-triage shadow show` has the whole run.",
    ).span(6)
    yield build_time_series_panel(
        "Values on lists", {"{{list}}": query_max("list_values", by="list")}, "short", "Unexpired."
    ).span(4)


ROWS = {
    "Money and decisions": build_cost_panels,
    "Capacity and the queue": build_capacity_panels,
    "Throughput and health": build_throughput_panels,
    "Models": build_model_panels,
    "Brake, shadow and lists": build_safeguard_panels,
}


def _build_label_variable(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def render_json() -> str:
    policy_change_query = (
        f"1000 * max by (version) ({select_series('policy_changed_timestamp_seconds')}"
        f" * on (instance) group_left (version) {select_series('policy_info')})"
    )
    builder = (
        dashboard.Dashboard("Fraud triage")
        .uid("fraud-triage")
        .tags(["fraud-triage"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(_build_label_variable("namespace", "triage_policy_info"))
        .with_variable(_build_label_variable("job", 'triage_policy_info{namespace="$namespace"}'))
        .annotation(
            dashboard.AnnotationQuery()
            .name("Policy changes")
            .datasource(DATASOURCE)
            .icon_color("purple")
            .expr(policy_change_query)
            .title_format("Policy {{version}} became active")
            .use_value_for_time(True)
        )
    )
    panel_ids = count(1)
    for title, build_panels in ROWS.items():
        builder.with_row(dashboard.Row(title).id(next(panel_ids)))
        for panel in build_panels():
            builder.with_panel(panel.id(next(panel_ids)))
    return JSONEncoder(sort_keys=True, indent=1).encode(builder.build()) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_json())
