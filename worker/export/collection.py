"""Collects an export's rows from Kafka and from an earlier export.

Every run reads all retained messages, and the join drops duplicates. So an export is complete even
if its checkpoint is lost, or an older copy of the file has been restored.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import polars as pl
from confluent_kafka import Message

from triage.durations import MINUTE_MS
from triage.errors import InputError
from triage.export.checksums import Checksums
from triage.export.file import RESTORE_ADVICE, find_added_columns, read_export
from triage.export.label_join import LabelJoin, sort_rows
from triage.export.labels import LABELS, compute_label_horizon_ms
from triage.progress import ProgressCallback
from worker.export.checkpoint import ExportCheckpoint, Gap, get_checkpoint_path, read_checkpoint
from worker.export.messages import UnreadableMessages, decode_decision_rows, decode_label_rows
from worker.kafka.bounded_reader import BoundedTopicReader
from worker.kafka.connection import KafkaConnection
from worker.kafka.connectivity import connect_admin_client
from worker.kafka.topics import Topics

_ESTIMATED_ROW_BYTES = 130
_CHUNK_ROW_COUNT = 200_000
_MAX_PENDING_LABELS = 100_000
_DATED_LABELS = pl.Schema([*LABELS.items(), ("dated", pl.Boolean())])


@dataclass(frozen=True)
class CollectedExport:
    join: LabelJoin
    as_of_ms: int
    is_replay: bool
    checkpoint: ExportCheckpoint
    unreadable: dict[str, UnreadableMessages]
    """By topic."""
    damage: list[str]
    """What the earlier export has lost since it was written."""


@dataclass
class _TimeRange:
    """The earliest and the latest of the added times. Times after `wall_ms` are ignored."""

    wall_ms: int
    first_ms: int | None = None
    last_ms: int | None = None

    def add(self, times_ms: pl.Series) -> None:
        if len(past_ms := times_ms.filter(times_ms <= self.wall_ms).to_numpy()):
            self.first_ms = min(int(past_ms.min()), self.first_ms or self.wall_ms)
            self.last_ms = max(int(past_ms.max()), self.last_ms or 0)


def collect_export(
    kafka: KafkaConnection,
    topics: Topics,
    earlier_path: Path | None,
    spill_directory: Path,
    as_of_ms: int | None,
    mature_ms: int,
    progress: ProgressCallback,
    keep_age_labels: bool = False,
) -> CollectedExport:
    """Join the export at `earlier_path`, if any, with the decisions and labels in Kafka.

    Labels count up to `as_of_ms`, and an approval older than `mature_ms` counts as genuine.
    `spill_directory` holds temporary files, and must exist for as long as the result is used.
    """
    wall_ms = time.time_ns() // 1_000_000
    checkpoint = read_checkpoint(earlier_path, topics.name) if earlier_path else None
    open_reader = partial(
        BoundedTopicReader, kafka, connect_admin_client(kafka), topics.reader_group
    )
    decision_reader = open_reader(topics.decisions)
    label_reader = open_reader(topics.labels)
    if not decision_reader.end_offsets:
        raise InputError(f"Kafka has no topic {topics.decisions}; is --name right?")
    unreadable = {topics.decisions: UnreadableMessages(), topics.labels: UnreadableMessages()}
    join = LabelJoin(
        spill_directory,
        decision_reader.remaining_count
        + (earlier_path.stat().st_size // _ESTIMATED_ROW_BYTES if earlier_path else 0),
    )
    exported_range, as_of_range, retained_range, transaction_range, label_range = (
        _TimeRange(wall_ms) for _ in range(5)
    )

    checksums = Checksums()
    earlier_as_of_ms = 0
    for rows in _read_earlier_export(earlier_path, progress) if earlier_path else ():
        join.add_earlier(rows)
        checksums.add(rows)
        exported_range.add(rows["timestamp"])
        as_of_range.add(rows["as_of"])
        earlier_as_of_ms = int(rows["as_of"].to_numpy().max(initial=earlier_as_of_ms))
        transaction_range.add(rows["timestamp"])
        label_range.add(rows["label_time"])
    damage = (
        _find_damage(earlier_path, checkpoint, join.totals.earlier_rows, checksums)
        if earlier_path
        else []
    )
    if as_of_ms is not None:
        _validate_as_of(as_of_ms, earlier_as_of_ms, wall_ms)
    batches = _read_batches(decision_reader, progress)
    for rows in _merge_chunks(
        decode_decision_rows(messages, unreadable[decision_reader.topic]) for messages in batches
    ):
        join.add(rows)
        retained_range.add(rows["timestamp"])
        transaction_range.add(rows["timestamp"])
    explicit_labels = _read_labels(
        label_reader, checkpoint, unreadable[label_reader.topic], wall_ms, progress
    )
    label_range.add(explicit_labels["label_time"])

    if as_of_ms is None:  # An earlier time would withdraw the labels that were given by age.
        horizon_ms = max(
            compute_label_horizon_ms(wall_ms, transaction_range.last_ms, label_range.last_ms),
            earlier_as_of_ms,
        )
    else:
        horizon_ms = as_of_ms
    is_deferred = pl.col("dated") & (pl.col("label_time") > horizon_ms)
    join.apply_labels(
        explicit_labels.filter(~is_deferred), horizon_ms, mature_ms, progress, keep_age_labels
    )
    pending_labels = (
        pl.concat([join.unmatched_labels, explicit_labels.filter(is_deferred)])
        .sort("label_time", maintain_order=True)
        .tail(_MAX_PENDING_LABELS)
    )

    if checkpoint and checkpoint.row_count == join.totals.earlier_rows:
        gaps = [checkpoint.find_gap(reader, wall_ms) for reader in (decision_reader, label_reader)]
    else:
        labels_from_ms = max(label_reader.oldest_ms.values(), default=wall_ms)
        gaps = [
            _infer_gap(decision_reader, exported_range.last_ms, retained_range.first_ms or wall_ms),
            _infer_gap(
                label_reader, as_of_range.last_ms or transaction_range.first_ms, labels_from_ms
            ),
        ]
    known_gaps = list(
        dict.fromkeys([*(checkpoint.gaps if checkpoint else ()), *filter(None, gaps)])
    )
    end_offsets = {reader.topic: reader.end_offsets for reader in (decision_reader, label_reader)}
    checkpoint = ExportCheckpoint(
        1,
        topics.name,
        join.totals.rows,
        wall_ms,
        end_offsets,
        known_gaps,
        join.checksums.sums,
        pending_labels.rows(),
    )
    is_replay = as_of_ms is None and horizon_ms < wall_ms
    return CollectedExport(join, horizon_ms, is_replay, checkpoint, unreadable, damage)


def _validate_as_of(as_of_ms: int, earlier_as_of_ms: int, wall_ms: int) -> None:
    """Reject a time before the earlier export's. `--as-of now` may correct one in the future."""
    min_as_of_ms = wall_ms - MINUTE_MS if earlier_as_of_ms > wall_ms else earlier_as_of_ms
    if as_of_ms < min_as_of_ms:
        given_time, exported_time = (
            f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
            for time_ms in (as_of_ms, earlier_as_of_ms)
        )
        raise InputError(
            f"--as-of is {given_time}, but the export has labels up to {exported_time} and would "
            "lose some; omit --as-of, export to another file, or use `monitor --as-of`"
        )


def _read_earlier_export(earlier_path: Path, progress: ProgressCallback) -> Iterator[pl.DataFrame]:
    if added_columns := find_added_columns(earlier_path):
        raise InputError(
            f"{earlier_path}: extending it would drop the added column {added_columns[0]!r:.60}; "
            "keep such columns in a copy, and remove them here"
        )
    return read_export(earlier_path, progress)


def _find_damage(
    earlier_path: Path, checkpoint: ExportCheckpoint | None, row_count: int, checksums: Checksums
) -> list[str]:
    """List the file's differences from `checkpoint`. Raise if IDs changed: rows would repeat."""
    if checkpoint is None or row_count > checkpoint.row_count:
        return []
    if row_count < checkpoint.row_count:
        return [f"it had {row_count:,} of the {checkpoint.row_count:,} rows that were written"]
    changed_columns = checksums.find_changed_columns(checkpoint.checksums, row_count)
    if "id" in changed_columns:
        raise InputError(
            f"{earlier_path}: its ids have changed, as when a spreadsheet drops leading zeros; "
            f"{RESTORE_ADVICE}. If you meant to change them, delete "
            f"{get_checkpoint_path(earlier_path).name}"
        )
    return [
        f"column {name} had changed, as when a spreadsheet rounds it" for name in changed_columns
    ]


def _read_labels(
    reader: BoundedTopicReader,
    checkpoint: ExportCheckpoint | None,
    unreadable: UnreadableMessages,
    wall_ms: int,
    progress: ProgressCallback,
) -> pl.DataFrame:
    """Return the pending labels of `checkpoint` that Kafka has deleted, then Kafka's, in order."""
    pending = pl.DataFrame(
        checkpoint.pending_labels if checkpoint else [], _DATED_LABELS, orient="row"
    )
    chunks = [
        decode_label_rows(messages, unreadable, wall_ms)
        for messages in _read_batches(reader, progress)
    ]
    if not chunks:
        return pending
    labels = sort_rows(pl.concat(chunks)).select(*_DATED_LABELS)
    deleted = pending.join(labels, on=list(LABELS), how="anti", maintain_order="left")
    return pl.concat([deleted, labels])


def _infer_gap(
    reader: BoundedTopicReader, exported_until_ms: int | None, retained_from_ms: int
) -> Gap | None:
    """Without a checkpoint, infer a gap if the retained messages start after the export ends."""
    if (
        any(reader.start_offsets.values())
        and exported_until_ms is not None
        and exported_until_ms < retained_from_ms
    ):
        return Gap(reader.topic, exported_until_ms, retained_from_ms)
    return None


def _read_batches(
    reader: BoundedTopicReader, progress: ProgressCallback
) -> Iterator[list[Message]]:
    total_count = reader.remaining_count
    for messages in reader:
        progress(f"Reading {reader.topic}", 1 - reader.remaining_count / total_count)
        yield messages


def _merge_chunks(chunks: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Merge `chunks` up to `_CHUNK_ROW_COUNT` rows: larger chunks make fewer spill files."""
    buffered: list[pl.DataFrame] = []
    for chunk in chunks:
        buffered.append(chunk)
        if sum(map(len, buffered)) >= _CHUNK_ROW_COUNT:
            yield pl.concat(buffered)
            buffered = []
    if buffered:
        yield pl.concat(buffered)
