"""Compute the results of `backtest --json` with idiomatic pandas and numpy.

    python tests/benchmarks/backtest_pandas.py FILE [REVIEWS_PER_DAY]

Costs match the policies in backtest.py. Slots are allocated first come, first served, because a
typical script would not implement pacing.
"""

import json
import sys

import numpy as np
import pandas as pd


def fit_thresholds(score, label, extra_decline_cost):
    order = np.argsort(-score)
    tie_ends = np.flatnonzero(np.append(np.diff(score[order]) != 0, True))
    f1 = np.cumsum(label[order])[tie_ends] / (tie_ends + 1 + label.sum())
    thresholds = score[order][tie_ends]
    return {
        "best_threshold": thresholds[np.cumsum(extra_decline_cost[order])[tie_ends].argmin()],
        "best_f1": thresholds[f1.argmax()],
    }


def compute_results(path, reviews_per_day):
    frame = pd.read_csv(path, usecols=["timestamp", "amount", "score", "label"])
    frame["timestamp"] = pd.to_datetime(frame["timestamp"], format="ISO8601")
    if not frame["timestamp"].is_monotonic_increasing:
        frame = frame.sort_values("timestamp", kind="stable")
    score, label, amount = (frame[name].to_numpy(float) for name in ("score", "label", "amount"))
    cost_fp = 10 + 0.1 * amount
    cost_fn = 15 + amount
    two_way = (score >= cost_fp / (cost_fp + cost_fn)).astype(np.int8)
    actions = {"policy": two_way, "approve_all": 0 * two_way, "threshold_0_5": score >= 0.5}

    def compute_action_costs(fraud_probability):
        return (
            fraud_probability * cost_fn,
            (1 - fraud_probability) * cost_fp,
            3 + fraud_probability * 0.05 * cost_fn + (1 - fraud_probability) * 0.02 * cost_fp,
        )

    def compute_total_costs(action_costs, rows=slice(None)):
        approve, decline, review = (costs[rows] for costs in action_costs)
        total_costs = {}
        for name, action in actions.items():
            cost = np.where(action[rows] == 1, decline, approve)
            total_costs[name] = float(cost.sum() + (review - cost)[action[rows] == 2].sum())
        return total_costs

    expected = compute_action_costs(score)
    actual = compute_action_costs(label)
    if reviews_per_day:
        gain = np.minimum(expected[0], expected[1]) - expected[2]
        rows = np.flatnonzero(gain > 0)
        day = frame["timestamp"].iloc[rows].dt.floor("D").array
        actions["no_review"] = two_way
        priorities = {
            "first_come": -rows,
            "top_k_by_score": score[rows],
            "hindsight_top_k": gain[rows],
        }
        for name, priority in priorities.items():
            rank = pd.Series(priority).groupby(day).rank(method="first", ascending=False)
            actions[name] = two_way.copy()
            actions[name][rows[rank.to_numpy() <= reviews_per_day]] = 2
        actions["policy"] = actions["first_come"]

    result = {"whole": compute_total_costs(actual), "expected": compute_total_costs(expected)}
    midpoint = len(score) // 2
    fitted = fit_thresholds(
        score[:midpoint], label[:midpoint], actual[1][:midpoint] - actual[0][:midpoint]
    )
    actions |= {name: score >= threshold for name, threshold in fitted.items()}
    counts = np.bincount(actions["policy"], minlength=3).tolist()
    return result | {"later": compute_total_costs(actual, slice(midpoint, None)), "actions": counts}


if __name__ == "__main__":
    print(json.dumps(compute_results(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 0)))
