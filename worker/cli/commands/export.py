"""`fraud-triage export`: decisions and their labels, from Kafka to a file."""

import time
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer
lazy import msgspec

from triage.errors import InputError
from worker.cli import options, time_options
from worker.cli.kafka import build_kafka_connection
from worker.cli.outputs import check_outputs, replace_atomically
from worker.cli.printing import format_timestamp, print_json, print_table
from worker.cli.progress import show_progress
lazy from triage.export.file import write_export
lazy from triage.progress import ProgressCallback
lazy from worker.cli.export_warnings import warn_of_losses
lazy from worker.export.checkpoint import get_checkpoint_path
lazy from worker.export.collection import CollectedExport, collect_export
lazy from worker.kafka.topics import Topics

app = typer.Typer()

_NON_CSV_SUFFIXES = (".gz", ".zip", ".parquet", ".xlsx", ".json", ".jsonl", ".tsv")


@app.command()
def export(
    context: typer.Context,
    kafka: options.Kafka,
    out: Annotated[
        Path,
        typer.Option(metavar="FILE.csv", help="Where to write. An earlier export is extended."),
    ],
    name: options.Name = options.DEFAULT_NAME,
    input_topic: options.InputTopic = options.DEFAULT_INPUT,
    mature_after: time_options.MatureAfter = time_options.DEFAULT_MATURE_AFTER,
    as_of: time_options.AsOf = None,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
    json: options.Json = False,
) -> None:
    """Join decisions, verdicts and labels into a file for backtest, calibrate and monitor."""
    mature_ms = time_options.parse_age_ms("--mature-after", mature_after)
    as_of_ms = time_options.parse_timestamp_ms("--as-of", as_of)
    # Omitting the option must not withdraw the labels of a run that gave a shorter age.
    age_source = context.get_parameter_source("mature_after")
    keep_age_labels = age_source is None or age_source.name == "DEFAULT"
    topics = Topics(name, input_topic)
    connection = build_kafka_connection(kafka, kafka_option, kafka_config)
    try:
        check_outputs([out], [])
        if out.suffix.lower() in _NON_CSV_SUFFIXES or (out.exists() and not out.is_file()):
            raise InputError(f"--out is {out}; an export is a plain CSV file, such as history.csv")
        path = out.resolve()
        earlier_path = path if path.exists() and path.stat().st_size else None
        with (
            TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as spill_directory,
            show_progress() as progress,
        ):
            collected = collect_export(
                connection,
                topics,
                earlier_path,
                Path(spill_directory),
                as_of_ms,
                mature_ms,
                progress,
                keep_age_labels,
            )
            save_export(collected, path, progress)
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror or error}") from None
    _print_summary(out, collected, mature_after, json)
    warn_of_losses(collected)


def save_export(collected: CollectedExport, path: Path, progress: ProgressCallback) -> None:
    """Replace the export at `path`, and then its checkpoint."""
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_export(collected.join.iter_rows(progress), file)
    with replace_atomically(get_checkpoint_path(path)) as temporary_path:
        temporary_path.write_bytes(msgspec.json.encode(collected.checkpoint) + b"\n")


def _print_summary(out: Path, collected: CollectedExport, mature_after: str, json: bool) -> None:
    totals = collected.join.totals
    label_counts = totals.labels
    if json:
        unreadable = {topic: messages.count for topic, messages in collected.unreadable.items()}
        extra_fields = {"as_of_ms": collected.as_of_ms, "gaps": collected.checkpoint.gaps}
        return print_json(vars(totals) | extra_fields | {"unreadable": unreadable})
    if totals.first_ms is None or totals.last_ms is None:
        return print(f"Wrote {out} with no rows: Kafka has no decisions yet.")
    print(f"Wrote {out}: {totals.rows:,} rows, {totals.rows - totals.earlier_rows:,} of them new.")
    print_table(
        [
            (
                "period",
                f"{format_timestamp(totals.first_ms)} to {format_timestamp(totals.last_ms)}",
            ),
            ("labels as of", format_timestamp(collected.as_of_ms)),
            ("explicit labels", f"{label_counts['label']:,}"),
            ("verdicts", f"{label_counts['verdict']:,}"),
            (
                "genuine by age",
                f"{label_counts['age']:,} (approved at least {mature_after} before)",
            ),
            ("unknown", f"{label_counts['unknown']:,}"),
            ("frauds", f"{totals.frauds:,}"),
        ]
    )
    notes = {
        f"{totals.labels_without_decision:,} labels match no decision in this export.": (
            totals.labels_without_decision
        ),
        f"{totals.withdrawn_age_labels:,} approvals are no longer genuine by age, because they are "
        f"less than {mature_after} old.": totals.withdrawn_age_labels,
        "Ages are counted to a time in the future, so recent approvals count as genuine. To "
        "correct that, give --as-of now.": collected.as_of_ms > time.time() * 1000,
        "Transactions and labels end long ago, as in a replay, so ages are counted to the latest "
        "of them. If every label is in, give --as-of now.": collected.is_replay,
        "No transaction has an explicit label. Unless chargebacks are sent to "
        f"{collected.checkpoint.name}.labels, frauds count as genuine.": (
            label_counts["age"] and not label_counts["label"]
        ),
    }
    for note in (note for note, applies in notes.items() if applies):
        print(f"Note: {note}")
