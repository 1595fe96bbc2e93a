"""Compare the gain share of pacing with one worker and with two, on identical traffic."""

import time
from collections import defaultdict
from contextlib import ExitStack

import numpy as np

from tests.support.policies import make_policy_toml, make_review_transaction
from tests.support.services import Deployment, Redis, wait_until

WINDOW_S = 4
SLOT_COUNT = 40
EVENTS_PER_SECOND = 200
WARM_UP_WINDOWS = 3


def measure(kafka, window_count):
    rng = np.random.default_rng(0)
    sent_count = 0
    with ExitStack() as stack:
        redis = stack.enter_context(Redis())
        deployments = {
            worker_count: stack.enter_context(Deployment(kafka, redis, 4))
            for worker_count in (1, 2)
        }
        for worker_count, deployment in deployments.items():
            deployment.write_policy(
                make_policy_toml(reviews=SLOT_COUNT, window=f"{WINDOW_S}s", rank_by="gain")
            )
            for worker in [deployment.start_worker() for _ in range(worker_count)]:
                wait_until(
                    lambda worker=worker, worker_count=worker_count: (
                        worker.scrape_metrics().get_value("triage_partitions") == 4 / worker_count
                    )
                )
        start_s = (time.time() // WINDOW_S + 1 + WARM_UP_WINDOWS) * WINDOW_S
        tick_s = time.time()
        while (tick_s := tick_s + 0.05) < start_s + window_count * WINDOW_S:
            time.sleep(max(tick_s - time.time(), 0))
            amounts = rng.lognormal(4, 1.2, rng.poisson(EVENTS_PER_SECOND * 0.05)).round(2).tolist()
            messages = [
                make_review_transaction(sent_count + index, amount, timestamp=tick_s)
                for index, amount in enumerate(amounts)
            ]
            sent_count += len(messages)
            for deployment in deployments.values():
                deployment.send(messages)
        return {
            worker_count: _compute_gain_share(deployment.wait_for("decisions", sent_count), start_s)
            for worker_count, deployment in deployments.items()
        }


def _compute_gain_share(decisions, start_s):
    gains_by_window = defaultdict(list)
    reviewed_gain = 0
    for decision in decisions:
        if (time_s := decision["timestamp_ms"] / 1000) >= start_s:
            gain = min(0.3 * decision["cost_fn"], 0.7 * decision["cost_fp"]) - 3
            gains_by_window[time_s // WINDOW_S].append(gain)
            reviewed_gain += gain * (decision["action"] == "review")
    return reviewed_gain / sum(
        sum(sorted(gains)[-SLOT_COUNT:]) for gains in gains_by_window.values()
    )


def format_markdown(shares):
    rows = [f"| {workers} | {share:.3f} |" for workers, share in shares.items()]
    return "\n".join(["| workers | gain share |", "|---|---|", *rows])
