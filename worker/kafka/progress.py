"""Measures how long a session's work has waited without a commit.

The session's thread records events, and other threads compute the durations. They therefore keep
growing while the session is blocked.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from confluent_kafka import Message

from worker.kafka.offsets import Offsets, PartitionKey

_FAILURE_EXPIRY_S = 10
"""Without a retry for this long, the failed work was committed after all, or was reassigned."""
_TIMESTAMP_SAMPLE_SIZE = 64


class Wait(NamedTuple):
    duration_s: float
    cause: str


class _Backlog(NamedTuple):
    """A partition has had unread messages at `position` since `start_s`."""

    position: int
    start_s: float


class _Failure(NamedTuple):
    """Every transaction from `start_s` to `end_s` failed, the last one with `cause`."""

    start_s: float
    end_s: float
    cause: str


class ProgressTracker:
    def __init__(self, group: str, get_time_s: Callable[[], float] = time.monotonic) -> None:
        self.lag: Mapping[PartitionKey, int] = {}
        """The number of unread messages in each assigned partition."""
        self._group = group
        self._get_time_s = get_time_s
        self._poll_start_s: float | None = None
        self._absence_start_s: float | None = None
        self._failure: _Failure | None = None
        self._backlogs: dict[PartitionKey, _Backlog] = {}
        self._oldest_record_s: float | None = None

    def record_poll(self, is_member: bool) -> None:
        """Record the start of a poll, at which the previous batch is committed or aborted."""
        now_s = self._get_time_s()
        if self._failure and (self._poll_start_s or 0) > self._failure.end_s + _FAILURE_EXPIRY_S:
            self._failure = None
        if is_member:
            self._absence_start_s = None
        elif self._absence_start_s is None:
            self._absence_start_s = now_s
        self._poll_start_s = now_s

    def record_lag(
        self, lag: Mapping[PartitionKey, int], positions: Offsets, messages: Sequence[Message]
    ) -> None:
        """Record the `lag` behind `positions`, after the batch `messages` has ended."""
        now_s = self._get_time_s()
        backlogs = {key: _Backlog(positions[key], now_s) for key, count in lag.items() if count}
        self._backlogs = backlogs | {
            key: backlog
            for key, backlog in self._backlogs.items()
            if key in backlogs and backlog.position == positions[key]
        }
        self.lag = lag
        if not backlogs:
            self._oldest_record_s = None
        elif messages:
            sample = messages[:: len(messages) // _TIMESTAMP_SAMPLE_SIZE + 1]
            age_s = time.time() - min(message.timestamp()[1] for message in sample) / 1000
            self._oldest_record_s = now_s - age_s

    def record_commit(self) -> None:
        self._failure = None

    def record_failure(self, cause: str) -> None:
        """Record a failed transaction, once it has been aborted."""
        now_s = self._get_time_s()
        start_s = self._failure.start_s if self._failure else self._poll_start_s or now_s
        self._failure = _Failure(start_s, now_s, cause)

    def get_lag_s(self) -> float:
        """Return the age of the last batch or a partition's wait, if longer; 0 without lag."""
        now_s = self._get_time_s()
        start_times_s = [backlog.start_s for backlog in self._backlogs.values()]
        return now_s - min(now_s, self._oldest_record_s or now_s, *start_times_s)

    def get_wait(self) -> Wait:
        """Return the longest wait, with the most specific cause that explains half of it."""
        now_s = self._get_time_s()
        waits = [Wait(now_s - start_s, cause) for start_s, cause in self._list_wait_starts()]
        duration_s = max((wait.duration_s for wait in waits), default=0)
        causes = (wait.cause for wait in waits if wait.duration_s >= duration_s / 2)
        return Wait(duration_s, next(causes, ""))

    def _list_wait_starts(self) -> list[tuple[float, str]]:
        starts = []
        if failure := self._failure:
            starts.append((failure.start_s, f"every Kafka transaction fails: {failure.cause}"))
        if (start_s := self._poll_start_s) is not None:
            starts.append((start_s, "a batch has not finished; the worker's log names the cause"))
        if (start_s := self._absence_start_s) is not None:
            starts.append((start_s, f"the worker has not joined consumer group {self._group}"))
        for (topic, partition), (position, start_s) in self._backlogs.items():
            cause = (
                f"{topic}[{partition}] has not advanced from offset {position}; look for a "
                "producer's open transaction with kafka-transactions.sh describe-producers"
            )
            starts.append((start_s, cause))
        return starts
