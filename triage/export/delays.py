"""The share of its chargebacks that a payment has had by a given age.

Labels show how late chargebacks come only up to the age of the oldest payments. What may still
come after that is bounded here, so that a guess at it never reports a model as miscalibrated.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from triage.arrays import FloatArray
from triage.durations import DAY_MS

_MIN_CHARGEBACK_COUNT = 30
_TAIL_FRACTION = 0.25
_MAX_PAUSE_MS = 31 * DAY_MS


class MaturityEstimate(NamedTuple):
    lower: FloatArray
    likely: FloatArray
    upper: FloatArray


@dataclass(frozen=True)
class ChargebackDelays:
    """Shares at rising ages. All chargebacks are in at the last of them."""

    ages_ms: FloatArray
    shares: MaturityEstimate
    source: str

    def estimate_maturity(self, age_ms: FloatArray, pause_ms: float = 0) -> MaturityEstimate:
        """Where labels come in batches, each may be a pause earlier or later than is usual."""
        ages = (age_ms - pause_ms, age_ms, age_ms + pause_ms)
        return MaturityEstimate(
            *(np.interp(x, self.ages_ms, share) for x, share in zip(ages, self.shares))
        )


def compute_label_pause_ms(delay_ms: FloatArray, age_ms: FloatArray) -> float:
    """The longest recent wait for a chargeback, the present one included."""
    label_ages_ms = np.sort(np.append(age_ms - delay_ms, 0))
    label_ages_ms = label_ages_ms[label_ages_ms >= 0]
    pauses = np.diff(label_ages_ms)[label_ages_ms[:-1] <= _MAX_PAUSE_MS]
    return float(min(pauses.max(initial=0), _MAX_PAUSE_MS))


def make_uniform_delays(shortest_ms: int, longest_ms: int) -> ChargebackDelays:
    share = np.array([0.0, 1.0])
    return ChargebackDelays(
        np.array([shortest_ms - 0.5, longest_ms]), MaturityEstimate(share, share, share), "given"
    )


def estimate_delays(delay_ms: FloatArray, age_ms: FloatArray, mature_ms: int) -> ChargebackDelays:
    """From each chargeback's delay, and the age of its payment now.

    Young payments have shown only their quick chargebacks. Lynden-Bell's estimator allows for that:
    going down from long delays, each takes its part of the chargebacks that could have had it.
    """
    usable = (delay_ms >= 0) & (delay_ms <= np.minimum(age_ms, mature_ms))
    # Payments from before the first label may have got theirs late, when old ones were loaded.
    usable &= age_ms <= (age_ms - delay_ms)[usable].max(initial=0)
    delays = np.sort(delay_ms[usable])
    ages = np.sort(np.minimum(age_ms[usable], mature_ms))

    def count_at_risk(time_ms: FloatArray) -> FloatArray:
        return (delays.searchsorted(time_ms, "right") - ages.searchsorted(time_ms)).astype(float)

    horizon_ms = ages[count_at_risk(ages) >= _MIN_CHARGEBACK_COUNT].max(initial=0)
    if not horizon_ms:
        times = np.array([-1, mature_ms - 0.5, mature_ms])
        return ChargebackDelays(
            times,
            MaturityEstimate(np.array([0.0, 0, 1]), np.array([0.0, 1, 1]), np.ones(3)),
            "unknown",
        )

    times, counts = np.unique(delays[delays <= horizon_ms], return_counts=True)
    before = np.cumprod((1 - counts / (count_at_risk(times) + 1))[::-1])[::-1]
    observed_share = np.concatenate(
        [[0], before[1:], [1, 1]]
    )  # as a share of what has come by `horizon_ms`
    times = np.concatenate([[times[0] - 0.5], times, [horizon_ms + 0.25]])

    # Likely, chargebacks go on at their last pace. At worst, that pace grows with age.
    tail_rate = (1 - np.interp(horizon_ms * (1 - _TAIL_FRACTION), times, observed_share)) / (
        horizon_ms * _TAIL_FRACTION
    )
    likely = 1 / (1 + tail_rate * (mature_ms - horizon_ms))
    lower = min(
        1 / (1 + tail_rate * (mature_ms**2 - horizon_ms**2) / (2 * horizon_ms)),
        horizon_ms / mature_ms,
    )
    shares = MaturityEstimate(
        *(
            np.append(observed_share * share_at_horizon, 1)
            for share_at_horizon in (lower, likely, 1)
        )
    )
    return ChargebackDelays(np.append(times, mature_ms + 0.5), shares, "estimated")
