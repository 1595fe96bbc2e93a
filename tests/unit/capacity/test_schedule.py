from datetime import datetime
from itertools import pairwise

import numpy as np
import pytest

from tests.support.streams import make_policy
from triage.capacity.schedule import Schedule
from triage.durations import DAY_MS, HOUR_MS, MINUTE_MS

CHANGES = [
    ("Europe/Paris", "2026-03-29", 23),
    ("Europe/Paris", "2026-10-25", 25),
    ("America/Havana", "2026-03-08", 23),  # midnight is skipped
    ("America/Havana", "2025-11-02", 25),  # midnight comes twice
    ("America/Santiago", "2026-04-04", 25),  # the hour before midnight comes twice
    ("America/Nuuk", "2026-03-28", 23),  # the hour before midnight is skipped
    ("Australia/Lord_Howe", "2026-04-05", 24.5),
    ("Australia/Lord_Howe", "2026-10-04", 23.5),
]
EVERY_DAY = '["mo", "tu", "we", "th", "fr", "sa", "su"]'


def parse_time_ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def make_shifts_toml(*hours, days=EVERY_DAY):
    return "".join(
        f'[[capacity.shifts]]\ndays = {days}\nstart = "{start}"\nend = "{end}"\n'
        f"reviews = {10 + n}\n"
        for n, (start, end) in enumerate(hours)
    )


def make_schedule(capacity, zone="UTC", deadline="1d"):
    return Schedule.from_policy(make_policy(f'timezone = "{zone}"\n{capacity}', deadline))


@pytest.mark.parametrize(("zone", "day", "hours"), CHANGES)
def test_day_on_which_clocks_change_has_its_real_length(zone, day, hours):
    window = make_schedule("reviews = 1", zone).get_window(parse_time_ms(f"{day}T09:00Z"))
    assert window.end_ms - window.start_ms == hours * HOUR_MS


@pytest.mark.parametrize(("zone", "day"), [change[:2] for change in CHANGES])
@pytest.mark.parametrize(
    "capacity",
    [
        *(f'reviews = 1\nwindow = "{length}"' for length in ("25m", "1h", "70m", "8h", "1d", "7d")),
        make_shifts_toml(
            ("22:00", "02:15"), ("02:15", "02:45"), ("02:45", "03:10"), ("03:10", "12:00")
        ),
    ],
    ids=lambda text: text[-14:],
)
def test_every_instant_is_in_exactly_one_window(zone, day, capacity):
    rules = make_schedule(capacity, zone)
    windows = set()
    for time_ms in range(
        parse_time_ms(f"{day}T00:00Z") - DAY_MS,
        parse_time_ms(f"{day}T00:00Z") + 2 * DAY_MS,
        300_000,
    ):
        window = Schedule(rules.capacity, rules.deadline_ms).get_window(time_ms)
        assert window.start_ms <= time_ms < window.end_ms
        windows.add(window)
    in_order = sorted(windows, key=lambda window: window.start_ms)
    assert all(one.end_ms == following.start_ms for one, following in pairwise(in_order))


def test_long_windows_keep_to_the_clock_after_a_change():
    window = make_schedule('reviews = 1\nwindow = "8h"', "Europe/Paris").get_window(
        parse_time_ms("2026-03-29T09Z")
    )
    assert window.start_ms == parse_time_ms("2026-03-29T08:00+02:00")


def test_week_starts_on_monday():
    window = make_schedule('reviews = 1\nwindow = "7d"').get_window(
        parse_time_ms("2026-01-11T23:59Z")
    )
    assert window.start_ms == parse_time_ms("2026-01-05T00:00Z")


def test_overnight_shift_belongs_to_the_day_it_starts():
    window = make_schedule(make_shifts_toml(("22:00", "06:00"), days='"fri"')).get_window(
        parse_time_ms("2026-01-10T03:00Z")
    )
    assert (window.staffed_ms, window.end_ms) == (
        parse_time_ms("2026-01-09T22Z"),
        parse_time_ms("2026-01-10T06Z"),
    )


def test_weekend_belongs_to_mondays_shift():
    rules = make_schedule(
        make_shifts_toml(("09:00", "17:00"), days='["mon", "fri"]'), deadline="4h"
    )
    window = rules.get_window(parse_time_ms("2026-01-10T12:00Z"))
    assert (window.start_ms, window.intake_ms) == (
        parse_time_ms("2026-01-09T17Z"),
        parse_time_ms("2026-01-12T05Z"),
    )


def test_earlier_windows_are_those_of_the_same_shift():
    rules = make_schedule(make_shifts_toml(("06:00", "14:00"), ("14:00", "22:00")))
    window = rules.get_window(parse_time_ms("2026-01-10T15:00Z"))
    earlier = [
        (window.end_ms - item.end_ms, item.reviews) for item in rules.get_earlier_windows(window, 2)
    ]
    assert earlier == [(DAY_MS, 11), (2 * DAY_MS, 11)]


def test_unordered_times_are_split_by_window():
    parts = make_schedule('reviews = 1\nwindow = "1h"').split(
        np.array([61, 0, 200, 60, 59]) * MINUTE_MS
    )
    actual = [(window.start_ms // HOUR_MS, rows.tolist()) for window, rows in parts]
    assert actual == [(0, [1, 4]), (1, [0, 3]), (3, [2])]
