"""Copies cases from NAME.reviews to the index and the Redis queue, and verdicts back to Kafka."""

import logging

from confluent_kafka import Message

from worker.cases.index import CaseIndex
from worker.cases.queue import ReviewQueue
from worker.clock import Clock
from worker.kafka.changelog_reader import ChangelogReader
from worker.kafka.publisher import Publisher
from worker.kafka.topics import Topics
from worker.processors.case_records import decode_case
from worker.redis.client import RedisClient
from worker.redis.keys import MAX_OUTBOX_LENGTH

log = logging.getLogger(__name__)


class QueueSynchronizer:
    def __init__(
        self,
        redis: RedisClient,
        queue: ReviewQueue,
        cases: CaseIndex,
        clock: Clock,
        changelog: ChangelogReader,
        publisher: Publisher,
        topics: Topics,
    ) -> None:
        self._redis = redis
        self._queue = queue
        self._cases = cases
        self._clock = clock
        self._changelog = changelog
        self._publisher = publisher
        self._topics = topics

    def read_cases(self, messages: list[Message]) -> None:
        """Add `messages` of NAME.reviews to the index."""
        self._cases.add_events(
            (message.offset() or 0, decode_case(message)) for message in messages
        )
        self._clock.advance(self._cases.last_opened_ms)  # An event clock survives a wiped Redis.
        self._cases.evict_cases(min(self._clock.get_now_ms(), messages[-1].timestamp()[1]))

    def fill_queue(self) -> None:
        """Copy new case events to Redis, and suspend Redis if it has lost earlier ones."""
        if self._redis.try_call(lambda: self._queue.fill(self._cases)) is False:
            self._redis.suspend()

    def reset_damaged_queue(self) -> None:
        """Start a rebuild if Redis has lost some of the queue's keys."""
        if self._queue.reset_if_damaged():
            self._redis.suspend()
            log.warning(
                "Redis has lost keys of the review queue, which is rebuilt from Kafka; "
                "check that maxmemory-policy is noeviction"
            )

    def rebuild_queue(self, filled_to: int) -> bool:
        """Copy every case event from offset `filled_to` on. Return False to be called again.

        Catching up waits for open transactions, so their cases are counted against the limit.
        """
        topic = self._topics.reviews
        if not self._changelog.try_catch_up(topic, 1):
            return False
        if filled_to > (position := self._changelog.get_position(topic)):
            log.warning(
                "topic %s was recreated (Redis has offset %d, the topic was read to %d); "
                "rebuilding the review queue",
                *(topic, filled_to, position),
            )
            self._queue.clear()
            filled_to = 0
        return self._queue.fill(self._cases, filled_to)

    def evict_cases(self) -> None:
        """Drop cases past their retention. This also runs on a full Redis, to free memory."""
        self._cases.evict_cases(self._clock.get_now_ms())
        if self._clock.is_synchronized:
            with self._redis.handle_errors():
                self._queue.evict_cases(self._clock.get_now_ms())

    def relay_verdicts(self) -> None:
        """Publish the verdicts of commands, which reach only Redis, and retry until committed."""
        for verdict in self._redis.redis.rpop(self._redis.keys.outbox, MAX_OUTBOX_LENGTH) or ():
            self._publisher.send(self._topics.verdicts, None, verdict)
