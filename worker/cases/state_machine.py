"""A case's transitions, as a pure function of the case and one event.

| state  | `Judgement`, `CancelRequest` | `Expiry`                  | `RepeatRequest` |
|--------|------------------------------|---------------------------|-----------------|
| open   | closed                       | closed, from the deadline | ignored         |
| closed | agreed, or too late          | ignored                   | repeated        |

A closed case never changes, so each case has exactly one outcome.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Literal, NamedTuple, assert_never

import numpy as np
from msgspec.structs import replace

from triage.decisions.actions import Action, compute_action_cost
from triage.transactions.prices import Prices
from worker.messages import CANCELLED, Case


@dataclass(frozen=True, slots=True)
class Judgement:
    """A reviewer's verdict. It applies unchanged, even if a value of the case is blocked."""

    verdict: Literal["fraud", "genuine"]
    reviewer: str | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class CancelRequest:
    """The transaction was withdrawn. It is declined, which moves no money."""

    reviewer: str | None = None
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Expiry:
    """`is_blocked` is True if one of the case's values is on the block list."""

    is_blocked: bool


@dataclass(frozen=True, slots=True)
class RepeatRequest:
    """A worker repeated the case's `review` decision, so a known outcome must be sent again."""


type VerdictEvent = Judgement | CancelRequest | RepeatRequest
type CaseEvent = VerdictEvent | Expiry


class Result(StrEnum):
    """The effect of an event. The first three are the `result` label of `triage_verdicts_total`."""

    CLOSED = auto()
    AGREED = auto()
    TOO_LATE = auto()
    REPEATED = auto()
    IGNORED = auto()


class Transition(NamedTuple):
    case: Case
    result: Result


def apply_event(case: Case, event: CaseEvent, now_ms: int) -> Transition:
    """Return the state of `case` after `event`. Only `Result.CLOSED` changes the state."""
    if case.final:
        return Transition(case, _classify_late_event(case, event))
    match event:
        case Judgement(verdict, reviewer, note):
            action = "decline" if verdict == "fraud" else "approve"
            judged_case = replace(case, verdict=verdict, reviewer=reviewer, note=note)
            return _close_case(judged_case, action, "verdict", now_ms)
        case CancelRequest(reviewer, note):
            cancelled_case = replace(case, reviewer=reviewer, note=note)
            return _close_case(cancelled_case, "decline", CANCELLED, now_ms)
        case Expiry(is_blocked) if now_ms >= case.deadline_ms:
            action = get_expiry_action(case, is_blocked=is_blocked)
            expired_case = replace(case, expected_cost=_compute_expected_cost(case, action))
            return _close_case(expired_case, action, "list" if is_blocked else "expired", now_ms)
        case Expiry() | RepeatRequest():
            return Transition(case, Result.IGNORED)
        case _:
            assert_never(event)


def get_expiry_action(case: Case, *, is_blocked: bool) -> str:
    """Return the action that `case` gets if it reaches its deadline without a verdict."""
    return "decline" if is_blocked else case.two_way_action


def _classify_late_event(closed_case: Case, event: CaseEvent) -> Result:
    match event:
        case Judgement(verdict):
            return Result.AGREED if closed_case.is_closed_by(verdict) else Result.TOO_LATE
        case CancelRequest():
            return Result.AGREED if closed_case.is_closed_by(CANCELLED) else Result.TOO_LATE
        case Expiry():
            return Result.IGNORED
        case RepeatRequest():
            return Result.REPEATED
        case _:
            assert_never(event)


def _close_case(case: Case, action: str, reason: str, now_ms: int) -> Transition:
    closed_case = replace(
        case, event="closed", final=True, action=action, reason=reason, closed_ms=now_ms
    )
    return Transition(closed_case, Result.CLOSED)


def _compute_expected_cost(case: Case, action: str) -> float:
    """Return the expected cost of `action`, from the probability and prices that `case` stores."""
    prices = Prices(
        fp=np.array([case.cost_fp]),
        fn=np.array([case.cost_fn]),
        tp=np.array([case.cost_tp or 0.0]),
        tn=np.array([case.cost_tn or 0.0]),
    )
    action_codes = np.array([Action[action.upper()]], np.int8)
    costs = compute_action_cost(action_codes, np.array([case.probability]), prices, review=None)
    return round(float(costs[0]), 9)
