"""The order of the processing steps, which is also their precedence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from triage.arrays import IntArray
from triage.decisions.batch import Decisions, decide_transactions
from triage.decisions.reasons import Reason
from triage.policy.schema import Policy
from triage.safeguards.brake import BrakeState, apply_brake
from triage.transactions.batch import Columns, Rejection, Transactions, read_transactions

type Step[T] = Callable[[Decisions, IntArray], T]
"""Takes a batch's decisions, which it may change, and the current time at each row."""


@dataclass(frozen=True, slots=True)
class Steps[Case, Allocation]:
    """The steps that need a clock or shared state, which the caller of `process_batch` has."""

    get_default_times_ms: Callable[[], IntArray]
    get_row_times_ms: Callable[[IntArray], IntArray]
    apply_lists: Callable[[Decisions], None]
    find_cases: Callable[[list[str], IntArray], dict[int, Case]]
    allocate_slots: Step[Allocation]
    compare_shadow: Step[dict[str, float]]
    apply_holdout: Step[None]


@dataclass(frozen=True, slots=True)
class ProcessedBatch[Case, Allocation]:
    """`rejections` is keyed by row of the input columns, and `cases` by row of `decisions`."""

    decisions: Decisions
    now_ms: IntArray
    rejections: dict[int, Rejection]
    cases: dict[int, Case]
    allocation: Allocation
    shadow_sums: dict[str, float]
    brake_state: BrakeState


def process_batch[Case, Allocation](
    columns: Columns, policy: Policy, brake_state: BrakeState, steps: Steps[Case, Allocation]
) -> ProcessedBatch[Case, Allocation]:
    """Decide the live transactions in `columns` under `policy`."""
    # 1. A row that cannot be decided is rejected.
    transactions, rejections = read_transactions(columns, policy, steps.get_default_times_ms)
    now_ms = steps.get_row_times_ms(transactions.timestamp_ms)
    # 2. An ID that has a case repeats the case's state, or is an ID conflict.
    cases = steps.find_cases(transactions.id, now_ms)

    def override_and_allocate(decisions: Decisions, now_ms: IntArray) -> Allocation:
        # 3. The block list, then the allow list, override the rule. A case overrides both.
        steps.apply_lists(decisions)
        if cases:
            decisions.apply_two_way_action(np.array(list(cases)), Reason.VERDICT)
        return steps.allocate_slots(decisions, now_ms)

    # 4. The other rows get the rule's action, and a review only with a slot.
    decisions, allocation = decide_and_allocate(transactions, policy, now_ms, override_and_allocate)
    shadow_sums = steps.compare_shadow(decisions, now_ms)
    # 5. The brake, then the holdout, may approve the rule's declines.
    brake_state = apply_brake(decisions, brake_state)
    steps.apply_holdout(decisions, now_ms)
    return ProcessedBatch(
        decisions, now_ms, rejections, cases, allocation, shadow_sums, brake_state
    )


def decide_and_allocate[T](
    transactions: Transactions, policy: Policy, now_ms: IntArray, allocate_slots: Step[T]
) -> tuple[Decisions, T]:
    """Apply the rule, then `allocate_slots`. The stream, the shadow and the backtest share this."""
    decisions = decide_transactions(transactions, policy)
    return decisions, allocate_slots(decisions, now_ms)
