"""The clock that all workers share."""

import time
from dataclasses import dataclass, field

import numpy as np

from triage.arrays import IntArray
from triage.capacity.allocation import compute_event_clock_ms
from triage.policy.schema import Policy
from triage.transactions import fields
lazy from worker.kafka.serde.decoder import DecodedBatch

_MIN_STEP_MS = 50
_MAX_DRIFT_MS = 5000
"""A larger difference between two readings of Redis's clock is a jump."""


def _get_monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


@dataclass
class Clock:
    """Follows Redis's clock, so that workers whose own clocks differ agree on the window.

    A jump of that clock is followed only towards the system clock, because a wrong jump would
    expire open cases early. Setting the system clock alone changes nothing.
    """

    is_replay: bool = False
    event_ms: int = 0
    """The current time in a replay: the latest time of any transaction so far."""
    input_has_times: bool = False
    """Whether a replay has read a transaction that has a timestamp."""
    redis_offset_ms: int = 0
    """How far Redis's clock is ahead of this one, while a jump is being ignored."""
    is_synchronized: bool = False
    _origin_ms: int = field(
        default_factory=lambda: time.time_ns() // 1_000_000 - _get_monotonic_ms()
    )

    def get_wall_ms(self) -> int:
        return _get_monotonic_ms() + self._origin_ms

    def get_now_ms(self) -> int:
        return self.event_ms if self.is_replay else self.get_wall_ms()

    def get_row_times_ms(self, timestamps_ms: IntArray) -> IntArray:
        """Return the current time at each row of a batch with `timestamps_ms`."""
        if self.is_replay:
            return compute_event_clock_ms(timestamps_ms, self.event_ms, self.get_wall_ms())
        return np.full(len(timestamps_ms), self.get_wall_ms())

    def detect_event_times(self, decoded: DecodedBatch, policy: Policy) -> None:
        if self.is_replay and not self.input_has_times:
            self.input_has_times = bool(self._parse_event_times_ms(decoded, policy).any())

    def get_default_times_ms(self, decoded: DecodedBatch, policy: Policy) -> IntArray:
        """Return the time of each row that has no timestamp: by default, its Kafka record's.

        In a replay that would move the clock to today, so as in a backtest the row gets the event
        clock's time at that row, or else the first time after it.
        """
        if self.is_replay and self.input_has_times:
            event_clock_ms = self.get_row_times_ms(self._parse_event_times_ms(decoded, policy))
            if len(known_ms := event_clock_ms[event_clock_ms > 0]):
                return event_clock_ms.clip(min=int(known_ms[0]))
        return decoded.get_record_times_ms(self.get_wall_ms())

    def _parse_event_times_ms(self, decoded: DecodedBatch, policy: Policy) -> IntArray:
        """Return each row's timestamp, or 0 if it is absent or in the future."""
        column = decoded.columns.get("timestamp")
        times_ms = fields.parse_times_ms(
            column, len(decoded.messages), policy.input.timezone
        ).values
        return np.where(times_ms <= self.get_wall_ms(), times_ms, 0).astype(np.int64)

    def advance(self, event_ms: int) -> None:
        self.event_ms = max(self.event_ms, event_ms)

    def synchronize(
        self, redis_ms: int, request_ms: int | None = None, peer_offset_ms: int = 0
    ) -> None:
        """Redis read its clock between `request_ms` and now, so a slow reply is no sign of skew.

        `peer_offset_ms` is another worker's `redis_offset_ms`. Only the first call uses it.
        """
        now_ms = self.get_wall_ms()
        nearest_ms = min(max(redis_ms, now_ms if request_ms is None else request_ms), now_ms)
        skew_ms = step_ms = redis_ms - nearest_ms
        if not self.is_synchronized or abs(skew_ms) > _MAX_DRIFT_MS:
            alternative_ms = 0 if self.is_synchronized else skew_ms - peer_offset_ms
            system_skew_ms = time.time_ns() // 1_000_000 - now_ms
            step_ms = min(skew_ms, alternative_ms, key=lambda ms: abs(ms - system_skew_ms))
        self.redis_offset_ms = skew_ms - step_ms
        self.is_synchronized = True
        if abs(step_ms) > _MIN_STEP_MS:
            self._origin_ms += step_ms
