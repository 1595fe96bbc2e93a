"""Decisions for a batch of transactions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from triage.arrays import BoolArray, CodeArray, FloatArray, IntArray
from triage.decisions import rule
from triage.decisions.actions import (
    ACTION_NAMES,
    IS_FINAL,
    Action,
    compute_action_cost,
    encode_two_way_actions,
)
from triage.decisions.reasons import IS_RULE_REASON, REASON_NAMES, Reason
from triage.errors import InputError
from triage.policy.schema import FIELDS, Policy
from triage.transactions.batch import Transactions, read_transactions

type _Column = list[Any] | NDArray[Any]


@dataclass(frozen=True, slots=True)
class Decisions:
    """One decision per row of `transactions`.

    `action` and `reason` hold codes, which slot allocation and the safeguards modify in place.
    """

    policy: Policy
    transactions: Transactions
    decline_mask: BoolArray
    gain: FloatArray
    action: CodeArray
    reason: CodeArray

    def __getitem__(self, rows: IntArray) -> Decisions:
        return Decisions(
            self.policy,
            self.transactions[rows],
            self.decline_mask[rows],
            self.gain[rows],
            self.action[rows],
            self.reason[rows],
        )

    @property
    def actions(self) -> NDArray[np.object_]:
        """The name of each row's action."""
        names: NDArray[np.object_] = ACTION_NAMES.take(self.action)
        return names

    @property
    def reasons(self) -> NDArray[np.object_]:
        """The name of each row's reason."""
        names: NDArray[np.object_] = REASON_NAMES.take(self.reason)
        return names

    @property
    def is_final(self) -> BoolArray:
        """The mask of rows for which no second decision follows."""
        return IS_FINAL.take(self.action)

    @property
    def two_way_action(self) -> CodeArray:
        """The code of the cheaper of approve and decline, for each row."""
        return encode_two_way_actions(self.decline_mask)

    @property
    def threshold(self) -> FloatArray:
        return rule.compute_threshold(self.transactions.prices)

    @property
    def expected_cost(self) -> FloatArray:
        return self.cost(self.transactions.probability)

    @property
    def review_rows(self) -> IntArray:
        """The indices of the rows whose current action is review."""
        return np.flatnonzero(self.action == Action.REVIEW)

    @property
    def decided_by_rule(self) -> BoolArray:
        """The mask of rows whose action no case, list or other safeguard has overridden."""
        return IS_RULE_REASON.take(self.reason)

    def cost(self, labels: ArrayLike) -> FloatArray:
        """Return each action's realized cost. `labels` has 1 for fraud and 0 for genuine."""
        label = np.asarray(labels, dtype=np.float64)
        if label.shape != self.action.shape:
            label = np.broadcast_to(label, self.action.shape)
        return compute_action_cost(self.action, label, self.transactions.prices, self.policy.review)

    def apply_two_way_action(self, rows: IntArray, reason: Reason) -> None:
        """Set `rows` to their two-way action, with `reason`."""
        self.action[rows] = encode_two_way_actions(self.decline_mask[rows])
        self.reason[rows] = reason

    def override_action(self, rows: IntArray, action: Action, reason: Reason) -> None:
        self.action[rows] = action
        self.reason[rows] = reason


def decide_transactions(transactions: Transactions, policy: Policy) -> Decisions:
    """Return the cheapest action for each of `transactions`, ignoring capacity.

    Every row in the band gets review. `triage.capacity.allocation` then applies the slot limits.
    """
    probability = transactions.probability
    decline_mask = rule.compute_decline_mask(probability, transactions.prices)
    if policy.review:
        gain = rule.compute_review_gain(probability, transactions.prices, policy.review)
    else:
        gain = np.zeros(len(transactions))
    band_mask = gain > 0
    action = encode_two_way_actions(decline_mask)
    action[band_mask] = Action.REVIEW.value
    reason = np.where(band_mask, np.int8(Reason.UNCERTAIN), np.int8(Reason.THRESHOLD))
    return Decisions(policy, transactions, decline_mask, gain, action, reason)


def decide(policy: Policy, score: ArrayLike, **fields: ArrayLike) -> Decisions:
    """Decide `score` and `fields`: arrays, lists or scalars, named like a transaction's fields.

    Capacity is ignored: every row in the band gets `review`. None is an absent value, and so is
    NaN in an array or a series. Raises `InputError` for a row that cannot be decided.
    """
    if unknown_fields := sorted(fields.keys() - set(FIELDS)):
        raise InputError(f"{unknown_fields[0]} is not a field; the fields are {', '.join(FIELDS)}")
    columns = {
        name: _convert_to_column(name, values)
        for name, values in {"score": score, **fields}.items()
    }
    if len(lengths := set(map(len, columns.values())) - {1}) > 1:
        raise InputError(f"the columns must have one length, and have {sorted(lengths)}")
    row_count = lengths.pop() if lengths else 1
    columns = {name: _broadcast_column(column, row_count) for name, column in columns.items()}
    if isinstance(ids := columns.get("id"), np.ndarray):
        columns["id"] = ids.tolist()
    transactions, rejections = read_transactions(columns, policy)
    if rejections:
        raise InputError(f"row {min(rejections)}: {rejections[min(rejections)].detail}")
    return decide_transactions(transactions, policy)


def _convert_to_column(name: str, values: ArrayLike) -> _Column:
    if isinstance(values, list | tuple):
        return list(values)
    array = np.atleast_1d(np.asanyarray(values))
    if array.size != len(array):
        raise InputError(f"{name} has the shape {array.shape}; give one column, such as [:, 1]")
    array = array.reshape(-1)
    if array.dtype.kind == "f" and (nan_mask := np.isnan(array)).any():
        return np.ma.masked_array(array, nan_mask)  # A data frame stores an absent value as NaN.
    return array


def _broadcast_column(column: _Column, row_count: int) -> _Column:
    if len(column) == row_count:
        return column
    if isinstance(column, list) or np.ma.is_masked(column):
        return (column if isinstance(column, list) else [None]) * row_count
    return np.broadcast_to(column, row_count)
