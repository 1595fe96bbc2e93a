"""`fraud-triage traffic`"""

from typing import Annotated

import typer

from triage.errors import InputError
from worker.cli import options
from worker.cli.deployment import connect_deployment
from worker.cli.kafka import build_kafka_connection
lazy from worker.demo.traffic import send_traffic
lazy from worker.observability.logs import start_logging

app = typer.Typer()


@app.command()
def traffic(
    kafka: options.Kafka,
    redis: options.Redis,
    name: Annotated[
        str,
        typer.Option("--name", metavar="NAME", help="A deployment whose name starts with demo."),
    ] = "demo",
    per_second: Annotated[
        int, typer.Option(min=1, max=5000, metavar="N", help="Transactions.")
    ] = 15,
    seconds: options.Seconds = None,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Send simulated transactions and verdicts. Creates the input topic NAME.transactions."""
    if not name.startswith("demo"):
        raise InputError("--name must start with demo, to keep simulated and real data apart")
    start_logging()
    connection = build_kafka_connection(kafka, kafka_option, kafka_config)
    with connect_deployment(redis, name) as deployment:
        deployment.check_identity(connection)
        decided_count = send_traffic(connection, name, deployment.queue, per_second, seconds)
    print(f"{decided_count:,} simulated transactions were decided.")
