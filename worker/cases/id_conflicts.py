"""Detects a transaction that reuses the ID of a case with another amount or currency."""

import math
from collections.abc import Callable

import numpy as np

from triage.decisions.batch import Decisions
from triage.policy.schema import Policy
from triage.transactions.batch import Columns, OriginalAmount, Rejection, read_original_amounts
from worker.messages import Case

type PolicyLookup = Callable[[str], Policy]
"""Returns the policy that has a given version."""

ID_CONFLICT = Rejection(
    "id_conflict",
    "the id has a case with another amount or currency; send a new payment with a new id",
)


def find_id_conflicts(
    cases_by_row: dict[int, Case], decisions: Decisions, columns: Columns, get_policy: PolicyLookup
) -> list[int]:
    """Return the sorted rows of `decisions` that conflict with their case in `cases_by_row`."""
    if not cases_by_row:
        return []
    rows = sorted(cases_by_row)
    column_rows = decisions.transactions.row[np.array(rows)]
    originals = read_original_amounts(columns, column_rows, decisions.policy)
    return [
        row
        for row, original in zip(rows, originals)
        if _is_id_conflict(cases_by_row[row], original, get_policy)
    ]


def _is_id_conflict(case: Case, original: OriginalAmount, get_policy: PolicyLookup) -> bool:
    """Return True if `original` is not the amount and currency that opened `case`.

    A case of release 0.1.0 stores only the converted amount. `original` is then converted at the
    exchange rates of the policy that opened the case, which `get_policy` returns by version.
    """
    if case.original_currency is not None:
        return original != (case.original_amount, case.original_currency)
    if original.amount is None or case.amount is None:
        return original.amount != case.amount
    rates = {case.currency: 1.0} | get_policy(case.policy_version).costs.exchange_rates
    converted_amount = original.amount * rates.get(original.currency, math.nan)
    return not math.isclose(converted_amount, case.amount, rel_tol=1e-12, abs_tol=1e-9)
