"""Capacity windows: the time intervals that each have their own slots."""

from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import lru_cache

import numpy as np

from triage.arrays import IntArray
from triage.durations import DAY_MS, HOUR_MS, parse_duration_ms
from triage.policy.field_types import WEEKDAYS
from triage.policy.schema import CapacityConfig, Policy
from triage.timezones import load_timezone


@dataclass(frozen=True, slots=True)
class Window:
    """Cases that open from `start_ms` until before `end_ms` share `reviews` slots.

    With shifts, a window runs from the end of one shift to the end of the next, whose people start
    at `staffed_ms`. Cases from before `intake_ms` would expire before they do.
    """

    start_ms: int
    end_ms: int
    reviews: int | None
    intake_ms: int
    staffed_ms: int | None = None
    shift: int = 0


@dataclass(frozen=True)
class Schedule:
    capacity: CapacityConfig
    deadline_ms: int
    _cached_window: list[Window] = field(
        default_factory=list, init=False, repr=False, compare=False
    )

    @classmethod
    def from_policy(cls, policy: Policy) -> Schedule:
        return cls(policy.capacity, policy.review.deadline_ms if policy.review else 0)

    def get_window(self, time_ms: int) -> Window:
        for window in self._cached_window:  # nearly every call asks for the same one again
            if window.start_ms <= time_ms < window.end_ms:
                return window
        day = self.get_local_date(time_ms)
        if self.capacity.shifts:
            window = next(
                candidate
                for candidate in _list_shift_windows(self, day)
                if time_ms < candidate.end_ms
            )
        else:
            start_ms, end_ms = self._get_calendar_bounds(day, time_ms)
            window = Window(start_ms, end_ms, self.capacity.reviews, intake_ms=start_ms)
        self._cached_window[:] = [window]
        return window

    def get_local_date(self, time_ms: int) -> date:
        """Return the local date of `time_ms`. It never decreases, even if DST repeats midnight."""
        day = datetime.fromtimestamp(time_ms // 1000, load_timezone(self.capacity.timezone)).date()
        if time_ms >= self.convert_local_time_ms(day, DAY_MS):
            return day + timedelta(1)
        return day if time_ms >= self.convert_local_time_ms(day, 0) else day - timedelta(1)

    def split(self, times_ms: IntArray) -> list[tuple[Window, IntArray]]:
        """Group the indices of `times_ms` by window, earliest window first."""
        if not len(times_ms):
            return []
        window = self.get_window(int(times_ms.min()))
        if times_ms.max() < window.end_ms:
            return [(window, np.arange(len(times_ms)))]
        order = np.argsort(times_ms, kind="stable")
        sorted_times_ms = times_ms[order]
        start = 0
        parts = []
        while start < len(order):
            window = self.get_window(int(sorted_times_ms[start]))
            end = int(np.searchsorted(sorted_times_ms, window.end_ms))
            parts.append((window, np.sort(order[start:end])))
            start = end
        return parts

    def get_earlier_windows(self, window: Window, count: int) -> list[Window]:
        """The windows of the same shift before this one, latest first."""
        return list(_list_earlier_windows(self, window, count))

    def _get_calendar_bounds(self, day: date, time_ms: int) -> tuple[int, int]:
        length_ms = parse_duration_ms(self.capacity.window)
        if length_ms >= DAY_MS:
            days = length_ms // DAY_MS
            first = day - timedelta((day.toordinal() - 1) % days)  # so that weeks start on Monday
            return self.convert_local_time_ms(first, 0), self.convert_local_time_ms(
                first, length_ms
            )
        midnight, next_midnight = (
            self.convert_local_time_ms(day, 0),
            self.convert_local_time_ms(day, DAY_MS),
        )
        if length_ms <= HOUR_MS:  # a 25-hour day has 25 hourly windows
            start_ms = time_ms - (time_ms - midnight) % length_ms
            return start_ms, min(start_ms + length_ms, next_midnight)
        edges = [
            *(self.convert_local_time_ms(day, ms) for ms in range(0, DAY_MS, length_ms)),
            next_midnight,
        ]
        return max(e for e in edges if e <= time_ms), min(e for e in edges if e > time_ms)

    def convert_local_time_ms(self, day: date, clock_ms: int) -> int:
        """Return the epoch time at which the local clock is `clock_ms` into `day`."""
        midnight = datetime.combine(day, time(), load_timezone(self.capacity.timezone))
        return round((midnight + timedelta(milliseconds=clock_ms)).timestamp() * 1000)


@lru_cache(maxsize=128)
def _list_earlier_windows(schedule: Schedule, window: Window, count: int) -> list[Window]:
    windows: list[Window] = []
    candidate = window
    while len(windows) < count:
        candidate = schedule.get_window(candidate.start_ms - 1)
        if candidate.shift == window.shift:
            windows.append(candidate)
    return windows


@lru_cache(maxsize=128)
def _list_shift_windows(schedule: Schedule, center_day: date) -> list[Window]:
    """The windows from two weeks before a day until two weeks after it."""
    intervals = sorted(
        ([schedule.convert_local_time_ms(day, ms) for ms in shift.hours_ms], shift_index)
        for day in (center_day + timedelta(days) for days in range(-16, 16))
        for shift_index, shift in enumerate(schedule.capacity.shifts)
        if WEEKDAYS[day.weekday()] in shift.days
    )
    windows = []
    start_ms = intervals[0][0][1]
    for (staffed_ms, end_ms), shift_index in intervals[1:]:
        if end_ms > max(start_ms, staffed_ms):  # a DST transition can skip a short shift
            intake_ms = max(start_ms, staffed_ms - schedule.deadline_ms)
            reviews = schedule.capacity.shifts[shift_index].reviews
            windows.append(Window(start_ms, end_ms, reviews, intake_ms, staffed_ms, shift_index))
            start_ms = end_ms
    return windows
