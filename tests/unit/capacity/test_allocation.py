import numpy as np
import pytest

from tests.support.streams import MONDAY_MS, allocate_stream, make_policy, simulate_traffic
from triage import decide
from triage.capacity.allocation import InMemorySlotCounter, allocate_slots, compute_event_clock_ms
from triage.capacity.pacing import Pacer
from triage.capacity.schedule import Schedule
from triage.durations import DAY_MS, HOUR_MS, MINUTE_MS

NOW_MS = MONDAY_MS + 12 * HOUR_MS
FIRST_COME = make_policy('reviews = 1\nrank_by = "arrival"')


def allocate_batch(policy, scores, counter, timestamp=NOW_MS, reviews=None):
    decisions = decide(policy, scores, amount=100, timestamp=timestamp)
    now_ms = np.full(len(scores), NOW_MS)
    allocate_slots(decisions, now_ms, Pacer(Schedule.from_policy(policy)), counter, reviews=reviews)
    return list(zip(decisions.actions, decisions.reasons))


def test_case_without_a_slot_gets_its_two_way_action():
    assert allocate_batch(FIRST_COME, [0.4, 0.4, 0.6, 0], InMemorySlotCounter()) == [
        ("review", "uncertain"),
        ("approve", "capacity"),
        ("decline", "capacity"),
        ("approve", "threshold"),
    ]


def test_stale_case_spends_no_slot():
    decided = allocate_batch(
        FIRST_COME, [0.6, 0.6], InMemorySlotCounter(), [NOW_MS - DAY_MS, NOW_MS]
    )
    assert decided == [("decline", "stale"), ("review", "uncertain")]


def test_unavailable_counter_gives_the_two_way_action():
    assert allocate_batch(FIRST_COME, [0.6], lambda requests: None) == [
        ("decline", "review_unavailable")
    ]


@pytest.mark.parametrize("rank_by", ["gain", "score", "arrival"])
def test_limit_of_zero_admits_nothing(rank_by):
    policy = make_policy(f'reviews = 9\nrank_by = "{rank_by}"')
    assert allocate_batch(policy, [0.4], InMemorySlotCounter(), reviews=0) == [
        ("approve", "capacity")
    ]


def test_time_in_the_future_never_moves_a_window():
    assert compute_event_clock_ms(np.array([5, 3, 99, 7]), 4, wall_ms=10).tolist() == [5, 5, 5, 7]
    decided = allocate_batch(
        FIRST_COME, [0.4, 0.4], InMemorySlotCounter(), [NOW_MS, NOW_MS + 9 * DAY_MS]
    )
    assert decided[1] == ("approve", "capacity")


@pytest.mark.parametrize("shape", ["daytime", "night"])
@pytest.mark.parametrize("rank_by", ["gain", "arrival"])
@pytest.mark.parametrize(("start", "end"), [(9, 17), (22, 6)])
def test_analysts_reach_every_admitted_case_before_its_deadline(start, end, rank_by, shape):
    policy = make_policy(
        f'rank_by = "{rank_by}"\n[[capacity.shifts]]\ndays = ["mo", "tu", "we", "th", "fr"]\n'
        f'start = "{start}:00"\nend = "{end}:00"\nreviews = 48',
        deadline="4h",
    )
    stream = simulate_traffic(0, [600] * 13, shape)
    won = allocate_stream(stream, policy)
    np.testing.assert_array_equal(won, allocate_stream(stream, policy, batch_size=97))

    waiting = stream.times_ms[won].tolist()
    reviewed = 0
    for day in (0, 1, 2, 3, 4, 7, 8, 9, 10, 11):
        free_ms = MONDAY_MS + day * DAY_MS + start * HOUR_MS
        home_ms = free_ms + 8 * HOUR_MS
        while waiting and (turn_ms := max(free_ms, waiting[0])) < home_ms:
            assert turn_ms < waiting.pop(0) + 4 * HOUR_MS
            free_ms = turn_ms + 10 * MINUTE_MS
            reviewed = reviewed + 1
    assert not waiting
    assert 0.8 * 480 < reviewed <= 480
