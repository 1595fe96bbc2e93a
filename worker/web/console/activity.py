"""The queue's activity today, from the case index, which is complete on every worker."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from triage.arrays import IntArray
from triage.durations import MINUTE_MS
from worker.cases.index import CaseIndex
from worker.messages import Case
from worker.web.console.cache import cache_by_cost

_MIN_PERIOD_MS = 10 * MINUTE_MS


@dataclass
class AnalystStatistics:
    fraud_count: int = 0
    genuine_count: int = 0
    overturned_count: int = 0
    gain: float = 0.0
    last_verdict_ms: int = 0

    @property
    def review_count(self) -> int:
        return self.fraud_count + self.genuine_count


@dataclass(frozen=True)
class QueueActivity:
    """All arrays are sorted. `closed_ms_by_cause` is keyed by `Case.closing_cause`.

    `unreviewed_gain` is that of today's cases that closed without a verdict.
    """

    start_ms: int
    now_ms: int
    opened_ms: IntArray
    extra_opened_ms: IntArray
    closed_ms: IntArray
    closed_ms_by_cause: dict[str, IntArray]
    analysts: dict[str, AnalystStatistics]
    oldest_ms: int | None
    urgent_count: int
    expired_gain: float
    unreviewed_gain: float

    def count_open_cases(self, times_ms: IntArray) -> IntArray:
        opened_counts = np.searchsorted(self.opened_ms, times_ms, "right")
        return opened_counts - np.searchsorted(self.closed_ms, times_ms, "right")


@cache_by_cost
def summarize_activity(
    index: CaseIndex, get_now_ms: Callable[[], int], day_start_ms: int
) -> QueueActivity:
    cases = index.get_all()
    now_ms = get_now_ms()
    open_cases = [case for case in cases if not case.final]
    closings = [(case.closed_ms, case) for case in cases if case.closed_ms is not None]
    closed_ms_by_cause = defaultdict(list)
    analysts = defaultdict[str, AnalystStatistics](AnalystStatistics)
    expired_gain = 0.0
    unreviewed_gain = 0.0
    for closed_ms, case in closings:
        if closed_ms >= day_start_ms:
            closed_ms_by_cause[case.closing_cause].append(closed_ms)
            expired_gain += case.gain * case.has_expired
            if case.verdict:
                _count_verdict(analysts[case.reviewer or ""], case, closed_ms)
            elif case.opened_ms >= day_start_ms:
                unreviewed_gain += case.gain
    opened_ms = _sort_times([case.opened_ms for case in cases])
    first_ms = int(opened_ms.min(initial=now_ms - _MIN_PERIOD_MS))
    return QueueActivity(
        start_ms=min(max(first_ms, day_start_ms), now_ms - _MIN_PERIOD_MS),
        now_ms=now_ms,
        opened_ms=opened_ms,
        extra_opened_ms=_sort_times([case.opened_ms for case in cases if case.extra_slot]),
        closed_ms=_sort_times([closed_ms for closed_ms, _ in closings]),
        closed_ms_by_cause={
            cause: _sort_times(times) for cause, times in closed_ms_by_cause.items()
        },
        analysts=dict(sorted(analysts.items(), key=lambda item: -item[1].review_count)),
        oldest_ms=min((case.opened_ms for case in open_cases), default=None),
        urgent_count=sum(case.urgent_ms <= now_ms for case in open_cases),
        expired_gain=expired_gain,
        unreviewed_gain=unreviewed_gain,
    )


def _count_verdict(analyst: AnalystStatistics, case: Case, closed_ms: int) -> None:
    analyst.fraud_count += case.verdict == "fraud"
    analyst.genuine_count += case.verdict == "genuine"
    analyst.overturned_count += case.action != case.two_way_action
    analyst.gain += case.gain
    analyst.last_verdict_ms = max(analyst.last_verdict_ms, closed_ms)


def _sort_times(times_ms: list[int]) -> IntArray:
    return np.sort(np.array(times_ms, dtype=np.int64))
