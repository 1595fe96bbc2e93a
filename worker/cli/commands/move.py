"""`fraud-triage move`"""

from typing import Annotated

import typer

from worker.cli import options
from worker.cli.kafka import build_kafka_connection
from worker.cli.printing import format_cell
lazy from worker.identity.move import apply_move, plan_move
lazy from worker.kafka.topics import Topics
lazy from worker.redis.client import REDIS_ERRORS, RedisClient

app = typer.Typer()

_REDIS_TIMEOUT_S = 5


@app.command()
def move(
    kafka: options.Kafka,
    redis: options.Redis,
    name: options.Name = options.DEFAULT_NAME,
    input_topic: options.InputTopic = options.DEFAULT_INPUT,
    kafka_option: options.KafkaOption = None,
    kafka_config: options.KafkaConfig = None,
    yes: Annotated[bool, typer.Option("--yes", help="Make the move.")] = False,
) -> None:
    """Bind a deployment to another Kafka cluster, input topic or Redis.

    Give the options that the workers will have after the move. Without --yes, it only shows what
    would change. Stop the workers first, unless only Redis changes.
    """
    topics = Topics(name, input_topic)
    connection = build_kafka_connection(kafka, kafka_option, kafka_config)
    redis_client = RedisClient(redis, name, _REDIS_TIMEOUT_S)
    try:
        plan = plan_move(connection, topics, redis_client)
        if not plan.changes:
            return print(f"Deployment {name} is already bound to these options.")
        print(*map(format_cell, plan.changes), sep="\n", flush=True)
        if not yes:
            return print("Nothing was changed. To make this move, add --yes.")
        apply_move(connection, topics, redis_client, plan)
    except REDIS_ERRORS as error:
        raise redis_client.build_error(error) from None
    print(f"Moved deployment {name}. Start its workers with these options.")
