"""Processors map a batch of Kafka messages to the records of one transaction."""
