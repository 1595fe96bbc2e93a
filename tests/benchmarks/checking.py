"""Check a target's output against an independent implementation of the decision rule."""

import polars as pl

CAPACITY = 5000
MONEY_TOLERANCE = 0.00501  # Allows rounding to cents.
PROBABILITY_TOLERANCE = 0.0000501  # Allows rounding to four decimal places.
TOLERANCES = {
    "probability": PROBABILITY_TOLERANCE,
    "threshold": PROBABILITY_TOLERANCE,
    "cost_fp": MONEY_TOLERANCE,
    "cost_fn": MONEY_TOLERANCE,
    "expected_cost": MONEY_TOLERANCE,
    "score": 1e-12,
    "amount": 1e-9,
}
EXACT_FIELDS = {
    "action": pl.String,
    "final": pl.Boolean,
    "reason": pl.String,
    "model_version": pl.String,
    "timestamp_ms": pl.Int64,
}
SCHEMA = {
    "id": pl.String,
    "policy_version": pl.String,
    **EXACT_FIELDS,
    **dict.fromkeys(TOLERANCES, pl.Float64),
}


class OutputMismatchError(Exception):
    pass


def add_cost_columns(transactions):
    probability = pl.col("score")
    fp_cost = 10 + 0.1 * pl.col("amount")
    fn_cost = 15 + pl.col("amount")
    approve = probability * fn_cost
    decline = (1 - probability) * fp_cost
    review = 3 + 0.05 * approve + 0.02 * decline
    automatic = pl.min_horizontal(approve, decline)
    return transactions.with_columns(
        probability=probability,
        cost_fp=fp_cost,
        cost_fn=fn_cost,
        threshold=fp_cost / (fp_cost + fn_cost),
        two_way=pl.when(decline <= approve).then(pl.lit("decline")).otherwise(pl.lit("approve")),
        automatic_cost=automatic,
        review_cost=review,
        gain=automatic - review,
    )


def check_copies(traffic, keys, values):
    if len(keys) != len(traffic) or dict(zip(keys, values)) != dict(
        zip(traffic.keys, traffic.values)
    ):
        raise OutputMismatchError("The copies differ from the input.")


def check_decisions(traffic, keys, values, capacity=None):
    """Require one correct decision per transaction in `traffic`, and return the review count.

    If `capacity` is set, a transaction in the review band may get its two-way action instead.
    """
    actual = pl.read_ndjson(b"\n".join(values), schema=SCHEMA).with_columns(key=pl.Series(keys))
    if not actual["id"].sort().equals(traffic.transactions["id"].sort()):
        distinct_count = actual["id"].n_unique()
        raise OutputMismatchError(
            f"Expected one decision for each of {len(traffic)} IDs, "
            f"got {len(actual)} decisions for {distinct_count} IDs."
        )

    in_band = pl.col("gain") > 0
    reviewed = in_band & (pl.col("action_actual") == "review") if capacity else in_band
    rows = (
        add_cost_columns(traffic.transactions)
        .join(actual.rename(lambda name: name if name == "id" else f"{name}_actual"), on="id")
        .with_columns(
            action=pl.when(reviewed).then(pl.lit("review")).otherwise("two_way"),
            final=~reviewed,
            reason=pl.when(reviewed)
            .then(pl.lit("uncertain"))
            .when(in_band)
            .then(pl.lit("capacity"))
            .otherwise(pl.lit("threshold")),
            expected_cost=pl.when(reviewed).then("review_cost").otherwise("automatic_cost"),
            model_version=pl.lit("v7"),
        )
    )
    match_expressions = {
        **{field: pl.col(field) == pl.col(f"{field}_actual") for field in EXACT_FIELDS},
        **{
            field: (pl.col(field) - pl.col(f"{field}_actual")).abs() <= tolerance
            for field, tolerance in TOLERANCES.items()
        },
        "key": pl.col("key_actual") == pl.col("id").cast(pl.Binary),
        "policy_version": pl.col("policy_version_actual") != "",
    }
    for field, is_match in match_expressions.items():
        mismatches = rows.filter(~is_match.fill_null(False))
        if len(mismatches):
            raise OutputMismatchError(
                f"{field} differs in {len(mismatches)} rows: {mismatches.row(0, named=True)}"
            )

    review_count = (rows["action"] == "review").sum()
    if capacity and review_count > capacity:
        raise OutputMismatchError(f"{review_count} reviews exceed capacity={capacity}.")
    return review_count
