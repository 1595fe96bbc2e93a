"""Batch decoding of Avro and Protobuf, compared with fastavro and protobuf message by message."""

import io
import json
import random
import struct
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from google.protobuf import (
    any_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.http_servers import MockSchemaRegistry
from tests.support.messages import make_message, read_messages
from tests.support.policies import PRICES
from tests.support.schema_frames import encode_avro, make_avro_schema, parse_proto_file
from triage import parse_policy
from worker.inspection.survey import survey_messages
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.serde.registry import SCHEMA_HEADER, SchemaRegistry

BATCH_SIZES = [1, 100]  # Avro is vectorized only in a large batch.
PAYMENT_FIELDS = {"id": "string", "score": "double", "amount": "double"}
PAYMENT = {"id": "a", "score": 0.5, "amount": 10.0}
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
NOON_MS = 1_767_268_800_000


@pytest.fixture(scope="module")
def server():
    with MockSchemaRegistry() as server:
        yield server


@pytest.fixture(scope="module")
def registry(server):
    return SchemaRegistry({"url": server.url})


def read_outcomes(registry, messages, input_settings=""):
    policy = parse_policy(f"{PRICES}[input]\n{input_settings}")
    return read_messages(BatchDecoder(policy, registry), policy, messages)


def decode_paths(registry, values, paths):
    """Return the list of the values at `paths` for each of `values`, or None if it is rejected."""
    policy = parse_policy(f"{PRICES}[input]\npass_through = {json.dumps(paths)}")
    messages = list(map(make_message, values))
    decoded = BatchDecoder(policy, registry)(messages)
    rows = zip(*(decoded.columns[f".{path}"] for path in paths), strict=True)
    rows_by_message = dict(zip(map(id, decoded.messages), map(list, rows), strict=True))
    assert len(rows_by_message) + len(decoded.unreadable) == len(values)
    return [rows_by_message.get(id(message)) for message in messages]


def get_expected_values(record, paths):
    def get_value(value, keys):
        for key in keys:
            container = (
                {str(index): item for index, item in enumerate(value)}
                if isinstance(value, list)
                else value
            )
            value = container.get(key) if isinstance(container, dict) else None
        return value

    return [get_value(record, path.split(".")) for path in paths]


def corrupt_value(value, offset, rng):
    index = rng.randint(offset, len(value))
    return value[:index] + rng.randbytes(rng.randint(0, 3)) + value[index + rng.randint(0, 9) :]


def assert_batch_matches(registry, values, expected_rows, paths, offset, rng):
    """Check `values`, then corrupt some: those decode as they do alone, and no other changes."""
    assert repr(decode_paths(registry, values, paths)) == repr(expected_rows)
    for index in rng.sample(range(len(values)), 6):
        values[index] = corrupt_value(values[index], offset, rng)
        (expected_rows[index],) = decode_paths(registry, [values[index]], paths)
    assert repr(decode_paths(registry, values, paths)) == repr(expected_rows)


def make_logical_type(type_name, logical_type, **attributes):
    return {"type": type_name, "logicalType": logical_type, **attributes}


def generate_text(rng):
    return "".join(rng.choices(rng.choice(["ab\0", "aä€😀"]), k=rng.choice([0, 3, 70])))


def generate_time(rng):
    return datetime.fromtimestamp(rng.randrange(-(10**9), 4 * 10**9), UTC).replace(microsecond=5000)


AVRO_LEAVES = [
    ("boolean", lambda rng: rng.random() < 0.5),
    ("int", lambda rng: rng.randrange(-(2**31), 2**31) >> rng.randrange(32)),
    ("long", lambda rng: rng.randrange(-(2**63), 2**63) >> rng.choice([0, 20, 60])),
    ("float", lambda rng: rng.random()),
    ("double", lambda rng: struct.unpack("d", rng.randbytes(8))[0]),
    ("string", generate_text),
    ("bytes", lambda rng: rng.randbytes(rng.randrange(4))),
    ({"type": "fixed", "size": 3}, lambda rng: rng.randbytes(3)),
    ({"type": "enum", "symbols": ["JPY", "EUR"]}, lambda rng: rng.choice(["JPY", "EUR"])),
    (make_logical_type("long", "timestamp-millis"), generate_time),
    (make_logical_type("long", "timestamp-micros"), generate_time),
    (make_logical_type("int", "date"), lambda rng: generate_time(rng).date()),
    (make_logical_type("string", "uuid"), lambda rng: UUID(bytes=rng.randbytes(16))),
    (
        make_logical_type("bytes", "decimal", precision=9, scale=2),
        lambda rng: Decimal(rng.randint(-99_999, 99_999)) / 100,
    ),
]


def generate_avro_type(rng, kind, depth):
    """Return a random schema of `kind`, and a function that generates its values."""
    name = f"Type{rng.getrandbits(64)}"

    def generate_child(*kinds):
        return generate_avro_type(rng, rng.choice([*kinds, "leaf"]) if depth else "leaf", depth - 1)

    if kind == "leaf":
        schema, generate = rng.choice(AVRO_LEAVES)
        is_named = isinstance(schema, dict) and schema["type"] in ("fixed", "enum")
        return (schema | {"name": name} if is_named else schema), generate
    if kind == "record":
        fields = {key: generate_child("record", "union", "union", "array", "map") for key in "abcd"}
        schema = make_avro_schema(name, **{key: field[0] for key, field in fields.items()})
        return schema, lambda rng: {key: field[1](rng) for key, field in fields.items()}
    if kind == "union":
        branches = [("null", lambda _: None), generate_avro_type(rng, "leaf", 0)]
        branches += [generate_avro_type(rng, "record", 0)] * rng.randrange(2)
        rng.shuffle(branches)
        return [branch[0] for branch in branches], lambda rng: rng.choice(branches)[1](rng)
    child, generate = generate_child("record", "union")
    if kind == "array":
        schema = {"type": "array", "items": child}
        return schema, lambda rng: [generate(rng) for _ in range(rng.randrange(3))]
    schema = {"type": "map", "values": child}
    return schema, lambda rng: {key: generate(rng) for key in "ab"[: rng.randrange(3)]}


@settings(max_examples=40, deadline=None)
@given(seed=st.integers(0))
def test_avro_batch_matches_fastavro_and_isolates_corrupt_values(server, registry, seed):
    rng = random.Random(seed)
    paths = [rng.choice([key, f"{key}.a", f"{key}.b.a", f"{key}.1"]) for key in "abd"]
    pairs = []
    for _ in range(rng.randint(1, 2)):
        schema, generate = generate_avro_type(rng, "record", 2)
        frame = server.register(schema)
        parsed = fastavro.parse_schema(schema)
        for _ in range(70):
            body = encode_avro(b"", parsed, generate(rng))
            record = fastavro.schemaless_reader(io.BytesIO(body), parsed)
            pairs.append((frame + body, get_expected_values(record, paths)))
    if rng.random() < 0.3:
        pairs.append((b'{"c": 1}', [None] * 3))
    rng.shuffle(pairs)
    values, expected_rows = map(list, zip(*pairs))
    assert_batch_matches(registry, values, expected_rows, paths, 5, rng)


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
@pytest.mark.parametrize(
    ("field_type", "encoded"),
    [
        (make_logical_type("long", "timestamp-millis"), encode_avro(b"", "long", 2**63 - 1)),
        (make_logical_type("string", "uuid"), b"\0"),
        (["bytes", "string"], b"\2\2\xff"),
        ({"type": "map", "values": "null"}, b"\2\2\xff\0"),
        ({"type": "array", "items": "int"}, b"\2\2\1\2\4\0"),
        ({"type": "array", "items": "int"}, b"\xd0\x0f" + bytes(1001)),
        (make_avro_schema("Link", next=["null", "Link"]), b"\2\2\0"),
    ],
    ids=["time", "uuid", "UTF-8", "map key", "two blocks", "long array", "recursive"],
)
def test_unnamed_avro_field_does_not_affect_a_row(
    server, registry, field_type, encoded, batch_size
):
    frame = server.register(make_avro_schema("Payment", other=field_type, **PAYMENT_FIELDS))
    value = encode_avro(frame + encoded, make_avro_schema("Payment", **PAYMENT_FIELDS), PAYMENT)
    rows = decode_paths(registry, [value] * batch_size, list(PAYMENT))
    assert rows == [list(PAYMENT.values())] * batch_size


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
@pytest.mark.parametrize(
    ("attributes", "units_per_ms", "offset_hours"),
    [
        ({"logicalType": "timestamp-millis"}, 1, 0),
        ({"logicalType": "timestamp-micros"}, 1000, 0),
        ({"logicalType": "local-timestamp-millis"}, 1, 9),
        ({"connect.name": "io.debezium.time.Timestamp"}, 1, 9),
        ({"connect.name": "io.debezium.time.MicroTimestamp"}, 1000, 9),
        ({"connect.name": "io.debezium.time.NanoTimestamp"}, 10**6, 9),
    ],
)
def test_timezone_applies_only_to_local_avro_times(
    server, registry, attributes, units_per_ms, offset_hours, batch_size
):
    time_type = ["null", {"type": "long", **attributes}]
    schema = make_avro_schema("Payment", timestamp=time_type, **PAYMENT_FIELDS)
    payment = PAYMENT | {"timestamp": NOON_MS * units_per_ms}
    value = encode_avro(server.register(schema), schema, payment)
    messages = [make_message(value) for _ in range(batch_size)]
    outcomes = read_outcomes(registry, messages, 'timezone = "Asia/Tokyo"')
    assert {row["timestamp_ms"] for row in outcomes} == {NOON_MS - offset_hours * 3_600_000}


def test_timezone_applies_to_a_debezium_timestamp_in_json_with_its_schema():
    def make_envelope(type_name, time):
        after = {"field": "after", "fields": [{"field": "at", "name": type_name}]}
        return PAYMENT | {"schema": {"fields": [after]}, "payload": {"after": {"at": time}}}

    values = [
        make_envelope("io.debezium.time.Timestamp", NOON_MS),
        make_envelope("io.debezium.time.MicroTimestamp", NOON_MS * 1000),
        make_envelope(None, NOON_MS),
        PAYMENT | {"payload": {"after": {"at": NOON_MS}}},
    ]
    input_settings = 'timestamp = "payload.after.at"\ntimezone = "Asia/Tokyo"'
    outcomes = read_outcomes(None, list(map(make_message, values)), input_settings)
    assert [(NOON_MS - row["timestamp_ms"]) / 3_600_000 for row in outcomes] == [9, 9, 0, 0]


@pytest.mark.parametrize("batch_size", BATCH_SIZES)
def test_upper_case_avro_fields_are_read(server, registry, batch_size):
    schema = make_avro_schema("Payment", ID="string", SCORE="double", AMOUNT="double")
    record = {name.upper(): value for name, value in PAYMENT.items()}
    values = [encode_avro(server.register(schema), schema, record)] * batch_size
    assert decode_paths(registry, values, list(PAYMENT)) == [list(PAYMENT.values())] * batch_size


def test_json_with_an_inherited_schema_header_is_json_in_any_order(server, registry):
    schema = make_avro_schema("Payment", **PAYMENT_FIELDS)
    headers = [(SCHEMA_HEADER, server.register(schema))]
    values = [PAYMENT, PAYMENT, encode_avro(b"", schema, PAYMENT), PAYMENT | {"cost_fp": 3}]
    for available_registry, avro_id in ((registry, "a"), (None, None)):
        messages = [make_message(value, headers=headers) for value in values]
        outcomes = read_outcomes(available_registry, messages)
        ids = [outcome["id"] if isinstance(outcome, dict) else None for outcome in outcomes]
        assert ids == ["a", "a", avro_id, "a"]


def test_schema_is_looked_up_in_the_context_of_the_topic():
    schema = make_avro_schema("Payment", **PAYMENT_FIELDS)
    with MockSchemaRegistry() as server:
        frame = server.register(schema, context_subject="input-value")
        message = make_message(encode_avro(frame, schema, PAYMENT))
        (outcome,) = read_outcomes(SchemaRegistry({"url": server.url}), [message])
    assert outcome["id"] == "a"


@pytest.mark.parametrize("compression", [b"\0", b"\5"])
def test_glue_framing_is_named_in_the_rejection(compression):
    (rejection,) = read_outcomes(None, [make_message(b"\3" + compression + bytes(20))])
    assert (rejection.reason, "AWS Glue" in rejection.detail) == ("schema", True)


def test_kafka_connect_json_key_is_unwrapped():
    expected_ids = {
        b'"tx-\\u00e4"': "tx-ä",
        b'{"schema":{"type":"string"},"payload":"tx-2"}': "tx-2",
        b'{"schema":{"type":"int64"},"payload":3}': "3",
        b'"unclosed': '"unclosed',
    }
    messages = [make_message(PAYMENT, key) for key in expected_ids]
    outcomes = read_outcomes(None, messages, 'id = "@key"')
    assert [outcome["id"] for outcome in outcomes] == list(expected_ids.values())


EVENT_PROTO = parse_proto_file("""
    name: "event.proto" package: "shop" syntax: "proto3"
    dependency: ["google/protobuf/any.proto", "google/protobuf/struct.proto",
                 "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto"]
    message_type {
      name: "Event"
      field { name: "id" number: 1 type: TYPE_STRING }
      field { name: "score" number: 2 type: TYPE_FLOAT }
      field { name: "amount" number: 3 type: TYPE_DOUBLE }
      field { name: "count" number: 4 type: TYPE_SINT64 }
      field { name: "raw" number: 5 type: TYPE_BYTES }
      field { name: "status" number: 6 type: TYPE_ENUM type_name: ".shop.Status" }
      field { name: "text" number: 7 type: TYPE_STRING oneof_index: 0 }
      field { name: "number" number: 8 type: TYPE_INT32 oneof_index: 0 }
      field { name: "parent" number: 9 type: 11 type_name: ".shop.Event" oneof_index: 0 }
      field { name: "children" number: 10 label: 3 type: 11 type_name: ".shop.Event" }
      field { name: "scores" number: 11 label: 3 type: TYPE_FLOAT }
      field { name: "tags" number: 12 label: 3 type: 11 type_name: ".shop.Event.TagsEntry" }
      field { name: "timestamp" number: 13 type: 11 type_name: ".google.protobuf.Timestamp" }
      field { name: "fee" number: 14 type: 11 type_name: ".google.protobuf.FloatValue" }
      field { name: "extra" number: 15 type: 11 type_name: ".google.protobuf.Struct" }
      field { name: "detail" number: 16 type: 11 type_name: ".google.protobuf.Any" }
      oneof_decl { name: "choice" }
      nested_type {
        name: "TagsEntry" options { map_entry: true }
        field { name: "key" number: 1 type: TYPE_STRING }
        field { name: "value" number: 2 type: TYPE_INT64 }
      }
    }
    message_type { name: "Refund" field { name: "count" number: 1 type: TYPE_STRING } }
    enum_type {
      name: "Status" value { name: "UNSPECIFIED" number: 0 } value { name: "PAID" number: 1 }
    }
""")
EVENT_PATHS = [
    *("id", "score", "count", "raw", "status", "text", "number", "timestamp", "fee"),
    *("parent.score", "parent.parent", "children.1.id", "scores.0", "tags.a", "extra.a.0"),
]


@pytest.fixture(scope="module")
def event_frame(server):
    return server.register(EVENT_PROTO, "PROTOBUF")


@pytest.fixture(scope="module")
def event_class():
    pool = descriptor_pool.DescriptorPool()
    for module in (any_pb2, struct_pb2, timestamp_pb2, wrappers_pb2):
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    pool.Add(EVENT_PROTO)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Event"))


def generate_event_fields(rng, depth):
    def generate_float():
        return rng.choice([0, rng.random(), round(rng.random(), 2)]) * 10 ** rng.randint(-14, 8)

    fields = {
        "id": generate_text(rng),
        "score": generate_float(),
        "count": rng.randrange(-(2**63), 2**63),
        "raw": rng.randbytes(2),
        "status": rng.randrange(3),
        "scores": [generate_float() for _ in range(rng.randrange(3))],
        "tags": {rng.choice("ab"): rng.randrange(2)},
        "timestamp": generate_time(rng),
        "fee": {"value": rng.choice([generate_float(), float("inf")])},
        "extra": {"a": [rng.random()]},
    }
    choices = [{"text": generate_text(rng)}, {"number": rng.randrange(2)}]
    if depth:
        choices.append({"parent": generate_event_fields(rng, depth - 1)})
        fields["children"] = [generate_event_fields(rng, 0) for _ in range(rng.randrange(3))]
    fields |= rng.choice(choices)
    return {name: value for name, value in fields.items() if rng.random() < 0.8}


@settings(max_examples=25, deadline=None)
@given(seed=st.integers(0))
def test_protobuf_batch_matches_the_json_mapping_and_isolates_corrupt_values(
    registry, event_frame, event_class, seed
):
    rng = random.Random(seed)
    paths = rng.sample([*EVENT_PATHS, *(["children", "tags"] if seed % 2 else [])], 6)
    paths = [path for path in paths if path.split(".")[0] not in set(paths) - {path}]
    events = [event_class(**generate_event_fields(rng, 2)) for _ in range(20)]
    values = [event_frame + b"\0" + event.SerializeToString() for event in events]
    records = [json_format.MessageToDict(event) for event in events]
    values.insert(3, event_frame + b"\2\2" + b"\n\1x")  # A Refund.
    records.insert(3, {"count": "x"})
    expected_rows = [get_expected_values(record, paths) for record in records]
    assert_batch_matches(registry, values, expected_rows, paths, 6, rng)


def test_survey_reads_the_fields_beside_an_unconvertible_one(
    server, registry, event_frame, event_class
):
    time_type = make_logical_type("long", "timestamp-millis")
    schema = make_avro_schema("Payment", expires=time_type, **PAYMENT_FIELDS)
    event = event_class(**PAYMENT, detail={"type_url": "type.googleapis.com/shop.Unknown"})
    values = [
        encode_avro(server.register(schema), schema, PAYMENT | {"expires": 2**63 - 1}),
        event_frame + b"\0" + event.SerializeToString(),
    ]
    assert survey_messages(list(map(make_message, values)), registry).values["score"] == [0.5, 0.5]


def test_unnamed_protobuf_field_does_not_affect_a_row(registry, event_frame, event_class):
    unknown_any = {"type_url": "type.googleapis.com/shop.Unknown", "value": b"\xff"}
    event = event_class(**PAYMENT, timestamp=NOON, detail=unknown_any)
    invalid_text = b"\x3a\1\xff"
    value = event_frame + b"\0" + event.SerializeToString() + invalid_text
    (outcome,) = read_outcomes(registry, [make_message(value)])
    assert (outcome["id"], outcome["probability"], outcome["timestamp_ms"]) == ("a", 0.5, NOON_MS)
