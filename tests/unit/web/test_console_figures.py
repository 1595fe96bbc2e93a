import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triage.durations import DAY_MS, HOUR_MS
from worker.web.console import formatting
from worker.web.console.cache import cache_by_cost
from worker.web.console.charts import (
    Chart,
    compute_round_times,
    create_time_scale,
    create_value_scale,
)

ZONES = st.sampled_from(["UTC", "Europe/Paris", "Asia/Kathmandu", "America/St_Johns"])


@given(st.floats(0, 1e18))
def test_axis_includes_its_highest_value_in_a_few_steps(high):
    scale = create_value_scale(high)
    assert high <= scale.high * (1 + 1e-12)
    assert 3 <= len(scale.ticks) <= 7
    assert (scale.ticks[0][0], scale.ticks[-1][0]) == (0, 100)


@given(st.integers(DAY_MS, 4 * 10**12), st.integers(1000, 14 * DAY_MS), ZONES)
def test_bars_cover_their_whole_period(start_ms, length_ms, zone):
    edges = compute_round_times(start_ms, start_ms + length_ms, zone, 30)
    assert edges[0] <= start_ms and start_ms + length_ms < edges[-1]
    assert len(edges) <= 33


def test_time_axis_uses_the_policy_timezone():
    midnight_in_kathmandu = 20_000 * DAY_MS - int(5.75 * HOUR_MS)
    scale = create_time_scale(
        midnight_in_kathmandu, midnight_in_kathmandu + DAY_MS, "Asia/Kathmandu"
    )
    assert scale.ticks == [
        (0, "00:00"),
        (25, "06:00"),
        (50, "12:00"),
        (75, "18:00"),
        (100, "00:00"),
    ]


def test_stacked_bars_start_at_the_top_of_the_previous_series():
    chart = Chart("", create_value_scale(4), create_value_scale(4), [])
    chart.add_bars(np.array([0, 4]), [("a", "", [1]), ("b", "", [2])], str, stacked=True)
    assert [box for _, box, _ in chart.bars] == [[12, 75, 76, 25], [12, 25, 76, 50]]


@pytest.mark.parametrize(
    ("currency", "text"), [("EUR", "1,265.46"), ("JPY", "1,265"), ("KWD", "1,265.459")]
)
def test_amount_has_the_digits_of_its_currency(currency, text):
    assert formatting.format_amount(1265.459, currency) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-5, "0 s"), (90, "90 s"), (2855, "47 min"), (86_400, "24 h"), (266_400, "3 d 2 h")],
)
def test_duration_is_formatted_compactly(seconds, text):
    assert formatting.format_duration(seconds * 1000).replace("\u00a0", " ") == text


def test_latest_time_that_a_transaction_may_claim_can_be_shown():
    assert formatting.to_local_time(253_402_300_799_999, "Pacific/Kiritimati").year == 9999


def test_result_is_cached_for_a_hundred_times_its_cost(monkeypatch):
    clock = [0.0]
    for name in ("monotonic", "thread_time"):
        monkeypatch.setattr(time, name, lambda: clock[0])

    @cache_by_cost
    def compute_slowly(key):
        clock[0] += 1
        return clock[0]

    assert (compute_slowly("a"), compute_slowly("a"), compute_slowly("b")) == (1, 1, 2)
    clock[0] = 100
    assert compute_slowly("a") == 1
    clock[0] = 102
    assert compute_slowly("a") == 103
