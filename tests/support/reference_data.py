"""The public data sets, and the prices for which their results are known."""

from functools import cache

import polars as pl

from tests.support.policies import REVIEW
from tests.support.streams import Stream
from triage import decide, parse_policy

AMOUNT = """
[costs]
currency = "EUR"
false_positive.fixed = 5
false_negative.rate = 1
[scores]
calibrated = true
"""


@cache
def read_reference_rows(directory, name):
    return pl.read_csv(directory / f"{name}.csv.gz", infer_schema_length=None)


@cache
def read_reference_cases(directory, name):
    """Return the transactions of data set `name` that are worth a review."""
    rows = read_reference_rows(directory, name)
    columns = {field: rows[field] for field in ("score", "amount", "timestamp")}
    decisions = decide(parse_policy(REVIEW), **columns)
    return Stream(decisions.transactions.timestamp_ms, decisions.gain)[decisions.review_rows]
