"""Closes cases. Only the worker that is assigned NAME.verdicts does, so each has one outcome."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from confluent_kafka import Message, TopicPartition

from triage.transactions.batch import Rejection
from worker.cases.blocking import CaseBlockChecker
from worker.cases.early_cancellations import EarlyCancellations
from worker.cases.index import CaseIndex
from worker.cases.state_machine import (
    CancelRequest,
    CaseEvent,
    Expiry,
    Judgement,
    RepeatRequest,
    Result,
    apply_event,
)
from worker.clock import Clock
from worker.config.snapshot import ConfigProvider
from worker.kafka.changelog_reader import ChangelogReader
from worker.kafka.dead_letters import build_dead_letters
from worker.kafka.producer import Records
from worker.kafka.session import Batch
from worker.kafka.topics import ORDERED_PARTITION, Topics
from worker.kafka.verdict_forwarding import ForwardingBarrier
from worker.messages import Case, encode
from worker.observability.recorder import MetricsRecorder
from worker.processors.cancellation_loader import CancellationLoader, get_sent_ms
from worker.processors.case_records import build_case_records
from worker.processors.output import ProcessorOutput
from worker.processors.verdict_decoding import decode_verdict

_MAX_EXPIRIES_PER_BATCH = 2000
_INVALID_VERDICT = Rejection(
    "verdict", "must be JSON with an id and a verdict: fraud, genuine or cancelled"
)
_UNKNOWN_CASE = Rejection("unknown_case", "no open or recent case has this id")


@dataclass
class _VerdictBatch:
    """What one transaction commits.

    `repeated` cases were closed earlier, and their outcome is sent again. `misrouted_messages`
    arrived on another partition, and are forwarded to `ORDERED_PARTITION`.
    """

    now_ms: int
    closed: dict[str, Case] = field(default_factory=dict)
    repeated: dict[str, Case] = field(default_factory=dict)
    misrouted_messages: list[Message] = field(default_factory=list)
    rejected: list[tuple[Message, Rejection]] = field(default_factory=list)
    result_counts: Counter[str] = field(default_factory=Counter)
    is_caught_up: bool = False

    def apply_event(self, case: Case, event: CaseEvent) -> None:
        """Apply `event` to the state that `case` has in this batch, and record the result."""
        case, result = apply_event(self.closed.get(case.id, case), event, self.now_ms)
        if result is Result.CLOSED:
            self.closed[case.id] = case
        elif result is Result.REPEATED and case.id not in self.closed:
            self.repeated[case.id] = case
        if not isinstance(event, Expiry | RepeatRequest):
            self.result_counts[result.value] += 1


class VerdictProcessor:
    def __init__(
        self,
        topics: Topics,
        config: ConfigProvider,
        clock: Clock,
        cases: CaseIndex,
        changelog: ChangelogReader,
        barrier: ForwardingBarrier,
        cancellation_loader: CancellationLoader,
        recorder: MetricsRecorder,
    ) -> None:
        self._topics = topics
        self._config = config
        self._clock = clock
        self._cases = cases
        self._changelog = changelog
        self._barrier = barrier
        self._cancellation_loader = cancellation_loader
        self._recorder = recorder
        self._cancellations = EarlyCancellations()
        self._is_restore_pending = False
        self._expiry_horizon: tuple[int, int] | None = None
        """A time at which cases were overdue, and the end offset of NAME.verdicts at that time."""
        self._checked_reviews_offset = 0
        """The cases before this offset of NAME.reviews were checked for an early cancellation."""

    def process(self, batch: Batch) -> ProcessorOutput | None:
        """Return the output for the verdicts in `batch` and for overdue cases, if there is any."""
        if batch.after_rewind:
            self._changelog.catch_up(self._topics.reviews)
            self._checked_reviews_offset = 0
            self._is_restore_pending = True
        position = batch.positions.get((self._topics.verdicts, ORDERED_PARTITION))
        if position is not None and position >= 0:
            self._restore_cancellations(batch.messages, position)
        if batch.after_rewind:  # Its group generation may be outdated, so it cannot fence.
            position = None

        verdicts = _VerdictBatch(self._clock.get_now_ms())
        if position is not None and position >= 0:
            self._cancel_new_cases(verdicts)
        for message in batch.messages:
            self._apply_message(message, verdicts)
        if position is not None and not verdicts.misrouted_messages:
            position = self._expire_cases(verdicts, position)
        if not batch.messages and not verdicts.closed:
            return None
        fence = None
        if position is not None:
            fence = TopicPartition(self._topics.verdicts, ORDERED_PARTITION, position)
        records = self._build_records(verdicts)
        return ProcessorOutput(records, partial(self._record_commit, verdicts), fence)

    def _apply_message(self, message: Message, verdicts: _VerdictBatch) -> None:
        if (value := message.value()) is None:
            return None
        if message.partition() != ORDERED_PARTITION:
            return verdicts.misrouted_messages.append(message)
        if (decoded := decode_verdict(value)) is None:
            return verdicts.rejected.append((message, _INVALID_VERDICT))
        transaction_id, event = decoded
        if self._cases.get(transaction_id) is None and not verdicts.is_caught_up:
            self._changelog.catch_up(self._topics.reviews)  # A verdict can overtake its case.
            verdicts.is_caught_up = True
        if case := self._cases.get(transaction_id):
            self._apply_early_cancellation(case, verdicts)
            verdicts.apply_event(case, event)
        elif isinstance(event, CancelRequest):
            self._cancellations.add(transaction_id, event, get_sent_ms(message))
        elif isinstance(event, Judgement):
            verdicts.rejected.append((message, _UNKNOWN_CASE))

    def _restore_cancellations(self, messages: list[Message], position: int) -> None:
        """Index the cancellations before `messages` that another process has consumed."""
        if self._is_restore_pending:
            offsets = (m.offset() or 0 for m in messages if m.partition() == ORDERED_PARTITION)
            self._cancellation_loader.load_until(next(offsets, position), self._cancellations)
            self._is_restore_pending = False
        self._cancellation_loader.next_offset = position

    def _cancel_new_cases(self, verdicts: _VerdictBatch) -> None:
        """Close the cases that opened after their cancellation."""
        if self._cancellations:
            changes, self._checked_reviews_offset = self._cases.get_changes_since(
                self._checked_reviews_offset
            )
            for _, case in changes:
                self._apply_early_cancellation(case, verdicts)

    def _apply_early_cancellation(self, case: Case, verdicts: _VerdictBatch) -> None:
        is_open = not case.final and case.id not in verdicts.closed
        if is_open and (cancellation := self._cancellations.find_cancellation(case)):
            verdicts.apply_event(case, cancellation)

    def _expire_cases(self, verdicts: _VerdictBatch, position: int) -> int:
        """Expire overdue cases, once every verdict that was written in time is before `position`.

        Return `position`, advanced past any messages that Kafka has deleted.
        """
        topic = self._topics.verdicts
        if self._expiry_horizon is None:
            if not self._cases.get_overdue_cases(verdicts.now_ms, 1):
                return position
            forwarded_ms = self._barrier.fetch_forwarded_time_ms(verdicts.now_ms)
            if forwarded_ms is None or (end := self._changelog.fetch_end_offset(topic)) is None:
                return position
            self._expiry_horizon = (forwarded_ms, end)
        horizon_ms, end_offset = self._expiry_horizon
        if position < end_offset:
            position = max(position, self._changelog.fetch_start_offset(topic) or 0)
        if position >= end_offset:
            self._expiry_horizon = None
            policy = self._config.get_snapshot().policy
            checker = CaseBlockChecker(self._config.config_map, policy, self._clock.get_wall_ms())
            for case in self._cases.get_overdue_cases(horizon_ms, _MAX_EXPIRIES_PER_BATCH):
                self._apply_early_cancellation(case, verdicts)
                verdicts.apply_event(case, Expiry(checker.is_blocked(case)))
        return position

    def _build_records(self, verdicts: _VerdictBatch) -> list[Records]:
        topics = self._topics
        cases = verdicts.closed | verdicts.repeated
        decisions = [case.to_decision(repeat=id in verdicts.repeated) for id, case in cases.items()]
        traces = [list((case.trace or {}).items()) for case in cases.values()]
        keys = list(map(Message.key, verdicts.misrouted_messages))
        values = list(map(Message.value, verdicts.misrouted_messages))
        return [
            Records(topics.decisions, list(cases), list(map(encode, decisions)), traces),
            build_case_records(topics.reviews, list(verdicts.closed.values())),
            Records(topics.verdicts, keys, values, partition=ORDERED_PARTITION),
            build_dead_letters(topics.dead_letters, verdicts.rejected),
        ]

    def _record_commit(self, verdicts: _VerdictBatch) -> None:
        self._cases.add(verdicts.closed.values())
        self._recorder.record_rejections(verdicts.rejected)
        self._recorder.record_repeats(verdicts.repeated.values())
        self._recorder.record_closed_cases(verdicts.closed.values(), verdicts.now_ms)
        self._recorder.record_verdicts(verdicts.result_counts)
