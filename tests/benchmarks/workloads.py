"""Benchmark input: seeded transactions in two message shapes, and their policy."""

import itertools
import json
import time
from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
import polars as pl

from tests.benchmarks.checking import CAPACITY, add_cost_columns
from tests.benchmarks.formats import SCHEMA_FORMATS
from tests.support.policies import REVIEW

POLICY = f"""{REVIEW}deadline = "24h"

[capacity]
reviews = {CAPACITY}
window = "1d"
timezone = "UTC"
"""
NESTED_PATHS = """
[input]
id = "payment.id"
amount = "payment.amount.value"
currency = "payment.amount.currency"
timestamp = "payment.created_at"
score = "risk.score"
model_version = "risk.model_version"
"""
PASS_THROUGH = """
[input]
pass_through = ["merchant", "currency"]
"""
VARIANTS = {  # Of the flat shape, and for fraud-triage only.
    "avro": "in Avro",
    "protobuf": "in Protobuf",
    "traced": "with a traceparent header",
    "pass-through": "with two passed-through fields",
}
TEMPLATES = {
    "flat": (
        '{"id":"%s","score":%.6f,"amount":%.2f,"currency":"EUR","timestamp":"%sZ",'
        '"model_version":"v7",%s}'
    ),
    "nested": (
        '{"payment":{"id":"%s","amount":{"value":%.2f,"currency":"EUR"},"created_at":"%sZ"},'
        '"risk":{"score":%.6f,"model_version":"v7"},%s}'
    ),
}
COLUMNS = {"flat": ("id", "score", "amount", "time"), "nested": ("id", "amount", "time", "score")}


@dataclass(frozen=True)
class Traffic:
    transactions: pl.DataFrame
    keys: list[bytes]
    values: list[bytes]
    headers: list[list[tuple[str, bytes]]] | None = None

    def __len__(self):
        return len(self.keys)

    def head(self, event_count):
        return Traffic(
            self.transactions.head(event_count),
            self.keys[:event_count],
            self.values[:event_count],
            self.headers and self.headers[:event_count],
        )


@dataclass(frozen=True)
class Workload:
    shape: str
    band_percent: int
    partitions: int
    variant: str | None = None

    @property
    def name(self):
        return self.variant or f"{self.shape}-{self.band_percent}pct-{self.partitions}p"

    @property
    def description(self):
        shape = {"flat": "150-byte flat", "nested": "2 KB nested"}[self.shape]
        partitions = f"{self.partitions} partition{'s' * (self.partitions > 1)}"
        messages = f"{shape} messages {VARIANTS.get(self.variant, '')}".strip()
        return f"{messages}, {self.band_percent}% in the band, {partitions}"

    @property
    def policy(self):
        if self.variant == "pass-through":
            return POLICY + PASS_THROUGH
        return POLICY + NESTED_PATHS * (self.shape == "nested")

    def generate_traffic(self, event_count, seed):
        """Generate `event_count` transactions over the last 10 s. IDs are unique per `seed`."""
        now_ms = int(time.time() * 1000)
        times = np.linspace(now_ms - 10_000, now_ms, event_count).astype(np.int64)
        transactions = _sample_transactions(
            event_count, self.band_percent / 100, seed
        ).with_columns(
            id=pl.Series([f"tx-{seed:02}-{row:08}" for row in range(event_count)]),
            timestamp_ms=times,
        )
        formatted = transactions.with_columns(
            time=pl.col("timestamp_ms").cast(pl.Datetime("ms")).dt.strftime("%FT%T%.3f")
        )
        columns = [formatted[name].to_list() for name in COLUMNS[self.shape]]
        rows = zip(*columns, itertools.cycle(_generate_unused_fields(self.shape)))
        template = TEMPLATES[self.shape]
        values = [(template % row).encode() for row in rows]
        if self.variant in SCHEMA_FORMATS:
            _, encode_values = SCHEMA_FORMATS[self.variant]
            values = encode_values(map(_parse_record, values))
        keys = transactions["id"].cast(pl.Binary).to_list()
        headers = _generate_trace_headers(event_count, seed) if self.variant == "traced" else None
        return Traffic(transactions, keys, values, headers)


WORKLOADS = {
    workload.name: workload
    for workload in itertools.starmap(
        Workload, itertools.product(("flat", "nested"), (1, 20), (1, 64))
    )
} | {variant: Workload("flat", 1, 1, variant) for variant in VARIANTS}
PRIMARY_WORKLOAD = WORKLOADS["flat-1pct-1p"]


def _parse_record(value):
    record = json.loads(value)
    return record | {"timestamp": datetime.fromisoformat(record["timestamp"])}


def _generate_trace_headers(event_count, seed):
    digits = np.random.default_rng(seed).bytes(24 * event_count).hex().encode()
    return [
        [
            (
                "traceparent",
                b"00-%b-%b-01" % (digits[start : start + 32], digits[start + 32 : start + 48]),
            )
        ]
        for start in range(0, len(digits), 48)
    ]


def _sample_transactions(event_count, band_share, seed):
    rng = np.random.default_rng(seed)
    in_band_count = round(event_count * band_share)

    def sample_rows(row_count, sample_scores, row_filter):
        size = 4 * row_count + 100
        amounts = rng.lognormal(3.8, 1.1, size).round(2)
        candidates = pl.DataFrame({"score": sample_scores(size).round(6), "amount": amounts})
        # On a boundary, two correct implementations may round to different actions.
        is_off_boundary = (pl.col("score") - pl.col("threshold")).abs() > 1e-9
        return (
            add_cost_columns(candidates)
            .filter(row_filter, is_off_boundary)
            .select("score", "amount")
            .head(row_count)
        )

    def sample_mostly_genuine_scores(size):
        low_scores = rng.beta(0.5, 100, size)
        return np.where(rng.random(size) < 0.005, 1 - low_scores, low_scores)

    transactions = pl.concat(
        [
            sample_rows(in_band_count, rng.random, pl.col("gain") > 1e-6),
            sample_rows(
                event_count - in_band_count, sample_mostly_genuine_scores, pl.col("gain") < -1e-6
            ),
        ]
    )
    return transactions[rng.permutation(event_count)]


@cache
def _generate_unused_fields(shape):
    """Return JSON fragments of fields that no target reads, varied to limit compression."""
    rng = np.random.default_rng(0)

    def generate_fields():
        merchant = {"merchant": f"m-{rng.integers(100_000):05}"}
        if shape == "flat":
            return merchant
        return merchant | {
            "customer": {
                "id": rng.bytes(12).hex(),
                "address": {"street": "1 Example Street", "city": "Lyon", "country": "FR"},
                "device": {"fingerprint": rng.bytes(32).hex(), "mobile": True},
            },
            "items": [
                {"sku": rng.bytes(6).hex(), "quantity": 1, "price": round(price, 2)}
                for price in rng.uniform(1, 99, 6)
            ],
            "features": {
                f"feature_{index:02}": round(value, 5)
                for index, value in enumerate(rng.normal(size=60))
            },
        }

    return [json.dumps(generate_fields(), separators=(",", ":"))[1:-1] for _ in range(2000)]
