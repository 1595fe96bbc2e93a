"""Avro, Protobuf and JSON Schema messages, decoded with a mock Schema Registry."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.http_servers import MockSchemaRegistry
from tests.support.messages import RECORD_TIME_MS, make_message, read_messages
from tests.support.policies import PRICES
from tests.support.schema_frames import (
    PAYMENT_PROTO,
    RISK_PROTO,
    encode_avro,
    encode_protobuf,
    make_avro_schema,
)
from tests.support.services import reserve_port, run_command, wait_until
from triage import parse_policy
from worker.errors import ServiceError
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.serde.registry import SCHEMA_HEADER, SchemaRegistry

POLICY_TEXT = PRICES + '[input]\nscore = "risk.score"\npass_through = ["amount", "timestamp"]'
POLICY = parse_policy(POLICY_TEXT)
USER_INFO = "key:s3cret"
RISK_SCHEMA = make_avro_schema("Risk", score=["null", "double"])
SCHEMA_V1 = make_avro_schema("Payment", id="long", amount="double", risk=RISK_SCHEMA)
SCHEMA_V2 = make_avro_schema(
    "Payment",
    card="string",
    id="string",
    amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    timestamp={"type": "long", "logicalType": "timestamp-micros"},
    risk=["null", RISK_SCHEMA],
)
PAYMENT = {"id": 9007199254740993, "amount": 19.9, "risk": {"score": 0.3}}
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
PAYMENT_V2 = PAYMENT | {"id": "b", "card": "4111", "amount": Decimal("19.90"), "timestamp": NOON}
EXPECTED_TRANSACTION = {
    "id": "9007199254740993",
    "probability": 0.3,
    "amount": 19.9,
    "timestamp_ms": RECORD_TIME_MS,
    "cost_fp": pytest.approx(11.99),
}


@pytest.fixture(scope="module")
def registry():
    with MockSchemaRegistry(USER_INFO) as registry:
        registry.v1_prefix = registry.register(SCHEMA_V1)
        registry.v2_prefix = registry.register(SCHEMA_V2)
        registry.register(RISK_PROTO, "PROTOBUF", subject="risk.proto")
        registry.protobuf_prefix = registry.register(PAYMENT_PROTO, "PROTOBUF", ["risk.proto"])
        registry.json_prefix = registry.register({"type": "object"}, "JSON")
        yield registry


def create_decoder(url, user_info=USER_INFO):
    return BatchDecoder(POLICY, SchemaRegistry({"url": url, "basic.auth.user.info": user_info}))


def decode_values(registry, *values):
    return read_messages(create_decoder(registry.url), POLICY, list(map(make_message, values)))


def test_each_avro_message_is_read_with_its_own_schema(registry):
    v1_value = encode_avro(registry.v1_prefix, SCHEMA_V1, PAYMENT)
    v2_value = encode_avro(registry.v2_prefix, SCHEMA_V2, PAYMENT_V2)
    expected_v2 = EXPECTED_TRANSACTION | {"id": "b", "timestamp_ms": 1767268800000}
    assert decode_values(registry, v1_value, v2_value, PAYMENT, v1_value, None) == [
        EXPECTED_TRANSACTION,
        expected_v2,
        EXPECTED_TRANSACTION,
        EXPECTED_TRANSACTION,
        None,
    ]


def test_avro_schema_may_refer_to_another(registry):
    registry.register(RISK_SCHEMA, subject="Risk")
    schema = make_avro_schema("Payment", id="long", amount="double", risk="Risk")
    frame = registry.register(schema, references=["Risk"])
    assert decode_values(registry, encode_avro(frame, SCHEMA_V1, PAYMENT)) == [EXPECTED_TRANSACTION]


def test_schema_may_be_named_by_a_guid_in_a_header(registry):
    header = (SCHEMA_HEADER, b"\1" + bytes(12) + registry.v1_prefix[1:])
    message = make_message(encode_avro(b"", SCHEMA_V1, PAYMENT), headers=[header])
    assert read_messages(create_decoder(registry.url), POLICY, [message]) == [EXPECTED_TRANSACTION]


def test_protobuf_zero_is_an_amount_but_no_price_and_no_absent_score(registry):
    full, card_check, unscored, unset_score = decode_values(
        registry,
        encode_protobuf(registry.protobuf_prefix, **PAYMENT, timestamp=NOON),
        encode_protobuf(registry.protobuf_prefix, id=1, risk={"score": 0.5}),
        encode_protobuf(registry.protobuf_prefix, id=2, amount=5),
        encode_protobuf(registry.protobuf_prefix, id=3, amount=5, risk={}),
    )
    assert full == EXPECTED_TRANSACTION | {"timestamp_ms": 1767268800000}
    assert card_check == EXPECTED_TRANSACTION | {
        "id": "1",
        "amount": 0,
        "probability": 0.5,
        "cost_fp": 10,
    }
    assert unscored.reason == unset_score.reason == "score"


def test_json_schema_is_read_as_json(registry):
    assert decode_values(registry, registry.json_prefix + json.dumps(PAYMENT).encode()) == [
        EXPECTED_TRANSACTION
    ]


def test_undecodable_message_is_a_dead_letter(registry):
    valid_value = encode_avro(registry.v1_prefix, SCHEMA_V1, PAYMENT)
    recursive_prefix = registry.register(make_avro_schema("Link", next=["null", "Link"]))
    rejections = decode_values(
        registry,
        b"\0\0\0\x10\0" + valid_value[5:],
        b"\0\xff\xff\xff\xff" + valid_value[5:],
        valid_value[:-3],
        valid_value + b"more",
        registry.protobuf_prefix + b"\x02\x7e",
        encode_avro(registry.register("string"), "string", "text"),
        registry.register({"type": "no-such-type"}) + b"\0",
        recursive_prefix + b"\2" * 400_000 + b"\0",
    )
    assert [rejection.reason for rejection in rejections] == ["schema"] * 8


def test_any_framed_bytes_end_as_a_transaction_or_a_dead_letter(registry):
    frames = [
        registry.v1_prefix,
        registry.v2_prefix,
        registry.protobuf_prefix + b"\2\2",
        registry.json_prefix,
    ]
    decoder = create_decoder(registry.url)

    @given(st.lists(st.tuples(st.sampled_from(frames), st.binary()).map(b"".join)))
    def check_values(values):
        assert None not in read_messages(decoder, POLICY, list(map(make_message, values)))

    check_values()


@pytest.mark.parametrize("status", [403, 404, 500])
def test_registry_error_raises_instead_of_producing_a_dead_letter(registry, status, monkeypatch):
    monkeypatch.setattr(registry, "outage", status)
    with pytest.raises(ServiceError, match=f"HTTP {status}"):
        decode_values(registry, encode_avro(registry.v1_prefix, SCHEMA_V1, PAYMENT))


def test_unreachable_registry_is_named_without_its_password(registry):
    address = f"127.0.0.1:{reserve_port()}"
    with pytest.raises(ServiceError, match=f"at http://{address}: .*refused"):
        SchemaRegistry({"url": f"http://{USER_INFO}@{address}"}).check()


def test_worker_resumes_after_a_registry_outage(registry, deployment, monkeypatch):
    deployment.write_policy(POLICY_TEXT)
    env = {
        "FRAUD_TRIAGE_SCHEMA_REGISTRY": registry.url,
        "FRAUD_TRIAGE_KAFKA_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO": USER_INFO,
    }
    worker = deployment.start_worker(env=env)
    deployment.send([encode_avro(registry.v1_prefix, SCHEMA_V1, PAYMENT)])
    deployment.wait_for("decisions", 1)
    monkeypatch.setattr(registry, "outage", 503)
    deployment.send(
        [encode_avro(registry.v2_prefix, SCHEMA_V2, PAYMENT_V2), b"\0\0\0\x10\0unknown"]
    )
    wait_until(lambda: "HTTP 503" in worker.read_log())
    assert (len(deployment.read("decisions")), deployment.read("dead-letters")) == (1, [])
    registry.outage = None
    decisions = deployment.wait_for("decisions", 2)
    assert [(decision["id"], decision["amount"]) for decision in decisions] == [
        (EXPECTED_TRANSACTION["id"], 19.9),
        ("b", 19.9),
    ]
    (dead_letter,) = deployment.wait_for("dead-letters", 1)
    assert (dead_letter.headers["reason"], dead_letter.headers["offset"]) == (b"schema", b"2")

    input_flags = ["--kafka", deployment.kafka.bootstrap, "--input-topic", deployment.input_topic]
    assert 'score = "risk.score"' in run_command("inspect", *input_flags, env=env).stdout
    invalid_env = env | {"FRAUD_TRIAGE_KAFKA_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO": "key:wrong"}
    result = deployment.run_command(
        "run", *input_flags, "--policy", deployment.policy, env=invalid_env
    )
    (line,) = result.stderr.splitlines()
    assert "HTTP 401; check schema.registry.basic.auth.user.info" in line
