import numpy as np
import pytest

from tests.support.reference_data import read_reference_cases
from tests.support.streams import (
    MONDAY_MS,
    SHAPES,
    Stream,
    allocate_stream,
    compute_gain_share,
    make_policy,
    simulate_attack,
    simulate_traffic,
)
from triage.capacity.pacing import BIN_COUNT, BUCKET_COUNT, Pacer
from triage.capacity.schedule import Schedule
from triage.durations import DAY_MS, HOUR_MS, MINUTE_MS

pytestmark = pytest.mark.filterwarnings("error")

POLICY = make_policy("reviews = 100")
SCHEDULE = Schedule.from_policy(POLICY)
NOON_MS = MONDAY_MS + 12 * HOUR_MS
RANKS = np.arange(60.0, 130.0)


def compute_stream_ranks(stream):
    return np.clip(np.log2(stream.gain) * 8 + 64, 0, BIN_COUNT - 1)


def record_stream(pacer, stream, now_ms, reviews=None):
    return pacer.compute_slots_needed(
        compute_stream_ranks(stream), stream.times_ms, SCHEDULE.get_window(now_ms), reviews
    )


def make_trained_pacer(stream, now_ms):
    record_stream(pacer := Pacer(SCHEDULE), stream[stream.times_ms <= now_ms], now_ms)
    return pacer


def compute_needed_slots(pacer, now_ms, time_ms=None):
    """What one case of each rank would need, were it the next."""
    window = SCHEDULE.get_window(now_ms)
    time = np.array([time_ms or now_ms])
    copies = (Pacer(SCHEDULE, {s: c.copy() for s, c in pacer.counts.items()}) for _ in RANKS[::10])
    return [
        p.compute_slots_needed(np.array([r]), time, window, 100)[0][0]
        for p, r in zip(copies, RANKS[::10])
    ]


def measure_gain_share(stream, since_day=0, policy=POLICY):
    return compute_gain_share(
        stream, allocate_stream(stream, policy), policy, MONDAY_MS + since_day * DAY_MS
    )


@pytest.mark.reference_data
@pytest.mark.parametrize(
    ("name", "reviews", "floor"),
    [("handbook", 8, 0.95), ("handbook", 22, 0.95), ("handbook", 44, 0.95), ("ulb", 59, 0.80)],
)
def test_public_data_reaches_its_gain_share(reference_data, name, reviews, floor):
    stream = read_reference_cases(reference_data, name)
    policy = make_policy(f"reviews = {reviews}")
    won = allocate_stream(stream, policy)
    assert compute_gain_share(stream, won, policy) >= floor
    assert np.unique(stream.times_ms[won] // DAY_MS, return_counts=True)[1].max() <= reviews


@pytest.mark.parametrize("shape", SHAPES)
def test_history_finds_the_best_cases_whatever_the_shape_of_the_day(shape):
    assert measure_gain_share(simulate_traffic(1, [1000] * 5, shape), since_day=2) > 0.97


@pytest.mark.parametrize("shape", SHAPES)
def test_first_day_reaches_the_floor_for_a_day_without_history(shape):
    assert (
        np.mean([measure_gain_share(simulate_traffic(seed, [1000], shape)) for seed in range(5)])
        >= 0.80
    )


def test_first_day_may_start_at_noon_and_still_serves_as_history():
    stream = simulate_traffic(3, [2000] * 2)
    stream = stream[stream.times_ms >= NOON_MS]
    assert measure_gain_share(stream[stream.times_ms < MONDAY_MS + DAY_MS]) > 0.75
    assert measure_gain_share(stream, since_day=1) > 0.95


def test_quiet_weekend_uses_its_slots():
    assert measure_gain_share(simulate_traffic(4, [1000] * 5 + [200] * 2), since_day=5) > 0.95


def test_attack_does_not_spend_all_slots_on_its_first_cases():
    surge = simulate_attack(5, day=3, hour=8, hours=1, case_count=1000)
    stream = simulate_traffic(5, [1000] * 4) + surge
    winners_ms = stream.times_ms[allocate_stream(stream, POLICY)]
    assert np.isin(winners_ms, surge.times_ms[200:]).sum() >= 10


@pytest.mark.parametrize("days_before", [0, 1, 4])
def test_yesterdays_attack_does_not_hold_back_todays_slots(days_before):
    stream = simulate_traffic(6, [1000] * (days_before + 2)) + simulate_attack(
        6, days_before, 18, 2, 1000
    )
    assert measure_gain_share(stream, since_day=days_before + 1) > 0.95


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cases", [10, 100, 3000])
def test_nothing_is_turned_away_where_slots_are_not_scarce(shape, cases):
    assert allocate_stream(
        simulate_traffic(7, [cases] * 3, shape), make_policy(f"reviews = {4 * cases}")
    ).all()


@pytest.mark.parametrize("spread_ms", [0, 20 * MINUTE_MS])
@pytest.mark.parametrize(
    ("reviews", "cases", "hour"),
    [(150, 24, 12), (150, 24, 20), *((10_000, 400, hour) for hour in (0, 0.3, 5, 12, 23.6))],
)
def test_trial_of_a_fresh_deployment_is_reviewed(reviews, cases, hour, spread_ms):
    times_ms = MONDAY_MS + np.linspace(0, spread_ms, cases, dtype=int) + int(hour * HOUR_MS)
    worst_last = Stream(times_ms, np.geomspace(500, 1, cases))
    assert allocate_stream(worst_last, make_policy(f"reviews = {reviews}"), times_ms).all()


@pytest.mark.parametrize("wall_clock", [False, True])
@pytest.mark.parametrize("batch", [1, 7, 33, 200])
def test_batch_sizes_change_nothing(batch, wall_clock):
    stream = simulate_traffic(8, [2, 300, 40, 300]) + simulate_attack(8, 3, 10, 0.5, 200)

    def needed(size):
        pacer = Pacer(SCHEDULE)
        actual = []
        for start in range(0, len(stream.gain), size):
            part = stream[start : start + size]
            for window, rows in SCHEDULE.split(np.maximum(part.times_ms, wall_clock * last_ms)):
                actual += record_stream(pacer, part[rows], window.start_ms, 100)[0].tolist()
        return actual

    last_ms = stream.times_ms[-1]
    assert needed(batch) == needed(10**6)


def test_backlog_is_paced_and_is_not_learned_as_a_spike():
    stream = simulate_traffic(9, [1000])
    now_ms = NOON_MS + 3 * HOUR_MS
    backlog = stream[stream.times_ms < now_ms]
    by_partition = backlog[np.argsort(np.arange(len(backlog.gain)) % 4, kind="stable")]
    assert compute_needed_slots(
        make_trained_pacer(by_partition, now_ms), now_ms
    ) == compute_needed_slots(make_trained_pacer(backlog, now_ms), now_ms)
    won = allocate_stream(stream, POLICY, np.maximum(stream.times_ms, now_ms), batch_size=100)
    assert compute_gain_share(stream, won, POLICY) > 0.9


def test_backlog_from_yesterday_leaves_slots_for_today():
    stream = simulate_traffic(10, [1000] * 2)
    stream = stream[stream.times_ms > NOON_MS]
    won = allocate_stream(
        stream, POLICY, np.maximum(stream.times_ms, NOON_MS + DAY_MS), batch_size=100
    )
    assert stream.gain[won].sum() > 0.75 * np.sort(stream.gain)[-100:].sum()


@pytest.mark.parametrize("age_ms", [9 * HOUR_MS, 3 * DAY_MS, 3000 * DAY_MS])
def test_stray_old_time_does_not_look_like_a_long_quiet(age_ms):
    stream = simulate_traffic(11, [5000])
    now_ms = NOON_MS + HOUR_MS
    live = stream[stream.times_ms >= NOON_MS]
    stray = Stream(np.array([NOON_MS - age_ms]), np.array([1.0]))
    clean = compute_needed_slots(make_trained_pacer(live, now_ms), now_ms)
    assert compute_needed_slots(make_trained_pacer(live + stray, now_ms), now_ms) == pytest.approx(
        clean, rel=0.02
    )


@pytest.mark.parametrize("late_ms", [5 * HOUR_MS, 20 * HOUR_MS, 400 * DAY_MS])
def test_late_row_is_judged_from_where_the_stream_is(late_ms):
    now_ms = NOON_MS + 3 * DAY_MS + MINUTE_MS
    pacer = make_trained_pacer(simulate_traffic(12, [5000] * 4), now_ms)
    assert compute_needed_slots(pacer, now_ms, now_ms - late_ms) == pytest.approx(
        compute_needed_slots(pacer, now_ms), rel=0.02
    )


def test_returned_cells_rebuild_the_counts_and_stale_rows_leave_none():
    stream = simulate_traffic(13, [50] * 20)
    now_ms = MONDAY_MS + 20 * DAY_MS - 1
    shuffled = stream[np.random.default_rng(0).permutation(len(stream.gain))]
    needed, counted = record_stream(pacer := Pacer(SCHEDULE), shuffled, now_ms)
    assert (needed == 1).all()
    assert sum(map(len, counted.values())) == (stream.times_ms >= MONDAY_MS + 12 * DAY_MS).sum()
    assert {start: counts.ravel().tolist() for start, counts in pacer.counts.items()} == {
        window.start_ms: np.bincount(cells, minlength=BUCKET_COUNT * BIN_COUNT).tolist()
        for window, cells in counted.items()
    }


def test_counts_changed_from_outside_are_noticed():
    now_ms = NOON_MS + DAY_MS
    pacer = make_trained_pacer(simulate_traffic(14, [1000] * 2), now_ms)
    window = SCHEDULE.get_window(now_ms)
    bars = [pacer.compute_min_winning_rank(window, now_ms, 100, 50)]
    pacer.counts[MONDAY_MS] = np.roll(pacer.counts[MONDAY_MS], 16, axis=1)
    bars.append(pacer.compute_min_winning_rank(window, now_ms, 100, 50))
    pacer.counts[window.start_ms] *= 3
    bars.append(pacer.compute_min_winning_rank(window, now_ms, 100, 50))
    assert (
        bars[0]
        < bars[1]
        < bars[2]
        == Pacer(SCHEDULE, pacer.counts).compute_min_winning_rank(window, now_ms, 100, 50)
    )


def test_bar_is_the_rank_from_which_cases_win():
    now_ms = NOON_MS + DAY_MS
    pacer = make_trained_pacer(simulate_traffic(15, [1000] * 2), now_ms)
    window = SCHEDULE.get_window(now_ms)
    bar = pacer.compute_min_winning_rank(window, now_ms, 100, 50)
    assert [needed <= 50 for needed in compute_needed_slots(pacer, now_ms)] == (
        RANKS[::10] >= bar
    ).tolist()
    assert (
        pacer.compute_min_winning_rank(window, now_ms, 100, 0),
        pacer.compute_min_winning_rank(window, now_ms, 10**6, 10**6),
    ) == (np.inf, 0)
