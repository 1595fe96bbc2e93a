"""Fields that Protobuf omits because they are unset or equal their default."""

import pytest
from google.protobuf import descriptor_pool, message_factory

from tests.support.http_servers import MockSchemaRegistry
from tests.support.messages import make_message
from tests.support.policies import PRICES
from tests.support.schema_frames import parse_proto_file
from triage import parse_policy
from triage.transactions.batch import read_transactions
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.serde.registry import SchemaRegistry

PLAIN_SCORE = 'field { name: "score" number: 3 type: TYPE_FLOAT }'
ZERO_IS_SCORE = "[input]\nzero_is_score = true"


@pytest.fixture(scope="module")
def registry():
    with MockSchemaRegistry("key:secret") as registry:
        yield registry


def read_payment(registry, syntax, declarations, policy_suffix="", **values):
    """Return the transactions and rejections for one payment of 10,000."""
    schema = parse_proto_file(f"""
        name: "payment.proto" syntax: "{syntax}"
        message_type {{
          name: "Payment"
          field {{ name: "id" number: 1 type: TYPE_STRING }}
          field {{ name: "amount" number: 2 type: TYPE_DOUBLE }}
          {declarations}
        }}
    """)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    payment_class = message_factory.GetMessageClass(pool.FindMessageTypeByName("Payment"))
    body = payment_class(id="tx-1", amount=10_000, **values).SerializeToString()
    policy = parse_policy(
        PRICES.replace("[scores]", "exchange_rates = { JPY = 0.006 }\n[scores]") + policy_suffix
    )
    decoder = BatchDecoder(
        policy, SchemaRegistry({"url": registry.url, "basic.auth.user.info": "key:secret"})
    )
    decoded = decoder([make_message(registry.register(schema, "PROTOBUF") + b"\0" + body)])
    assert decoded.unreadable == []
    return read_transactions(decoded.columns, policy)


def declare_score(default):
    return f'field {{ name: "score" number: 3 type: TYPE_FLOAT default_value: "{default}" }}'


def declare_currency_enum(first_name):
    return f"""
        field {{ name: "currency" number: 4 type: TYPE_ENUM type_name: ".Payment.Currency" }}
        enum_type {{
          name: "Currency"
          value {{ name: "{first_name}" number: 0 }} value {{ name: "EUR" number: 1 }}
        }}
    """


@pytest.mark.parametrize(
    ("syntax", "declaration"),
    [("proto3", PLAIN_SCORE), ("proto2", PLAIN_SCORE), ("proto2", declare_score(0))],
    ids=["proto3", "proto2", "proto2 with default 0"],
)
def test_unset_score_is_rejected(registry, syntax, declaration):
    _, rejections = read_payment(registry, syntax, declaration)
    assert rejections[0].reason == "score"
    assert "[input] zero_is_score" in rejections[0].detail


@pytest.mark.parametrize(
    ("syntax", "declaration", "policy_suffix", "values", "expected_probabilities"),
    [
        ("proto3", PLAIN_SCORE, ZERO_IS_SCORE, {}, [0]),
        ("proto3", PLAIN_SCORE, "missing = 0.25", {}, [0.25]),
        ("proto2", PLAIN_SCORE, "", {"score": 0}, [0]),
        ("proto2", PLAIN_SCORE, ZERO_IS_SCORE, {}, []),
        ("proto2", declare_score(0.3), "", {}, [0.3]),
    ],
    ids=["zero_is_score", "missing", "explicit 0", "known to be unset", "proto2 default"],
)
def test_probability_of_an_unset_or_zero_score(
    registry, syntax, declaration, policy_suffix, values, expected_probabilities
):
    transactions, _ = read_payment(registry, syntax, declaration, policy_suffix, **values)
    assert transactions.probability.tolist() == expected_probabilities


@pytest.mark.parametrize(
    ("syntax", "declaration", "values", "expected_amount"),
    [
        ("proto3", declare_currency_enum("JPY"), {}, 60),
        ("proto3", declare_currency_enum("JPY"), {"currency": "EUR"}, 10_000),
        ("proto3", declare_currency_enum("CURRENCY_UNSPECIFIED"), {}, 10_000),
        ("proto2", 'field {name: "currency" number: 4 type: 9 default_value: "JPY"}', {}, 60),
        ("proto2", 'field {name: "currency" number: 4 type: 5 default_value: "392"}', {}, 60),
    ],
    ids=["first value", "second value", "unspecified", "string default", "integer default"],
)
def test_default_currency_is_converted(registry, syntax, declaration, values, expected_amount):
    transactions, _ = read_payment(registry, syntax, PLAIN_SCORE + declaration, score=0.5, **values)
    assert transactions.amount.tolist() == [pytest.approx(expected_amount)]
