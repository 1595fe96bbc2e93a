"""Periodic work that keeps Redis, the queue and the config map consistent with Kafka."""
