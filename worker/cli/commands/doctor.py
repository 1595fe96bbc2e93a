"""`fraud-triage doctor`"""

from pathlib import Path
from typing import Annotated

import typer

from worker.cli import options
from worker.cli.kafka import build_kafka_connection
from worker.cli.printing import format_cell, print_json
from worker.kafka import MAX_MESSAGE_BYTES
lazy from worker.doctor.checks import check_all
lazy from worker.kafka.topics import Topics

app = typer.Typer()


@app.command()
def doctor(
    kafka: options.Kafka,
    redis: Annotated[str | None, options.REDIS] = None,
    policy: Annotated[Path | None, options.POLICY] = None,
    name: options.Name = options.DEFAULT_NAME,
    input_topic: options.InputTopic = options.DEFAULT_INPUT,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
    schema_registry: options.SchemaRegistry = None,
    max_message_bytes: options.MaxMessageBytes = MAX_MESSAGE_BYTES,
    json: options.Json = False,
) -> None:
    """Check all that a worker needs, with the options of `run`. Safe beside a running worker."""
    connection = build_kafka_connection(kafka, kafka_option, kafka_config, schema_registry)
    results = []
    for result in check_all(
        policy, connection, Topics(name, input_topic), redis, max_message_bytes
    ):
        results.append(result)
        if not json:
            print(
                f"{result.level:<4}  {result.subject:<12}  {format_cell(result.text)}", flush=True
            )
    if json:
        print_json([result._asdict() for result in results])
    if failed_subjects := {result.subject for result in results if result.level == "FAIL"}:
        raise typer.Exit(2 if "policy" in failed_subjects else 1)
