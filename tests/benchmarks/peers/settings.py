"""Environment variables and Kafka client settings shared by the Python peers."""

import gc
import os

KAFKA = os.environ["KAFKA"]
GROUP = os.environ["GROUP"]
INPUT = os.environ["INPUT"]
OUTPUT = os.environ["OUTPUT"]
NESTED = os.environ["SHAPE"] == "nested"
FOR_LATENCY = os.environ["GOAL"] == "latency"

BATCH_SIZE = 20_000  # Matches the worker's batch size.
COMMIT_INTERVAL_S = 0.01 if FOR_LATENCY else 0.5
CONSUMER = {
    "isolation.level": "read_committed",
    "fetch.queue.backoff.ms": 10,  # By default, a full queue pauses fetching for 1 s.
}
PRODUCER = {
    "compression.type": "lz4",
    "enable.idempotence": True,
    "linger.ms": 0 if FOR_LATENCY else 20,
    "retry.backoff.ms": 1,  # Back-to-back transactions can require a retry.
}


def tune_garbage_collector():
    gc.freeze()
    gc.set_threshold(100_000, 50, 100)
