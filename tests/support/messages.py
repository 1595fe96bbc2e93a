"""Builds and decodes Kafka messages without a broker."""

import json

from confluent_kafka import Message

from triage.transactions.batch import read_transactions

RECORD_TIME_MS = 1_700_000_000_000


def make_message(value, key=None, headers=None):
    """Return a message with `value`: bytes and None unchanged, other values as JSON."""
    value = value if isinstance(value, bytes | None) else json.dumps(value).encode()
    return Message(
        topic="input",
        partition=0,
        offset=0,
        key=key,
        value=value,
        headers=headers,
        timestamp=(1, RECORD_TIME_MS),
    )


def read_messages(decoder, policy, messages):
    """Return each message's transaction as a dict, its rejection, or None for a tombstone."""
    decoded = decoder(messages)
    transactions, rejections = read_transactions(
        decoded.columns, policy, lambda: decoded.get_record_times_ms(0)
    )
    results = {id(message): rejection for message, rejection in decoded.unreadable}
    results |= {id(decoded.messages[row]): rejection for row, rejection in rejections.items()}
    for index, row in enumerate(transactions.row.tolist()):
        results[id(decoded.messages[row])] = {
            "id": transactions.id[index],
            "probability": transactions.probability[index],
            "amount": transactions.amount[index],
            "timestamp_ms": transactions.timestamp_ms[index],
            "cost_fp": transactions.prices.fp[index],
        }
    assert len(results) + decoded.tombstone_count == len(messages)
    return [results.get(id(message)) for message in messages]
