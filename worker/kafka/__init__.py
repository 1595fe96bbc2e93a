"""Kafka clients, topics and offsets, built on confluent-kafka."""

MAX_MESSAGE_BYTES = 512 * 1024
"""The default for --max-message-bytes."""
