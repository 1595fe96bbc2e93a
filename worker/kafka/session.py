"""Pairs a consumer with a transactional producer: poll a batch, then commit its output.

Only one batch is in flight, so every failure has the same recovery: abort the transaction and
rewind to the committed offsets. A session must be used from one thread.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from confluent_kafka import KafkaException, Message, TopicPartition

from worker.health import HealthMonitor
from worker.kafka.batch_size import BatchSizeLimit
from worker.kafka.checkpoints import CheckpointLog
from worker.kafka.connection import KafkaConnection
from worker.kafka.consumer import GroupConsumer
from worker.kafka.producer import Records, TransactionalProducer
from worker.kafka.progress import ProgressTracker
from worker.kafka.topics import Topics

log = logging.getLogger(__name__)

_LAG_INTERVAL_S = 0.5


@dataclass(frozen=True, slots=True)
class Batch:
    """One poll's messages, from all partitions; empty if the poll timed out.

    `after_rewind` is True if a rebalance or an aborted transaction preceded this batch.
    """

    messages: list[Message]
    after_rewind: bool
    positions: Mapping[tuple[str, int], int]
    """For each assigned partition, the offset after `messages`; negative while it is unknown."""


class TransactionalSession:
    def __init__(
        self,
        kafka: KafkaConnection,
        group: str,
        topics: Topics,
        worker_id: str,
        health: HealthMonitor,
    ) -> None:
        self._checkpoints = CheckpointLog(kafka, topics, group)
        self.consumer = GroupConsumer(
            kafka, group, topics.subscriptions[group], self._checkpoints, health
        )
        self.producer = TransactionalProducer(kafka, group, worker_id, topics.offsets, health)
        self.batch_size = BatchSizeLimit()
        self.progress = ProgressTracker(group)
        self._group = group
        self._health = health
        self._failure_count = 0
        self._messages: list[Message] = []
        self._next_lag_time_s = 0.0

    def join(self) -> None:
        self.consumer.join()

    def poll(self) -> Batch:
        self._health.record_heartbeat()
        self._health.report_recovery("kafka", self._group)
        self._record_progress()
        messages = self._messages = self.consumer.poll(self.batch_size.max_count)
        self.producer.report_errors()
        if self.consumer.offsets and not messages:  # Checkpoint newly assigned, idle partitions.
            self.commit([])
        after_rewind, self.consumer.rewound = self.consumer.rewound, False
        return Batch(messages, after_rewind, self.consumer.get_positions())

    def commit(
        self,
        output: Sequence[Records],
        fence: TopicPartition | None = None,
        confirm: Callable[[], bool] | None = None,
    ) -> bool:
        """Commit `output` and the last batch's offsets atomically, or rewind and return False.

        The group rejects offsets from an evicted member. Output without an input message gets that
        protection from `fence`, an offset to commit again. `confirm` is called after `output` is
        flushed and before the commit. If it returns False, the transaction is aborted.
        """
        consumer = self.consumer
        producer = self.producer
        try:
            producer.begin()
            for records in output:
                producer.write(records)
            offsets = consumer.offsets or ([fence] if fence else [])
            producer.write(self._checkpoints.build_records(offsets))
            producer.send_offsets(offsets, consumer.group_metadata)
            if confirm:
                producer.flush()
            if not confirm or confirm():
                producer.commit()
                self._record_commit()
                return True
            cause = "Redis did not confirm the batch's slots"
        except KafkaException as error:
            cause = producer.describe_failure(error.args[0])
            log.warning("a transaction failed, and is done again: %s", cause)
            self.batch_size.record_failure(len(self._messages))
            self._failure_count += 1
            self._health.sleep(0)  # Raises during shutdown, which skips the abort and rewind.
        producer.abort_transaction()
        consumer.rewind()
        self.progress.record_failure(cause)
        self._health.sleep(min(0.1 * self._failure_count, 2))
        return False

    def close(self) -> None:
        self.producer.close()
        self.consumer.close()

    def _record_commit(self) -> None:
        self.consumer.record_commit()
        self.progress.record_commit()
        self.batch_size.record_commit(
            len(self._messages),
            self.producer.get_transaction_age_s(),
            is_throttled=bool(self.producer.get_throttle_time_s()),
        )
        self._failure_count = 0

    def _record_progress(self) -> None:
        """Between two batches, the positions are the committed ones. Under load, sample the lag."""
        consumer = self.consumer
        self.progress.record_poll(is_member=consumer.joined or bool(consumer.assigned))
        if self._messages:
            if time.monotonic() < self._next_lag_time_s:
                return
            self._next_lag_time_s = time.monotonic() + _LAG_INTERVAL_S
        self.progress.record_lag(consumer.get_lag(), consumer.get_positions(), self._messages)
