"""Measure CPU cost by message shape: `python -m tests.benchmarks.decoding`. Needs no server.

Times the shape-dependent work between a poll and a commit: decoding, field validation, deciding,
JSON encoding and dead letters. Kafka's cost is the same for all shapes and is excluded, so the
ratios of a full worker are closer to 1. Runs are interleaved, and the minimum time is reported.
"""

import gc
import io
import json
import random
import time
from functools import partial

import fastavro

from tests.support.http_servers import MockSchemaRegistry
from tests.support.messages import make_message
from tests.support.policies import PRICES
from tests.support.schema_frames import encode_avro, make_avro_schema
from triage import parse_policy
from triage.decisions.batch import decide_transactions
from triage.transactions.batch import read_transactions
from worker.kafka.dead_letters import build_dead_letters
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.serde.registry import SchemaRegistry
from worker.messages import build_decision_messages, encode

ROW_COUNT = 10_000
ROUND_COUNT = 25
NESTED_PATHS = (
    '[input]\nid = "payment.ref"\namount = "payment.total"\nscore = "risk.value"\ntimestamp = "at"'
)
SCHEMA = make_avro_schema("Payment", id="string", score="double", amount="double", timestamp="long")


def generate_transactions():
    rng = random.Random(1)
    return [
        {
            "id": f"tx-{index:08}",
            "score": round(rng.random() ** 8, 4),
            "amount": round(rng.lognormvariate(4, 1), 2),
            "timestamp": 1_767_268_800_000 + index,
        }
        for index in range(ROW_COUNT)
    ]


def nest_fields(flat):
    payment = {"ref": flat["id"], "total": flat["amount"]}
    return {"payment": payment, "risk": {"value": flat["score"]}, "at": flat["timestamp"]}


def pad_to_same_length(flat, other):
    padding = len(json.dumps(other)) - len(json.dumps(flat | {"note": ""}))
    return flat | {"note": "x" * padding}


def inject_invalid_values(values):
    """Replace 1% of `values` with invalid messages, cycling through four error types."""
    invalid_values = [
        b"{broken",
        values[0] | {"score": "high"},
        {"score": 0.1},
        values[0] | {"amount": -1},
    ]
    return [
        invalid_values[index // 100 % 4] if index % 100 == 50 else value
        for index, value in enumerate(values)
    ]


def process_batch(decoder, policy, messages):
    decoded = decoder(messages)
    transactions, rejections = read_transactions(decoded.columns, policy)
    decisions = decide_transactions(transactions, policy)
    output = list(map(encode, build_decision_messages(decisions, decoded.columns)))
    rejected = decoded.unreadable + [
        (decoded.messages[row], rejection) for row, rejection in rejections.items()
    ]
    assert len(build_dead_letters("letters", rejected).keys) + len(output) == ROW_COUNT
    assert len(output) >= 0.99 * ROW_COUNT


def decode_with_fastavro(values):
    schema = fastavro.parse_schema(SCHEMA)
    return [fastavro.schemaless_reader(io.BytesIO(value[5:]), schema) for value in values]


def measure_min_cpu_seconds(jobs):
    min_seconds = dict.fromkeys(jobs, float("inf"))
    gc.disable()
    for _ in range(ROUND_COUNT):
        for name, job in jobs.items():
            start_s = time.thread_time()
            job()
            min_seconds[name] = min(min_seconds[name], time.thread_time() - start_s)
    return min_seconds


def main():
    transactions = generate_transactions()
    flat = [pad_to_same_length(value, nest_fields(value)) for value in transactions]
    with MockSchemaRegistry() as server:
        frame = server.register(SCHEMA)
        registry = SchemaRegistry({"url": server.url})
        framed = [encode_avro(frame, SCHEMA, value) for value in transactions]
        shapes = {
            "flat": (flat, ""),
            "nested and renamed": (list(map(nest_fields, transactions)), NESTED_PATHS),
            "1% bad": (inject_invalid_values(flat), ""),
            "Avro": (framed, ""),
        }
        jobs = {"bare": partial(decode_with_fastavro, framed)}
        for name, (values, paths) in shapes.items():
            policy = parse_policy(PRICES + paths)
            decoder = BatchDecoder(policy, registry)
            messages = list(map(make_message, values))
            jobs[name] = partial(process_batch, decoder, policy, messages)
            jobs[name, "decode only"] = partial(decoder, messages)
        seconds = measure_min_cpu_seconds(jobs)
    print("| messages | decided per CPU-second | against flat | decoded per CPU-second |")
    print("|---|---|---|---|")
    for name in shapes:
        decision_rate = ROW_COUNT / seconds[name]
        decode_rate = ROW_COUNT / seconds[name, "decode only"]
        ratio = seconds["flat"] / seconds[name]
        print(f"| {name} | {decision_rate:,.0f} | {ratio:.2f} | {decode_rate:,.0f} |")
    print(f"| Avro in a bare fastavro loop | | | {ROW_COUNT / seconds['bare']:,.0f} |")


if __name__ == "__main__":
    main()
