"""Cancellations that arrived before their case was opened.

NAME.verdicts is their only durable copy. A worker that is assigned the topic rebuilds this index
from the `MAX_CANCELLATION_COUNT` offsets before its position.
"""

from collections import OrderedDict

from triage.durations import DAY_MS
from worker.cases.state_machine import CancelRequest
from worker.messages import Case

MAX_CANCELLATION_COUNT = 200_000
CANCELLATION_TTL_MS = DAY_MS
"""A case that opens later than this after a cancellation is another transaction with that ID."""
_MAX_TEXT_LENGTH = 4_000_000
"""The total length of all stored reviewers and notes. Beyond it, new ones are left out."""
_BARE_CANCELLATION = CancelRequest()


class EarlyCancellations:
    """The latest `max_count` cancellations, by transaction ID."""

    def __init__(self, max_count: int = MAX_CANCELLATION_COUNT) -> None:
        self._max_count = max_count
        self._entries: OrderedDict[str, tuple[int, CancelRequest]] = OrderedDict()
        self._text_length = 0

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, transaction_id: str, cancellation: CancelRequest, sent_ms: int) -> None:
        self._remove(transaction_id)
        if len(self._entries) >= self._max_count:
            self._remove(next(iter(self._entries)))
        text_length = _measure_text_length(cancellation)
        if 0 < text_length <= _MAX_TEXT_LENGTH - self._text_length:
            self._text_length += text_length
        else:
            cancellation = _BARE_CANCELLATION
        self._entries[transaction_id] = (sent_ms, cancellation)

    def find_cancellation(self, case: Case) -> CancelRequest | None:
        """Return the cancellation that applies to `case`, if there is one."""
        if (entry := self._entries.get(case.id)) is None:
            return None
        sent_ms, cancellation = entry
        return cancellation if case.opened_ms < sent_ms + CANCELLATION_TTL_MS else None

    def _remove(self, transaction_id: str) -> None:
        if entry := self._entries.pop(transaction_id, None):
            self._text_length -= _measure_text_length(entry[1])


def _measure_text_length(cancellation: CancelRequest) -> int:
    return len(cancellation.reviewer or "") + len(cancellation.note or "")
