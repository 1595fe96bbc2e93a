import pytest

from tests.support.cases import make_case
from tests.support.policies import PRICES
from triage import parse_policy
from triage.decisions.batch import decide_transactions
from triage.transactions.batch import read_transactions
from worker.cases.id_conflicts import find_id_conflicts

EURO_CASE = make_case(original_amount=100.0, original_currency="EUR")
DOLLAR_CASE = make_case(amount=17.991, original_amount=19.99, original_currency="USD")
LEGACY_DOLLAR_CASE = make_case(amount=17.991)


def make_policy(dollar_rate, amount_unit="major"):
    rates = f"[costs.exchange_rates]\nUSD = {dollar_rate}\nCHF = 1.0\n"
    return parse_policy(f'{PRICES}\n{rates}[input]\namount_unit = "{amount_unit}"')


@pytest.mark.parametrize(
    ("case", "amount", "currency", "amount_unit", "expects_conflict"),
    [
        (EURO_CASE, 100, None, "major", False),
        (EURO_CASE, "100.00", "978", "major", False),
        (EURO_CASE, 100.01, "EUR", "major", True),
        (EURO_CASE, 100, "CHF", "major", True),
        (EURO_CASE, None, None, "major", True),
        (make_case(amount=None, original_currency="EUR"), None, None, "major", False),
        (DOLLAR_CASE, 19.99, "usd", "major", False),
        (DOLLAR_CASE, 1999, "USD", "minor", False),
        (DOLLAR_CASE, 17.991, "EUR", "major", True),
        (LEGACY_DOLLAR_CASE, 19.99, "USD", "major", False),
        (LEGACY_DOLLAR_CASE, 35.982, "USD", "major", True),
        (LEGACY_DOLLAR_CASE, 19.99, "EUR", "major", True),
        (LEGACY_DOLLAR_CASE, None, "USD", "major", True),
        (make_case(), 100, None, "major", False),
        (make_case(), 50_000, None, "major", True),
    ],
)
def test_conflict_ignores_exchange_rates(case, amount, currency, amount_unit, expects_conflict):
    """The case opened at 0.9 EUR for one USD, and the rate is now 0.5. Row 0 is undecidable."""
    policy = make_policy(0.5, amount_unit)
    columns = {
        "score": [7, 0.3],
        "amount": [1, amount],
        "currency": [None, currency],
        "cost_fp": [1, 1],
        "cost_fn": [1, 1],
    }
    decisions = decide_transactions(read_transactions(columns, policy)[0], policy)
    conflict_rows = find_id_conflicts({0: case}, decisions, columns, {"v1": make_policy(0.9)}.get)
    assert conflict_rows == ([0] if expects_conflict else [])
