"""What `doctor` reports about a sample's amounts and scores."""

import pytest

from tests.support.messages import make_message
from tests.support.policies import PRICES, REVIEW, make_review_transaction
from triage import parse_policy
from triage.transactions.batch import read_transactions
from worker.doctor.sample_checks import check_sample
from worker.kafka.serde.decoder import BatchDecoder

MINOR_UNITS = f'{PRICES}[input]\namount_unit = "minor"\n'
SAMPLED_SCORES = PRICES.replace("calibrated = true", "negative_sampling_rate = 0.01")


def run_sample_checks(policy_toml, amounts_and_scores):
    policy = parse_policy(policy_toml)
    rows = [make_review_transaction("a", amount, score) for amount, score in amounts_and_scores]
    columns = BatchDecoder(policy)(list(map(make_message, rows))).columns
    return list(check_sample(columns, read_transactions(columns, policy)[0], policy))


def test_summary_has_the_median_amount_and_each_actions_share():
    [summary] = run_sample_checks(REVIEW, [(10, 0.0001), (20, 0.0001), (100, 0.3), (900, 0.999)])
    assert "median amount 60.00 EUR; approve 50.0%, decline 25.0%, review 25.0%" in summary.text


@pytest.mark.parametrize(
    ("policy_toml", "amount", "score", "expected_fragment"),
    [
        (PRICES, 1990, 0.001, 'amount_unit = "minor"'),
        (PRICES, 1990.5, 0.001, None),
        (PRICES, 20, 0.001, None),
        (MINOR_UNITS, 1990, 0.001, None),
        (PRICES.replace("EUR", "JPY"), 1990, 0.001, None),
        (MINOR_UNITS.replace("EUR", "ISK"), 1900, 0.001, "ISK has 2 decimals"),
        (MINOR_UNITS.replace("EUR", "ISK") + "minor_digits = { ISK = 2 }", 1900, 0.001, None),
        (PRICES, 19.9, 0.4, "40% of payments are fraud, and 100% would be declined"),
        (SAMPLED_SCORES, 19.9, 0.4, None),
        (SAMPLED_SCORES, 19.9, 0.999, "100% would be declined; check the prices"),
    ],
)
def test_implausible_sample_gets_a_warning(policy_toml, amount, score, expected_fragment):
    _, *warnings = run_sample_checks(policy_toml, [(amount, score)] * 20)
    expected = [("warn", True)] if expected_fragment else []
    assert [(result.level, expected_fragment in result.text) for result in warnings] == expected
