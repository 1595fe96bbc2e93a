"""Everything that talks to Kafka, Redis or HTTP."""
