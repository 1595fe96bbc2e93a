"""The baselines' loop: consume a batch, produce its output, and commit both in a transaction."""

import settings
from confluent_kafka import Consumer, Producer


def run(process_batch):
    """Call `process_batch(messages, produce)` for each batch, until the process is stopped."""
    broker_config = {"bootstrap.servers": settings.KAFKA}
    group_config = {
        "group.id": settings.GROUP,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
    }
    consumer = Consumer(broker_config | settings.CONSUMER | group_config)
    producer = Producer(broker_config | settings.PRODUCER | {"transactional.id": settings.GROUP})
    producer.init_transactions()
    consumer.subscribe([settings.INPUT])
    settings.tune_garbage_collector()

    poll_timeout_s = 0.002 if settings.FOR_LATENCY else 0.1
    while True:
        if messages := consumer.consume(settings.BATCH_SIZE, poll_timeout_s):
            producer.begin_transaction()
            process_batch(messages, producer.produce)
            offsets = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
            producer.commit_transaction()
