"""The messages that workers write: decisions, cases and verdicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from types import NoneType
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import astuple, replace
from numpy.typing import NDArray

from triage.arrays import FloatArray, IntArray
from triage.decisions.batch import Decisions
from triage.decisions.reasons import Reason
from triage.durations import DAY_MS
from triage.transactions.batch import Columns

CASE_FORMAT = 1
CASE_RETENTION_MS = DAY_MS
"""How long a closed case is retained for its ID; at least until its window ends."""
MAX_LISTED_BYTES = 1024
_MAX_LISTED_BRACKETS = 100
MAX_NOTE_LENGTH = 2000
CANCELLED = "cancelled"

encode = msgspec.json.Encoder().encode


class Decision(msgspec.Struct, omit_defaults=True, gc=False):
    """A message on NAME.decisions. NaN is written as null."""

    id: str
    action: str
    final: bool
    reason: str
    probability: float
    threshold: float | None
    cost_fp: float
    cost_fn: float
    expected_cost: float
    score: float | None
    amount: float | None
    policy_version: str
    model_version: str | None
    timestamp_ms: int
    segment: str | None = None
    cost_tp: float | None = None
    cost_tn: float | None = None
    fields: dict[str, Any] | None = None
    own_prices: bool = False
    holdout_chance: float | None = None
    reviewer: str | None = None
    repeat: bool = False


class Case(Decision, kw_only=True):
    """A message on NAME.reviews: the case's latest decision, and the data for its review."""

    format: int
    event: Literal["opened", "closed"]
    gain: float
    two_way_action: str
    currency: str
    opened_ms: int
    urgent_ms: int
    deadline_ms: int
    window_end_ms: int
    extra_slot: bool = False
    original_amount: float | None = None
    original_currency: str | None = None
    display: dict[str, Any] | None = None
    list_hashes: dict[str, str] | None = None
    trace: dict[str, str] | None = None
    closed_ms: int | None = None
    verdict: str | None = None
    note: str | None = None

    @property
    def retained_until_ms(self) -> float:
        if self.closed_ms is None:
            return float("inf")
        return max(self.closed_ms + CASE_RETENTION_MS, self.window_end_ms)

    @property
    def has_expired(self) -> bool:
        """A case gets the reason `list` only when it expires with a blocked value."""
        return self.reason in ("expired", "list")

    @property
    def closing_cause(self) -> str:
        """How a closed case ended: "fraud", "genuine", "cancelled" or "expired"."""
        return self.verdict or ("expired" if self.has_expired else self.reason)

    def to_decision(self, *, repeat: bool = False) -> Decision:
        return replace(Decision(*astuple(self)[: len(Decision.__struct_fields__)]), repeat=repeat)

    def strip_pass_through(self) -> Case:
        """Return the case without its pass-through data, as it is stored in Redis and displayed."""
        return replace(self, fields=None, trace=None)

    def is_closed_by(self, verdict: str) -> bool:
        return verdict == (CANCELLED if self.reason == CANCELLED else self.verdict)

    def describe_outcome(self) -> str:
        cause = f"with the verdict {self.verdict}" if self.verdict else f"as {self.closing_cause}"
        if self.reason == "list":
            cause += " with a value on the block list"
        return f"the case has ended {cause}, and its action is {self.action}"


class Verdict(msgspec.Struct, omit_defaults=True):
    """A message on NAME.verdicts.

    A worker sends `repeat` after it has repeated a `review` decision. If the case has closed
    meanwhile, `VerdictProcessor` repeats its outcome, so that an ID's last decision is final.
    """

    id: str | int | float
    verdict: str | None = None
    reviewer: str | None = None
    note: str | None = None
    repeat: bool = False


def build_decision_messages(decisions: Decisions, fields: Columns) -> Iterator[Decision]:
    """Return a lazy iterator of messages, so that each is freed once it is serialized."""
    transactions = decisions.transactions
    prices = decisions.transactions.prices
    columns: list[Iterable[Any]] = [
        transactions.id,
        decisions.actions.tolist(),
        _iterate_scalars(decisions.is_final),
        decisions.reasons.tolist(),
        _iterate_scalars(transactions.probability),
        _iterate_scalars(decisions.threshold),
        _round_amounts(prices.fp),
        _round_amounts(prices.fn),
        _round_amounts(decisions.expected_cost),
        _iterate_scalars(transactions.score),
        _round_amounts(transactions.amount),
        repeat(decisions.policy.version),
        transactions.model_version.tolist(),
        _iterate_scalars(transactions.timestamp_ms),
        transactions.segment.tolist(),
        _round_amounts(prices.tp) if prices.tp.any() else repeat(None),
        _round_amounts(prices.tn) if prices.tn.any() else repeat(None),
        extract_fields(fields, decisions.policy.input.pass_through, transactions.row),
        _iterate_scalars(~(np.isnan(transactions.cost_fp) & np.isnan(transactions.cost_fn))),
    ]
    if holdout := decisions.policy.holdout:
        columns.append(map({Reason.HOLDOUT: holdout.share}.get, _iterate_scalars(decisions.reason)))
    return map(Decision, *columns, strict=False)


def extract_fields(
    columns: Mapping[str, list[Any]], paths: Sequence[str], rows: IntArray
) -> Iterable[dict[str, Any] | None]:
    """Return the values at `paths` for each of `rows`, omitting null and oversized values."""
    if not paths:
        return repeat(None)
    records: list[dict[str, Any]] = [{} for _ in range(len(rows))]
    for path in paths:
        values = columns[f".{path}"]
        if len(rows) != len(values) or (np.diff(rows) != 1).any():
            values = list(map(values.__getitem__, rows.tolist()))
        for record, value in zip(records, _remove_oversized(values)):
            if value is not None:
                record[path] = value
    return records


def _remove_oversized(values: list[Any]) -> list[Any]:
    """Replace the `values` that exceed the limits by None. Short scalars are not serialized."""
    value_types = set(map(type, values)) - {NoneType}
    if value_types == {str}:
        is_short = max(map(len, filter(None, values)), default=0) < _MAX_LISTED_BRACKETS
    elif value_types <= {int, float, bool}:
        is_short = max(map(abs, filter(None, values)), default=0) < 2**64
    else:
        is_short = False
    return values if is_short else [v if _is_within_limits(v) else None for v in values]


def _is_within_limits(value: object) -> bool:
    try:
        text = encode(value)
    except TypeError, RecursionError:
        return False
    return len(text) <= MAX_LISTED_BYTES and text.count(b"[") < _MAX_LISTED_BRACKETS


def _round_amounts(values: FloatArray) -> Iterable[float]:
    """Round `values` just enough that 34.99 is not written as 34.99000000000001."""
    return _iterate_scalars(values.round(9))


def _iterate_scalars(values: NDArray[Any]) -> Iterable[Any]:
    """Iterate over `values` as Python scalars, a third faster than `tolist`."""
    return np.ascontiguousarray(values).data
