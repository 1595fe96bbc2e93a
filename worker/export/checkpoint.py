"""The file beside an export, with its end offsets, checksums, known gaps and pending labels."""

from pathlib import Path
from typing import Literal

import msgspec

from triage.errors import InputError
from worker.kafka.bounded_reader import BoundedTopicReader


class Gap(msgspec.Struct, frozen=True):
    """Messages that Kafka deleted unread. `messages` is an upper bound, or None if unknown."""

    topic: str
    from_ms: int
    to_ms: int
    messages: int | None = None


class ExportCheckpoint(msgspec.Struct, frozen=True):
    """The state after an export. `read_ms` is when Kafka was read."""

    format: Literal[1]
    name: str
    row_count: int = msgspec.field(name="rows")
    read_ms: int
    end_offsets: dict[str, dict[int, int]] = msgspec.field(name="ends")
    """By topic and partition."""
    gaps: list[Gap]
    checksums: dict[str, float]
    pending_labels: list[tuple[str, int, int, bool]] = []
    """Labels that are in no row yet, as (id, label, label_time, dated). Kafka may delete them."""

    def find_gap(self, reader: BoundedTopicReader, wall_ms: int) -> Gap | None:
        """Return what Kafka has deleted from the topic of `reader` since this checkpoint."""
        exported_offsets = self.end_offsets.get(reader.topic, {})
        recreated_partitions = [
            partition
            for partition, end in exported_offsets.items()
            if reader.end_offsets.get(partition, 0) < end
        ]
        missed_counts = {
            partition: missed_count
            for partition, start in reader.start_offsets.items()
            if (missed_count := start - exported_offsets.get(partition, 0)) > 0
        }
        if not (recreated_partitions or missed_counts):
            return None
        to_ms = max(
            reader.oldest_ms.get(partition, wall_ms)
            for partition in (*recreated_partitions, *missed_counts)
        )
        count = None if recreated_partitions else sum(missed_counts.values())
        return Gap(reader.topic, self.read_ms, max(to_ms, self.read_ms), count)


def get_checkpoint_path(export_path: Path) -> Path:
    return export_path.with_name(f"{export_path.name}.offsets")


def read_checkpoint(export_path: Path, name: str | None) -> ExportCheckpoint | None:
    """Return the checkpoint of `export_path`, or None if it is missing or damaged.

    Raise if `name` is given and the checkpoint belongs to another deployment.
    """
    try:
        checkpoint = msgspec.json.decode(
            get_checkpoint_path(export_path).read_bytes(), type=ExportCheckpoint
        )
    except OSError, ValueError:
        return None
    if name and checkpoint.name != name:
        raise InputError(
            f"{export_path} is an export of {checkpoint.name!r:.200}, not of {name!r}; "
            "check --name, or export to another file"
        )
    return checkpoint
