"""Input message formats on real Kafka. The tests share one worker."""

import json
import random
import time
from functools import reduce

import pytest

from tests.support.message_limits import allow_large_messages
from tests.support.operations import apply_policy, wait_for_metric
from tests.support.policies import PRICES, make_policy_toml
from tests.support.services import Deployment, wait_until

CARD_NUMBER = "4111111111111111"
TRACEPARENT = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
NOON_MS = 1767268800000  # 2026-01-01T12:00:00Z
SENT_MS = int(time.time() * 1000) - 60_000
RATES_POLICY = PRICES.replace(
    "[scores]", "exchange_rates = { USD = 0.5, JPY = 1, KWD = 1, IDR = 1, HUF = 1 }\n[scores]"
)
PERCENT_POLICY = f"""{RATES_POLICY}
scale = 100
missing = 0.002
[input]
amount_unit = "minor"
minor_digits = {{ HUF = 0 }}
timezone = "Europe/Paris"
"""


def make_input_policy(**paths):
    return PRICES + "[input]\n" + "".join(f'{field} = "{path}"\n' for field, path in paths.items())


NESTED_POLICY = make_input_policy(id="payment.id", amount="payment.total", score="risk.score")
DEBEZIUM_POLICY = make_input_policy(
    id="@key", amount="payload.after.amount", score="payload.after.score", timestamp="payload.ts_ms"
)
CLOUD_EVENTS_POLICY = make_input_policy(
    id="data.id", amount="data.amount", score="data.score", timestamp="time"
)


def make_transaction(**overrides):
    fields = {"id": "tx", "score": 0.5, "amount": 100} | overrides
    return {key: value for key, value in fields.items() if value is not ...}


def expect_dead_letter(reason, detail=""):
    return {"dead letter": reason, "detail": detail}


DEEPLY_NESTED = reduce(lambda nested, _: [nested], range(600), [])
CASES = {
    "paths": (
        NESTED_POLICY,
        {"payment": {"id": 42, "total": "19.90"}, "risk": {"score": 0.3}},
        {"id": "42", "amount": 19.9, "probability": 0.3},
    ),
    "long id": (RATES_POLICY, make_transaction(id=9007199254740993), {"id": "9007199254740993"}),
    "score as text": (RATES_POLICY, make_transaction(score="0.87"), {"probability": 0.87}),
    "percent": (PERCENT_POLICY, make_transaction(score=87), {"probability": 0.87, "score": 87}),
    "percent without scale": (
        RATES_POLICY,
        make_transaction(score=87),
        expect_dead_letter("score", "scale"),
    ),
    "null score": (
        RATES_POLICY,
        make_transaction(score=None),
        expect_dead_letter("score", "missing"),
    ),
    "absent score": (
        RATES_POLICY,
        make_transaction(score=...),
        expect_dead_letter("score", "missing"),
    ),
    "no-score value": (
        RATES_POLICY,
        make_transaction(score=-1),
        expect_dead_letter("score", "missing"),
    ),
    "null score with missing": (
        PERCENT_POLICY,
        make_transaction(score=None),
        {"probability": 0.002},
    ),
    "absent score with missing": (
        PERCENT_POLICY,
        make_transaction(score=...),
        {"probability": 0.002},
    ),
    "no-score value with missing": (
        PERCENT_POLICY,
        make_transaction(score=-1),
        {"probability": 0.002},
    ),
    "minor EUR": (PERCENT_POLICY, make_transaction(amount=1990, currency="EUR"), {"amount": 19.9}),
    "minor JPY": (PERCENT_POLICY, make_transaction(amount=1990, currency="JPY"), {"amount": 1990}),
    "minor KWD": (PERCENT_POLICY, make_transaction(amount=1990, currency="KWD"), {"amount": 1.99}),
    "minor IDR": (PERCENT_POLICY, make_transaction(amount=1990, currency="IDR"), {"amount": 19.9}),
    "minor digits of the policy": (
        PERCENT_POLICY,
        make_transaction(amount=1990, currency="HUF"),
        {"amount": 1990},
    ),
    "unknown currency": (
        PERCENT_POLICY,
        make_transaction(currency="QQQ"),
        expect_dead_letter("currency", "ISO 4217"),
    ),
    "lower-case currency": (RATES_POLICY, make_transaction(currency="eur"), {"amount": 100}),
    "numeric currency": (RATES_POLICY, make_transaction(currency=978), {"amount": 100}),
    "currency with a rate": (RATES_POLICY, make_transaction(currency="USD"), {"amount": 50}),
    "currency without a rate": (
        RATES_POLICY,
        make_transaction(currency="GBP"),
        expect_dead_letter("currency", "exchange_rates"),
    ),
    "card check": (
        RATES_POLICY,
        make_transaction(amount=0),
        {"action": "decline", "threshold": 0.4},
    ),
    "time with offset": (
        RATES_POLICY,
        make_transaction(timestamp="2026-01-01T13:00:00+01:00"),
        {"timestamp_ms": NOON_MS},
    ),
    "time with a space": (
        RATES_POLICY,
        make_transaction(timestamp="2026-01-01 12:00:00"),
        {"timestamp_ms": NOON_MS},
    ),
    "local time": (
        PERCENT_POLICY,
        make_transaction(timestamp="2026-01-01T13:00:00"),
        {"timestamp_ms": NOON_MS},
    ),
    "seconds": (
        RATES_POLICY,
        make_transaction(timestamp=NOON_MS // 1000),
        {"timestamp_ms": NOON_MS},
    ),
    "milliseconds": (RATES_POLICY, make_transaction(timestamp=NOON_MS), {"timestamp_ms": NOON_MS}),
    "microseconds": (
        RATES_POLICY,
        make_transaction(timestamp=NOON_MS * 1000),
        {"timestamp_ms": NOON_MS},
    ),
    "no time": (RATES_POLICY, make_transaction(), {"timestamp_ms": SENT_MS}),
    "Debezium, with the id in the key": (
        DEBEZIUM_POLICY,
        {
            "schema": {"type": "struct"},
            "payload": {
                "before": None,
                "after": make_transaction(id=...),
                "op": "c",
                "ts_ms": NOON_MS,
            },
        },
        {"id": "key-1", "amount": 100, "timestamp_ms": NOON_MS},
    ),
    "CloudEvents": (
        CLOUD_EVENTS_POLICY,
        {
            "specversion": "1.0",
            "id": "event-1",
            "time": "2026-01-01T12:00:00Z",
            "data": make_transaction(),
        },
        {"id": "tx", "timestamp_ms": NOON_MS},
    ),
    "too deep": (
        RATES_POLICY,
        make_transaction(other=DEEPLY_NESTED),
        expect_dead_letter("too_deep", "512"),
    ),
    "too large": (
        RATES_POLICY,
        make_transaction(other="x" * 600_000),
        expect_dead_letter("too_large", "524,288"),
    ),
    "framed, with no registry": (
        RATES_POLICY,
        b"\0\0\0\0\1\2a",
        expect_dead_letter("schema", "--schema-registry"),
    ),
}


class SharedWorker:
    """One worker for all tests. Each test receives only the output of its own messages."""

    def __init__(self, deployment):
        self.deployment = deployment
        self.worker = deployment.start_worker()
        self._policy = None

    def use_policy(self, policy):
        if policy != self._policy:
            apply_policy(self.deployment, self.worker, policy)
        self._policy = policy

    def process_messages(self, messages, decision_count=0, dead_letter_count=0, **options):
        """Send `messages`, or call it if it is a function. Return the new output records."""
        counts = {"decisions": decision_count, "dead-letters": dead_letter_count}
        start_counts = {topic: len(self.deployment.read(topic)) for topic in counts}
        messages() if callable(messages) else self.deployment.send(messages, **options)
        return [
            record
            for topic, count in counts.items()
            for record in self.deployment.wait_for(topic, start_counts[topic] + count)[
                start_counts[topic] :
            ]
        ]


@pytest.fixture(scope="module")
def shared_worker(kafka, redis_server):
    with Deployment(kafka, redis_server) as deployment:
        yield SharedWorker(deployment)


@pytest.mark.parametrize("case_name", sorted(CASES, key=lambda case_name: CASES[case_name][0]))
def test_message_produces_the_expected_decision_or_dead_letter(shared_worker, case_name):
    policy, message, expected = CASES[case_name]
    shared_worker.use_policy(policy)
    reason = expected.get("dead letter")
    (record,) = shared_worker.process_messages(
        [message], not reason, bool(reason), key="key-1", timestamp_ms=SENT_MS
    )
    if reason:
        assert record.headers["reason"].decode() == reason
        assert expected["detail"] in record.headers["detail"].decode()
        assert record.value == (message if type(message) is bytes else json.dumps(message).encode())
    else:
        assert {key: record[key] for key in expected} == expected


def test_tombstone_is_counted_and_produces_no_output(shared_worker):
    shared_worker.use_policy(RATES_POLICY)
    assert [
        record["id"]
        for record in shared_worker.process_messages([None, make_transaction()], 1, key="gone")
    ] == ["tx"]
    wait_for_metric(shared_worker.worker, "triage_tombstones_total", 1)


def test_binary_keys_and_header_names_are_accepted(shared_worker):
    shared_worker.use_policy(RATES_POLICY)
    binary_metadata = {"key": b"\xff\0\xfe", "headers": [(b"\xff\xfe", b"x"), ("empty", None)]}
    decision, dead_letter = shared_worker.process_messages(
        [make_transaction(), b"{"], 1, 1, **binary_metadata
    )
    assert (decision["id"], dead_letter.key, dead_letter.value) == (
        "tx",
        binary_metadata["key"],
        b"{",
    )


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_compressed_batches_from_java_are_decided(shared_worker, codec):
    shared_worker.use_policy(RATES_POLICY)
    ids = [f"{codec}-{index}" for index in range(200)]
    text = "".join(json.dumps(make_transaction(id=id)) + "\n" for id in ids)
    arguments = ["--topic", shared_worker.deployment.input_topic, "--compression-codec", codec]
    decisions = shared_worker.process_messages(
        lambda: shared_worker.deployment.kafka.run_tool("ConsoleProducer", *arguments, input=text),
        len(ids),
    )
    assert [record["id"] for record in decisions] == ids


def test_oversized_message_is_a_truncated_dead_letter(shared_worker):
    shared_worker.use_policy(RATES_POLICY)
    allow_large_messages(shared_worker.deployment, "input")
    oversized_value = random.Random(1).randbytes(9 * 2**20)
    decision, dead_letter = shared_worker.process_messages(
        [oversized_value, make_transaction()], 1, 1
    )
    assert decision["id"] == "tx"
    assert dead_letter.headers["reason"] == b"too_large"
    assert (dead_letter.value, int(dead_letter.headers["truncated_from_bytes"])) == (
        oversized_value[:4096],
        len(oversized_value),
    )


def test_future_timestamp_opens_no_new_window(shared_worker):
    shared_worker.use_policy(make_policy_toml(reviews=1))
    future_transactions = [
        make_transaction(id=f"ahead-{index}", score=0.3, timestamp=time.time() + index * 9e5)
        for index in range(3)
    ]
    decisions = shared_worker.process_messages(future_transactions, 3)
    assert [record["reason"] for record in decisions] == ["uncertain", "capacity", "capacity"]


def test_only_trace_headers_and_pass_through_fields_reach_the_output(shared_worker):
    shared_worker.use_policy(make_policy_toml() + '[input]\npass_through = ["shop.name"]')
    sensitive_fields = {
        "card": CARD_NUMBER,
        "shop": {"name": "corner", "card": CARD_NUMBER},
        CARD_NUMBER: 1,
    }
    invalid_messages = [
        make_transaction(**{field: f"x{CARD_NUMBER}"})
        for field in ("score", "amount", "currency", "timestamp")
    ]
    invalid_messages += [
        make_transaction(amount=int(CARD_NUMBER) * 10),
        f'{{"card": {CARD_NUMBER}'.encode(),
    ]
    headers = [("traceparent", TRACEPARENT), ("card", CARD_NUMBER), ("baggage", CARD_NUMBER)]
    messages = [make_transaction(id="planted", score=0.3, **sensitive_fields), *invalid_messages]
    decision, *dead_letters = shared_worker.process_messages(
        messages, 1, len(invalid_messages), headers=headers, key=CARD_NUMBER
    )
    assert decision["action"] == "review"
    assert decision.headers == {"traceparent": TRACEPARENT}
    assert b'"corner"' in decision.value

    deployment = shared_worker.deployment
    wait_until(lambda: "planted" in read_redis_aof(deployment.redis))
    outputs = [
        read_redis_aof(deployment.redis),
        shared_worker.worker.read_log(),
        shared_worker.worker.call("GET", "/metrics").text,
        *(dead_letter.headers for dead_letter in dead_letters),
        *(deployment.read(topic) for topic in ("decisions", "reviews", "state")),
    ]
    assert CARD_NUMBER not in repr(outputs)


def read_redis_aof(redis):
    """Return the append-only files of `redis`, which contain every write."""
    return b"".join(file.read_bytes() for file in redis.directory.rglob("*.aof")).decode("latin-1")
