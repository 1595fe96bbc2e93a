"""The decision rule in plain Python with hard-coded costs, for the Python peers.

It has no validation, capacity or queue: every case in the band is reviewed.
"""

from datetime import datetime

from settings import NESTED


def decide(message):
    if NESTED:
        payment = message["payment"]
        risk = message["risk"]
        amount = payment["amount"]["value"]
        timestamp = payment["created_at"]
    else:
        payment = risk = message
        amount = message["amount"]
        timestamp = message["timestamp"]

    probability = risk["score"]
    cost_fp = 10 + 0.1 * amount
    cost_fn = 15 + amount
    threshold = cost_fp / (cost_fp + cost_fn)
    action, cost = (
        ("decline", (1 - probability) * cost_fp)
        if probability >= threshold
        else ("approve", probability * cost_fn)
    )
    review_cost = 3 + probability * 0.05 * cost_fn + (1 - probability) * 0.02 * cost_fp
    is_final = cost <= review_cost
    return {
        "id": payment["id"],
        "action": action if is_final else "review",
        "final": is_final,
        "reason": "threshold" if is_final else "uncertain",
        "probability": probability,
        "threshold": threshold,
        "cost_fp": cost_fp,
        "cost_fn": cost_fn,
        "expected_cost": cost if is_final else review_cost,
        "score": probability,
        "amount": amount,
        "policy_version": "000000000000",
        "model_version": risk["model_version"],
        "timestamp_ms": round(datetime.fromisoformat(timestamp).timestamp() * 1000),
    }
