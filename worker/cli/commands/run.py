"""`fraud-triage run`"""

from typing import Annotated, Literal

import typer

from worker.cli import options
from worker.cli.kafka import build_kafka_connection
from worker.cli.options import declare_option
from worker.kafka import MAX_MESSAGE_BYTES
lazy from triage.policy.loading import load_policy
lazy from worker.app import Worker
lazy from worker.kafka.start_offsets import parse_resume_point
lazy from worker.kafka.topic_settings import require_compaction
lazy from worker.kafka.topics import Topics
lazy from worker.observability.logs import start_logging
lazy from worker.preflight import check_connections
lazy from worker.settings import Settings, parse_listen_address

app = typer.Typer()


@app.command()
def run(
    policy: options.PolicyFile,
    kafka: options.Kafka,
    redis: options.Redis,
    name: options.Name = options.DEFAULT_NAME,
    input_topic: options.InputTopic = options.DEFAULT_INPUT,
    listen: options.Listen = options.DEFAULT_LISTEN,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
    schema_registry: options.SchemaRegistry = None,
    max_message_bytes: options.MaxMessageBytes = MAX_MESSAGE_BYTES,
    clock: Annotated[
        Literal["wall", "event"],
        declare_option("clock", "wall|event", "`event` replays history from one partition."),
    ] = "wall",
    start_at: Annotated[
        Literal["earliest", "latest"],
        declare_option("start-at", "earliest|latest", "Where to start on a new input topic."),
    ] = "earliest",
    resume_at: Annotated[
        str | None,
        declare_option(
            "resume-at", "ID:POSITION", "Where to resume after the offset loss that `run` reported."
        ),
    ] = None,
    worker_id: Annotated[
        str | None,
        declare_option(
            "worker-id", "ID", "Unique, and kept over restarts. [default: host name and --listen]"
        ),
    ] = None,
) -> None:
    """Decide transactions from Kafka until stopped."""
    file_policy = load_policy(policy)
    settings = Settings(
        build_kafka_connection(kafka, kafka_option, kafka_config, schema_registry),
        redis,
        Topics(name, input_topic),
        *parse_listen_address(listen),
        event_clock=clock == "event",
        start_at_latest=start_at == "latest",
        resume_point=parse_resume_point(resume_at) if resume_at else None,
        worker_id=worker_id,
        policy_file=str(policy),
        max_message_bytes=max_message_bytes,
    )
    check_connections(settings)
    start_logging()
    require_compaction(settings.kafka, settings.topics)

    Worker(settings, file_policy).run()
