"""Baseline: copy messages in transactions, to measure the cost of the Kafka client alone."""

import batch_loop
from settings import OUTPUT


def copy_batch(messages, produce):
    for message in messages:
        produce(OUTPUT, message.value(), message.key())


if __name__ == "__main__":
    batch_loop.run(copy_batch)
