"""Bytewax, with recovery enabled and one operator call per batch.

At least once: its Kafka sink has no transactions, and duplicates messages after a resume.
"""

from datetime import timedelta
from pathlib import Path

import orjson
import settings
from bytewax import operators
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main
from rule import decide


def decide_batch(messages):
    return [
        KafkaSinkMessage(message.key, orjson.dumps(decide(orjson.loads(message.value))))
        for message in messages
    ]


if __name__ == "__main__":
    brokers = [settings.KAFKA]
    # Its default batch of 1,000 is faster than one of 10,000.
    source = KafkaSource(brokers, [settings.INPUT], add_config=settings.CONSUMER)
    flow = Dataflow("triage")
    transactions = operators.input("read", flow, source)
    decisions = operators.flat_map_batch("decide", transactions, decide_batch)
    operators.output("write", decisions, KafkaSink(brokers, settings.OUTPUT, settings.PRODUCER))

    init_db_dir(Path.cwd(), 1)
    settings.tune_garbage_collector()
    cli_main(flow, epoch_interval=timedelta(seconds=10), recovery_config=RecoveryConfig(Path.cwd()))
