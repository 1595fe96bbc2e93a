"""Failures of the environment, which are shown without a traceback."""


class ServiceError(RuntimeError):
    """Kafka, Redis or the machine refuses a request or is unreachable. Names the remedy."""
