"""One suite for both slot counters, so that a backtest allocates exactly as the workers do."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.slot_counters import RecordingSlotCounter
from tests.support.streams import (
    MONDAY_MS,
    allocate_stream,
    make_override,
    make_policy,
    simulate_traffic,
)
from triage.capacity.allocation import InMemorySlotCounter, SlotRequests
from triage.capacity.schedule import Window
from triage.durations import DAY_MS, HOUR_MS

SHIFT_TOML = """[[capacity.shifts]]
days = ["mo", "tu", "we"]
start = "09:00"
end = "17:00"
reviews = 40
"""


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.subprocess)])
def create_counter(request):
    if request.param == "memory":
        return InMemorySlotCounter
    redis_server = request.getfixturevalue("redis_server")
    return lambda: RecordingSlotCounter(redis_server)


def request_slots(counter, limit, slots_needed, day=0, review_ms=0, deadline_ms=DAY_MS):
    """Return which requests are granted. All arrive at the start of the window of `day`."""
    start_ms = MONDAY_MS + day * DAY_MS
    window = Window(start_ms, start_ms + DAY_MS, limit, start_ms, start_ms if review_ms else None)
    now_ms = np.full(len(slots_needed), start_ms)
    needed = np.array(slots_needed, dtype=np.int64)
    requests = SlotRequests(
        window, limit, np.arange(len(needed)), now_ms, needed, now_ms + deadline_ms, review_ms, {}
    )
    return counter(requests).tolist()


def test_limit_holds_across_batches_and_resets_with_the_window(create_counter):
    counter = create_counter()
    assert request_slots(counter, 3, [1, 1]) == [True, True]
    assert request_slots(counter, 3, []) == []
    assert request_slots(counter, 3, [1, 1]) == [True, False]
    assert request_slots(counter, 3, [1] * 4, day=1) == [True, True, True, False]


@pytest.mark.parametrize(("limit", "expected"), [(None, True), (0, False)])
def test_no_limit_grants_all_and_a_limit_of_zero_grants_none(create_counter, limit, expected):
    assert request_slots(create_counter(), limit, [1, 50]) == [expected] * 2


def test_shift_grants_only_reviews_that_start_before_the_deadline(create_counter):
    counter = create_counter()
    # Reviews start after 0, 1 and 2 hours. The fourth would start exactly at the deadline.
    granted = request_slots(counter, 24, [1] * 5, review_ms=HOUR_MS, deadline_ms=3 * HOUR_MS)
    assert granted == [True, True, True, False, False]
    granted = request_slots(counter, 24, [1] * 2, review_ms=HOUR_MS, deadline_ms=4 * HOUR_MS)
    assert granted == [True, False]


# Each example calls the factory for a new counter.
@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    limit=st.integers(0, 12),
    batches=st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.integers(1, 8), max_size=10)), max_size=8
    ),
)
def test_request_is_granted_exactly_if_enough_slots_are_free(create_counter, limit, batches):
    counter = create_counter()
    used_counts = Counter()
    for day, slots_needed in sorted(batches, key=lambda batch: batch[0]):
        expected = []
        for needed_count in slots_needed:
            expected.append(needed_count <= limit - used_counts[day])
            used_counts[day] += expected[-1]
        assert request_slots(counter, limit, slots_needed, day) == expected


@pytest.mark.parametrize("rank_by", ["gain", "score", "arrival"])
@pytest.mark.parametrize("capacity", ["reviews = 40", SHIFT_TOML], ids=["daily", "shifts"])
def test_batches_under_overrides_are_allocated_as_in_a_backtest(create_counter, capacity, rank_by):
    policy = make_policy(f'rank_by = "{rank_by}"\n{capacity}', deadline="4h")
    stream = simulate_traffic(1, [500] * 3)
    overrides = [make_override(90, 9, 12), make_override(30, 13, 14), make_override(70, 15, 35)]
    expected = allocate_stream(stream, policy, overrides=overrides)
    assert expected.sum() > allocate_stream(stream, policy).sum() + 60
    actual = allocate_stream(
        stream, policy, batch_size=83, overrides=overrides, counter=create_counter()
    )
    np.testing.assert_array_equal(actual, expected)
