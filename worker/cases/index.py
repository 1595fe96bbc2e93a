"""Each worker's in-memory index of open and retained cases, built from NAME.reviews."""

import heapq
import threading
from collections.abc import Iterable
from itertools import takewhile

from worker.messages import Case


class CaseIndex:
    """Thread-safe. `last_opened_ms` is the latest time at which a case opened."""

    def __init__(self) -> None:
        self.open_count = 0
        self.next_offset = 0
        self.last_opened_ms = 0
        self._cases: dict[str, Case] = {}
        self._next_offsets: dict[str, int] = {}  # The offset after each case's last event, sorted.
        self._deadline_heap: list[tuple[int, str]] = []
        self._eviction_heap: list[tuple[float, str]] = []
        self._lock = threading.Lock()

    def get(self, case_id: str) -> Case | None:
        return self._cases.get(case_id)

    def get_all(self) -> list[Case]:
        return list(self._cases.values())

    def find_cases(self, ids: list[str]) -> dict[int, Case]:
        """Return the cases of `ids`, by index in `ids`."""
        if self._cases.keys().isdisjoint(ids):
            return {}
        return {row: case for row, case in enumerate(map(self._cases.get, ids)) if case}

    def add(self, cases: Iterable[Case]) -> None:
        """Add `cases` that this worker has just committed, before it reads them back."""
        with self._lock:
            for case in cases:
                self._apply_case(case)

    def add_events(self, events: Iterable[tuple[int, Case | None]]) -> None:
        """Add `events` of NAME.reviews: each an offset, and its case or None if it is invalid."""
        with self._lock:
            for offset, case in events:
                self.next_offset = offset + 1
                if case:
                    self._apply_case(case)
                    self._next_offsets.pop(case.id, None)
                    self._next_offsets[case.id] = self.next_offset

    def get_changes_since(self, offset: int) -> tuple[list[tuple[int, Case]], int]:
        """Return (next offset, case) for cases changed from `offset` on, and the end offset."""
        with self._lock:
            latest = takewhile(lambda item: item[1] > offset, reversed(self._next_offsets.items()))
            changes = [(next_offset, self._cases[case_id]) for case_id, next_offset in latest]
            return changes[::-1], self.next_offset

    def get_overdue_cases(self, now_ms: int, max_count: int) -> list[Case]:
        """Return up to `max_count` open cases with a deadline by `now_ms`, earliest first."""
        with self._lock:
            overdue: dict[str, Case] = {}
            while (
                (case := self._peek_next_expiring_case())
                and case.deadline_ms <= now_ms
                and len(overdue) < max_count
            ):
                overdue[heapq.heappop(self._deadline_heap)[1]] = case
            for case in overdue.values():  # They stay in the heap until their closing is committed.
                heapq.heappush(self._deadline_heap, (case.deadline_ms, case.id))
            return list(overdue.values())

    def get_next_expiring_case(self) -> Case | None:
        """Return the open case with the earliest deadline."""
        with self._lock:
            return self._peek_next_expiring_case()

    def evict_cases(self, now_ms: int) -> None:
        """Drop the closed cases whose retention has ended by `now_ms`."""
        with self._lock:
            self._peek_next_expiring_case()
            while self._eviction_heap and self._eviction_heap[0][0] <= now_ms:
                _, case_id = heapq.heappop(self._eviction_heap)
                if case_id in self._cases and self._cases[case_id].retained_until_ms <= now_ms:
                    del self._cases[case_id]
                    self._next_offsets.pop(case_id, None)

    def _peek_next_expiring_case(self) -> Case | None:
        """Pop stale entries from the deadline heap, and return the case at its top."""
        while self._deadline_heap:
            deadline_ms, case_id = self._deadline_heap[0]
            case = self._cases.get(case_id)
            if case and not case.final and case.deadline_ms == deadline_ms:
                return case
            heapq.heappop(self._deadline_heap)
        return None

    def _apply_case(self, case: Case) -> None:
        """Store `case`, unless it would open or close a retained case a second time."""
        current = self._cases.get(case.id)
        is_retained = current and case.opened_ms < current.retained_until_ms
        if current and is_retained and (current.final or not case.final):
            return
        self._cases[case.id] = case
        self.last_opened_ms = max(self.last_opened_ms, case.opened_ms)
        self.open_count += (not case.final) - (current is not None and not current.final)
        if case.final:
            heapq.heappush(self._eviction_heap, (case.retained_until_ms, case.id))
        else:
            heapq.heappush(self._deadline_heap, (case.deadline_ms, case.id))
