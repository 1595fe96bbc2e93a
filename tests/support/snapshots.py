"""Dumps a deployment's topics, group offsets and Redis keys as JSON values, and restores them.

Redis keys are dumped by type, because an RDB payload does not load into an older Redis.
"""

import base64
import zlib
from contextlib import closing, suppress

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.waiting import wait_until

# Without these, the broker would delete or reject records because of their timestamps.
_UNLIMITED_RETENTION = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**63 - 1)}


def dump_topic(deployment, suffix):
    """Return the committed records and the end offset of the single-partition topic `suffix`."""
    topic = deployment.get_topic(suffix)
    records = [
        {
            "offset": record.offset,
            "timestamp_ms": record.timestamp_ms,
            "key": _encode_bytes(record.key),
            "value": _encode_bytes(record.value),
            "headers": {name: _encode_bytes(value) for name, value in record.headers.items()},
        }
        for record in deployment.read(suffix)
    ]
    return {"end_offset": deployment.kafka.fetch_committed_ends(topic, 1)[0], "records": records}


def restore_topic(deployment, suffix, dump):
    """Write each record of `dump` to the empty topic `suffix`, at its original offset.

    A gap in the offsets was a commit marker, so a transaction is committed at each gap.
    """
    kafka = deployment.kafka
    topic = deployment.get_topic(suffix)
    for setting, value in _UNLIMITED_RETENTION.items():
        deployment.configure(suffix, setting, value)
    records = dump["records"]
    next_offsets = [record["offset"] for record in records[1:]] + [dump["end_offset"]]
    is_transactional = dump["end_offset"] > len(records)
    config = {"transactional.id": topic, "retry.backoff.ms": 10} if is_transactional else {}
    producer = Producer(kafka.config | config)
    producer.list_topics(topic, timeout=60)
    if is_transactional:
        producer.init_transactions(60)
        producer.begin_transaction()
    for record, next_offset in zip(records, next_offsets):
        producer.produce(
            topic,
            _decode_bytes(record["value"]),
            _decode_bytes(record["key"]),
            partition=0,
            timestamp=record["timestamp_ms"],
            headers={name: _decode_bytes(value) for name, value in record["headers"].items()},
        )
        if next_offset > record["offset"] + 1:
            producer.commit_transaction(60)
            producer.begin_transaction()
    assert producer.flush(60) == 0, f"Kafka did not acknowledge the records of {topic}"
    wait_until(lambda: kafka.fetch_committed_ends(topic, 1)[0] == dump["end_offset"])
    assert dump_topic(deployment, suffix) == dump


def dump_group_offsets(kafka, group, topics):
    """Return the offset and metadata that `group` has committed for each of `topics`."""
    with closing(Consumer(kafka.config | {"group.id": group})) as consumer:
        partitions = consumer.committed([TopicPartition(topic, 0) for topic in topics], timeout=60)
    return {
        partition.topic: {"offset": partition.offset, "metadata": partition.metadata or ""}
        for partition in partitions
        if partition.offset >= 0
    }


def restore_group_offsets(kafka, group, dump):
    partitions = [
        TopicPartition(topic, 0, commit["offset"], commit["metadata"])
        for topic, commit in dump.items()
    ]
    with closing(Consumer(kafka.config | {"group.id": group})) as consumer:
        consumer.commit(offsets=partitions, asynchronous=False)


def dump_redis(client):
    """Return, for each key, the command that recreates it and its remaining time to live."""
    dump = {}
    for key in sorted(client.scan_iter()):
        match client.type(key):
            case b"string":
                command = "SET"
                rows = [[client.get(key)]]
            case b"hash":
                command = "HSET"
                rows = sorted(client.hgetall(key).items())
            case b"list":
                command = "RPUSH"
                rows = [client.lrange(key, 0, -1)]
            case b"zset":
                members = client.zrange(key, 0, -1, withscores=True)
                command = "ZADD"
                rows = [(b"%r" % score, member) for member, score in members]
            case key_type:
                raise ValueError(f"Redis key {key} has the unsupported type {key_type}")
        arguments = [_encode_bytes(value) for row in rows for value in row]
        dump[key.decode()] = {
            "command": command,
            "arguments": arguments,
            "ttl_ms": client.pttl(key),
        }
    return dump


def restore_redis(client, dump):
    for key, entry in dump.items():
        client.execute_command(entry["command"], key, *map(_decode_bytes, entry["arguments"]))
        if entry["ttl_ms"] > 0:
            client.pexpire(key, entry["ttl_ms"])


def _encode_bytes(value):
    if value is None:
        return None
    with suppress(UnicodeDecodeError):
        if b"\0" not in value:
            return value.decode()
    return {"zlib_base64": base64.b64encode(zlib.compress(value)).decode()}


def _decode_bytes(value):
    if isinstance(value, dict):
        return zlib.decompress(base64.b64decode(value["zlib_base64"]))
    return None if value is None else value.encode()
