"""The brake: a circuit breaker on the decline rate, in case a faulty model declines everything."""

from dataclasses import dataclass, field

import numpy as np

from triage.arrays import BoolArray
from triage.decisions.actions import Action
from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason

_RELEASE_RATIO = 0.8
"""Hysteresis: the brake is released at or below this fraction of `max_decline_rate`."""


@dataclass(frozen=True)
class BrakeState:
    """`recent` says which of the last transactions the model would have declined."""

    recent: BoolArray = field(default_factory=lambda: np.zeros(0, dtype=bool))
    rate: float = 0.0
    tripped: bool = False


def apply_brake(decisions: Decisions, state: BrakeState) -> BrakeState:
    """Mark the declines made while the brake is tripped, and return the state after `state`.

    With `then = "approve"`, those up to `max_amount` are approved. A row's result depends only on
    the rows up to it, so it is independent of the batch size.
    """
    brake = decisions.policy.brake
    if brake is None:
        return BrakeState()
    rows = np.flatnonzero(decisions.decided_by_rule)
    if not len(rows):
        return state
    decline_mask = decisions.action[rows] == Action.DECLINE
    earlier = state.recent[-brake.over :]
    history = np.concatenate(
        [np.zeros(brake.over - len(earlier), dtype=bool), earlier, decline_mask]
    )
    cumulative_count = np.cumsum(history)
    rate = (cumulative_count[brake.over :] - cumulative_count[: -brake.over]) / brake.over

    trip_mask = rate > brake.max_decline_rate
    release_mask = rate <= _RELEASE_RATIO * brake.max_decline_rate
    last_crossing = np.maximum.accumulate(
        np.where(trip_mask | release_mask, np.arange(len(rows)), -1)
    )
    tripped = np.where(last_crossing < 0, state.tripped, trip_mask[last_crossing])

    braked_rows = rows[tripped & decline_mask]
    decisions.override_action(braked_rows, Action.DECLINE, Reason.BRAKE)
    if brake.then == "approve":
        within_limit_mask = decisions.transactions.exposure[braked_rows] <= (
            brake.max_amount or np.inf
        )
        decisions.override_action(braked_rows[within_limit_mask], Action.APPROVE, Reason.BRAKE)
    return BrakeState(history[-brake.over :], float(rate[-1]), bool(tripped[-1]))
