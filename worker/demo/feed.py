"""The demo's producer and consumer: sends transactions, and reads their decisions."""

from collections.abc import Callable

import msgspec
import numpy as np
from confluent_kafka import OFFSET_END

from triage.policy.schema import ReviewConfig
from worker.demo.embedded_kafka import list_topic_partitions
from worker.demo.payments import LabelledBatch
from worker.demo.totals import Totals
from worker.kafka.connection import KafkaConnection
from worker.kafka.topics import ORDERED_PARTITION, Topics
from worker.messages import Decision, Verdict, encode

BATCH_SIZE = 2000
"""At most two batches are in flight: the embedded cluster drops what is not read in time."""


class Feed:
    """Calls `on_poll` before each poll; it may raise to end a wait."""

    def __init__(
        self,
        kafka: KafkaConnection,
        topics: Topics,
        on_poll: Callable[[], None] = lambda: None,
        get_review_config: Callable[[], ReviewConfig | None] = lambda: None,
    ) -> None:
        self.totals = Totals()
        self.open_cases: dict[str, bool] = {}
        """The open cases, oldest first, and whether each is a fraud."""
        self._topics = topics
        self._on_poll = on_poll
        self._get_review_config = get_review_config
        self._pending_labels: dict[str, tuple[float, float]] = {}
        self._decode = msgspec.json.Decoder(Decision).decode
        self._producer = kafka.create_producer()
        self._consumer = kafka.create_consumer(f"{topics.name}:feed")
        output_topics = [topics.decisions, topics.dead_letters]
        topic_partitions = list_topic_partitions(self._consumer, output_topics, OFFSET_END)
        for topic_partition in topic_partitions:  # A lazy lookup could skip the first decisions.
            topic_partition.offset = self._consumer.get_watermark_offsets(topic_partition, 30)[1]
        self._consumer.assign(topic_partitions)

    def send(self, batch: LabelledBatch, partition: int = -1) -> None:
        weighted_labels = list(zip(batch.label.tolist(), batch.weight.tolist()))
        for start in range(0, len(weighted_labels), BATCH_SIZE):
            self.wait_for_decisions(max_pending_count=BATCH_SIZE)
            ids = batch.ids[start : start + BATCH_SIZE]
            self._pending_labels.update(zip(ids, weighted_labels[start : start + BATCH_SIZE]))
            for id, message in zip(ids, batch.messages[start : start + BATCH_SIZE]):
                self._producer.produce(self._topics.input, message, id, partition)
            self._producer.flush(1)

    def send_verdict(self, verdict: Verdict) -> None:
        self._producer.produce(
            self._topics.verdicts, encode(verdict), str(verdict.id), ORDERED_PARTITION
        )

    def wait_for_decisions(self, max_pending_count: int = 0) -> None:
        """Poll until at most `max_pending_count` sent transactions have no outcome."""
        self._producer.flush(1)
        while len(self._pending_labels) > max_pending_count:
            self.poll()

    def poll(self) -> None:
        self._on_poll()
        messages = self._consumer.consume(1, 0.05)
        messages += self._consumer.consume(2 * BATCH_SIZE, 0)
        first_decisions = []
        weighted_labels = []
        for message in messages:
            if message.error():
                continue
            if message.topic() == self._topics.dead_letters:
                self._pending_labels.pop((message.key() or b"").decode(errors="replace"), None)
                self.totals.dead_letters += 1
                continue
            decision = self._decode(message.value() or b"")
            self.totals.reasons[decision.reason] += 1
            if weighted_label := self._pending_labels.pop(decision.id, None):
                first_decisions.append(decision)
                weighted_labels.append(weighted_label)
                if not decision.final:
                    self.open_cases[decision.id] = bool(weighted_label[0])
            elif decision.final:
                self.open_cases.pop(decision.id, None)
        if first_decisions:
            label, weight = np.array(weighted_labels).T
            self.totals.add(first_decisions, label, weight, self._get_review_config())

    def close(self) -> None:
        self._consumer.close()
