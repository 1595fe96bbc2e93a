"""Adapts the size of a batch to what one Kafka transaction can commit before its timeout."""

MAX_BATCH_COUNT = 20_000
MAX_BATCH_BYTES = 32 * 2**20
"""The total size of the message values at which a poll stops."""

_TARGET_DURATION_S = 4
_THROTTLED_TARGET_DURATION_S = 2
_MAX_GROWTH_FACTOR = 2
_THROTTLED_MAX_GROWTH_FACTOR = 1.1
"""A quota lets several transactions pass at once, then delays one for the excess of all."""
_FAILURE_DIVISOR = 8


class BatchSizeLimit:
    """`max_count` is the number of messages that the next batch may have."""

    def __init__(self) -> None:
        self.max_count = MAX_BATCH_COUNT

    def record_commit(self, message_count: int, duration_s: float, is_throttled: bool) -> None:
        """Scale `max_count` so that a transaction would take the target duration."""
        if not message_count:
            return
        target_s = _THROTTLED_TARGET_DURATION_S if is_throttled else _TARGET_DURATION_S
        if duration_s > target_s:
            self.max_count = max(int(message_count * target_s / duration_s), 1)
            return
        max_factor = _THROTTLED_MAX_GROWTH_FACTOR if is_throttled else _MAX_GROWTH_FACTOR
        factor = target_s / max(duration_s, target_s / max_factor)
        self.max_count = min(max(int(message_count * factor) + 1, self.max_count), MAX_BATCH_COUNT)

    def record_failure(self, message_count: int) -> None:
        if message_count:
            self.max_count = max(message_count // _FAILURE_DIVISOR, 1)
