"""Builds a case for each row that was allocated a review slot."""

import math
from typing import Any

from msgspec.structs import astuple

from triage.arrays import IntArray
from triage.capacity.allocation import compute_deadlines_ms
from triage.capacity.schedule import Schedule, Window
from triage.decisions.actions import ACTION_NAMES, Action
from triage.decisions.batch import Decisions
from triage.transactions.batch import Columns, read_original_amounts
from worker.kafka.tracing import HeaderList
from worker.messages import CASE_FORMAT, Case, build_decision_messages, extract_fields

URGENT_SHARE = 0.25
"""A case is urgent, and is claimed first, in this last share of the time to its deadline."""


def open_cases(
    decisions: Decisions,
    now_ms: IntArray,
    columns: Columns,
    traces: list[HeaderList] | None,
) -> dict[int, Case]:
    """Return a case for each review in `decisions`, by row. A duplicate ID gets only its first."""
    transactions = decisions.transactions
    policy = decisions.policy
    review_rows = decisions.review_rows
    if not policy.review or not len(review_rows):
        return {}
    cases: dict[str, tuple[int, Case]] = {}
    for window, window_rows in Schedule.from_policy(policy).split(now_ms[review_rows]):
        rows = review_rows[window_rows]
        opened_times_ms = now_ms[rows]
        deadlines_ms = compute_deadlines_ms(
            transactions.timestamp_ms[rows], opened_times_ms, policy.review.deadline_ms
        )
        display_fields = extract_fields(columns, policy.review.display, transactions.row[rows])
        records = build_decision_messages(decisions[rows], columns)
        originals = read_original_amounts(columns, transactions.row[rows], policy)
        for row, record, opened_ms, deadline_ms, display, original in zip(
            rows.tolist(),
            records,
            opened_times_ms.tolist(),
            deadlines_ms.tolist(),
            display_fields,
            originals,
        ):
            trace_headers = traces[row] if traces else []
            case = Case(
                *map(_replace_nan, astuple(record)),
                format=CASE_FORMAT,
                event="opened",
                gain=float(decisions.gain[row]),
                two_way_action=ACTION_NAMES[
                    Action.DECLINE if decisions.decline_mask[row] else Action.APPROVE
                ],
                currency=policy.costs.currency,
                opened_ms=opened_ms,
                urgent_ms=_compute_urgent_ms(window, deadline_ms, policy.review.deadline_ms),
                deadline_ms=deadline_ms,
                window_end_ms=window.end_ms,
                original_amount=original.amount,
                original_currency=original.currency,
                display=display,
                trace={name: value.decode() for name, value in trace_headers} or None,
            )
            cases.setdefault(case.id, (row, case))
    return dict(cases.values())


def _replace_nan(value: Any) -> Any:
    """Return None for a NaN `value`, as a round trip through JSON would."""
    return None if isinstance(value, float) and math.isnan(value) else value


def _compute_urgent_ms(window: Window, deadline_ms: int, allowed_ms: int) -> int:
    if window.staffed_ms is not None:  # No reviewer is available after the shift.
        deadline_ms = min(deadline_ms, window.end_ms)
        allowed_ms = min(allowed_ms, window.end_ms - window.staffed_ms)
    return deadline_ms - int(URGENT_SHARE * allowed_ms)


def find_repeats_in_batch(opened_cases: dict[int, Case], ids: list[str]) -> dict[int, Case]:
    """Return the case of each row whose ID opened one at an earlier row of `opened_cases`."""
    first_rows = {case.id: row for row, case in opened_cases.items()}
    if not first_rows or len(list(filter(first_rows.__contains__, ids))) == len(first_rows):
        return {}
    return {
        row: opened_cases[first_rows[case_id]]
        for row, case_id in enumerate(ids)
        if first_rows.get(case_id, row) < row
    }
