import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.messages import make_message, read_messages
from tests.support.policies import PRICES
from triage import parse_policy
from triage.decisions.batch import decide_transactions
from triage.transactions.batch import Rejection, read_transactions
from worker.kafka import MAX_MESSAGE_BYTES
from worker.kafka.serde.decoder import DEAD_LETTER_REASONS, BatchDecoder
from worker.kafka.serde.nesting import MAX_DEPTH

FLAT_POLICY = parse_policy(PRICES)
NESTED_POLICY = parse_policy(PRICES + '[input]\nscore = "risk.score"\ncost_fp = "risk.cost_fp"')
VALID_FIELDS = {"id": "a", "score": 0.5, "amount": 10}
CARD_NUMBER = "4111111111111111"


def decode_outcomes(values, policy=FLAT_POLICY):
    return read_messages(BatchDecoder(policy), policy, list(map(make_message, values)))


def decode_reasons(values, policy=FLAT_POLICY):
    return [
        getattr(outcome, "reason", outcome and "decided")
        for outcome in decode_outcomes(values, policy)
    ]


def make_nested_json(depth, field="other"):
    arrays = "[" * (depth - 1) + "]" * (depth - 1)
    return f'{json.dumps(VALID_FIELDS)[:-1]}, "{field}": {arrays}}}'.encode()


@pytest.mark.parametrize("field", ["other", "segment"])
def test_nesting_limit_is_exact(field):
    expected_at_limit = "decided" if field == "other" else "segment"
    values = [make_nested_json(depth, field) for depth in (MAX_DEPTH, MAX_DEPTH + 1, 900, 100_000)]
    assert decode_reasons(values) == [expected_at_limit, "too_deep", "too_deep", "too_deep"]


def test_sibling_and_quoted_brackets_do_not_count_as_depth():
    values = [VALID_FIELDS | {"items": [{}] * 5000}, VALID_FIELDS | {"note": '\\"[' * 5000}, None]
    assert decode_reasons(values) == ["decided", "decided", None]


def test_size_limit_is_exact():
    largest_value = json.dumps(VALID_FIELDS).encode().ljust(MAX_MESSAGE_BYTES)
    assert decode_reasons([largest_value, largest_value + b" ", b""]) == [
        "decided",
        "too_large",
        "not_json",
    ]


def test_field_that_first_appears_in_a_later_batch_is_read():
    decoder = BatchDecoder(FLAT_POLICY)
    for prices in ([None] * 5, [None, None, 7, None], [None, 8], [None]):
        batch = [
            make_message(VALID_FIELDS | ({"cost_fp": price} if price else {})) for price in prices
        ]
        assert [outcome["cost_fp"] for outcome in read_messages(decoder, FLAT_POLICY, batch)] == [
            price or 11 for price in prices
        ]


def test_dotted_path_is_also_a_flat_name_as_in_a_file():
    values = [
        VALID_FIELDS | {"risk": {"score": 0.1}},
        VALID_FIELDS | {"risk.score": 0.2},
        VALID_FIELDS | {"risk": 3},
    ]
    first, second, third = decode_outcomes(values, NESTED_POLICY)
    assert (first["probability"], second["probability"], third.reason) == (0.1, 0.2, "score")


@pytest.mark.parametrize(
    ("value", "expected_reason"),
    [
        (b'{"id": "a", "risk": {"score": 1e999}, "amount": 1}', "score"),
        (b'{"id": "a", "risk.score": 1e999, "amount": 1}', "score"),
        (b' {"id": "a", "risk": {"score": 0.5}, "amount": -1e999}', "amount"),
        (b'{"id": "a", "risk": {"score": 0.5}, "amount": 1, "other": 1e999}', "decided"),
        (b"[1e999]", "not_json"),
    ],
)
def test_out_of_range_number_is_attributed_to_its_field(value, expected_reason):
    assert decode_reasons([value], NESTED_POLICY) == [expected_reason]


def test_binary_key_is_rejected_as_id():
    policy = parse_policy(PRICES + '[input]\nid = "@key"')
    keys = ["zahlung-ä".encode(), b"\xff\xfe", (42).to_bytes(8), b"", None]
    first, *others = read_messages(
        BatchDecoder(policy), policy, [make_message(VALID_FIELDS, key) for key in keys]
    )
    assert first["id"] == "zahlung-ä"
    assert [rejection.reason for rejection in others] == ["id"] * 4


def test_framed_value_without_a_registry_names_the_flag():
    (rejection,) = decode_outcomes([b"\0\0\0\0\7\2a"])
    assert rejection.reason == "schema"
    assert "--schema-registry" in rejection.detail


field_names = st.sampled_from([*FLAT_POLICY.paths, "risk", "risk.score", "other"])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.just(CARD_NUMBER)
json_values = st.recursive(
    leaves | st.floats(0, 1),
    lambda inner: st.lists(inner) | st.dictionaries(field_names, inner),
    max_leaves=5,
)
mutated_messages = st.dictionaries(field_names, json_values, max_size=2).map(
    lambda changes: json.dumps(VALID_FIELDS | {"risk": {"score": 0.5}} | changes).encode()
)


@st.composite
def generate_corrupt_message(draw):
    value = draw(mutated_messages)
    index = draw(st.integers(0, len(value)))
    return value[:index] + draw(st.binary(max_size=3)) + value[index + draw(st.integers(0, 3)) :]


@settings(max_examples=300)
@given(
    st.lists(
        st.binary()
        | json_values.map(lambda v: json.dumps(v).encode())
        | mutated_messages
        | generate_corrupt_message()
    ),
    st.sampled_from([FLAT_POLICY, NESTED_POLICY]),
)
def test_any_bytes_yield_a_decision_or_a_dead_letter_independent_of_the_batch(values, policy):
    batch_outcomes = decode_outcomes(values, policy)
    assert repr(batch_outcomes) == repr([decode_outcomes([value], policy)[0] for value in values])
    rejected = [outcome for outcome in batch_outcomes if isinstance(outcome, Rejection)]
    assert all(
        rejection.reason in DEAD_LETTER_REASONS and CARD_NUMBER not in rejection.detail
        for rejection in rejected
    )
    columns = BatchDecoder(policy)(list(map(make_message, values))).columns
    decisions = decide_transactions(read_transactions(columns, policy)[0], policy)
    assert len(decisions.action) + len(rejected) == len(values)


def test_rows_keep_their_order_in_a_large_batch():
    values = [
        VALID_FIELDS,
        None,
        b"{",
        VALID_FIELDS | {"score": 2},
        VALID_FIELDS,
        VALID_FIELDS,
        None,
    ]
    expected = ["decided", None, "not_json", "score", "decided", "decided", None]
    assert decode_reasons(values * 500) == expected * 500
    assert BatchDecoder(FLAT_POLICY)(list(map(make_message, values * 500))).tombstone_count == 1000
