import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cases import DEADLINE_MS, make_case
from worker.cases.state_machine import (
    CancelRequest,
    Expiry,
    Judgement,
    RepeatRequest,
    Result,
    apply_event,
)

EXPECTED_OUTCOMES = {
    Judgement("fraud"): ("decline", "verdict", "fraud"),
    Judgement("genuine"): ("approve", "verdict", "genuine"),
    CancelRequest(): ("decline", "cancelled", "cancelled"),
    Expiry(is_blocked=False): ("approve", "expired", "expired"),
    Expiry(is_blocked=True): ("decline", "list", "expired"),
}


@pytest.mark.parametrize(("event", "expected_outcome"), EXPECTED_OUTCOMES.items())
def test_event_closes_an_open_case(event, expected_outcome):
    case, result = apply_event(make_case(), event, DEADLINE_MS)
    assert (case.action, case.reason, case.closing_cause) == expected_outcome
    assert (result, case.final, case.event) == (Result.CLOSED, True, "closed")
    assert case.closed_ms == DEADLINE_MS


@pytest.mark.parametrize(
    ("two_way_action", "is_blocked", "expected_cost"),
    [
        ("approve", False, 0.1 * 115 + 0.9 * 2),
        ("approve", True, 0.1 * 5 + 0.9 * 20),
        ("decline", False, 0.1 * 5 + 0.9 * 20),
    ],
)
def test_expiry_cost_comes_from_prices_and_not_from_gain(two_way_action, is_blocked, expected_cost):
    case = make_case(two_way_action=two_way_action, cost_tp=5.0, cost_tn=2.0, gain=0.25)
    expired_case, _ = apply_event(case, Expiry(is_blocked), DEADLINE_MS)
    assert expired_case.expected_cost == pytest.approx(expected_cost)


@pytest.mark.parametrize(
    ("closing_event", "late_event", "expected_result"),
    [
        (Judgement("fraud"), Judgement("fraud", "another reviewer"), Result.AGREED),
        (Judgement("fraud"), Judgement("genuine"), Result.TOO_LATE),
        (Judgement("fraud"), CancelRequest(), Result.TOO_LATE),
        (Judgement("genuine"), Expiry(is_blocked=True), Result.IGNORED),
        (CancelRequest(), CancelRequest(), Result.AGREED),
        (CancelRequest(), Judgement("fraud"), Result.TOO_LATE),
        (Expiry(is_blocked=True), Judgement("fraud"), Result.TOO_LATE),
        (Expiry(is_blocked=True), RepeatRequest(), Result.REPEATED),
    ],
)
def test_late_event_is_classified(closing_event, late_event, expected_result):
    closed_case, _ = apply_event(make_case(), closing_event, DEADLINE_MS)
    assert apply_event(closed_case, late_event, DEADLINE_MS + 1) == (closed_case, expected_result)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([*EXPECTED_OUTCOMES, RepeatRequest()]),
            st.integers(DEADLINE_MS - 2, DEADLINE_MS + 2),
        )
    )
)
def test_any_event_sequence_gives_exactly_one_outcome(timed_events):
    timed_events = [*timed_events, (Expiry(is_blocked=False), DEADLINE_MS)]
    closing_index = next(
        index
        for index, (event, now_ms) in enumerate(timed_events)
        if event != RepeatRequest() and (not isinstance(event, Expiry) or now_ms >= DEADLINE_MS)
    )
    case = make_case()
    transitions = []
    for event, now_ms in timed_events:
        transitions.append(apply_event(case, event, now_ms))
        case = transitions[-1].case

    assert transitions[:closing_index] == [(make_case(), Result.IGNORED)] * closing_index
    assert [result for _, result in transitions].count(Result.CLOSED) == 1
    assert all(state == case for state, _ in transitions[closing_index:])
    expected_outcome = EXPECTED_OUTCOMES[timed_events[closing_index][0]]
    assert (case.action, case.reason, case.closing_cause) == expected_outcome


def test_state_machine_imports_no_client_library():
    script = "import sys, worker.cases.state_machine; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"confluent_kafka", "redis"}.isdisjoint(modules)
