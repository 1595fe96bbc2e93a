"""A transactional producer that retries during a broker outage."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, repeat
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, ThrottleEvent, TopicPartition

from worker.errors import ServiceError
from worker.health import HealthMonitor
from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.connection_probe import ConnectionProbe
from worker.kafka.size_limits import TopicSizeLimits

log = logging.getLogger(__name__)

_TRANSACTION_TIMEOUT_S = 10
"""How long a dead worker's transaction blocks readers, unless its ID is reused first."""
_CHUNK_SIZE = 500  # Messages produced before another thread can take the GIL.
_THROTTLE_RETENTION_S = 30
"""How long a throttled response is reported. A quota delays only some of a producer's requests."""
_FENCING_CODES = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)

type Headers = list[tuple[str, Any]]


@dataclass(frozen=True, slots=True)
class Records:
    """Messages for one topic. Without a `partition`, they are partitioned by key.

    `truncate(max_bytes)` returns the same messages, shortened for a topic with that size limit.
    """

    topic: str
    keys: Sequence[str | bytes | None]
    values: Iterable[bytes | None]
    headers: Sequence[Headers | None] | None = None
    partition: int = -1
    truncate: Callable[[int], Records] | None = None


class TransactionalProducer:
    def __init__(
        self,
        kafka: KafkaConnection,
        group: str,
        worker_id: str,
        probe_topic: str,
        health: HealthMonitor,
    ) -> None:
        self._kafka = kafka
        self._group = group
        self._health = health
        self._worker_id = worker_id
        self._transactional_id = f"{group}:{worker_id}"
        self._begin_time_s = 0.0
        self._throttle_time_s = 0.0
        self._throttle_expiry_s = 0.0
        self._probe = ConnectionProbe(kafka, probe_topic, f"the producer of group {group}")
        self._size_limits = TopicSizeLimits(kafka)
        self._producer = self._create_producer()

    def open(self) -> None:
        """Initialize transactions, which aborts any that a previous process left open."""
        try:
            self._producer.init_transactions(30)
        except KafkaException as error:
            raise ServiceError(
                f"cannot start transactions as {self._transactional_id}: {error.args[0].str()}; "
                "run `fraud-triage doctor`"
            ) from None

    def report_errors(self) -> None:
        self._producer.poll(0)

    def get_throttle_time_s(self) -> float:
        """Return the broker's last delay under a quota, or 0 if there was none recently."""
        return self._throttle_time_s if time.monotonic() < self._throttle_expiry_s else 0

    def get_transaction_age_s(self) -> float:
        return time.monotonic() - self._begin_time_s

    def describe_failure(self, error: KafkaError) -> str:
        """Return the text of `error`, which ended the last transaction, with its likely cause."""
        text = error.str()
        # The coordinator also fences the producer of a transaction that has timed out.
        if self.get_transaction_age_s() < _TRANSACTION_TIMEOUT_S and (
            error.code() in _FENCING_CODES or "fenced" in text
        ):
            return (
                f"another worker uses --worker-id {self._worker_id}; give each worker its own "
                f"({text})"
            )
        if self.get_throttle_time_s():
            return f"{text}; Kafka is throttling the worker, so raise its producer_byte_rate quota"
        return text

    def begin(self) -> None:
        self._begin_time_s = time.monotonic()
        self._producer.begin_transaction()

    def write(self, records: Records) -> None:
        if records.truncate and (max_bytes := self._size_limits.get_limit(records.topic)):
            records = records.truncate(max_bytes)
        produce: Any = self._producer.produce
        columns = [repeat(records.topic), records.values, records.keys, repeat(records.partition)]
        if records.headers is None:
            for _ in islice(
                map(produce, *columns, strict=False), 0, None, _CHUNK_SIZE
            ):  # Loops in C.
                pass
        else:
            for *record, headers in zip(*columns, records.headers):
                produce(*record, headers=headers)

    def send_offsets(self, offsets: list[TopicPartition], group_metadata: Any) -> None:
        """Send `offsets` from a daemon thread: the call can hang indefinitely if a broker fails."""
        send = self._producer.send_offsets_to_transaction
        future = _run_in_daemon_thread(
            lambda: send(offsets, group_metadata, _TRANSACTION_TIMEOUT_S)
        )
        deadline = time.monotonic() + _TRANSACTION_TIMEOUT_S
        while not wait([future], 0.2).done:
            self._health.record_heartbeat()
            if time.monotonic() > deadline:
                raise KafkaException(
                    KafkaError(KafkaError._TIMED_OUT, "the broker does not answer")
                )
        future.result()

    def flush(self) -> None:
        while self._producer.flush(CALL_TIMEOUT_S):
            self._health.sleep(0)

    def commit(self) -> None:
        self._retry(lambda: self._producer.commit_transaction(CALL_TIMEOUT_S))

    def abort_transaction(self) -> None:
        """Return once the transaction has ended. If its commit was sent, it may have succeeded."""
        with suppress(KafkaException):  # Not retried: an unfinished call blocks the producer.
            self._producer.abort_transaction(CALL_TIMEOUT_S)
            # The abort also succeeds on a disconnected producer that has sent nothing.
            if not (self._size_limits.refresh() or self._probe.is_disconnected(self._producer)):
                return None
        while True:  # A new producer with the same ID completes or aborts the old transaction.
            self._producer = self._create_producer()
            try:
                return self._retry(lambda: self._producer.init_transactions(CALL_TIMEOUT_S))
            except KafkaException as error:
                self._health.report_outage("kafka", error.args[0].str(), self._group)
                self._health.sleep(1)

    def close(self) -> None:
        with suppress(KafkaException):  # An open transaction would block readers.
            self._producer.abort_transaction(1)

    def _create_producer(self) -> Producer:
        return self._kafka.create_producer(
            {
                "transactional.id": self._transactional_id,
                "transaction.timeout.ms": _TRANSACTION_TIMEOUT_S * 1000,
                "delivery.report.only.error": True,
                "logger": log,  # Otherwise a fencing error bypasses the log format.
                "throttle_cb": self._record_throttle,
                "linger.ms": 100,  # A commit flushes immediately.
                **self._size_limits.get_producer_settings(),
            }
        )

    def _record_throttle(self, event: ThrottleEvent) -> None:
        if event.throttle_time:
            self._throttle_time_s = event.throttle_time
            self._throttle_expiry_s = time.monotonic() + event.throttle_time + _THROTTLE_RETENTION_S
            log.warning(
                "Kafka throttled the producer of group %s for %.1f s; raise the "
                "producer_byte_rate or request_percentage quota of its user or client.id",
                *(self._group, event.throttle_time),
            )

    def _retry(self, function: Callable[[], None]) -> None:
        """Call `function` until it succeeds, or until a retry on this producer cannot."""
        while True:
            try:
                return function()
            except KafkaException as error:
                if not error.args[0].retriable() or self._probe.is_disconnected(self._producer):
                    raise
                self._health.report_outage("kafka", error.args[0].str(), self._group)
                self._health.sleep(0.2)


def _run_in_daemon_thread(function: Callable[[], object]) -> Future[object]:
    """Run `function` in a daemon thread. An executor's threads would block the process's exit."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
