import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.reference_data import AMOUNT
from triage import parse_policy
from triage.decisions.batch import decide_transactions
from triage.policy.schema import FIELDS
from triage.transactions import fields
from triage.transactions.batch import read_transactions

pytestmark = pytest.mark.filterwarnings("error")

ARRIVAL_MS = 1_800_000_000_000
TEN_O_CLOCK_MS = 1_798_884_000_000  # 2027-01-02 in UTC
VALID_ROW = {"id": "tx-1", "score": 0.3, "amount": 20.0}
RATES = "[costs.exchange_rates]\nUSD = 0.5\nJPY = 1\nKWD = 1\nIDR = 1\nXAU = 1\nBTC = 1\n"
MINOR = RATES + '[input]\namount_unit = "minor"\n'


def read(rows, more=""):
    """`more` continues the policy, whose last table is [scores]."""
    columns = {field: [row.get(field) for row in rows] for field in FIELDS}
    return read_transactions(columns, parse_policy(AMOUNT + more), lambda: ARRIVAL_MS)


def read_accepted(more="", **row):
    transactions, rejected = read([VALID_ROW | row], more)
    assert not rejected
    return transactions


def read_rejection(more="", **row):
    transactions, rejected = read([VALID_ROW, VALID_ROW | row, VALID_ROW], more)
    assert transactions.row.tolist() == [0, 2]
    return rejected[1]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [(42, "42"), (9007199254740993, "9007199254740993"), (7.0, "7"), ("007", "007"), ("é ", "é ")],
)
def test_id_is_kept_exactly(sent, kept):
    assert read_accepted(id=sent).id == [kept]


@pytest.mark.parametrize("sent", [None, "", " ", 1.5, 2.0**53, True, [1], {}, "x" * 257, "\udc00"])
def test_row_without_a_usable_id_is_rejected(sent):
    assert read_rejection(id=sent).reason == "id"


@pytest.mark.parametrize(("score", "more"), [(87, "scale = 100"), ("0.87", ""), (" .87 ", "")])
def test_score_becomes_a_probability(score, more):
    assert read_accepted(more, score=score).probability.tolist() == [0.87]


def test_score_above_the_scale_suggests_scale_and_is_never_clipped():
    assert "scale = 100" in read_rejection(score=87).detail


@pytest.mark.parametrize("score", [None, "", -1, "-1", math.nan, "NaN", "NA", "\\N", "null"])
def test_no_score_is_never_read_as_zero(score):
    assert "[scores] missing" in read_rejection(score=score).detail
    assert read_accepted("missing = 0.002", score=score).probability.tolist() == [0.002]


def test_scorer_can_have_its_own_no_score_value():
    more = "missing = 0.002\nno_score = 999"
    assert read_accepted(more, score=999).probability.tolist() == [0.002]
    assert read_rejection(more, score=-1).detail == "score is negative"


@pytest.mark.parametrize("value", [math.inf, "inf", -0.5, True, False, "0_1", "0,5", "٠", [0.1]])
@pytest.mark.parametrize("field", ["score", "amount", "cost_fp", "cost_fn"])
def test_what_is_no_sound_number_is_rejected_under_its_field(field, value):
    assert read_rejection("missing = 0.1", **{field: value}).reason == field


@pytest.mark.parametrize(
    ("currency", "major"),
    [("EUR", 19.9), ("JPY", 1990), ("KWD", 1.99), ("IDR", 19.9), (None, 19.9)],
)
def test_minor_units_follow_iso_4217(currency, major):
    assert read_accepted(MINOR, amount=1990, currency=currency).amount.tolist() == [major]


def test_amount_with_a_fraction_is_not_in_minor_units():
    assert "amount_unit" in read_rejection(MINOR, amount=19.9).detail


def test_policy_can_override_minor_digits():
    more = MINOR + "minor_digits = { IDR = 0, BTC = 3 }"
    assert read_accepted(more, amount=1990, currency="IDR").amount.tolist() == [1990]
    assert read_accepted(more, amount=1990, currency="btc").amount.tolist() == [1.99]
    assert "minor_digits" in read_rejection(more, currency="XAU").detail


@pytest.mark.parametrize("currency", ["eur", "EUR", 978, "978", " Eur"])
def test_spellings_of_a_currency_are_one_currency(currency):
    assert read_accepted(currency=currency, amount="19.90").amount.tolist() == [19.9]


def test_another_currency_is_converted_or_rejected():
    assert read_accepted(RATES, currency=840).amount.tolist() == [10]
    assert "exchange_rates" in read_rejection(currency="USD").detail
    assert "ISO 4217" in read_rejection(currency="EURO").detail


def test_card_check_is_decided_as_usual():
    assert read_accepted(amount=0).prices.fn.tolist() == [0]


def test_amount_is_needed_only_where_a_price_uses_it():
    assert read_rejection(amount=None).reason == "amount"
    assert read_accepted(amount=None, cost_fn=80).prices.fn.tolist() == [80]


def test_own_prices_are_in_major_units_of_the_policy_currency():
    prices = read_accepted(MINOR, currency="USD", cost_fp=7, cost_fn="0").prices
    assert (prices.fp[0], prices.fn[0]) == (7, 0)


def test_segment_replaces_only_the_prices_it_names():
    more = "[costs.segments.gift]\nfalse_negative.fixed = 40"
    prices = read([VALID_ROW | {"segment": name} for name in ("gift", "other", None)], more)[
        0
    ].prices
    assert (prices.fn.tolist(), prices.fp.tolist()) == ([40, 20, 20], [5, 5, 5])


def test_each_model_has_its_own_score_rule():
    rows = [VALID_ROW | {"model_version": name, "score": 0.5} for name in ("v1", 2, None)]
    assert read(rows, "[scores.models.2]\nscale = 10")[0].probability.tolist() == [0.5, 0.05, 0.5]


@pytest.mark.parametrize(
    "time",
    [
        "2027-01-02T10:00:00Z",
        "2027-01-02t10:00:00z",
        "2027-01-02T11:00:00+01:00",
        "2027-01-02T04:30:00-0530",
        "2027-01-02 10:00:00",
        "2027-01-02 10:00:00 UTC",
        "2027-01-02T10:00:00.000999999Z",
        1_798_884_000,
        1_798_884_000.0004,
        "1798884000",
        "2027-01-02T11:00:00+01:00[Europe/Paris]",
        "2027-01-02T10:00Z[UTC]",
        20270102100000,
        "20270102100000",
        202701021000,
        1_798_884_000_000,
        1_798_884_000_000_000,
        1_798_884_000_000_000_000,
    ],
)
def test_spellings_of_a_time_are_one_instant(time):
    assert read_accepted(timestamp=time).timestamp_ms.tolist() == [TEN_O_CLOCK_MS]


def test_time_without_a_zone_is_in_the_input_timezone():
    transactions = read_accepted('[input]\ntimezone = "Europe/Paris"', timestamp="2027-01-02T11:00")
    assert transactions.timestamp_ms.tolist() == [TEN_O_CLOCK_MS]


def test_absent_time_is_the_time_of_arrival():
    assert read_accepted(timestamp=None).timestamp_ms.tolist() == [ARRIVAL_MS]


@pytest.mark.parametrize(
    "time", [0, "0", 86_400, "0001-01-01T00:00:00Z", "9999-12-31T00:00:00Z", 20270230100000]
)
def test_implausible_time_is_replaced_by_the_time_of_arrival(time):
    assert read_accepted(timestamp=time).timestamp_ms.tolist() == [ARRIVAL_MS]


@pytest.mark.parametrize("segment", [5411, 5411.0, "5411", "5411.0", Decimal("5411.00")])
@pytest.mark.parametrize("key", ["5411", '"5411.0"'])
def test_spellings_of_a_whole_number_select_one_segment(segment, key):
    more = f"[costs.segments.{key}]\nfalse_positive.fixed = 70"
    assert read_accepted(more, segment=segment).prices.fp.tolist() == [70]


def test_rounding_error_in_a_score_is_clipped():
    assert read_accepted(score=1.0000001).probability.tolist() == [1]
    assert read_accepted(score=-1e-9).probability.tolist() == [0]
    assert read_rejection(score=1.001).reason == "score"


def test_negative_amount_is_named_a_refund():
    assert "refund" in read_rejection(amount=-20).detail
    assert "refund" in read_rejection(amount="-€20").detail


def test_currency_sign_must_match_the_currency():
    assert read_accepted(amount="19.90 €").amount.tolist() == [19.9]
    assert read_accepted(RATES, amount="$30", currency="USD").amount.tolist() == [15]
    assert "currency sign $" in read_rejection(amount="$30").detail
    assert "amount_unit" in read_rejection(MINOR, amount="€30").detail


@pytest.mark.parametrize("currency", ["HRK", 191, "191.0"])
def test_withdrawn_currency_keeps_its_number_and_minor_unit(currency):
    more = '[costs.exchange_rates]\nHRK = 0.125\n[input]\namount_unit = "minor"'
    assert read_accepted(more, amount=800, currency=currency).amount.tolist() == [1]


@pytest.mark.parametrize("time", ["02/01/2027", "2027-02-30T10:00:00Z", -5, True, math.inf, {}])
def test_unreadable_time_is_rejected(time):
    assert read_rejection(timestamp=time).reason == "timestamp"


def test_rejection_names_the_path_and_never_quotes_the_value():
    detail = read_rejection('[input]\namount = "pay.total"', amount="card 4111111111111111").detail
    assert detail.startswith("pay.total ") and "4111" not in detail


def test_ids_stay_with_their_rows_when_a_few_are_rejected():
    rows = [
        VALID_ROW | {"id": row, "score": None if row in (0, 40, 41, 99) else 0}
        for row in range(100)
    ]
    transactions, _ = read(rows)
    assert len(transactions) == 96
    assert transactions.id == list(map(str, transactions.row))


@pytest.mark.parametrize("spelling", ["{:%Y-%m-%dT%H:%M:%S}Z", "{:%Y-%m-%d %H:%M:%S.%f}+00:00"])
def test_long_column_of_times_is_read_like_each_time_alone(spelling):
    random = np.random.default_rng(0)
    start = datetime(1960, 1, 1, tzinfo=UTC)
    times = [spelling.format(start + timedelta(days)) for days in random.uniform(0, 10**5, 3001)]
    for row in range(1, len(times), 2):
        at = random.integers(len(times[row]))
        times[row] = times[row][:at] + random.choice(list("012369 :-é")) + times[row][at + 1 :]
    alone = [fields.parse_times_ms([time], 1, "UTC").values[0] for time in times]
    np.testing.assert_array_equal(fields.parse_times_ms(times, len(times), "UTC").values, alone)


ODD = [
    10**400,
    -(10**5000),
    1e308,
    -1e308,
    5e-324,
    "\ud800",
    "\0",
    "²",
    "1e999",
    "-0",
    "null",
    "1_0",
]
ODD += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59", "20270102", Decimal("sNaN"), b"1"]
ANYTHING = st.one_of(
    st.integers(0, len(ODD) - 1).map(ODD.__getitem__),
    st.sampled_from([None, 0.5, "0.5", 1, "USD", "v1", "2027-01-02T10:00:00Z"]),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.floats().map(str),
    st.text(st.characters(exclude_categories=()), max_size=5),
    st.lists(st.integers(), max_size=2),
    st.dictionaries(st.text(max_size=1), st.none(), max_size=1),
)
STRICT = parse_policy(AMOUNT + "scale = 0.5\nmissing = 0.1\n" + MINOR + 'timezone = "Asia/Tokyo"')


def read_outcomes(field, values):
    columns = {name: [value] * len(values) for name, value in VALID_ROW.items()} | {field: values}
    transactions, rejected = read_transactions(columns, STRICT)
    decisions = decide_transactions(transactions, STRICT)
    assert np.isfinite(decisions.expected_cost).all()
    texts = (transactions.id, transactions.segment.tolist(), transactions.model_version.tolist())
    written = [[text and text.encode() for text in column] for column in texts]
    decided = zip(decisions.actions, decisions.expected_cost, transactions.timestamp_ms, *written)
    by_row = dict(zip(transactions.row.tolist(), decided))
    assert not by_row.keys() & rejected.keys()
    return [(by_row | rejected)[row] for row in range(len(values))]


@pytest.mark.parametrize("field", FIELDS)
@settings(max_examples=200)
@given(data=st.data())
def test_any_value_is_decided_or_rejected_whatever_its_neighbours(field, data):
    values = data.draw(st.lists(ANYTHING, max_size=5))
    assert read_outcomes(field, values) == [read_outcomes(field, [value])[0] for value in values]


@pytest.mark.parametrize("field", FIELDS)
def test_extreme_values_are_decided_or_rejected(field):
    assert read_outcomes(field, ODD) == [read_outcomes(field, [value])[0] for value in ODD]
