"""Redis: the working copy. Kafka is the record, and refills it."""
