"""Builds the Kafka records of a processed batch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from confluent_kafka import Message, TopicPartition

from triage.decisions.batch import Decisions
from triage.pipeline import ProcessedBatch
from triage.transactions.batch import Rejection
from worker.capacity.allocator import Allocation
from worker.cases.id_conflicts import ID_CONFLICT, PolicyLookup, find_id_conflicts
from worker.cases.opening import find_repeats_in_batch, open_cases
from worker.kafka.dead_letters import build_dead_letters
from worker.kafka.producer import Records
from worker.kafka.serde.decoder import DecodedBatch
from worker.kafka.topics import ORDERED_PARTITION, Topics
from worker.kafka.tracing import get_trace_headers
from worker.messages import Case, Verdict, build_decision_messages, encode
from worker.processors.case_records import build_case_records
from worker.safeguards.list_matcher import ListMatcher


@dataclass(frozen=True, slots=True)
class ProcessorOutput:
    """The `records` of one transaction. `TransactionalSession.commit` takes `fence` and `confirm`.

    `record_commit` updates in-memory state and metrics, and is called only after the commit.
    """

    records: list[Records]
    record_commit: Callable[[], None]
    fence: TopicPartition | None = None
    confirm: Callable[[], bool] | None = None


@dataclass(frozen=True, slots=True)
class DecisionOutput:
    """`decisions` has no ID conflicts. Its rows in `repeats` repeat the state of their case."""

    records: list[Records]
    opened_cases: list[Case]
    decisions: Decisions
    repeats: dict[int, Case]
    rejected: list[tuple[Message, Rejection]]


class OutputBuilder:
    def __init__(self, topics: Topics, lists: ListMatcher, get_policy: PolicyLookup) -> None:
        self._topics = topics
        self._lists = lists
        self._get_policy = get_policy

    def build_output(
        self, processed: ProcessedBatch[Case, Allocation], decoded: DecodedBatch
    ) -> DecisionOutput:
        decisions = processed.decisions
        transactions = decisions.transactions
        columns = decoded.columns
        traces = get_trace_headers(decoded.messages)
        traces = traces and list(map(traces.__getitem__, transactions.row.tolist()))

        opened = open_cases(decisions, processed.now_ms, columns, traces)
        for row in processed.allocation.extra_rows.intersection(opened):
            opened[row].extra_slot = True
        for row, case in opened.items() if decisions.policy.lists else ():
            case.list_hashes = self._lists.hash_row(
                decisions.policy, columns, transactions.row[row]
            )

        repeats = processed.cases | find_repeats_in_batch(opened, transactions.id)
        conflict_rows = find_id_conflicts(repeats, decisions, columns, self._get_policy)
        rejected = [
            *decoded.unreadable,
            *((decoded.messages[row], cause) for row, cause in processed.rejections.items()),
            *((decoded.messages[transactions.row[row]], ID_CONFLICT) for row in conflict_rows),
        ]
        if conflict_rows:
            kept_rows = np.delete(np.arange(len(transactions)), conflict_rows).tolist()
            decisions = decisions[np.array(kept_rows, np.int64)]
            repeats = {index: repeats[row] for index, row in enumerate(kept_rows) if row in repeats}
            traces = traces and [traces[row] for row in kept_rows]

        messages = build_decision_messages(decisions, columns)
        if repeats:
            messages = (
                repeats[row].to_decision(repeat=True) if row in repeats else message
                for row, message in enumerate(messages)
            )

        # A repeated `review` may follow its case's outcome, which must then be repeated too.
        reallocated_rows = processed.allocation.already_allocated_rows.difference(conflict_rows)
        held_ids = {transactions.id[row] for row in reallocated_rows}
        held_ids |= {case.id for case in repeats.values() if not case.final}
        repeat_requests = [encode(Verdict(id, repeat=True)) for id in held_ids]

        topics = self._topics
        opened_cases = list(opened.values())
        records = [
            Records(topics.decisions, decisions.transactions.id, map(encode, messages), traces),
            build_case_records(topics.reviews, opened_cases),
            Records(topics.verdicts, list(held_ids), repeat_requests, partition=ORDERED_PARTITION),
            build_dead_letters(topics.dead_letters, rejected),
        ]
        return DecisionOutput(records, opened_cases, decisions, repeats, rejected)
