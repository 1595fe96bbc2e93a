import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.streams import MONDAY_MS, allocate_stream, make_policy, simulate_traffic
from triage.capacity.overrides import OverridePeriod, SlotUsage, compute_slot_limits
from triage.capacity.schedule import Schedule
from triage.durations import DAY_MS, HOUR_MS
from triage.monitoring.override_preview import (
    find_comparable_start,
    project_override,
    select_windows,
)
from triage.monitoring.sampling import SampledTransaction, TrafficSample

THURSDAY_MS = MONDAY_MS + 3 * DAY_MS
STREAM = simulate_traffic(0, [1500] * 5)
SHIFT = (
    '[[capacity.shifts]]\ndays = ["mo", "tu", "we", "th", "fr"]\n'
    'start = "09:00"\nend = "17:00"\nreviews = 100'
)


def get_time_ms(hour):
    return THURSDAY_MS + int(hour * HOUR_MS)


def make_override(reviews, start_hour, end_hour=None, counted_from_hour=None):
    counted_from_ms = get_time_ms(start_hour if counted_from_hour is None else counted_from_hour)
    end_ms = end_hour and get_time_ms(end_hour)
    return OverridePeriod(reviews, get_time_ms(start_hour), end_ms, counted_from_ms)


def select_hours(start_hour, end_hour):
    return (STREAM.times_ms >= get_time_ms(start_hour)) & (STREAM.times_ms < get_time_ms(end_hour))


def find_added_cases(policy, *overrides):
    """Return the mask of cases that `overrides` add, after checking that they displace none."""
    baseline = allocate_stream(STREAM, policy)
    won = allocate_stream(STREAM, policy, overrides=overrides)
    assert won[baseline].all()
    return won & ~baseline


@pytest.mark.parametrize("rank_by", ["gain", "score", "arrival"])
@pytest.mark.parametrize("capacity", ["reviews = 100", "reviews = 0", SHIFT])
def test_timed_raise_adds_its_difference_and_leaves_the_policy_slots(capacity, rank_by):
    policy = make_policy(f'rank_by = "{rank_by}"\n{capacity}', deadline="4h")
    reviews = 100 if capacity == "reviews = 0" else 200
    added = find_added_cases(policy, make_override(reviews, 10, 14))
    assert 90 <= added.sum() == added[select_hours(10, 14)].sum() <= 100


def test_extra_slots_are_paced_over_the_raise():
    policy = make_policy("reviews = 100")
    added = find_added_cases(policy, make_override(200, 10, 14))
    assert all(15 <= added[select_hours(hour, hour + 1)].sum() <= 35 for hour in range(10, 14))
    candidates = STREAM.gain[select_hours(10, 14) & ~allocate_stream(STREAM, policy)]
    assert STREAM.gain[added].sum() > 0.95 * np.sort(candidates)[-100:].sum()


def test_raise_over_several_windows_adds_its_difference_to_each():
    added = find_added_cases(make_policy("reviews = 100"), make_override(150, -30, 12))
    counts = [added[select_hours(*hours)].sum() for hours in [(-30, -24), (-24, 0), (0, 12)]]
    assert all(45 <= count <= 50 for count in counts)
    assert added.sum() == sum(counts)


@pytest.mark.parametrize("end_hour", [14, None])
def test_cleared_raise_leaves_the_policy_slots(end_hour):
    override = make_override(300, 10, end_hour)
    added = find_added_cases(make_policy("reviews = 100"), override, get_time_ms(12))
    assert 20 < added.sum() == added[select_hours(10, 12)].sum() < 130


@pytest.mark.parametrize("later_end_hour", [18, 26])
def test_replacement_continues_the_count_and_a_later_raise_starts_its_own(later_end_hour):
    first = make_override(200, 8, 11)
    replacement = make_override(200, 10, 13, counted_from_hour=8)
    later = make_override(200, 15, later_end_hour)
    added = find_added_cases(make_policy("reviews = 100"), first, replacement, later)
    assert 95 <= added[select_hours(8, 13)].sum() <= 100
    assert 95 <= added[select_hours(15, 24)].sum() <= 100


def test_timed_lowering_defers_slots_until_it_ends():
    won = allocate_stream(STREAM, make_policy("reviews = 100"), overrides=[make_override(0, 8, 14)])
    assert not won[select_hours(8, 14)].any()
    assert 95 <= won[select_hours(0, 24)].sum() <= 100


def test_raise_that_ends_before_a_shift_opens_only_cases_that_it_can_reach():
    added = find_added_cases(make_policy(SHIFT, deadline="4h"), make_override(200, 2, 8))
    assert 0 < added.sum() == added[select_hours(5, 8)].sum() <= 3 * 100 / 8 + 1


def test_slots_that_an_older_worker_gave_under_a_raise_count_against_it():
    window = Schedule.from_policy(make_policy("reviews = 100")).get_window(THURSDAY_MS)
    limits = compute_slot_limits(window, make_override(200, 10, 14))
    assert limits.count_free_slots(SlotUsage(total_count=150)) == (0, 50)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    reviews=st.integers(0, 400),
    start_hour=st.integers(0, 23),
    hours=st.integers(1, 20),
    capacity=st.sampled_from(["reviews = 100", 'reviews = 100\nrank_by = "arrival"', SHIFT]),
)
def test_limit_holds_at_any_batch_size(reviews, start_hour, hours, capacity):
    policy = make_policy(capacity, deadline="4h")
    overrides = [make_override(reviews, start_hour, start_hour + hours)]
    won = allocate_stream(STREAM, policy, overrides=overrides)
    np.testing.assert_array_equal(
        won, allocate_stream(STREAM, policy, batch_size=701, overrides=overrides)
    )
    for _, rows in Schedule.from_policy(policy).split(STREAM.times_ms):
        assert won[rows].sum() <= max(reviews, 100)


@pytest.mark.parametrize(("reviews", "hours"), [(200, 4), (1000, 1), (0, 4), (60, 6), (150, 20)])
def test_preview_agrees_with_the_simulation(reviews, hours):
    policy = make_policy("reviews = 100")
    schedule = Schedule.from_policy(policy)
    now_ms = get_time_ms(34)
    length_ms = hours * HOUR_MS
    past = STREAM[STREAM.times_ms < now_ms]
    rows = [
        SampledTransaction(1, time_ms, 0.5, 2 * gain, None, None, None, None)
        for time_ms, gain in zip(past.times_ms.tolist(), past.gain.tolist())
    ]
    sample = TrafficSample(rows, np.ones(len(rows)))
    start_ms = find_comparable_start(sample, schedule, now_ms, length_ms)
    assert start_ms == get_time_ms(10)
    sample = select_windows(sample, schedule, start_ms, length_ms)
    projected = project_override(make_override(reviews, 34, 34 + hours), now_ms, start_ms)
    before, after = sample.estimate_effect(policy), sample.estimate_effect(policy, projected)

    baseline = allocate_stream(STREAM, policy)
    won = allocate_stream(STREAM, policy, overrides=[make_override(reviews, 10, 10 + hours)])
    assert after.reviews - before.reviews == pytest.approx(won.sum() - baseline.sum(), abs=10)
    gain_change = STREAM.gain[won].sum() - STREAM.gain[baseline].sum()
    assert after.gain - before.gain == pytest.approx(gain_change, abs=0.05 * before.gain)


def test_preview_of_a_short_sample_starts_at_its_first_row():
    rows = [
        SampledTransaction(1, THURSDAY_MS + offset_ms, 0.5, 9, *[None] * 4)
        for offset_ms in (0, 5000)
    ]
    sample = TrafficSample(rows, np.ones(2))
    schedule = Schedule.from_policy(make_policy("reviews = 1"))
    assert find_comparable_start(sample, schedule, get_time_ms(1), 4 * HOUR_MS) == THURSDAY_MS
