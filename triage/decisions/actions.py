"""The table of actions: each one's code, name, cost function and finality.

docs/architecture.md lists the steps to add an action.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import numpy as np

from triage.arrays import BoolArray, CodeArray, FloatArray
from triage.decisions import rule
from triage.policy.schema import ReviewConfig
from triage.transactions.prices import Prices

type ActionName = Literal["approve", "decline", "review"]


class Action(IntEnum):
    """An action's code. Codes index arrays, so they are consecutive from 0."""

    APPROVE = 0
    DECLINE = 1
    REVIEW = 2


@dataclass(frozen=True, slots=True)
class ActionSpec:
    """A row of `ACTIONS`. If `is_final` is False, a second decision follows the action."""

    name: ActionName
    compute_cost: Callable[[FloatArray, Prices, ReviewConfig | None], FloatArray]
    is_final: bool


ACTIONS = {
    Action.APPROVE: ActionSpec(
        "approve", lambda p, prices, _: rule.compute_approve_cost(p, prices), is_final=True
    ),
    Action.DECLINE: ActionSpec(
        "decline", lambda p, prices, _: rule.compute_decline_cost(p, prices), is_final=True
    ),
    Action.REVIEW: ActionSpec("review", rule.compute_review_cost, is_final=False),
}

# The table's columns, indexed by code. An action without a row raises KeyError on import.
ACTION_NAMES = np.array([ACTIONS[action].name for action in Action], dtype=object)
IS_FINAL: BoolArray = np.array([ACTIONS[action].is_final for action in Action])

_APPROVE_CODE = np.int8(Action.APPROVE)
_DECLINE_CODE = np.int8(Action.DECLINE)


def encode_two_way_actions(decline_mask: BoolArray) -> CodeArray:
    """Return the code of decline where `decline_mask` is True, and of approve elsewhere."""
    return np.where(decline_mask, _DECLINE_CODE, _APPROVE_CODE)


def compute_action_cost(
    action: CodeArray, probability: FloatArray, prices: Prices, review: ReviewConfig | None
) -> FloatArray:
    """Return the expected cost of each `action`, or the realized cost if `probability` is a label.

    Raises ValueError for a code that is not an `Action`.
    """
    # Most rows are approvals, so pricing all rows as approvals is faster than selecting those.
    cost = ACTIONS[Action.APPROVE].compute_cost(probability, prices, review)
    other_rows = (action != _APPROVE_CODE).nonzero()[0]
    other_codes = action[other_rows]
    for code in np.bincount(other_codes).nonzero()[0].tolist():
        rows = other_rows[other_codes == code]
        cost[rows] = ACTIONS[Action(code)].compute_cost(probability[rows], prices[rows], review)
    return cost
