"""The worker's `CaseBackend`.

A verdict is only sent from here, to NAME.verdicts. `VerdictProcessor` closes the case, and the
response waits until that event has been read back from NAME.reviews.
"""

from contextlib import suppress
from dataclasses import dataclass

from triage.transactions.fields import parse_ids
from worker.cases.index import CaseIndex
from worker.cases.queue import Queued, ReviewQueue, make_queued_case
from worker.cases.service import CaseNotFoundError
from worker.kafka.changelog_reader import ChangelogReader
from worker.kafka.publisher import Publisher
from worker.kafka.topics import Topics
from worker.messages import CANCELLED, Case, Verdict, encode
from worker.redis.client import REDIS_ERRORS, RedisClient
from worker.web.endpoints import ApiError

_COMMIT_TIMEOUT_S = 25
"""Longer than another worker takes to be assigned NAME.verdicts."""


@dataclass(frozen=True)
class KafkaCaseBackend:
    cases: CaseIndex
    queue: ReviewQueue
    redis: RedisClient
    changelog: ChangelogReader
    publisher: Publisher
    topics: Topics

    def get_case(self, case_id: str, *, with_lease: bool = False) -> Queued:
        if not (self.cases.get(case_id) or self._catch_up(5) or self.cases.get(case_id)):
            raise ApiError(503, "Kafka is unreachable; try again shortly")
        if (case := self.cases.get(case_id)) is None:
            raise CaseNotFoundError("no open or recent case has this id")
        if with_lease and not case.final and self.redis.is_ready:
            with suppress(*REDIS_ERRORS):  # Redis adds only the lease.
                return self.queue.get(case_id) or make_queued_case(case)
        return make_queued_case(case)

    def get_open_cases(self) -> list[Case]:
        return [case for case in self.cases.get_all() if not case.final]

    def submit_verdict(self, verdict: Verdict) -> Queued:
        case_id = str(verdict.id)
        try:
            case = self.get_case(case_id)
        except CaseNotFoundError:
            if verdict.verdict == CANCELLED and not parse_ids([case_id])[1]:
                self._send_verdict(verdict)  # It closes the case if one opens later.
            raise
        if case.final:
            return case
        self._send_verdict(verdict)
        if not self.changelog.wait_until(lambda: self.is_closed(case_id), _COMMIT_TIMEOUT_S):
            raise ApiError(503, "the verdict is not committed yet; send it again")
        if self.redis.is_ready:
            with suppress(*REDIS_ERRORS):  # The caller's next read of the queue must agree.
                self.queue.fill(self.cases)
        return self.get_case(case_id)

    def is_closed(self, case_id: str) -> bool:
        return (case := self.cases.get(case_id)) is not None and case.final

    def refresh_queue(self) -> None:
        self._catch_up(1)
        self.queue.fill(self.cases)

    def _catch_up(self, timeout_s: float) -> bool:
        return self.changelog.try_catch_up(self.topics.reviews, timeout_s)

    def _send_verdict(self, verdict: Verdict) -> None:
        self.publisher.send(self.topics.verdicts, str(verdict.id), encode(verdict))
