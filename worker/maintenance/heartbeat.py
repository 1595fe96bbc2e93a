"""A worker's periodic Redis call. It synchronizes the clocks and detects lost writes."""

import logging
import secrets
from dataclasses import dataclass

from triage.capacity.schedule import Schedule, Window
from worker.capacity.slot_counter import RedisSlotCounter, SlotCounts
from worker.cases.queue import ReviewQueue
from worker.clock import Clock
from worker.redis.client import RedisClient
from worker.redis.keys import FORMAT

log = logging.getLogger(__name__)

_CLOCK_OFFSET_FIELD = "clock_offset_ms"


@dataclass(frozen=True, slots=True)
class HeartbeatReply:
    """`epoch` changes whenever any worker detects lost writes. `revision` is the config's."""

    window: Window
    epoch: str
    has_lost_writes: bool
    revision: str
    filled_to: int
    outbox_length: int


class RedisHeartbeat:
    def __init__(
        self, redis: RedisClient, clock: Clock, counter: RedisSlotCounter, queue: ReviewQueue
    ) -> None:
        self._redis = redis
        self._clock = clock
        self._counter = counter
        self._queue = queue
        self._published_offset_ms = 0

    def send(self, schedule: Schedule) -> HeartbeatReply:
        """Exchange the state of the current window of `schedule` with Redis."""
        clock = self._clock
        counter = self._counter
        keys = self._redis.keys
        if not clock.is_synchronized:
            offset_ms = self._redis.redis.hget(keys.meta, _CLOCK_OFFSET_FIELD)
            self._published_offset_ms = int(offset_ms or 0)
        window = schedule.get_window(clock.get_now_ms())
        request_ms = clock.get_wall_ms()
        format_version, *reply = self._redis.run_script(
            "heartbeat",
            [keys.meta, keys.slots, keys.outbox, keys.released],
            [
                *(FORMAT, window.start_ms, window.end_ms, counter.take_rejected_gain()),
                *((clock.event_ms, int(clock.input_has_times)) if clock.is_replay else ("", "")),
                *(counter.epoch, self._queue.filled_to, counter.get_counts(window).allocated),
                secrets.token_hex(8),
            ],
        )
        self._redis.check_format(format_version)
        redis_ms, revision, epoch, filled_to, event_ms, has_times, *counts, outbox_length = reply
        clock.synchronize(int(redis_ms), request_ms, self._published_offset_ms)
        clock.advance(int(event_ms or 0))
        if has_times == b"1":
            clock.input_has_times = True
        if has_lost_writes := counter.epoch not in ("", epoch.decode()):
            self._redis.suspend()
            counter.epoch = ""
        counter.cache_counts(window, SlotCounts(*counts))
        return HeartbeatReply(
            window,
            epoch.decode(),
            has_lost_writes,
            revision.decode(),
            int(filled_to),
            outbox_length,
        )

    def adopt_epoch(self, reply: HeartbeatReply) -> None:
        """Let the slot counter allocate under the epoch of `reply`, after Redis was rebuilt."""
        self._counter.cache_counts(reply.window, self._counter.fetch_counts(reply.window))
        self._counter.epoch = reply.epoch

    def publish_clock_offset(self) -> None:
        """Publish an ignored jump of Redis's clock, so that workers started later ignore it too."""
        offset_ms = self._clock.redis_offset_ms
        if offset_ms or self._published_offset_ms:
            self._redis.redis.hset(self._redis.keys.meta, _CLOCK_OFFSET_FIELD, offset_ms)
            self._published_offset_ms = offset_ms
        if offset_ms:
            log.warning(
                "Redis's clock jumped by %+d s, which is ignored; correct that host's clock",
                round(offset_ms / 1000),
            )
