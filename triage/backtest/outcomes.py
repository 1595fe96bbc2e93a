"""The fraud rate among accepted transactions and the false declines, overall and by segment."""

from dataclasses import dataclass

import numpy as np

from triage.analysis.sample import Sample
from triage.arrays import FloatArray
from triage.backtest.replay import CHUNK_SIZE
from triage.decisions.actions import Action
from triage.decisions.batch import Decisions


@dataclass(frozen=True)
class FraudRate:
    """Fraud's share of the accepted transactions. A value is None if its denominator is 0."""

    by_count: float | None
    by_amount: float | None


@dataclass(frozen=True)
class Outcomes:
    """The outcomes of the segment `name`, which is None for rows without one and for the total.

    A reviewed row counts by the policy's `catch_rate` or `clear_rate`, and a holdout by its weight,
    so `false_decline_count` may be fractional. It is None if no row has a label.
    """

    name: str | None
    rows: int
    fraud_rate: FraudRate
    false_decline_count: float | None


def compute_outcomes(decisions: Decisions, sample: Sample) -> tuple[Outcomes, list[Outcomes]]:
    """Return the outcomes of `decisions` by the labels of `sample`: the total and each segment's.

    Segments are sorted by descending row count. The list is empty if no row has a segment.
    """
    # The share of frauds and of genuine payments that each action accepts.
    review = decisions.policy.review
    shares = {
        Action.APPROVE: (1, 1),
        Action.DECLINE: (0, 0),
        Action.REVIEW: (1 - review.catch_rate, review.clear_rate) if review else (0, 0),
    }
    fraud_shares, genuine_shares = np.array([shares[action] for action in Action], float).T

    segment = decisions.transactions.segment
    segment_count = len(segment.categories)
    totals = np.zeros((segment_count, 7))
    for start in range(0, len(sample), CHUNK_SIZE):
        rows = slice(start, start + CHUNK_SIZE)
        chunk = sample[rows]
        action = decisions.action[rows]
        amount = np.fmax(decisions.transactions.amount[rows], 0)
        accepted_frauds = chunk.frauds * fraud_shares[action]
        accepted_genuine = chunk.genuine * genuine_shares[action]
        summands = (
            np.ones(len(chunk)),
            chunk.weight,
            accepted_frauds,
            accepted_genuine,
            accepted_frauds * amount,
            accepted_genuine * amount,
            chunk.genuine - accepted_genuine,
        )
        for column, summand in enumerate(summands):
            totals[:, column] += (
                np.bincount(segment.codes[rows], summand, segment_count)
                if segment_count > 1
                else summand.sum()
            )

    segments = [
        _build_outcomes(name, segment_totals)
        for name, segment_totals in zip(segment.categories, totals)
        if segment_totals.any() and any(segment.categories)
    ]
    segments.sort(key=lambda outcomes: -outcomes.rows)
    return _build_outcomes(None, totals.sum(axis=0)), segments


def _build_outcomes(name: str | None, totals: FloatArray) -> Outcomes:
    row_count, weight, frauds, genuine, fraud_amount, genuine_amount, declined = totals.tolist()
    fraud_rate = FraudRate(
        frauds / (frauds + genuine) if frauds or genuine else None,
        fraud_amount / (fraud_amount + genuine_amount) if fraud_amount or genuine_amount else None,
    )
    return Outcomes(name, int(row_count), fraud_rate, round(declined, 6) if weight else None)
