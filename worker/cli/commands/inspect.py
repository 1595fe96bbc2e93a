"""`fraud-triage inspect`"""

from pathlib import Path
from typing import Annotated

import typer

from triage.errors import InputError
from worker.cli import options
from worker.cli.kafka import build_kafka_connection
from worker.cli.outputs import check_outputs, replace_atomically
from worker.errors import ServiceError
lazy from triage.history.file import read_sample_rows
lazy from worker.inspection.starter_policy import describe_survey, render_starter_policy
lazy from worker.inspection.survey import Survey, survey_messages, survey_rows
lazy from worker.kafka.bounded_reader import BoundedTopicReader
lazy from worker.kafka.connection import KafkaConnection
lazy from worker.kafka.connectivity import connect_admin_client
lazy from worker.kafka.topics import Topics

app = typer.Typer()


@app.command()
def inspect(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="A history file, instead of the topic."),
    ] = None,
    kafka: Annotated[str | None, options.KAFKA] = None,
    name: options.Name = options.DEFAULT_NAME,
    input_topic: options.InputTopic = options.DEFAULT_INPUT,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the policy here, not to standard output."),
    ] = None,
    sample: Annotated[
        int,
        typer.Option(
            metavar="N", min=1, max=100_000, help="The number of messages or rows to read."
        ),
    ] = 1000,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
    schema_registry: options.SchemaRegistry = None,
) -> None:
    """Show the fields of a topic or a file, and write a policy to start from."""
    check_outputs([out], [file])
    if out and out.is_file():
        raise InputError(f"{out} exists already; give --out a new file")
    if file:
        survey = _survey_file(file, sample)
    elif kafka:
        connection = build_kafka_connection(kafka, kafka_option, kafka_config, schema_registry)
        survey = _survey_topic(connection, name, input_topic, sample)
    else:
        raise InputError("give a FILE, or --kafka and --input-topic")
    field_paths = survey.infer_field_paths()
    lines = describe_survey(survey, field_paths)
    policy = render_starter_policy(survey, field_paths)
    if out is None:
        return print(*(f"# {line}".rstrip() for line in lines), "", policy, sep="\n", end="")
    with replace_atomically(out) as temporary_path:
        temporary_path.write_text(policy, encoding="utf-8")
    print(*lines, f"Wrote {out}. Settle each line marked CHECK in it.", sep="\n")


def _survey_file(file: Path, sample_size: int) -> Survey:
    if not (survey := survey_rows(read_sample_rows(file, sample_size))).row_count:
        raise InputError(f"{file} has a header and no rows")
    return survey


def _survey_topic(kafka: KafkaConnection, name: str, topic: str, sample_size: int) -> Survey:
    reader = BoundedTopicReader(
        kafka, connect_admin_client(kafka), Topics(name, topic).reader_group, topic
    )
    if not reader.end_offsets:
        raise ServiceError(f"there is no topic {topic}; check --input-topic")
    survey = survey_messages(reader.read_newest(sample_size), kafka.registry)
    if not survey.row_count:
        causes = [cause for cause, _ in survey.unreadable_counts.most_common(1)] or [
            "it has none yet"
        ]
        raise ServiceError(f"no message of {topic} can be sampled: {causes[0]}")
    return survey
