"""Reads decisions and labels from Kafka, for `export` and `monitor`."""
