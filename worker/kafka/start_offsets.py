"""Sets the start offsets of partitions that have neither a committed offset nor a checkpoint."""

import hashlib
import logging
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from triage.errors import InputError
from worker.errors import ServiceError
from worker.kafka.bounded_reader import BoundedTopicReader
from worker.kafka.checkpoints import CheckpointLog, fetch_topic_ids
from worker.kafka.connection import CALL_TIMEOUT_S, KafkaConnection
from worker.kafka.offsets import Offsets, PartitionKey, fetch_offsets, format_offsets
from worker.kafka.topics import Topics

log = logging.getLogger(__name__)

_TIMEOUT_S = 30
_OUTPUT_SAMPLE_SIZE = 1000


@dataclass(frozen=True)
class ResumePoint:
    """The value of `--resume-at`. It applies to one loss, so it cannot hide a later one."""

    loss_id: str
    timestamp_ms: int | None
    """0 is the earliest offset, and None the latest."""


def parse_resume_point(text: str) -> ResumePoint:
    loss_id, _, position = text.partition(":")
    if position in ("earliest", "latest"):
        return ResumePoint(loss_id, 0 if position == "earliest" else None)
    try:
        timestamp = datetime.fromisoformat(position)
    except ValueError:
        raise InputError(
            f"--resume-at is {text!r}; it must be ID:earliest, ID:latest or ID:TIME, such as "
            "1a2b3c4d:2026-03-01T09:30:00Z, with the ID from the error that reported the loss"
        ) from None
    seconds = timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    return ResumePoint(loss_id, max(round(seconds * 1000), 0))


def initialize_offsets(
    kafka: KafkaConnection, topics: Topics, start_at_latest: bool, resume_point: ResumePoint | None
) -> None:
    """Apply `--start-at` and `--resume-at`. Raise `ServiceError` for an unrecoverable loss."""
    deadline = time.monotonic() + _TIMEOUT_S
    while True:
        try:
            return _OffsetInitializer(kafka, topics).initialize(start_at_latest, resume_point)
        except KafkaException as failure:  # A new topic's partitions have no leader at first.
            error = failure.args[0]
            if "AUTHORIZATION" in error.name() or time.monotonic() > deadline:
                raise ServiceError(
                    f"cannot initialize the offsets of groups {topics.name} and "
                    f"{topics.verdict_group}: {error.str()}; run `fraud-triage doctor`"
                ) from None
            time.sleep(0.1)


class _OffsetInitializer:
    def __init__(self, kafka: KafkaConnection, topics: Topics) -> None:
        self._kafka = kafka
        self._topics = topics
        self._admin = kafka.create_admin_client()

    def initialize(self, start_at_latest: bool, resume_point: ResumePoint | None) -> None:
        topics = self._topics
        lost: dict[str, list[PartitionKey]] = {}
        new_input: list[PartitionKey] = []
        for group, topic_names in topics.subscriptions.items():
            committed = self._fetch_committed_offsets(group, topic_names)
            if not (missing := [key for key, offset in committed.items() if offset < 0]):
                continue
            checkpoint_log = CheckpointLog(self._kafka, topics, group)
            checkpoints = checkpoint_log.read_checkpoints(self._admin)
            suspected = [] if checkpoints else self._select_possibly_consumed(missing)
            consumed_topics = {key[0] for key in (*checkpoints, *committed.keys() - set(missing))}
            if topics.input in set(topic_names) - consumed_topics:
                new_input = [key for key in missing if key[0] == topics.input]
                if start_at_latest and not checkpoints and self._has_stored_policy():
                    suspected += self._select_nonempty(new_input)
            # Another worker may have started since the first read, and written that output.
            if suspected and checkpoint_log.read_checkpoints(self._admin):
                raise KafkaException(KafkaError(KafkaError._STATE, "another worker is starting"))
            if suspected:
                lost[group] = sorted(set(suspected))
        if lost:
            self._recover_offsets(lost, resume_point)
        elif new_input and not start_at_latest:
            self._log_backlog(new_input)
        elif new_input:
            # auto.offset.reset=latest would also skip the first messages of an added partition.
            end_offsets = fetch_offsets(self._admin, new_input, OffsetSpec.latest())
            if self._commit_offsets(topics.name, end_offsets):
                log.info("--start-at latest: starting from %s", format_offsets(end_offsets))

    def _log_backlog(self, partitions: list[PartitionKey]) -> None:
        """Log how far back a first start on `partitions` begins."""
        start_offsets = self._fetch_offsets_at(partitions, 0)
        end_offsets = self._fetch_offsets_at(partitions, None)
        if not (message_count := sum(end_offsets.values()) - sum(start_offsets.values())):
            return
        request = {TopicPartition(*key): OffsetSpec.for_timestamp(0) for key in partitions}
        futures = self._admin.list_offsets(request, request_timeout=CALL_TIMEOUT_S)
        timestamps_ms = [future.result().timestamp for future in futures.values()]
        now_ms = round(time.time() * 1000)
        oldest_ms = min([now_ms, *(time_ms for time_ms in timestamps_ms if time_ms > 0)])
        log.info(
            "first start: %s has a backlog of up to %d messages, the oldest from %s; all get a "
            "decision, unless a first start has --start-at latest",
            self._topics.input,
            message_count,
            datetime.fromtimestamp(oldest_ms / 1000, UTC).isoformat(timespec="seconds"),
        )

    def _recover_offsets(
        self, lost: dict[str, list[PartitionKey]], resume_point: ResumePoint | None
    ) -> None:
        # After this recovery, offsets can be lost again only together with NAME.offsets and its ID.
        (log_id,) = fetch_topic_ids(self._admin, [self._topics.offsets]).values()
        loss_id = hashlib.sha256(log_id.encode()).hexdigest()[:8]
        if resume_point is None or resume_point.loss_id != loss_id:
            raise ServiceError(self._describe_loss(lost, loss_id, resume_point))
        for group, partitions in lost.items():
            offsets = self._fetch_offsets_at(partitions, resume_point.timestamp_ms)
            if self._commit_offsets(group, offsets):
                log.warning("--resume-at: group %s resumes from %s", group, format_offsets(offsets))

    def _describe_loss(
        self, lost: dict[str, list[PartitionKey]], loss_id: str, resume_point: ResumePoint | None
    ) -> str:
        partitions = " and ".join(
            f"group {group} on {', '.join(f'{topic}[{index}]' for topic, index in keys)}"
            for group, keys in lost.items()
        )
        last_output = ""
        if self._last_output_ms:
            timestamp = datetime.fromtimestamp(self._last_output_ms / 1000, UTC)
            last_output = f" (the last output was at {timestamp.isoformat('T', 'milliseconds')})"
        mismatch = f"; ID {resume_point.loss_id!r} belongs to another loss" if resume_point else ""
        return (
            f"deployment {self._topics.name} has run before, but the offsets of {partitions} "
            f"expired or were deleted, and {self._topics.offsets} has no copy; pass --resume-at "
            f"{loss_id}:TIME to process the messages from TIME on{last_output}, --resume-at "
            f"{loss_id}:earliest to process all of them again, or --resume-at {loss_id}:latest to "
            f"skip all of them{mismatch}"
        )

    def _select_possibly_consumed(self, partitions: list[PartitionKey]) -> list[PartitionKey]:
        """Return the partitions that have a message older than the deployment's last output."""
        if not (nonempty := self._select_nonempty(partitions)) or self._last_output_ms == 0:
            return []
        if self._last_output_ms is None:
            return nonempty
        start_offsets = self._fetch_offsets_at(nonempty, 0)
        later_offsets = self._fetch_offsets_at(nonempty, self._last_output_ms + 1)
        return [key for key in nonempty if later_offsets[key] > start_offsets[key]]

    def _select_nonempty(self, partitions: list[PartitionKey]) -> list[PartitionKey]:
        start_offsets = self._fetch_offsets_at(partitions, 0)
        end_offsets = self._fetch_offsets_at(partitions, None)
        return [key for key in partitions if end_offsets[key] > start_offsets[key]]

    @cached_property
    def _last_output_ms(self) -> int | None:
        """The time of the last committed output: 0 if there was none, and None if it is unknown."""
        topics = self._topics
        timestamps_ms = [0]
        for topic in (topics.decisions, topics.dead_letters):
            reader = self._open_reader(topic)
            if messages := reader.read_newest(_OUTPUT_SAMPLE_SIZE):
                timestamps_ms += (message.timestamp()[1] for message in messages)
            elif any(reader.start_offsets.values()) or any(self._open_reader(topic)):
                return None  # Retention deleted it, or aborted messages follow it.
        return max(timestamps_ms)

    def _has_stored_policy(self) -> bool:
        reader = self._open_reader(self._topics.state)
        return any(message.key() == b"policy" for messages in reader for message in messages)

    def _open_reader(self, topic: str) -> BoundedTopicReader:
        return BoundedTopicReader(self._kafka, self._admin, self._topics.reader_group, topic)

    def _fetch_offsets_at(
        self, partitions: list[PartitionKey], timestamp_ms: int | None
    ) -> Offsets:
        """Return the first offsets at or after `timestamp_ms`, or else the end offsets."""
        if timestamp_ms == 0:
            return fetch_offsets(self._admin, partitions, OffsetSpec.earliest())
        end_offsets = fetch_offsets(self._admin, partitions, OffsetSpec.latest())
        if timestamp_ms is None:
            return end_offsets
        offsets = fetch_offsets(self._admin, partitions, OffsetSpec.for_timestamp(timestamp_ms))
        return end_offsets | {key: offset for key, offset in offsets.items() if offset >= 0}

    def _fetch_committed_offsets(self, group: str, topic_names: Iterable[str]) -> Offsets:
        partitions = [
            TopicPartition(topic, index)
            for topic in topic_names
            for index in self._admin.list_topics(topic, CALL_TIMEOUT_S).topics[topic].partitions
        ]
        # read_committed would wait for the transaction that this worker's last process left open.
        overrides = {"isolation.level": "read_uncommitted"}
        with closing(self._kafka.create_consumer(group, overrides)) as consumer:
            committed = consumer.committed(partitions, _TIMEOUT_S)
        if errors := [tp.error for tp in committed if tp.error]:
            raise KafkaException(errors[0])
        return {(tp.topic, tp.partition): tp.offset for tp in committed}

    def _commit_offsets(self, group: str, offsets: Offsets) -> bool:
        """Return False if `group` has members: another worker started first."""
        partitions = [TopicPartition(*key, offset) for key, offset in offsets.items()]
        with closing(self._kafka.create_consumer(group)) as consumer:
            try:
                consumer.commit(offsets=partitions, asynchronous=False)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_MEMBER_ID:
                    raise
                return False
        return True
