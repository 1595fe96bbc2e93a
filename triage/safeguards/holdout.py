"""The holdout: a random sample of declines is approved, so that declines get labels too."""

import numpy as np

from triage.arrays import IntArray
from triage.decisions.actions import Action
from triage.decisions.batch import Decisions
from triage.durations import DAY_MS
from triage.safeguards.lists import compute_keyed_hashes


def select_holdout_rows(decisions: Decisions, now_ms: IntArray, secret: bytes) -> IntArray:
    """Return the indices of the sampled declines, before the daily budget is applied.

    Sampling uses a hash of the ID keyed by `secret`, so a resent transaction gets the same result,
    and nobody without `secret` can choose an ID that is sampled. A transaction that is older at
    `now_ms` than the review deadline, or a day without reviews, is skipped: its approval would come
    too late to yield a label.
    """
    holdout = decisions.policy.holdout
    transactions = decisions.transactions
    if holdout is None:
        return np.zeros(0, dtype=np.int64)
    decline_mask = decisions.decided_by_rule & (decisions.action == Action.DECLINE)
    review = decisions.policy.review
    decline_mask &= now_ms - transactions.timestamp_ms < (review.deadline_ms if review else DAY_MS)
    rows = np.flatnonzero(decline_mask & (transactions.exposure <= holdout.max_amount))
    hashes = compute_keyed_hashes(
        secret, "holdout", [transactions.id[row] for row in rows.tolist()]
    )
    return rows[hashes / 2.0**64 < holdout.share]
