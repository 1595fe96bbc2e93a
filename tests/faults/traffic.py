"""A producer thread that sends transactions at a constant rate during any fault."""

import random
import threading
import time
from collections import deque

from confluent_kafka import Producer

_TICK_S = 0.02


class Traffic:
    """Sends `per_second` messages, of which `band_share` have a positive review gain.

    0.1% are invalid or tombstones, and 0.2% repeat a recent ID.
    """

    def __init__(self, kafka, topic, per_second, band_share):
        self._topic = topic
        self._per_second = per_second
        self._band_share = band_share
        self._producer = Producer(
            kafka.config
            | {
                "enable.idempotence": True,
                "compression.type": "lz4",
                "message.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
            }
        )
        self._random = random.Random(1)
        self._recent_band_transactions = deque(maxlen=200)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self, timeout=120):
        """Stop sending, and return the number of messages undelivered after `timeout` seconds."""
        self._stopping.set()
        self._thread.join()
        return self._producer.flush(timeout)

    def _run(self):
        started_at = time.monotonic()
        sent_count = 0
        while not self._stopping.wait(_TICK_S):
            due_count = int((time.monotonic() - started_at) * self._per_second)
            for number in range(sent_count, due_count):
                key, value = self._make_message(f"tx-{number}")
                self._producer.produce(self._topic, value, key)
            sent_count = due_count
            self._producer.poll(0)

    def _make_message(self, id):
        draw = self._random.random()
        score = 0.0001
        amount = 50 + draw * 1e5 % 500
        if draw < self._band_share:
            score = 0.3
            self._recent_band_transactions.append((id, amount))
        elif draw > 0.999:
            return id, self._random.choice([None, "{not json", f'{{"id":"{id}","score":7}}'])
        elif draw > 0.997 and self._recent_band_transactions:
            id, amount = self._random.choice(self._recent_band_transactions)
            score = self._random.choice([0.0001, 0.3])
            amount += self._random.choice([0, 0, 0, 1])  # Another amount is an id_conflict.
        return id, f'{{"id":"{id}","score":{score},"amount":{amount:.2f}}}'
