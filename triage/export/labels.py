"""One row for each transaction, with the best label that is known. Times are milliseconds."""

import polars as pl

from triage.decisions.actions import ACTION_NAMES, IS_FINAL
from triage.durations import DAY_MS

LABELS = pl.Schema({"id": pl.String, "label": pl.Int8, "label_time": pl.Int64})

_REPLAYED_MS = 7 * DAY_MS


def reduce_outcomes(decisions: pl.DataFrame) -> pl.DataFrame:
    """Return each id's first decision, with the id's outcome. `decisions` must be in order.

    The outcome is a fraud verdict, else a genuine verdict, else the first final decision. This
    precedence gives the same result if an earlier result replaces the first of `decisions`.
    """
    is_first = pl.col("id").is_first_distinct()
    precedence = (
        pl.when(pl.col("reason") == "verdict")
        .then(pl.when(pl.col("action") == "decline").then(0).otherwise(1))
        .otherwise(
            pl.when(pl.col("action").is_in(ACTION_NAMES[~IS_FINAL].tolist())).then(3).otherwise(2)
        )
    )
    repeated_id_outcomes = (
        decisions.filter(pl.col("id").is_duplicated())
        .sort(precedence, maintain_order=True)
        .filter(is_first)
        .select("id", "action", "reason", "holdout_chance")
    )
    return decisions.filter(is_first).update(repeated_id_outcomes, on="id", include_nulls=True)


def attach_labels(
    rows: pl.DataFrame,
    labels: pl.DataFrame,
    as_of_ms: int,
    mature_ms: int,
    keep_age_labels: bool = False,
) -> pl.DataFrame:
    """The latest explicit label; else a verdict; else genuine, for an old enough approval.

    Of two labels with one time, the one further down wins. One that `rows` had comes first.
    With `keep_age_labels`, a row that is already genuine by age stays so, whatever `mature_ms` is.
    """
    existing_labels = rows.filter(pl.col("label_source") == "label").select(*LABELS)
    latest = pl.concat([existing_labels, labels]).sort(
        "label_time", nulls_last=False, maintain_order=True
    )
    has_label = pl.col("label").is_not_null()
    has_verdict = pl.col("reason") == "verdict"
    had_age_label = pl.col("label_source").eq_missing("age") & keep_age_labels
    is_mature = (
        (pl.col("action") == "approve")
        & (pl.col("reason") != "cancelled")
        & ((pl.col("timestamp") <= as_of_ms - mature_ms) | had_age_label)
    )
    sources = {
        "label": (has_label, pl.col("label")),
        "verdict": (has_verdict, pl.col("action") == "decline"),
        "age": (is_mature, pl.lit(0)),
    }
    return (
        rows.drop("label", "label_time")
        .join(latest.unique("id", keep="last"), on="id", how="left", maintain_order="left")
        .with_columns(
            label=pl.coalesce(
                pl.when(condition).then(x.cast(pl.Int8)) for condition, x in sources.values()
            ),
            label_source=pl.coalesce(
                pl.when(condition).then(pl.lit(name)) for name, (condition, _) in sources.items()
            ),
            as_of=pl.lit(as_of_ms, pl.Int64),
        )
    )


def compute_label_horizon_ms(wall_ms: int, transaction_ms: int | None, label_ms: int | None) -> int:
    """Now, unless the latest transaction and the latest label are both long past.

    That is a replay. It knows nothing of what came later, and the wall clock would call its
    youngest approvals genuine before their chargebacks have been replayed.
    """
    if transaction_ms is None or label_ms is None:
        return wall_ms
    latest_ms = max(transaction_ms, label_ms)
    return latest_ms if latest_ms < wall_ms - _REPLAYED_MS else wall_ms
