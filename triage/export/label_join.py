"""An external join of decisions and labels, spilled to disk by ID and then by time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from triage.errors import InputError
from triage.export.checksums import Checksums
from triage.export.file import COLUMNS, RESTORE_ADVICE
from triage.export.labels import LABELS, attach_labels, reduce_outcomes
from triage.progress import ProgressCallback, ignore_progress

SPILL_PARTITION_ROWS = 400_000
SEQUENCE_COLUMN = pl.Schema({"partition": pl.Int32, "offset": pl.Int64, "record_ms": pl.Int64})
"""Where a message was in Kafka."""

_EARLIER_EXPORT_PARTITION = -1  # the partition of an earlier export's rows


@dataclass
class JoinTotals:
    rows: int = 0
    earlier_rows: int = 0
    first_ms: int | None = None
    last_ms: int | None = None
    frauds: int = 0
    labels: Counter[str] = field(default_factory=Counter)
    """Rows by the source of their label, or "unknown"."""
    labels_without_decision: int = 0
    withdrawn_age_labels: int = 0
    """Rows of the earlier export that were genuine by age, and now have no label."""


class LabelJoin:
    """Joins an earlier export and new decisions with labels. `max_row_count` is an estimate."""

    def __init__(self, spill_directory: Path, max_row_count: int) -> None:
        self.totals = JoinTotals()
        self.checksums = Checksums()
        self.unmatched_labels = LABELS.to_frame()
        """The labels given to `label` whose id has no decision."""
        self._partition_count = max_row_count // SPILL_PARTITION_ROWS + 1
        self._by_id = _SpillPartitions(spill_directory / "id")
        self._by_time = _SpillPartitions(spill_directory / "time")
        self._id_partition = pl.col("id").hash() % self._partition_count

    def add_earlier(self, rows: pl.DataFrame) -> None:
        self.totals.earlier_rows += len(rows)
        self.add(rows.with_columns(partition=_EARLIER_EXPORT_PARTITION, offset=0, record_ms=-1))

    def add(self, decisions: pl.DataFrame) -> None:
        """Add `decisions`, with `COLUMNS` and `SEQUENCE_COLUMN`. A missing column is null."""
        columns = (
            (pl.col(name) if name in decisions else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in {**COLUMNS, **SEQUENCE_COLUMN}.items()
        )
        self._by_id.write_rows(decisions.select(columns), self._id_partition)

    def apply_labels(
        self,
        labels: pl.DataFrame,
        as_of_ms: int,
        mature_ms: int,
        progress: ProgressCallback = ignore_progress,
        keep_age_labels: bool = False,
    ) -> None:
        edges = None
        for index, decisions in enumerate(self._by_id):
            progress("Joining", index / self._partition_count)
            _reject_duplicate_ids(decisions)
            matched_labels = labels.join(decisions, on="id", how="semi", maintain_order="left")
            labels = labels.join(decisions, on="id", how="anti", maintain_order="left")
            unlabelled_rows = reduce_outcomes(sort_rows(decisions))
            rows = attach_labels(
                unlabelled_rows,
                matched_labels.select(*LABELS),
                as_of_ms,
                mature_ms,
                keep_age_labels,
            )
            had_age_label = unlabelled_rows["label_source"] == "age"
            self.totals.withdrawn_age_labels += int((had_age_label & rows["label"].is_null()).sum())
            self._update_totals(rows)
            if edges is None:  # a hash partition is a uniform sample of all times
                edges = (
                    rows["timestamp"].sort().gather_every(len(rows) // self._partition_count + 1)
                )
            self._by_time.write_rows(rows.select(*COLUMNS), edges.search_sorted(rows["timestamp"]))
        self.unmatched_labels = labels
        self.totals.labels_without_decision = len(labels)

    def iter_rows(self, progress: ProgressCallback = ignore_progress) -> Iterator[pl.DataFrame]:
        """The export, in time order."""
        row_count = 0
        for partition in self._by_time:
            progress("Sorting", row_count / self.totals.rows)
            yield partition.sort("timestamp", "id")
            row_count += len(partition)

    def _update_totals(self, rows: pl.DataFrame) -> None:
        self.checksums.add(rows)
        totals = self.totals
        time_range = pl.Series([totals.first_ms, totals.last_ms], dtype=pl.Int64)
        times = time_range.append(rows["timestamp"]).drop_nulls().to_numpy()
        totals.first_ms = int(times.min())
        totals.last_ms = int(times.max())
        totals.rows += len(rows)
        totals.frauds += int(rows["label"].sum())
        totals.labels.update(dict(rows["label_source"].fill_null("unknown").value_counts().rows()))


def sort_rows(messages: pl.DataFrame) -> pl.DataFrame:
    """By offset within a partition, and by time between them: an id moves when some are added."""
    written = pl.col("record_ms").cum_max().over("partition")
    return messages.sort("partition", "offset").sort(written, maintain_order=True)


def _reject_duplicate_ids(decisions: pl.DataFrame) -> None:
    if (
        decisions["id"]
        .filter(decisions["partition"] == _EARLIER_EXPORT_PARTITION)
        .is_duplicated()
        .any()
    ):
        raise InputError(
            "the earlier export has one id on several rows, as when a spreadsheet has rounded "
            f"long ids; {RESTORE_ADVICE}"
        )


class _SpillPartitions:
    def __init__(self, spill_directory: Path) -> None:
        spill_directory.mkdir()
        self._directory = spill_directory
        self._files: dict[int, list[Path]] = defaultdict(list)

    def write_rows(self, rows: pl.DataFrame, partition: pl.Expr | pl.Series) -> None:
        parts = rows.with_columns(spill=partition).partition_by(
            "spill", as_dict=True, include_key=False
        )
        for (index,), part in parts.items():
            files = self._files[index]
            files.append(self._directory / f"{index}-{len(files)}")
            with files[-1].open("wb") as file:
                part.write_ipc(file, compression="lz4")

    def __iter__(self) -> Iterator[pl.DataFrame]:
        """Yield each partition in order, and delete its files."""
        for index in sorted(self._files):
            files = self._files.pop(index)
            yield pl.concat([pl.read_ipc(file.read_bytes()) for file in files], rechunk=True)
            for file in files:
                file.unlink()
