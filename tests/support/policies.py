"""Policies and transactions that the tests share. With these prices, by hand:

amount 100, score 0.3:  fp 20, fn 115; approve 34.5, decline 14, review 3; gain 11, two-way decline
amount 100, score 0.1:  approve 11.5, decline 18; gain 8.5, two-way approve
"""

PRICES = """
[costs]
currency = "EUR"
false_positive = { fixed = 10, rate = 0.1 }
false_negative = { fixed = 15, rate = 1.0 }

[scores]
calibrated = true
"""
REVIEW = f"""{PRICES}
[review]
cost = 3
catch_rate = 0.95
clear_rate = 0.98
"""


def make_policy_toml(deadline="1d", *, perfect=True, **capacity):
    """Return a policy with reviews. The default window is a week, so a test rarely spans two."""
    text = f"{PRICES}\n[review]\ncost = 3\n" if perfect else REVIEW
    text += f'deadline = "{deadline}"\n'
    if capacity:
        keys = {"window": "7d", "rank_by": "arrival"} | capacity
        text += "\n[capacity]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())
    return text


def make_review_transaction(id, amount=100, score=0.3, **fields):
    return {"id": id, "score": score, "amount": amount, **fields}


def make_low_risk_transaction(id, **fields):
    return {"id": id, "score": 0.0001, "amount": 10, **fields}


def get_outcomes(records):
    return [(record["id"], record["action"], record["reason"]) for record in records]


def select_review_records(records):
    return [record for record in records if record["action"] == "review"]
