"""A Faust agent in the style of the Faust manual, with the optional uvloop and orjson.

At least once: Faust's exactly_once setting does not commit offsets and output atomically.
"""

import faust
import settings
import uvloop
from rule import decide

uvloop.install()
app = faust.App(
    settings.GROUP,
    broker=f"kafka://{settings.KAFKA}",
    web_enabled=False,
    topic_allow_declare=False,
    topic_disable_leader=True,
    producer_compression_type="lz4",
    producer_linger=settings.PRODUCER["linger.ms"] / 1000,
    producer_max_batch_size=1 << 18,
    broker_max_poll_records=settings.BATCH_SIZE,
)
transactions = app.topic(settings.INPUT, key_type=bytes)
decisions = app.topic(settings.OUTPUT, key_type=bytes)


@app.agent(transactions)
async def decide_transactions(stream):
    async for key, transaction in stream.items():
        await decisions.send(key=key, value=decide(transaction))


if __name__ == "__main__":
    faust.Worker(app, loglevel="warning").execute_from_commandline()
