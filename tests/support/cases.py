"""Builds cases without a worker."""

from msgspec.structs import replace

from worker.messages import CASE_FORMAT, Case

OPENED_MS = 1_700_000_000_000
DEADLINE_MS = OPENED_MS + 60_000


def make_case(**overrides):
    """Return an open case of 100 EUR. Approving it costs 11.5, and declining it costs 18."""
    case = Case(
        id="tx",
        action="review",
        final=False,
        reason="uncertain",
        probability=0.1,
        threshold=20 / 135,
        cost_fp=20.0,
        cost_fn=115.0,
        expected_cost=3.0,
        score=0.1,
        amount=100.0,
        policy_version="v1",
        model_version=None,
        timestamp_ms=OPENED_MS,
        format=CASE_FORMAT,
        event="opened",
        gain=8.5,
        two_way_action="approve",
        currency="EUR",
        opened_ms=OPENED_MS,
        urgent_ms=DEADLINE_MS - 15_000,
        deadline_ms=DEADLINE_MS,
        window_end_ms=DEADLINE_MS,
    )
    return replace(case, **overrides)
