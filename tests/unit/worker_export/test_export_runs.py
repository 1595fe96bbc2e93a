"""An export that is extended in several runs, while Kafka deletes what has been exported."""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from confluent_kafka import Message
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.support.exports import DAY, START, make_export_rows
from triage.export.file import read_export
from triage.export.labels import reduce_outcomes
from triage.progress import ignore_progress
from worker.cli.commands.export import save_export
from worker.export import collection
from worker.kafka.topics import Topics

TOPICS = Topics("test")
APPROVED = ("approve", "threshold")
IN_REVIEW = ("review", "uncertain")
FRAUD = ("decline", "verdict")
GENUINE = ("approve", "verdict")
EXPIRED = ("approve", "expired")
BLOCKED = ("decline", "list")


@pytest.mark.parametrize(
    ("sequence", "expected"),
    [
        ([APPROVED, IN_REVIEW, FRAUD], FRAUD),
        ([IN_REVIEW, EXPIRED, IN_REVIEW, FRAUD], FRAUD),
        ([IN_REVIEW, GENUINE, IN_REVIEW, FRAUD], FRAUD),
        ([IN_REVIEW, FRAUD, IN_REVIEW, GENUINE, APPROVED], FRAUD),
        ([BLOCKED, IN_REVIEW, GENUINE], GENUINE),
        ([IN_REVIEW, BLOCKED, APPROVED], BLOCKED),
        ([APPROVED, BLOCKED], APPROVED),
    ],
)
def test_verdict_takes_precedence_over_the_first_final_decision(sequence, expected):
    decisions = make_export_rows(
        *({"id": "a", "action": action, "reason": reason} for action, reason in sequence)
    )
    assert reduce_outcomes(decisions).select("action", "reason").rows() == [expected]


class InMemoryTopic:
    """One partition, with the part of `BoundedTopicReader` that `collect_export` uses."""

    def __init__(self, topic):
        self.topic = topic
        self.messages = []
        self.start_offsets = {0: 0}
        self.end_offsets = {0: 0}
        self.oldest_ms = {}

    @property
    def remaining_count(self):
        return self.end_offsets[0] - self.start_offsets[0]

    def __iter__(self):
        return iter([self.messages[self.start_offsets[0] :]] if self.remaining_count else [])

    def append(self, value, time_ms):
        encoded = json.dumps(value).encode()
        self.messages.append(
            Message(partition=0, offset=self.end_offsets[0], value=encoded, timestamp=(1, time_ms))
        )
        self.end_offsets = {0: len(self.messages)}


def run_export(path, topics, wall_ms, as_of_ms=None):
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as spill_directory:
        patch.setattr(collection, "connect_admin_client", lambda kafka: None)
        patch.setattr(collection, "BoundedTopicReader", lambda *arguments: topics[arguments[-1]])
        patch.setattr(collection, "time", SimpleNamespace(time_ns=lambda: wall_ms * 1_000_000))
        earlier_path = path if path.exists() else None
        collected = collection.collect_export(
            None, TOPICS, earlier_path, Path(spill_directory), as_of_ms, 90 * DAY, ignore_progress
        )
        save_export(collected, path, ignore_progress)
    return pl.concat([make_export_rows(), *read_export(path)]), collected.as_of_ms


EVENTS = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([APPROVED, IN_REVIEW, FRAUD, GENUINE, EXPIRED, BLOCKED, 0, 1]),
    st.sampled_from([0, 60, 70, 100, 140]),
)
"""An id, a decision or a label, and its age in days."""


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.lists(EVENTS, max_size=5), st.booleans()), min_size=2, max_size=4))
@example([([("a", APPROVED, 140), ("b", APPROVED, 100)], False), ([("a", 1, 60)], False)])
@example([([("a", APPROVED, 100)], True), ([("a", IN_REVIEW, 0), ("a", FRAUD, 0)], False)])
@example([([("a", 1, 0)], True), ([("a", APPROVED, 100)], False)])
@example([([("a", 0, 60)], False), ([("a", APPROVED, 60)], False)])
def test_several_runs_equal_one_run_and_no_run_loses_a_label(runs):
    topics = {name: InMemoryTopic(name) for name in (TOPICS.decisions, TOPICS.labels)}
    labelled_ids = set()
    previous_as_of_ms = 0
    with tempfile.TemporaryDirectory() as directory:
        for run_index, (events, is_deleted_after_run) in enumerate(runs):
            wall_ms = START + run_index * DAY
            for id, event, age_days in events:
                time_ms = START - age_days * DAY
                if event in (0, 1):
                    label = {"id": id, "label": event, "timestamp": time_ms}
                    topics[TOPICS.labels].append(label, wall_ms)
                else:
                    decision = {"id": id, "action": event[0], "reason": event[1]}
                    decision |= {"probability": 0.1, "cost_fp": 1, "cost_fn": 9}
                    decision |= {"policy_version": "p1", "timestamp_ms": time_ms}
                    topics[TOPICS.decisions].append(decision, wall_ms)
            extended, as_of_ms = run_export(Path(directory, "extended.csv"), topics, wall_ms)
            assert as_of_ms >= previous_as_of_ms
            assert labelled_ids <= set(extended.drop_nulls("label")["id"])
            labelled_ids = set(extended.drop_nulls("label")["id"])
            previous_as_of_ms = as_of_ms if len(extended) else 0  # Only rows store `as_of`.
            for topic in topics.values() if is_deleted_after_run else ():
                topic.start_offsets = topic.end_offsets

        for topic in topics.values():
            topic.start_offsets = {0: 0}
        single, _ = run_export(Path(directory, "single.csv"), topics, wall_ms, as_of_ms)
    assert extended.rows(named=True) == single.rows(named=True)
