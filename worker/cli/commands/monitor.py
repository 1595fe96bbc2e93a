"""`fraud-triage monitor`: checks each model's calibration against its labels."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer
lazy import msgspec
lazy from polars import DataFrame

from triage.errors import InputError
from worker.cli import options, time_options
from worker.cli.deployment import connect_deployment
from worker.cli.kafka import build_kafka_connection
from worker.cli.options import declare_option
from worker.cli.printing import format_cell, format_timestamp, print_json, print_table, warn
from worker.cli.progress import show_progress
lazy from triage.export.delays import ChargebackDelays, make_uniform_delays
lazy from triage.export.file import read_export
lazy from triage.monitoring.calibration_check import CalibrationFindings, check_calibration
lazy from triage.progress import ProgressCallback
lazy from worker.cli.export_warnings import warn_of_gaps, warn_of_losses
lazy from worker.config.calibration_report import (
    CalibrationBin,
    ModelCalibration,
    publish_calibration_report,
)
lazy from worker.export.checkpoint import read_checkpoint
lazy from worker.export.collection import collect_export
lazy from worker.kafka.topics import Topics

app = typer.Typer()

_DELAY_NOTES = {
    "given": "Chargebacks are taken to come evenly over --delays.",
    "estimated": "How late chargebacks come was estimated from the labels.",
    "unknown": "Too few chargebacks show how late they come, so what is expected of young "
    "payments is a guess. --delays states it.",
}


@app.command()
def monitor(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="An export. Without one, Kafka is read.")
    ] = None,
    kafka: Annotated[
        str | None, declare_option("kafka", "HOST:PORT", "Where to read, without a FILE.")
    ] = None,
    redis: Annotated[str | None, options.REDIS] = None,
    name: options.Name = options.DEFAULT_NAME,
    mature_after: time_options.MatureAfter = time_options.DEFAULT_MATURE_AFTER,
    delays: Annotated[
        str | None,
        typer.Option(
            metavar="FROM-TO", help="The range of chargeback delays. [default: estimated]"
        ),
    ] = None,
    as_of: time_options.AsOf = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Exclude earlier transactions.")
    ] = None,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
    json: options.Json = False,
) -> None:
    """Compare each model's expected and realised losses, as far as they can be known by now.

    With --redis, the findings also go to the workers' metrics and the console.
    """
    mature_ms = time_options.parse_age_ms("--mature-after", mature_after)
    given_delays = _parse_delays(delays)
    as_of_ms = time_options.parse_timestamp_ms("--as-of", as_of)
    since_ms = time_options.parse_timestamp_ms("--since", since)
    with ExitStack() as stack:
        progress = stack.enter_context(show_progress())
        if file:
            chunks, as_of_ms = _read_export_file(file, name if redis else None, as_of_ms, progress)
        elif kafka:
            spill_directory = Path(stack.enter_context(TemporaryDirectory()))
            connection = build_kafka_connection(kafka, kafka_option, kafka_config)
            collected = collect_export(
                connection, Topics(name), None, spill_directory, as_of_ms, mature_ms, progress
            )
            warn_of_losses(collected)
            chunks = collected.join.iter_rows(progress)
            as_of_ms = collected.as_of_ms
        else:
            raise InputError("name a file from `fraud-triage export`, or give --kafka")
        findings = check_calibration(chunks, as_of_ms, mature_ms, given_delays, since_ms or 0)

    models = msgspec.convert(findings.models, list[ModelCalibration])
    if json:
        print_json(vars(findings) | {"models": models, "delays": findings.delays.source})
    else:
        _print_findings(findings, models)
    if redis:
        with connect_deployment(redis, name) as deployment:
            if not file:
                deployment.check_identity(connection)
            publish_calibration_report(deployment.config_map, as_of_ms, models)
            if not deployment.has_worker:
                warn(f"published, but no worker named {name} is running; is --name right?")


def _parse_delays(text: str | None) -> ChargebackDelays | None:
    if text is None:
        return None
    bounds_ms = [
        time_options.parse_age_ms("--delays", bound) for bound in re.split(r"-|–|\.\.|to", text)
    ]
    if len(bounds_ms) != 2 or bounds_ms[0] > bounds_ms[1]:
        raise InputError(f"--delays is {text!r:.40}; give the shortest and the longest: 7d-30d")
    return make_uniform_delays(*bounds_ms)


def _read_export_file(
    file: Path, name: str | None, as_of_ms: int | None, progress: ProgressCallback
) -> tuple[Iterator[DataFrame], int]:
    """Return the chunks of export `file`, and `as_of_ms`, which the export's own time limits."""
    chunks = filter(len, read_export(file, progress))
    if (first_chunk := next(chunks, None)) is None:
        raise InputError(f"{file} has no rows; export again when there are decisions")
    if checkpoint := read_checkpoint(file.resolve(), name):
        warn_of_gaps(checkpoint.gaps)
    exported_ms: int = first_chunk["as_of"][0]
    if as_of_ms is not None and as_of_ms > exported_ms:
        raise InputError(
            f"{file} has labels only up to {format_timestamp(exported_ms)}; "
            "export again, or leave out --as-of"
        )
    return chain([first_chunk], chunks), as_of_ms or exported_ms


def _print_findings(findings: CalibrationFindings, models: list[ModelCalibration]) -> None:
    print(f"Approved payments, with the chargebacks due by {format_timestamp(findings.as_of_ms)}")
    if not models:
        return print("There are none.")
    for model in models:
        if model.honest is None:
            finding = "too early to say"
        else:
            miscalibrated = f"NOT calibrated, probabilities {model.direction}"
            finding = "calibrated" if model.honest else miscalibrated
        print(f"\nModel {format_cell(model.model_version or '(no version)')}: {finding}")
        print(f"Loss: expected {model.expected_loss:,.2f}, realised {model.realised_loss:,.2f}")
        counts: dict[str, CalibrationBin | ModelCalibration] = {
            f"{score_bin.low:g} to {score_bin.high:g}": score_bin for score_bin in model.bins
        }
        rows = [
            [
                name,
                f"{totals.approved:,}",
                f"{totals.expected_frauds:,.1f}",
                f"{totals.frauds:,.0f}",
            ]
            for name, totals in (counts | {"all": model}).items()
        ]
        print_table([["probability", "approved", "expected frauds", "frauds"], *rows], figures=True)
    holdout_count = sum(model.holdouts for model in models)
    notes = {
        _DELAY_NOTES[findings.delays.source]: True,
        f"{holdout_count:,} holdouts also count for the declines they represent.": holdout_count,
        f"{findings.recalibrated:,} approvals are left out: their model has since "
        "been recalibrated.": findings.recalibrated,
        f"{findings.later_labels:,} labels came after --as-of, and are left out.": (
            findings.later_labels
        ),
    }
    print("", *(f"Note: {note}" for note, applies in notes.items() if applies), sep="\n")
