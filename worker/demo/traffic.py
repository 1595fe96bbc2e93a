"""Runs the simulation against a real Kafka, for workers in other processes."""

import secrets
import signal
from contextlib import closing, suppress

from worker.cases.queue import ReviewQueue
from worker.demo.feed import Feed
from worker.demo.payments import TransactionGenerator
from worker.demo.simulation import Simulation
from worker.kafka.connection import KafkaConnection
from worker.kafka.connectivity import connect_admin_client
from worker.kafka.topics import Topics, create_missing_topics, ensure_topics

_PARTITION_COUNT = 6


def send_traffic(
    kafka: KafkaConnection, name: str, queue: ReviewQueue, per_second: int, seconds: float | None
) -> int:
    """Run for `seconds`, or until SIGTERM or SIGINT. Return the count of decided transactions."""
    topics = Topics(name, f"{name}.transactions")
    create_missing_topics(
        connect_admin_client(kafka), kafka, name, {topics.input: (_PARTITION_COUNT, {})}
    )
    ensure_topics(kafka, topics)
    if seconds == 0:
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # An ID from an earlier run would be treated as a repeat.
    generator = TransactionGenerator(id_prefix=f"tx-{secrets.token_hex(3)}")
    with closing(Feed(kafka, topics)) as feed, suppress(KeyboardInterrupt):
        Simulation(feed, queue, generator).simulate_present(seconds, per_second)
    return feed.totals.actions.total()
