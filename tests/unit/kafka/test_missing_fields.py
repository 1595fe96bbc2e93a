"""Paths that the policy names, and that messages or files spell differently or lack."""

import json

import pytest

from tests.support.messages import make_message, read_messages
from tests.support.policies import PRICES
from triage import parse_policy
from triage.errors import InputError
from triage.history.file import read_history
from worker.kafka.serde.decoder import BatchDecoder
from worker.kafka.serde.field_finder import FieldFinder

PAYMENT = {"id": "a", "score": 0.001, "amount": 20_000}


def make_policy(input_settings=""):
    prices = PRICES.replace("[scores]", "exchange_rates = { JPY = 0.005 }\n[scores]")
    return parse_policy(f"{prices}[input]\n{input_settings}")


def read_amounts(decoder, policy, rows):
    """Return the amount in EUR of each of `rows`, or the reason for its rejection."""
    outcomes = read_messages(decoder, policy, list(map(make_message, rows)))
    return [getattr(outcome, "reason", None) or outcome["amount"] for outcome in outcomes]


def write_json_lines(directory, row):
    path = directory / "history.jsonl"
    path.write_text(json.dumps(row) + "\n")
    return path


@pytest.mark.parametrize(
    ("input_settings", "row"),
    [
        ("", {"ID": "a", "SCORE": 0.001, "AMOUNT": 20_000, "CURRENCY": "JPY"}),
        ("", PAYMENT | {"Currency": "JPY"}),
        ("", PAYMENT | {"CURRENCY": "EUR", "currency": "JPY"}),
        ('currency = "money.iso_code"', PAYMENT | {"Money": {"ISO-Code": "JPY"}}),
        ('currency = "items.0.ccy"', PAYMENT | {"ITEMS": [{"CCY": "JPY"}]}),
    ],
)
def test_key_matches_in_any_case(input_settings, row):
    policy = make_policy(input_settings)
    assert read_amounts(BatchDecoder(policy), policy, [row, PAYMENT, row]) == [100, 20_000, 100]


@pytest.mark.parametrize("convert_case", [str.upper, str.title])
@pytest.mark.parametrize("is_named", [True, False])
def test_rare_key_in_the_case_of_the_score_is_read_without_being_sampled(convert_case, is_named):
    policy = make_policy(f'score = "{convert_case("score")}"' if is_named else "")
    rows = [{convert_case(key): value for key, value in PAYMENT.items()}] * 3000
    rows[-1] = rows[0] | {convert_case("currency"): "JPY"}
    assert read_amounts(BatchDecoder(policy), policy, rows)[-2:] == [20_000, 100]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("curency", {"currency": "JPY"}),
        ("ccy", {"CURRENCY": 392}),
        ("pay.currency_cod", {"pay": {"currency_code": "JPY"}}),
        ("paymnt.ccy", {"payment": {"ccy": "JPY"}}),
    ],
)
def test_misspelt_currency_is_rejected_in_the_stream_and_in_a_file(path, fields, tmp_path):
    policy = make_policy(f'currency = "{path}"')
    decoder = BatchDecoder(policy)
    for _ in range(2):
        assert read_amounts(decoder, policy, [PAYMENT, PAYMENT | fields]) == [20_000, "currency"]
    with pytest.raises(InputError, match=rf"no column {path}, but has .*\[input\] currency"):
        read_history(write_json_lines(tmp_path, PAYMENT | fields), policy.input)


def test_optional_currency_is_not_mistaken_for_a_misspelling():
    policy = make_policy('currency = "pay.currency"')
    decoder = BatchDecoder(policy)
    assert read_amounts(decoder, policy, [PAYMENT | {"card": {"currency": "JPY"}}]) == [20_000]
    rows = [PAYMENT | {"currency": "USD"}, PAYMENT | {"pay": {"currency": "JPY"}}]
    assert read_amounts(decoder, policy, rows) == [20_000, 100]


def test_missing_path_is_logged_until_a_message_has_it(caplog):
    decoder = BatchDecoder(make_policy('segment = "mcc"'))
    warning_counts = []
    for rows in ([PAYMENT], [PAYMENT], [PAYMENT] * 8, [PAYMENT | {"mcc": 1}], [PAYMENT] * 200):
        decoder(list(map(make_message, rows)))
        decoder.field_finder.log_missing_paths()
        warning_counts.append(caplog.text.count("the policy names mcc, but"))
    assert warning_counts == [1, 1, 2, 2, 2]


def test_missing_column_is_noted(tmp_path):
    history = read_history(
        write_json_lines(tmp_path, PAYMENT), make_policy('segment = "mcc"').input
    )
    assert ["no column for [input] segment = mcc" in note for note in history.notes] == [True]


def test_sampling_is_rate_limited():
    finder = FieldFinder(make_policy(), iter([0, 0, 0.5, 1000]).__next__)
    assert [finder.acquire_sample_count(5000) for _ in range(4)] == [200, 0, 10, 200]
